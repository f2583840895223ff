"""Overlapped steps, drafts and grammars on simulated GPUs, and what a step costs the host."""

import re

import pytest
from support import drafting, product, serving, simulated
from support.batches import Batch, request

ON_GPUS = {"device": "cuda", "runner": simulated.run}
PLAIN = ("--speculate", "off", "--no-async-scheduling")
SMALL = ("--max-model-len", 32, "--max-num-seqs", 3)

# The biases leave so few likely tokens that n-grams recur. Every sequence crosses a page's end.
FEW = {"max_tokens": 12, "logprobs": 2, "ignore_eos": True, "logit_bias": {"70": 9, "71": 9}}
PATTERN = "(ef|fe){2}[0-9](ef|fe){3}"
REQUESTS = [
    request(
        "greedy", [70, 71, 70, 70, 71] * 2, **FEW, frequency_penalty=0.3, repetition_penalty=1.1
    ),
    request("seeded", [71, 70, 70] * 3, **FEW, temperature=1, top_k=3, top_p=0.9, seed=1),
    request("stopped", [70, 71] * 4, **FEW, temperature=2, seed=2, presence_penalty=1, stop="ee"),
    request("held", [70, 71, 70] * 3, **FEW, temperature=1, seed=3, guided_regex=PATTERN),
]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return drafting.write_toy(tmp_path_factory.mktemp("toy") / "model", num_hidden_layers=2)


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    return drafting.write_toy(tmp_path_factory.mktemp("draft") / "model", num_hidden_layers=1)


@pytest.fixture(scope="module")
def plain(tmp_path_factory, toy):
    batch = Batch(tmp_path_factory.mktemp("plain"), REQUESTS, toy)
    batch.run(*SMALL, *PLAIN, **ON_GPUS)
    answers = batch.answers()
    assert {choices[0]["finish_reason"] for choices in answers.values()} == {"stop", "length"}
    assert re.fullmatch(PATTERN, answers["held"][0]["text"])
    return answers


def flags_of(kind, draft):
    return {
        "overlap": ("--speculate", "off"),
        "ngrams": ("--draft-tokens", 3),
        "model": ("--speculate", "off", "--draft-model", draft, "--draft-tokens", 2),
    }[kind]


@pytest.mark.parametrize(
    ("kind", "dp", "tp", "pp"),
    [
        ("overlap", 1, 2, 1),
        ("ngrams", 1, 2, 2),
        ("ngrams", 2, 1, 1),
        ("model", 1, 2, 1),
        ("model", 1, 1, 2),
    ],
)
def test_no_answer_changes_on_any_layout(tmp_path, toy, draft, plain, kind, dp, tp, pp):
    batch = Batch(tmp_path, REQUESTS, toy)
    flags = (*SMALL, *flags_of(kind, draft), "--dp", dp, "--tp", tp, "--pp", pp)
    summary = batch.run(*flags, ranks=dp * tp * pp, **ON_GPUS)
    assert batch.answers() == plain
    assert kind == "overlap" or 0 < summary["accepted_tokens"] < summary["draft_tokens"]


@pytest.mark.parametrize(("kind", "ranks"), [("overlap", 2), ("model", None)])
def test_no_answer_changes_with_every_feature_on(tmp_path, toy, draft, plain, kind, ranks):
    batch = Batch(tmp_path, REQUESTS, toy)
    layout = ("--tp", ranks or 1, "--gpu-kernels", "all")
    batch.run(*SMALL, *flags_of(kind, draft), *layout, ranks=ranks, **ON_GPUS)
    assert batch.answers() == plain


@pytest.mark.parametrize("kind", ["overlap", "ngrams", "model"])
def test_no_answer_changes_after_preemption(toy, draft, plain, kind):
    """Three copies of a prompt start in three pages, and each needs a second."""
    flags = (*SMALL, *flags_of(kind, draft), "--kv-cache-tokens", 48, "--served-model-name", "m")
    body = REQUESTS[1]["body"]
    with serving.serve(*flags, model=toy, device="cuda") as server:
        choices = server.complete(**body | {"prompt": [body["prompt"]] * 3})["choices"]
        assert server.metrics()["preemptions_total"] > 0
    assert [choice | {"index": 0} for choice in choices] == plain["seeded"] * 3


