"""No neighbour, preemption, cached prefix or layout changes a token or a logprob."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import serving

LAYOUTS = {"one": (None, ()), "tp2": (2, ("--tp", 2)), "pp3": (3, ("--pp", 3))}


def make_bodies():
    """Prompts that part from one text on and around page ends, and are scored in unlike depths."""
    rng = random.Random(1)
    shared = [rng.randrange(512) for _ in range(80)]
    return [
        {
            "prompt": shared[:n_shared]
            + [rng.randrange(512) for _ in range(rng.choice([0, 1, 20]))],
            "echo": index % 3 > 0,
            "logprobs": rng.choice([0, 1, 4]),
            "max_tokens": rng.choice([0, 1, 60, 60]),
            "temperature": rng.choice([0, 1.5]),
            "frequency_penalty": rng.choice([0, 1]),
            "seed": index,
            "ignore_eos": True,
            "return_token_ids": True,
        }
        for index, n_shared in enumerate([1, 15, 16, 17, 32, 47, 48, 49, 64, 80] * 2)
    ]


BODIES = make_bodies()
LIST = BODIES[1] | {"prompt": [body["prompt"] for body in BODIES], "max_tokens": 60, "logprobs": 2}


def answers(server, bodies, n_clients=1):
    with ThreadPoolExecutor(n_clients) as clients:
        return list(clients.map(lambda body: server.complete(**body)["choices"], bodies))


@pytest.fixture(scope="module")
def alone():
    with serving.serve("--no-enable-prefix-caching", "--max-num-seqs", 1) as server:
        found = answers(server, [*BODIES, LIST])
        metrics = server.metrics()
    assert metrics["prefix_cache_hit_tokens_total"] == metrics["preemptions_total"] == 0
    return found


def test_among_63_others(alone):
    flags = (*serving.LONG_CONTEXT, "--no-enable-prefix-caching")
    with serving.serve(*flags) as server, contextlib.ExitStack() as others:
        for index in range(63):
            others.enter_context(
                server.send(serving.raw_post(serving.ENDLESS | {"prompt": [index]}))
            )
        server.wait_for(sequences_running=63)
        index = next(
            i
            for i, b in enumerate(BODIES)
            if b["echo"] and b["max_tokens"] > 1 and b["temperature"]
        )
        assert answers(server, [BODIES[index]]) == [alone[index]]
        assert server.metrics()["sequences_running"] == 63


@pytest.mark.parametrize("layout", LAYOUTS)
def test_from_cached_prefixes(alone, layout):
    ranks, flags = LAYOUTS[layout]
    with serving.serve(*flags, "--max-num-batched-tokens", 37, ranks=ranks) as server:
        assert answers(server, [*BODIES, LIST], n_clients=21) == alone
        for body, want in zip(BODIES, alone, strict=False):
            if body["max_tokens"] > 1:
                continue
            assert answers(server, [body]) == [want]
            before = server.metrics()["prefix_cache_hit_tokens_total"]
            assert answers(server, [body]) == [want]
            n_hits = server.metrics()["prefix_cache_hit_tokens_total"] - before
            assert n_hits == (len(body["prompt"]) - 1) // 16 * 16


@pytest.mark.parametrize(("layout", "caches"), [("one", False), ("one", True), ("pp3", True)])
def test_after_preemption(alone, layout, caches):
    ranks, flags = LAYOUTS[layout]
    flags += ("--kv-cache-tokens", 320, "--max-num-batched-tokens", 37)
    with serving.serve(
        *flags, *["--no-enable-prefix-caching"] * (not caches), ranks=ranks
    ) as server:
        assert answers(server, [LIST]) == alone[-1:]
        assert server.metrics()["preemptions_total"] > 0
        assert answers(server, BODIES, n_clients=20) == alone[:-1]
        assert server.metrics()["kv_pages_used"] == 0
        assert "lowers the context from 512 to 320" in server.log()
