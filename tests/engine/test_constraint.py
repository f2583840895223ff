"""Grammars hold, and their replies depend on no layout, batch, draft or overlap."""

import json

import pytest
from support import drafting, formats, launch, serving
from support.batches import Batch, request

PLAIN = ("--speculate", "off", "--no-async-scheduling")
# Its masks grow slower with each letter, and pass the parser's limit after some 150.
AMBIGUOUS = {"grammar": "start: e\ne: e e e e | e e e | e e | /[a-z]/"}
WIDE = {"type": "object", "properties": {f"p{i}": {} for i in range(600)}}
REQUESTS = [
    *formats.requests(),
    request("refused", structured_outputs={"json": {"type": "array", "uniqueItems": True}}),
    request("slow", max_tokens=45, ignore_eos=True, structured_outputs=AMBIGUOUS),
    request(
        "failing",
        max_tokens=99,
        guided_json={"prefixItems": [WIDE], "type": "array", "minItems": 1},
    ),
]


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    return drafting.write_draft_model(tmp_path_factory.mktemp("draft") / "model")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("plain"), REQUESTS)
    batch.run(*PLAIN, "--max-num-seqs", 1)
    return batch.answers()


def test_each_reply_is_in_its_language_or_is_an_error(plain):
    formats.check(plain)
    assert "uniqueItems" in plain["refused"]["message"]
    assert "reached a point" in plain["failing"]["message"]


@pytest.mark.parametrize(
    ("kind", "dp", "tp", "pp"),
    [
        ("plain", 1, 1, 1),
        ("plain", 1, 1, 3),
        ("overlap", 1, 1, 1),
        ("overlap", 1, 3, 1),
        ("ngrams", 1, 1, 1),
        ("ngrams", 1, 2, 2),
        ("ngrams", 3, 1, 1),
        ("model", 1, 1, 2),
        ("both", 2, 2, 1),
    ],
)
def test_no_reply_changes_on_any_layout(tmp_path, plain, draft, kind, dp, tp, pp):
    flags = {
        "plain": (*PLAIN, "--max-num-batched-tokens", 16),
        "overlap": ("--speculate", "off", "--async-scheduling"),
        "ngrams": ("--draft-tokens", 5),
        "model": ("--speculate", "off", "--draft-model", draft, "--draft-tokens", 3),
        "both": ("--draft-model", draft, "--draft-tokens", 15, "--async-scheduling"),
    }[kind]
    batch = Batch(tmp_path, REQUESTS)
    summary = batch.run(*flags, "--dp", dp, "--tp", tp, "--pp", pp, ranks=dp * tp * pp)
    assert batch.answers() == plain
    assert kind in ("plain", "overlap") or 20 < summary["accepted_tokens"] < summary["draft_tokens"]


@pytest.mark.parametrize("flags", [("--draft-tokens", 4), ("--async-scheduling",)], ids=str)
def test_a_crowd_that_is_preempted_keeps_its_replies(flags):
    """It has enough rows for several threads to make their masks."""
    body = {"prompt": "Tom", "n": 40, "max_tokens": 120, "seed": 1, "logprobs": 0}
    body["structured_outputs"] = {"regex": formats.CAKES}
    with serving.serve(*PLAIN, "--max-num-seqs", 1) as server:
        want = server.complete(**body)["choices"]
    with serving.serve(*flags, "--kv-cache-tokens", 1024, "--threads", 3) as server:
        assert server.complete(**body)["choices"] == want
        assert server.metrics()["preemptions_total"] > 0
    assert len({choice["text"] for choice in want}) > 10


@pytest.mark.parametrize("flags", [PLAIN, ("--async-scheduling",)], ids=str)
def test_steps_go_on_without_a_sequence_whose_masks_are_slow(flags):
    """If it had a part in each step, it would reach its limit before the other request's end."""
    slow = {"prompt": "Tom", "max_tokens": 400, "ignore_eos": True, "structured_outputs": AMBIGUOUS}
    with serving.serve(*flags, "--speculate", "off") as server:
        with server.send(serving.raw_post(slow)):
            serving.wait_until(lambda: server.metrics()["generation_tokens_total"] >= 50)
            server.complete(prompt="Tom", max_tokens=200, ignore_eos=True)
            assert server.metrics()["sequences_running"] == 1
        server.wait_for(sequences_running=0)


def test_a_large_grammar_is_not_copied_for_each_choice():
    """A thousand copies would take 400 MB. Requests with two grammars take turns afterwards."""
    grammar = 'start: "ab"\n' + "# a comment of twenty\n" * 20_000
    with serving.serve("--dp", 2, ranks=2) as server:
        server.complete(prompt=["a"] * 8, n=128, guided_regex="a")
        before_kib = server.peak_kib()
        reply = server.complete(prompt=["a"] * 8, n=128, guided_grammar=grammar)
        assert {choice["text"] for choice in reply["choices"]} == {"ab"}
        assert server.peak_kib() - before_kib < 200 << 10 or launch.is_sanitized()
        for text in "aba":
            reply = server.complete(prompt="a", n=4, guided_regex=text)
            assert {choice["text"] for choice in reply["choices"]} == {text}


def test_logprobs_stay_the_models_own():
    with serving.serve() as server:
        body = {"prompt": [0, 70], "logprobs": 0, "return_token_ids": True}
        [got] = server.complete(**body, max_tokens=200, guided_json=formats.PERSON)["choices"]
        body["prompt"] += got["token_ids"]
        [scored] = server.complete(**body, max_tokens=0, echo=True)["choices"]
    assert json.loads(got["text"])["pets"]
    assert got["logprobs"]["token_logprobs"] == scored["logprobs"]["token_logprobs"][2:]
