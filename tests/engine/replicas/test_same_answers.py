"""Whichever replica runs a request, it gets the tokens and logprobs of a job of one rank."""

import os
import signal

import numpy as np
import pytest
from support import batches, launch, overflow, product, serving, two_hosts
from support.serving import ENDLESS, LONG_CONTEXT, raw_post

LONG = [0, *np.random.default_rng(1).integers(1, 500, 400).tolist()]
SEEDED = {"temperature": 1.3, "seed": 3}
SETTINGS = [
    {"repetition_penalty": 1.4, "presence_penalty": 0.7, "frequency_penalty": 0.5},
    {"logit_bias": {"300": 9, "262": -50}, "top_k": 9, "min_p": 0.01, **SEEDED},
    {"stop": [" there", "."]},
    {"stop_token_ids": list(range(2, 260))},
    {"n": 3, "top_p": 0.9, **SEEDED},
    {"echo": True, "logprobs": 5, "prompt": LONG},
    {"echo": True, "max_tokens": 0},
]
STORY = {"prompt": "Once upon a time", "max_tokens": 20, "logprobs": 2}

# Each setting comes several times in a row, and so on several replicas.
REQUESTS = batches.mixed(12) + [
    batches.request(f"s{i}-{copy}", **STORY | fields)
    for i, fields in enumerate(SETTINGS)
    for copy in range(4)
]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    batch = batches.Batch(tmp_path_factory.mktemp("alone"), REQUESTS)
    summary = batch.run()
    answers = batch.answers()
    assert all(isinstance(answer, list) for answer in answers.values()), answers
    assert answers["s2-0"][0]["finish_reason"] == answers["s3-0"][0]["finish_reason"] == "stop"
    return answers, summary


@pytest.mark.parametrize(("dp", "tp", "pp"), [(2, 1, 1), (2, 2, 1), (2, 1, 2), (3, 1, 1)])
def test_a_batch_on_any_layout(tmp_path, alone, dp, tp, pp):
    batch = batches.Batch(tmp_path, REQUESTS)
    flags = ("--dp", dp, "--tp", tp, "--max-num-seqs", 6, "--kv-cache-tokens", 512 * dp)
    summary = batch.run(*flags, ranks=dp * tp * pp)
    assert batch.answers() == alone[0]
    assert summary["completion_tokens"] == alone[1]["completion_tokens"]
    replicas = [rank["replica"] for rank in summary["ranks"]]
    assert replicas == [rank // (tp * pp) for rank in range(dp * tp * pp)]


def test_replicas_stay_inside_hosts_to_which_ranks_were_dealt_in_turn(tmp_path, alone):
    batch = batches.Batch(tmp_path, REQUESTS)
    options = {"runner": two_hosts.run, "ranks_per_host": (2, 2), "round_robin": True}
    summary = batch.run("--data-parallel-size", 2, **options)
    places = [(rank["host"], rank["replica"], rank["gathers_over"]) for rank in summary["ranks"]]
    assert places == [("n1", 0, "shm"), ("n2", 1, "shm")] * 2
    assert batch.answers() == alone[0]


def test_a_killed_batch_resumes_on_other_replicas(tmp_path, alone):
    batch = batches.Batch(tmp_path, [batches.request("endless", **batches.ENDLESS), *REQUESTS])
    with batch.started(*batches.ROOMY[:2], "--dp", 2, "--max-num-seqs", 2, ranks=2) as job:
        batch.wait_for_lines(3, job)
        os.kill(batches.rank_pids(job)[1], signal.SIGKILL)
        assert "rank 1 on" in job.communicate(timeout=launch.PATIENCE_S)[1]
    batch.write([batches.request("endless"), *REQUESTS])
    assert batch.run(*batches.ROOMY[:2], "--dp", 3, ranks=3)["resumed_from"] >= 3
    assert batch.answers().items() > alone[0].items()


def test_whole_logits_come_back_from_every_replica():
    prompts = [LONG, LONG[:40], LONG[:300], LONG[:1]]
    flags = ("--threads", 1)
    want = product.generate_together("builtin", prompts, *flags, max_tokens=3)
    got = product.generate_together("builtin", prompts, *flags, "--dp", 3, max_tokens=3, ranks=3)
    for logits, wanted in zip(got, want, strict=True):
        product.assert_same_bits(logits, wanted)


def test_perplexity_adds_up_the_windows_of_every_replica():
    words = ("perplexity", "builtin", "--text", launch.ROOT / "CONTRIBUTING.md", "--context", 64)
    words += ("--max-windows", 9, "--threads", 1)
    found = product.result(*words, "--dp", 2, "--pp", 2, ranks=4)
    assert found["loss"] == product.result(*words)["loss"]


def test_bench_keeps_each_sequence_with_its_cache():
    words = ("bench", "builtin", "--seqs", 3, "--depth", 40, "--prefill", 0, "--decode", 5)
    found = product.result(*words, "--repeats", 2, "--threads", 1, "--dp", 2, "--profile", ranks=2)
    assert found["dp"] == 2 and found["profile"]["decode"]["tokens"] == 2 * 3 * 5


def test_an_overflow_on_another_replica(tmp_path):
    toy = overflow.write_toy(tmp_path / "toy", "v", 2.0**127)
    prompts = [[9] * 20, overflow.BAD]
    responses, _ = overflow.run(tmp_path / "batch", toy, prompts, "--dp", 2, ranks=2)
    assert [response["status_code"] for response in responses] == [200, 500]
    words = ["generate", toy, "--device", "cpu", "--dp", 2, "--logits-out", tmp_path]
    done = launch.run([product.BATCH_PROBE, str(prompts), *words], ranks=2)
    assert done.returncode == 1 and f"position {overflow.BAD_POSITION} hold NaN" in done.stderr


def test_a_server_cancels_and_streams_on_any_replica_and_follows_prefixes(alone):
    with serving.serve(*LONG_CONTEXT, "--dp", 2, ranks=2) as server:
        with server.send(raw_post(ENDLESS)):
            server.wait_for(sequences_running=1)
            with server.send(raw_post(ENDLESS | {"stream": True})) as second:
                assert second.recv(1)
                server.wait_for(sequences_running=2)
            server.wait_for(sequences_running=1)

            # Replica 0 is busy, so these go to replica 1.
            chunks = server.stream(**STORY | SETTINGS[2], temperature=0)
            text = "".join(chunk["choices"][0]["text"] for chunk in chunks)
            assert text == alone[0]["s2-0"][0]["text"]
            first = {"prompt": LONG[:40], "max_tokens": 30, "ignore_eos": True}
            reply = server.complete(**first, return_token_ids=True)["choices"][0]["token_ids"]
        server.wait_for(sequences_running=0)

        # Both are idle now, and only replica 1 has the first turn and its reply.
        before = server.metrics()
        server.complete(prompt=LONG[:40] + reply + [5, 6], max_tokens=1)
        after = server.metrics()
        hits, tokens = "prefix_cache_hit_tokens_total", "generation_tokens_total"
        assert (after[hits] - before[hits], after[tokens] - before[tokens]) == (64, 1)


def test_a_shared_prompt_is_computed_once_on_each_replica(tmp_path):
    requests = [batches.request(str(i), [*LONG[:64], i], max_tokens=30) for i in range(12)]
    summary = batches.Batch(tmp_path, requests).run("--dp", 3, ranks=3)
    assert summary["cached_tokens"] == (12 - 3) * 64