def test_a_killed_batch_resumes_with_other_drafts(tmp_path, toy, draft, plain):
    batch = Batch(
        tmp_path,
        [REQUESTS[0], request("endless", max_tokens=900, ignore_eos=True), *REQUESTS[1:]],
        toy,
    )
    with batch.started("--max-num-seqs", 1, *flags_of("ngrams", draft), device="cuda") as job:
        batch.wait_for_lines(1, job)
        job.kill()
    batch.write(REQUESTS)
    assert batch.run(*flags_of("model", draft), "--tp", 2, ranks=2, **ON_GPUS)["resumed_from"] == 1
    assert batch.answers() == plain


@pytest.mark.parametrize("cache", ["bf16", "fp8"])
def test_drafts_are_checked_in_graphs_by_the_decode_kernel(tmp_path, toy, cache):
    """The model drafts for itself, so each step checks four tokens, and some straddle a page."""
    flags = ("--kv-cache-dtype", cache, "--temperature", 1)
    want = product.generate(toy, [5, 6], *flags, *PLAIN, max_tokens=21, **ON_GPUS)
    flags += ("--speculate", "off", "--draft-model", toy, "--draft-tokens", 3)
    env = {"GPUSIM_REPORT": tmp_path / "%p.jsonl"}
    got = product.generate(toy, [5, 6], *flags, max_tokens=21, env=env, **ON_GPUS)
    product.assert_same_bits(got["logits"], want["logits"])
    assert got["accepted_tokens"] == got["draft_tokens"] == 15
    kernels = [event for event in simulated.read_reports(tmp_path) if event["event"] == "kernel"]
    appends = [k for k in kernels if k["name"] == "append_kv" and k["grid"][0] == 4]
    assert sum(k["from_graph"] for k in appends) == 4 * 2
    assert sum(k["name"].startswith("attend_prefill") for k in kernels) == 2 * 2  # the prompt's


def test_a_sampled_step_of_256_sequences_copies_little_and_waits_once(tmp_path):
    """At Llama 3's vocabulary, with the most logprobs that a request may ask for."""
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1, "head_dim": 16}
    shape |= {"num_key_value_heads": 1, "num_hidden_layers": 1, "vocab_size": 128_256}
    model = drafting.write_toy(tmp_path / "model", **shape)
    settings = {"max_tokens": 3, "temperature": 0.8, "top_p": 0.9, "seed": 1, "ignore_eos": True}
    prompts = [[5 + i] for i in range(256)]
    batch = Batch(tmp_path, [request("all", prompts, logprobs=20, **settings)], model)
    env = {"GPUSIM_REPORT": tmp_path / "report" / "%p.jsonl", "GPUSIM_REPORT_HOST": 1}
    (tmp_path / "report").mkdir()
    batch.run("--max-num-seqs", 256, "--max-model-len", 16, env=env, **ON_GPUS)
    assert len(batch.answers()["all"]) == 256

    events = simulated.read_reports(tmp_path / "report")
    sizes = [event["n_bytes"] for event in events if event["event"] == "download"]
    assert len(sizes) == 3 and all(256 * 20 * 8 < size < 64_000 for size in sizes)

    # The first step runs kernel by kernel. The third is launched before the second is awaited.
    calls = [event["event"] for event in events if event["event"] in ("download", "wait")]
    assert calls[-3:] == ["download", "wait", "wait"]


def test_windowed_layers_reuse_their_pages_in_graphs_and_beside_drafts(tmp_path):
    """The reference has a page for every position, and the other run reuses each at once."""
    kinds = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 9}
    kinds |= {"model_type": "ministral", "architectures": ["MinistralForCausalLM"]}
    model = drafting.write_toy(tmp_path / "model", num_hidden_layers=2, **kinds)
    requests = [request(f"r{n}", [70, 71, 70] * n, **FEW) for n in (14, 19)]
    limits = ("--max-model-len", 80, "--max-num-seqs", 2)
    ample, tight = (Batch(tmp_path / name, requests, model) for name in ("ample", "tight"))
    ample.run(*limits, *PLAIN, **ON_GPUS)
    flags = ("--no-enable-prefix-caching", "--max-num-batched-tokens", 16, "--draft-tokens", 3)
    summary = tight.run(*limits, *flags, **ON_GPUS)
    assert tight.answers() == ample.answers() and summary["accepted_tokens"] > 0
