"""Layers with a sliding window give their pages back, and no result changes.

The references feed a whole sequence in one step, so nothing is given back before it is read.
"""

import json
import os

import pytest
from support import drafting, product, serving, toy_llama
from support.batches import Batch, request

WINDOW = 24
PROMPT = [7 * i % 509 for i in range(150)]
ONE_STEP = ("--max-num-batched-tokens", 512)
PLAIN = ("--speculate", "off", "--no-enable-prefix-caching", "--max-num-seqs", 1, *ONE_STEP)
REQUESTS = drafting.requests(n_repeats=4, max_tokens=60)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return drafting.write_windowed(tmp_path_factory.mktemp("mixed") / "model", WINDOW)


@pytest.fixture(scope="module")
def plain(tmp_path_factory, mixed):
    batch = Batch(tmp_path_factory.mktemp("plain"), REQUESTS, mixed)
    batch.run(*PLAIN)
    return batch.answers()


@pytest.mark.parametrize(
    "full_layers, ranks, flags",
    [
        ((2,), None, ("--async-scheduling",)),
        ((), None, ("--kv-cache-dtype", "fp8")),
        ((2,), 2, ("--tp", 2)),
        ((2,), 3, ("--pp", 3)),
    ],
)
def test_chunks_and_decoding_have_the_bits_of_one_step(tmp_path, full_layers, ranks, flags):
    model = drafting.write_windowed(tmp_path / "model", WINDOW, full_layers)
    chunks = ("--max-num-batched-tokens", 13)
    got = product.generate(model, PROMPT, *flags, *chunks, max_tokens=50, ranks=ranks)
    cache = flags if "fp8" in flags else ()
    want = product.generate(model, PROMPT + got["ids"][:-1], *cache, *ONE_STEP)
    product.assert_same_bits(got["logits"], want["logits"])


@pytest.mark.parametrize("ranks, layout", [(None, "--tp"), (2, "--pp"), (2, "--dp")])
def test_drafts_forks_and_shared_prefixes_change_no_answer(tmp_path, mixed, plain, ranks, layout):
    draft = drafting.write_draft_model(tmp_path / "draft")
    batch = Batch(tmp_path, REQUESTS, mixed)
    flags = ("--draft-model", draft, "--draft-tokens", 15, "--async-scheduling")
    flags += ("--max-num-seqs", 4, "--max-num-batched-tokens", 40, layout, ranks or 1)
    summary = batch.run(*flags, ranks=ranks)
    assert batch.answers() == plain
    assert 20 < summary["accepted_tokens"] < summary["draft_tokens"] - 20
    assert summary["cached_tokens"] > 4 * WINDOW


def test_preempted_sequences_keep_their_answers(mixed):
    body = request("", [f"{name} had a" for name in ("Tom", "Lily", "Ben", "Mia")])["body"]
    body |= {"model": "m", "max_tokens": 150, "ignore_eos": True, "logprobs": 1}
    with serving.serve(*PLAIN, "--served-model-name", "m", model=mixed) as server:
        want = server.complete(**body)["choices"]
    flags = ("--served-model-name", "m", "--kv-cache-tokens", 256, "--draft-tokens", 5)
    with serving.serve(*flags, model=mixed) as server:
        assert server.complete(**body)["choices"] == want
        server.wait_for(kv_pages=16, kv_pages_used=0, kv_window_pages_used=0)
        assert server.metrics()["preemptions_total"] > 0


def test_a_system_prompt_and_a_next_turn_longer_than_the_pool_are_found(mixed):
    flags = ("--served-model-name", "m", "--max-model-len", 4096, "--max-num-seqs", 1)
    flags += ("--kv-cache-tokens", 4096)
    with serving.serve(*flags, "--max-num-batched-tokens", 64, model=mixed) as server:

        def ask(ids):
            before = server.metrics()["prefix_cache_hit_tokens_total"]
            server.complete(model="m", prompt=ids, max_tokens=4, temperature=0)
            server.wait_for(sequences_running=0)
            return server.metrics()["prefix_cache_hit_tokens_total"] - before

        system = PROMPT * 10
        assert server.metrics()["kv_window_pages"] * 16 < len(system)
        assert "4 of 5 layers keep only a window of 24 tokens" in server.log()
        assert ask(system + [1] * 100) == 0
        assert ask(system + [2] * 100) == len(system) // 16 * 16
        assert ask([3] * 2000) == 0
        assert ask(system + [1] * 100 + [4] * 50) == len(system) + 100


