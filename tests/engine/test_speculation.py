"""Drafts and overlapped steps change no token and no logprob."""

import json
import os
import shutil
import signal

import pytest
from support import batches, drafting, overflow, product, serving, toy_llama
from support.batches import ENDLESS, PATIENCE_S, ROOMY, Batch, request

PLAIN = ("--speculate", "off", "--no-async-scheduling")
REQUESTS = drafting.requests()


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    return drafting.write_draft_model(tmp_path_factory.mktemp("draft") / "model")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("plain"), REQUESTS)
    assert batch.run(*PLAIN, "--max-num-seqs", 1)["draft_tokens"] == 0
    answers = batch.answers()
    assert {choices[0]["finish_reason"] for choices in answers.values()} == {"stop", "length"}
    return answers


def flags_of(kind, draft):
    return {
        "ngrams": ("--draft-tokens", 5),
        "model": ("--speculate", "off", "--draft-model", draft, "--draft-tokens", 3),
        "both": ("--draft-model", draft, "--draft-tokens", 15, "--async-scheduling"),
    }[kind]


def layout(dp, tp, pp):
    return ("--dp", dp, "--tp", tp, "--pp", pp), dp * tp * pp


@pytest.mark.parametrize("kind", ["ngrams", "model", "both"])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 3, 1), (1, 1, 3), (1, 2, 2), (2, 2, 1)], ids=str)
def test_drafts_change_no_answer_on_any_layout(tmp_path, plain, draft, kind, sizes):
    flags, ranks = layout(*sizes)
    batch = Batch(tmp_path, REQUESTS)
    summary = batch.run(*flags_of(kind, draft), *flags, ranks=ranks)
    assert batch.answers() == plain
    assert 20 < summary["accepted_tokens"] < summary["draft_tokens"] - 20


@pytest.mark.parametrize("tp", [1, 2])
@pytest.mark.parametrize("speculate", ["off", "ngram"])
def test_overlapped_steps_and_adaptive_drafts_change_no_answer(tmp_path, plain, tp, speculate):
    batch = Batch(tmp_path, REQUESTS)
    batch.run("--async-scheduling", "--speculate", speculate, "--tp", tp, ranks=tp)
    assert batch.answers() == plain


@pytest.mark.parametrize("kind", ["overlap", "ngrams", "model", "both"])
def test_preempted_sequences_keep_their_answers(draft, kind):
    """One request's prompts arrive together, and soon fill the cache."""
    overlap = ("--speculate", "off", "--async-scheduling")
    body = REQUESTS[3]["body"] | {"model": "builtin", "max_tokens": 100}
    body["prompt"] = [f"{name} had a" for name in ("Tom", "Lily", "Ben", "Mia", "Sam")]
    with serving.serve(*PLAIN) as server:
        want = server.complete(**body)["choices"]
    flags = overlap if kind == "overlap" else flags_of(kind, draft)
    with serving.serve(*flags, "--kv-cache-tokens", 192, "--max-model-len", 128) as server:
        assert server.complete(**body)["choices"] == want
        metrics = server.metrics()
    assert metrics["preemptions_total"] > 0
    accepted = metrics["spec_decode_num_accepted_tokens_total"]
    assert kind == "overlap" or 0 < accepted < metrics["spec_decode_num_draft_tokens_total"]


def test_a_killed_batch_resumes_with_other_drafts(tmp_path, plain, draft):
    batch = Batch(tmp_path, [request("endless", **ENDLESS), *REQUESTS])
    for n_lines, kind in [(2, "ngrams"), (4, "model")]:
        flags = (*ROOMY, *flags_of(kind, draft), "--max-num-seqs", 2, "--tp", 2)
        with batch.started(*flags, ranks=2) as job:
            batch.wait_for_lines(n_lines, job)
            os.kill(batches.rank_pids(job)[1], signal.SIGKILL)
            job.communicate(timeout=PATIENCE_S)
    batch.write(REQUESTS)
    assert batch.run(*ROOMY, *flags_of("both", draft))["resumed_from"] >= 4
    assert batch.answers() == plain


def test_a_later_turn_reuses_only_pages_of_accepted_tokens(draft):
    """Every page that the first turn has filled is found, and gives what computing it would."""
    first = {"prompt": drafting.STORY, "max_tokens": 70, "temperature": 1.5, "seed": 5}
    first |= {"ignore_eos": True, "logprobs": 0}
    with serving.serve(*flags_of("both", draft)) as server:
        text = server.complete(**first)["choices"][0]["text"]
        second = first | {"prompt": drafting.STORY + text}
        got = server.complete(**second)
        n_cached = server.metrics()["prefix_cache_hit_tokens_total"]
    with serving.serve(*PLAIN, "--no-enable-prefix-caching") as server:
        assert got["choices"] == server.complete(**second)["choices"]
    assert n_cached >= 48  # of which the first prompt has 16


