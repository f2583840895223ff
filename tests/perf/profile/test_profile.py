"""--profile counts the work that the model's shapes imply, and changes no result."""

import json

import numpy as np
import pytest
from support import launch, product, toy_dit, toy_llama

# Whole tiles and groups, so that nothing is padded.
DIM, FFN, VOCAB, LAYERS, HEADS, KV_HEADS, HEAD_DIM = 128, 256, 192, 2, 4, 2, 32
WEIGHTS = {
    "qkv": LAYERS * DIM * (HEADS + 2 * KV_HEADS) * HEAD_DIM,
    "out": LAYERS * DIM * HEADS * HEAD_DIM,
    "gate/up": LAYERS * DIM * 2 * FFN,
    "down": LAYERS * DIM * FFN,
    "head": DIM * VOCAB,
}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    sizes = {"hidden_size": DIM, "intermediate_size": FFN, "vocab_size": VOCAB}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "head_dim": HEAD_DIM}
    folder = tmp_path_factory.mktemp("toy")
    return toy_llama.write(folder, num_hidden_layers=LAYERS, **sizes, **heads)


def ops_of(phase):
    return {op["op"]: op for op in phase["ops"]}


def test_bench_without_a_prefill_profiles_the_filling_of_the_cache(toy):
    flags = ("--prefill", 0, "--decode", 1, "--seqs", 2, "--profile", "--json")
    result = json.loads(product.run("bench", toy, *flags, "--depth", 30, ranks=2).stdout)
    fill = result["profile"]["prefill"]
    assert (fill["tokens"], result["prefill_tok_s"]) == (60, None)
    assert 0 < 60 / result["fill_tok_s"] <= fill["ranks"][0]["seconds"]
    assert json.loads(product.run("bench", toy, *flags).stdout)["fill_tok_s"] is None


@pytest.mark.parametrize("n_tokens", [3, 1000])
def test_a_shorter_warm_up_leaves_the_timed_runs_whole(toy, n_tokens):
    flags = ("--prefill", 40, "--decode", 0, "--repeats", 2, "--warm-up", n_tokens)
    result = json.loads(product.run("bench", toy, *flags, "--profile", "--json").stdout)
    assert result["profile"]["prefill"]["tokens"] == 80


def test_bench_counts_only_its_timed_runs_on_every_rank(toy):
    flags = ("--prefill", 40, "--decode", 5, "--repeats", 3, "--depth", 7, "--tp", 2, "--pp", 2)
    done = product.run("bench", toy, *flags, "--threads", 1, "--profile", "--json", ranks=4)
    result = json.loads(done.stdout)
    limits, prefill, decode = (result["profile"][key] for key in ("limits", "prefill", "decode"))
    assert (prefill["tokens"], decode["tokens"], decode["steps"]) == (120, 15, 15)
    ops = ops_of(decode)
    for role, n_weights in WEIGHTS.items():
        assert ops[role]["multiply_adds"] == 15 * n_weights
        assert ops[role]["bytes"] == pytest.approx(15 * 2 * n_weights, rel=0.03)
    assert ops_of(prefill)["qkv"]["multiply_adds"] == 120 * WEIGHTS["qkv"]
    assert ops["send"]["bytes"] == ops["receive"]["bytes"] == 2 * 15 * DIM * 4

    assert [rank["receive_seconds"] > 0 for rank in decode["ranks"]] == [True, True, False, False]
    parts = ("compute", "gather", "send", "receive", "outside")
    for rank in decode["ranks"]:
        assert sum(rank[f"{part}_seconds"] for part in parts) == pytest.approx(rank["seconds"])
    assert decode["ranks"][0]["seconds"] >= sum(5 / rate for rate in result["decode_runs_tok_s"])
    assert 0 < decode["communication_share"] < 1
    assert limits["bytes_per_s"] > 0 and min(limits["multiply_adds_per_s"].values()) > 0
    product.assert_names(done.stderr, "gate/up", "outside ops", "of limit", "waits included")


def test_generate_keeps_its_bits_and_parts_its_phases(toy):
    plain, profiled = (
        product.generate(toy, toy.prompt(9), "--threads", 2, *flags, max_tokens=4)
        for flags in ((), ("--profile",))
    )
    product.assert_same_bits(profiled["logits"], plain["logits"])
    assert "profile" not in plain
    limits, prefill, decode = (profiled["profile"][key] for key in ("limits", "prefill", "decode"))
    assert (prefill["tokens"], decode["tokens"]) == (9, 3)
    head = ops_of(decode)["head"]
    for part in (decode, head):
        rate = part["bytes"] / part["seconds"]
        assert part["bandwidth_share"] == pytest.approx(rate / limits["bytes_per_s"])
    peaks = limits["multiply_adds_per_s"].values()
    assert head["multiply_adds"] / head["seconds"] / head["arithmetic_share"] in map(
        pytest.approx, peaks
    )


def test_perplexity_prints_its_table_beside_the_same_result(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("The ferry left at dawn, and the old keeper watched it go. " * 4)
    command = ("perplexity", "builtin", "--text", text)
    done = product.run(*command, "--profile", ranks=2)
    assert done.stdout == product.run(*command).stdout
    product.assert_names(done.stderr, "prefill: tokens", "gather", "head")


def test_a_mixture_shows_its_router_and_experts():
    model = launch.ROOT / "tests/fixtures/families/qwen3-moe"
    result = product.result(
        "generate", model, "--prompt-ids", "1,2", "--profile", "--max-tokens", 1
    )
    names = set(ops_of(result["profile"]["prefill"]))
    assert {"qkv", "out", "router", "experts", "head"} <= names and "linear" not in names


def test_denoise_keeps_its_bits(tmp_path):
    toy = toy_dit.write(tmp_path)
    product.run(*toy.words(tmp_path / "plain.npy", "--steps", 2))
    words = toy.words(tmp_path / "z.npy", "--steps", 2, "--profile", "--tp", 2)
    result = product.result(*words, ranks=2)
    product.assert_same_bits(np.load(tmp_path / "z.npy"), np.load(tmp_path / "plain.npy"))
    assert {*WEIGHTS, "attend", "gather"} - {*ops_of(result["profile"]["denoise"])} == {"head"}


def test_a_failed_run_still_ends_every_rank(toy):
    flags = ("--prompt-ids", 1, "--max-tokens", 2, "--profile")
    to_full_disk = ("sh", "-c", 'exec "$@" >/dev/full', "sh", product.BINARY)
    done = launch.run([*to_full_disk, *product.words(("generate", toy, *flags))], ranks=2)
    assert done.returncode == 1 and "No space" in done.stderr
