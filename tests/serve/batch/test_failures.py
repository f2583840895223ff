"""A line that fails keeps its id, says why, and pins nothing."""

import contextlib
import json

import pytest
from support import batches, launch, product
from support.batches import PATIENCE_S, Batch, chat, request

GOOD = [request("a"), request("b", "A rank", temperature=1)]


@pytest.fixture
def template(tmp_path):
    (tmp_path / "template").write_text(batches.TEMPLATE)
    return ("--chat-template", tmp_path / "template")


def counts(summary):
    return summary["resumed_from"], summary["completed"], summary["failed"]


def assert_as_a_fresh_run(batch, *flags):
    fresh = Batch(batch.input.parent / "fresh", [])
    fresh.input = batch.input
    fresh.run(*flags)
    assert batch.answers() == fresh.answers() and batch.count_lines() == fresh.count_lines()


def test_a_failure_has_openais_form(tmp_path):
    batch = Batch(tmp_path, [*GOOD, request("long", max_tokens=9999), "oops"])
    batch.run()
    long, oops = (line for line in batches.read(batch.output) if line["error"])
    for line in (long, oops):
        assert line["response"]["status_code"] == 400
        assert line["response"]["body"] == {"error": line["error"]}
        assert isinstance(line["error"]["code"], str)
    assert long["error"]["code"] == "context_length_exceeded"


UNPARSED = [
    (json.dumps(request("emoji", "So good \ud83d")), "emoji", "half of a character"),
    (json.dumps(request("tail", "\ude00 cut")), "tail", "half of a character"),
    (json.dumps(request("nan", float("nan")), sort_keys=True), "nan", "holds NaN"),
    (json.dumps(request("inf", top_p=float("inf"))), "inf", "holds Infinity"),
    (json.dumps(request("neg", top_p=-float("inf")), sort_keys=True), "neg", "Infinity"),
    (json.dumps(request("seed", seed=2**64 - 1), sort_keys=True), "seed", "2^63 - 1"),
    (json.dumps(request(12, seed=2**64)), 12, "out of range"),
    ('{"body": {"custom_id": "inner", "n": 1, "n": 2}, "custom_id": "twice"}', "twice", "keep one"),
    ('{"body": {"prompt": "caf\udce9 \\"}"}, "custom_id": "l\\u00e4tin"}', "lätin", "UTF-8"),
    ('{"body": {"prompt": "a\tb"}, "custom_id": "tab"}', "tab", "control character"),
    ('{"recordId": "cut", "modelInput": {"pro', "cut", "invalid JSON"),
    ('{"custom_id": 34', None, "invalid JSON"),
    ('{"custom_id": "b", "body": NaN}', None, "holds NaN"),
]


def test_a_line_that_cannot_be_parsed_fails_under_its_id(tmp_path):
    """The last yields its id to a line that can."""
    batch = Batch(tmp_path, [*(line for line, _, _ in UNPARSED), *GOOD])
    assert counts(batch.run()) == (0, 2, len(UNPARSED))
    failures = [line for line in batches.read(batch.output) if line["error"]]
    for number, (line, (_, name, cause)) in enumerate(zip(failures, UNPARSED, strict=True), 1):
        assert line["custom_id"] == name
        product.assert_names(line["error"]["message"], f"line {number}: ", cause)


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_batch_whose_lines_all_fail_exits_2_until_they_are_mended(tmp_path, template, ranks):
    batch = Batch(tmp_path, [chat("a", "Hi"), chat("b", "Ho")])
    for _ in ("first", "again"):
        done = launch.run([product.BINARY, *batch.words("--json")], ranks=ranks)
        assert done.returncode == 2 and "every request failed" in done.stderr
        assert counts(json.loads(done.stdout)) == (0, 0, 2) and batch.count_lines() == 2
    assert "--chat-template" in batch.answers()["a"]["message"]
    assert counts(batch.run(*template, "--quantization", "int8")) == (0, 2, 0)
    assert batch.output.read_bytes().startswith(b"{") and batch.count_lines() == 2