def test_a_draft_model_that_is_the_model_draws_every_token_alike():
    """It does so only if it shares the noise, and its cache is right after each rollback."""
    flags = ("--prompt", "Once", "--temperature", 2, "--top-p", 0.99, "--max-tokens", 61)
    flags += ("--ignore-eos", "--speculate", "off")
    want = product.result("generate", "builtin", *flags)
    got = product.result(
        "generate", "builtin", *flags, "--draft-model", "builtin", "--draft-tokens", 4
    )
    assert got["ids"] == want["ids"] and got["logprobs"] == want["logprobs"]
    assert got["accepted_tokens"] == got["draft_tokens"] == 48


@pytest.mark.parametrize("cache", ["bf16", "fp8"])
def test_whole_logits_are_those_of_the_accepted_positions(draft, cache):
    prompt, flags = [0, 291, 45, 310] * 5, ("--kv-cache-dtype", cache)
    want = product.generate("builtin", prompt, *flags, *PLAIN, max_tokens=40)
    got = product.generate(
        "builtin", prompt, *flags, *flags_of("both", draft), max_tokens=40, ranks=2
    )
    assert 0 < got["accepted_tokens"] < got["draft_tokens"]
    product.assert_same_bits(got["logits"], want["logits"])


@pytest.mark.parametrize("projection", ["k", "v"])
def test_a_rejected_draft_that_overflows_the_cache_changes_nothing(tmp_path, projection):
    toy = overflow.write_toy(tmp_path / "toy", projection, 2.0**20)
    tempted = overflow.write_toy(tmp_path / "draft", projection, 1)
    tempted.tensors["lm_head.weight"][overflow.BAD_TOKEN] *= 16
    toy_llama.write_safetensors(tempted.folder / "model.safetensors", tempted.tensors, "bfloat16")
    prompt, flags = list(range(9, 19)), ("--kv-cache-dtype", "f16")
    want = product.generate(toy, prompt, *flags, *PLAIN, max_tokens=14)
    guesses = product.generate(tempted, prompt + want["ids"], *flags)["logits"].argmax(axis=1)
    assert overflow.BAD_TOKEN in guesses[len(prompt) : -3]
    got = product.generate(toy, prompt, *flags, *flags_of("model", tempted), max_tokens=14)
    product.assert_same_bits(got["logits"], want["logits"])


def test_bans_end_at_the_same_token_with_drafts(tmp_path):
    model = shutil.copytree(drafting.BUILTIN, tmp_path / "model")
    flags = ("--prompt", drafting.STORY, "--max-tokens", 200)
    n_free = len(product.result("generate", model, *flags, *PLAIN)["ids"])
    settings = json.loads((model / "generation_config.json").read_text())
    for n_least in (n_free - 1, n_free):
        changed = settings | {"min_new_tokens": n_least}
        (model / "generation_config.json").write_text(json.dumps(changed))
        want = product.result("generate", model, *flags, *PLAIN)["ids"]
        assert (len(want) > n_free) == (n_least == n_free)
        for more in [("--draft-model", model, "--draft-tokens", 15), ("--async-scheduling",)]:
            assert (
                product.result("generate", model, *flags, "--speculate", "off", *more)["ids"]
                == want
            )


def test_a_draft_model_may_be_padded_to_another_size(tmp_path, plain):
    padded = drafting.write_toy(tmp_path / "padded", vocab_size=1000)
    batch = Batch(tmp_path / "batch", REQUESTS)
    assert batch.run(*flags_of("model", padded), "--tp", 2, ranks=2)["draft_tokens"] > 0
    assert batch.answers() == plain


def test_a_draft_model_with_another_vocabulary_is_refused(tmp_path):
    words = ("generate", "builtin", "--prompt", "Once", "--draft-model")
    message = product.refusal(*words, toy_llama.write(tmp_path / "toy"), ranks=2)
    product.assert_names(message, "--draft-model", "has 203 tokens", "vocabulary")

    swapped = shutil.copytree(drafting.BUILTIN, tmp_path / "swapped")
    tokenizer = json.loads((swapped / "tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    (swapped / "tokenizer.json").write_text(json.dumps(tokenizer))
    product.assert_names(product.refusal(*words, swapped), f'token {vocab["b"]} is "b"', '"a"')
    product.assert_names(product.refusal(*words, tmp_path / "absent"), "--draft-model", "absent")


def test_a_draft_length_with_nothing_to_draft_is_refused():
    words = ("generate", "builtin", "--prompt", "Once", "--draft-tokens", 3, "--speculate", "off")
    product.assert_names(product.refusal(*words), "--draft-tokens", "--draft-model")