def test_a_draft_model_counts_among_the_full_layers(tmp_path):
    """A token takes 960 bytes in the model's 5 windowed layers, and 768 in the draft model's 4."""
    model = drafting.write_windowed(tmp_path / "model", WINDOW, full_layers=())
    flags = ("--draft-model", drafting.write_draft_model(tmp_path / "draft"))
    with serving.serve(*flags, "--max-model-len", 200_000, model=model) as server:
        assert server.metrics()["kv_pages"] * 16 * 960 <= 4 * 2**30

    # The prefix cache has a quarter of the full pool's bytes, and each sequence a few pages.
    with serving.serve(*flags, *serving.LONG_CONTEXT, model=model) as server:
        found = server.metrics()
    assert 0 < found["kv_window_pages"] - found["kv_pages"] * 768 / 4 / 960 < 64 * 5


def test_memory_that_the_full_layers_cannot_use_caches_more_short_prompts(mixed):
    prompts = [[i] * 33 for i in range(3, 83)]
    flags = ("--served-model-name", "m", "--max-model-len", 4096, "--max-num-seqs", 1)
    with serving.serve(*flags, model=mixed) as server:
        for _ in range(2):
            server.complete(model="m", prompt=prompts, max_tokens=1)
        server.wait_for(sequences_running=0)
        assert server.metrics()["prefix_cache_hit_tokens_total"] == 32 * len(prompts)


def test_windows_for_many_sequences_leave_the_host_most_of_its_memory(tmp_path):
    """A token takes 512 KiB, so the windows of 256 sequences would take 128 GiB."""
    model = drafting.write_windowed(tmp_path / "model", 1024, full_layers=())
    config = json.loads((model / "config.json").read_text())
    config |= {"num_hidden_layers": 64, "layer_types": None, "max_position_embeddings": 2**18}
    config |= {"num_attention_heads": 64, "num_key_value_heads": 64, "head_dim": 32}
    (model / "config.json").write_text(json.dumps(config))
    with serving.serve("--load-format", "dummy", "--max-num-seqs", 256, model=model) as server:
        n_bytes = server.metrics()["kv_window_pages"] * 16 * 2**19
    assert n_bytes < 2**30 + os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 4


def test_bench_goes_back_to_its_depth_for_every_run(tmp_path, mixed):
    work = ("--depth", 70, "--prefill", 90, "--decode", 60, "--seqs", 2, "--repeats", 2)
    hashes = set()
    for step_tokens in (8, 512):
        found = product.result(
            "bench", mixed, "--scaling", *work, "--max-num-batched-tokens", step_tokens
        )
        hashes |= {row["logits_sha256"] for row in found["rows"]}
    assert len(hashes) == 1
    product.run("bench", mixed, *work, "--by-position", tmp_path / "curve.json")
    assert json.loads((tmp_path / "curve.json").read_text())


def plan(folder, context, full_every):
    """12 layers of 2 KV heads of 128, so a token takes 1 KiB in each."""
    kinds = ["sliding" if (i + 1) % full_every else "full" for i in range(12)]
    toy = toy_llama.write_config(
        folder,
        model_type="ministral",
        architectures=["MinistralForCausalLM"],
        num_hidden_layers=12,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=128,
        max_position_embeddings=context,
        sliding_window=1024,
        layer_types=[f"{kind}_attention" for kind in kinds],
    )
    return product.result("plan", toy, "--rank-memory-gib", 1, "--threads", 1)


@pytest.mark.parametrize("full_every, n_full", [(6, 2), (13, 0)])
def test_plan_counts_only_the_window_of_a_long_sequence(tmp_path, full_every, n_full):
    found = plan(tmp_path, 131072, full_every)
    (rank,) = found["ranks"]
    want = 1024 * (n_full * 131072 + (12 - n_full) * (1024 + 16))
    assert (rank["kv_bytes_per_token"], rank["kv_bytes_per_sequence"]) == (12 * 1024, want)

    # The rest is the table of RoPE, and a step's pages and activations.
    assert 0 < rank["memory_bytes"] - want - 131072 * 128 * 4 < 16 * 2**20
    n_more = (2**30 - rank["memory_bytes"]) / want
    assert found["fits"] and found["cache_tokens"] / 131072 == pytest.approx(1 + n_more, abs=1e-4)


def test_a_window_no_shorter_than_the_context_changes_nothing(tmp_path):
    assert plan(tmp_path, 1024, 6) == plan(tmp_path, 1024, 1)