def test_mended_lines_are_answered_and_their_failures_go(tmp_path):
    bad = [request("c", max_tokens=-1), json.dumps(request("d"))[1:], request("a", "Twin")]
    batch = Batch(tmp_path, [*bad[:2], *GOOD, bad[2], request("given up", stream=True)])
    assert counts(batch.run("--max-num-seqs", 1)) == (0, 2, 4)
    answered = [line for line in batch.output.read_bytes().splitlines() if b"choices" in line]
    assert counts(batch.run()) == (2, 2, 4) and batch.count_lines() == 6
    size = batch.output.stat().st_size
    assert counts(batch.run()) == (2, 2, 4) and batch.output.stat().st_size == size
    batch.write([request("c"), request("d"), *GOOD, request("twin", "Twin")])
    assert counts(batch.run()) == (2, 5, 0)
    assert all(line in batch.output.read_bytes() for line in answered)
    assert_as_a_fresh_run(batch)


@pytest.mark.parametrize("has_record", [True, False])
def test_a_template_may_be_added_or_mended_until_it_has_made_an_answer(
    tmp_path, template, has_record
):
    (tmp_path / "broken").write_text("{{ raise_exception('no') }}")
    broken = ("--chat-template", tmp_path / "broken")
    batch = Batch(tmp_path, [chat("c", "Hi"), *GOOD])
    for flags, want in [((), (0, 2, 1)), (broken, (2, 2, 1)), (template, (2, 3, 0))]:
        if not has_record:
            batch.record.unlink(missing_ok=True)
        assert counts(batch.run(*flags)) == want
    assert_as_a_fresh_run(batch, *template)
    assert "begun: chat template (was" in batch.refusal(*broken)


def test_advice_to_change_the_template_says_when_that_needs_a_new_output(tmp_path, template):
    (tmp_path / "last").write_text("{{ messages[-1].content }}")
    talk = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    batch = Batch(tmp_path, [chat("short", "Hi"), chat("long", "", messages=talk)])
    assert counts(batch.run("--chat-template", tmp_path / "last")) == (0, 1, 1)
    assert "another template needs a new output" in batch.answers()["long"]["message"]
    batch.output = tmp_path / "new.jsonl"
    assert counts(batch.run(*template)) == (0, 2, 0)


def test_the_context_may_be_raised_for_lines_that_did_not_fit(tmp_path):
    batch = Batch(tmp_path, [request("long", [5] * 100), *GOOD, request("longer", [5] * 200)])
    for context, want in [(64, (0, 2, 2)), (128, (2, 3, 1)), (512, (3, 4, 0)), (64, (4, 4, 0))]:
        assert counts(batch.run("--max-model-len", context)) == want
    assert_as_a_fresh_run(batch)
    assert "context length (was 64, is 32)" in batch.refusal("--max-model-len", 32)


def test_parts_retry_their_own_failures_side_by_side(tmp_path, template):
    lines = [chat(f"c{i}", f"Hi {i}") if i % 3 else request(f"r{i}") for i in range(90)]
    batch = Batch(tmp_path, [*lines, *(f"junk {i}" for i in range(3000))])
    assert counts(batch.run("--max-num-seqs", 1)) == (0, 30, 3060)
    before = batch.answers()
    mine = batch.run("--part", "1/3")
    assert batch.count_lines() == 3090 and 0 < mine["failed"] < 3060 and batch.answers() == before

    batch.write(lines)
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(batch.started("--part", f"{k}/4", *template)) for k in range(4)]
        for job in jobs:
            log = job.communicate(timeout=PATIENCE_S)[1]
            assert job.returncode == 0, log
    assert_as_a_fresh_run(batch, *template)
    assert not (tmp_path / "out.jsonl.removed").exists()


def test_a_part_with_its_own_output_drops_the_failures_of_lines_that_are_gone(tmp_path):
    good = [request(f"r{i}") for i in range(8)]
    batch = Batch(tmp_path, [*good, *(f"junk {i}" for i in range(20))])
    assert batch.run("--part", "1/2")["failed"] > 3
    batch.write(good)
    assert batch.run("--part", "1/2")["completed"] == batch.count_lines()
