"""Whatever is done to the output in mid-run, exit 0 means that it holds every result, and a rerun
ends with the answers of an undisturbed run."""

import contextlib
import hashlib
import json
import os
import random
import re
import signal
import time

import pytest
from support import batches, product
from support.batches import PATIENCE_S, Batch, request

LINES = batches.mixed(48, max_tokens=12)
LINES[5:5] = [request("fails", stream=True)]
ONE_BY_ONE = ("--max-num-seqs", 1)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("undisturbed"), LINES)
    batch.run()
    return batch.answers()


def in_place(change):
    def save(path, rng):
        path.write_bytes(change(path.read_bytes(), rng))

    return save


def by_lines(change):
    return in_place(lambda data, rng: b"".join(change(data.splitlines(keepends=True), rng)))


def spliced(items, rng, n_removed, added):
    at = rng.randrange(len(items) - n_removed)
    return items[:at] + added + items[at + n_removed :]


def save_by_renaming(path, _):
    path.with_suffix(".new").write_bytes(path.read_bytes())
    path.with_suffix(".new").replace(path)


def keep_a_backup_and_save(path, _):
    path.write_bytes(path.replace(path.with_suffix(".old")).read_bytes())


def change_a_digit(data, rng):
    """Of a logprob, so the file keeps its size and stays valid JSON."""
    at = rng.choice([match.end() for match in re.finditer(rb'"token_logprobs":\[-\d+\.', data)])
    return data[:at] + (b"2" if data[at : at + 1] == b"1" else b"1") + data[at + 1 :]


NOTES = b"".join(b"  note %d\n\n" % i for i in range(6000))

DISTURBANCES = {
    "saved over": in_place(lambda data, rng: b"Some other text\n"),
    "saved over with more": in_place(lambda data, rng: NOTES),
    "its version changed": in_place(lambda data, rng: data.replace(b"_v2_", b"_v3_", 1)),
    "emptied": in_place(lambda data, rng: b""),
    "deleted": lambda path, rng: path.unlink(),
    "renamed": lambda path, rng: path.rename(path.with_suffix(".old")),
    "replaced": save_by_renaming,
    "renamed and copied back": keep_a_backup_and_save,
    "saved from an earlier copy": in_place(lambda data, rng: data[: rng.randrange(len(data))]),
    "saved on Windows": in_place(lambda data, rng: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")),
    "a line deleted": by_lines(lambda lines, rng: spliced(lines, rng, 1, [])),
    "a line repeated": by_lines(lambda lines, rng: spliced(lines, rng, 0, [rng.choice(lines)])),
    "a line pasted over": by_lines(lambda lines, rng: spliced(lines, rng, 1, [lines[-1] * 2])),
    "a note added": by_lines(lambda lines, rng: spliced(lines, rng, 0, [b"looks good\n\n"])),
    "shuffled": by_lines(lambda lines, rng: rng.sample(lines, len(lines))),
    "text deleted": in_place(lambda data, rng: spliced(data, rng, rng.randint(1, 300), b"")),
    "typed over": in_place(lambda data, rng: spliced(data, rng, 2, b"xx")),
    "zeroed": in_place(lambda data, rng: spliced(data, rng, 200, bytes(200))),
    "a digit changed": in_place(change_a_digit),
}


def ids_of(part):
    """As docs/guides/batch.md assigns them to the whole, or to one of two parts."""
    ids = [line["custom_id"] for line in LINES]
    halves = {name: hashlib.sha256(name.encode()).digest()[0] // 128 + 1 for name in ids}
    return {name for name in ids if part in (None, halves[name])}


def holds(batch, part, undisturbed):
    """Whether each id of the part has one result, and the right one. Damage is passed over."""
    found = {name: [] for name in ids_of(part)}
    for text in batch.output.read_bytes().splitlines() if batch.output.exists() else []:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            line = json.loads(text)
            found[line["custom_id"]].append(batches.answer_of(line))
    return all(answers == [undisturbed[name]] for name, answers in found.items())


@contextlib.contextmanager
def paused(jobs):
    for job in jobs:
        job.send_signal(signal.SIGSTOP)
    for job in jobs:
        if job.returncode is None:
            os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    try:
        yield
    finally:
        for job in jobs:
            job.send_signal(signal.SIGCONT)


def flags_of(part):
    return ("--part", f"{part}/2") if part else ()


def run_disturbed(batch, parts, disturb, rng, undisturbed):
    """The exit code of each part that still had results to write when it was disturbed. No other
    can be blamed, so the verdict does not depend on how this machine schedules them."""
    batch.output.unlink(missing_ok=True)
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(batch.started(*ONE_BY_ONE, *flags_of(k))) for k in parts]
        batch.wait_for_lines(rng.randint(6, len(LINES) - 6), *jobs)
        time.sleep(rng.uniform(0, 0.003))
        with paused(jobs):
            unfinished = [k for k in parts if not holds(batch, k, undisturbed)]
            disturb(batch.output, rng)
        logs = [job.communicate(timeout=PATIENCE_S)[1] for job in jobs]
    ends = {k: (job.returncode, log) for k, job, log in zip(parts, jobs, logs, strict=True)}
    return {k: ends[k] for k in unfinished}


@pytest.mark.parametrize("parts", [[None], [1, 2]], ids=["whole", "parts"])
@pytest.mark.parametrize("how", DISTURBANCES)
def test_a_disturbed_job_holds_every_result_or_fails(tmp_path, undisturbed, how, parts):
    batch, rng = Batch(tmp_path, LINES), random.Random(f"{how} {parts}")
    attempts = (run_disturbed(batch, parts, DISTURBANCES[how], rng, undisturbed) for _ in range(50))
    for part, (code, log) in next(ends for ends in attempts if ends).items():
        if code == 0:
            assert holds(batch, part, undisturbed)
        else:
            assert code == 1 and "run the same command" in log, log

    with contextlib.ExitStack() as stack:
        for job in [stack.enter_context(batch.started(*flags_of(k))) for k in parts]:
            log = job.communicate(timeout=PATIENCE_S)[1]
            assert job.returncode == 0, log
    assert batch.answers() == undisturbed and batch.count_lines() == len(LINES)


def test_lines_that_are_no_results_move_to_a_file_beside_the_output(tmp_path, undisturbed):
    batch = Batch(tmp_path, LINES[:4])
    batch.run(*ONE_BY_ONE)
    a, b, c, d = batch.output.read_bytes().splitlines(keepends=True)
    altered, annotated = b.replace(b'"length"', b'"stop"'), c.replace(b"\n", b" # odd\n")
    batch.output.write_bytes(b"Results\n" + a + altered + b"\n" + annotated + d + a + b"my notes")
    batch.output.chmod(0o600)
    assert batch.run()["resumed_from"] == 2
    assert batch.answers() == {f"r{i}": undisturbed[f"r{i}"] for i in range(4)}
    removed = tmp_path / "out.jsonl.removed"
    assert removed.read_bytes() == b"Results\n" + altered + annotated + a + b"my notes\n"
    assert removed.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("parts", [[None], [1, 2]], ids=["whole", "parts"])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: NOTES,
        lambda data: b"\0\0ftyp\n\3\4\n\0more",
        lambda data: data.replace(b"\n", b"\r"),
    ],
    ids=["text", "binary", "one line"],
)
def test_what_was_saved_over_an_output_is_kept_as_it_was(tmp_path, undisturbed, change, parts):
    batch = Batch(tmp_path, LINES[:4])
    batch.run()
    saved = change(batch.output.read_bytes())
    batch.output.write_bytes(saved)
    for part in parts:
        batch.run(*flags_of(part))
    assert batch.answers() == {f"r{i}": undisturbed[f"r{i}"] for i in range(4)}
    assert (tmp_path / "out.jsonl.removed").read_bytes() in (saved, saved + b"\n")


def test_an_old_failure_does_not_stand_in_for_a_lost_answer(tmp_path):
    """The file keeps its size, so only its lines tell."""
    (tmp_path / "template").write_text(batches.TEMPLATE)
    chat = batches.chat("chat", "Hi", logprobs=True, top_logprobs=5)
    batch = Batch(tmp_path, [chat, LINES[0]])
    batch.run()
    old = batch.output.read_bytes()
    [failure] = [line for line in old.splitlines(keepends=True) if b'"chat"' in line]
    batch.write([chat, *batches.mixed(200, max_tokens=12)])
    flags = ("--chat-template", tmp_path / "template", *ONE_BY_ONE)
    for _ in range(50):
        batch.output.write_bytes(old)
        with batch.started(*flags) as job:
            batch.wait_for_lines(4, job)
            with paused([job]):
                lines = batch.output.read_bytes().splitlines(keepends=True)
                edited = [failure.rjust(len(x)) if b'"chat"' in x else x for x in lines]
                batch.output.write_bytes(b"".join(edited))
            log = job.communicate(timeout=PATIENCE_S)[1]
        if len(lines) < 201:
            break
    assert job.returncode == 1 and "lacks 1 of 201" in log, log
    assert batch.run(*flags)["completed"] == 201


def test_an_edit_behind_the_last_reading_is_noticed(tmp_path):
    """Each edit writes the byte that was there, so it is like one of a line that has been read."""
    batch = Batch(tmp_path, LINES[:4])
    batch.run()
    batch.output.write_bytes(batch.output.read_bytes().replace(b"\n", b"\n" + b" " * 2**24, 3))
    for _ in range(50):
        with batch.started() as job, batch.output.open("r+b") as file:
            while job.poll() is None:
                os.pwrite(file.fileno(), b"{", 0)
                time.sleep(0.001)
            log = job.communicate()[1]
        if job.returncode != 0:
            break
    assert job.returncode == 1 and "being changed by another program" in log, log
    assert batch.run()["resumed_from"] == 4


def test_results_may_be_spelt_anew_and_gain_fields(tmp_path):
    batch = Batch(tmp_path, [*LINES[:3], request('é😀/"\n', "café 😀\t/", echo=True), request(7)])
    batch.run()

    def number(text):
        """As JavaScript writes it."""
        return int(float(text)) if float(text).is_integer() else float(text)

    lines = [
        json.loads(line, parse_float=number) for line in batch.output.read_bytes().splitlines()
    ]
    text = "".join(json.dumps(line | {"score": 1}, sort_keys=True) + "\r\n" for line in lines[::-1])
    batch.output.write_bytes(text.replace("/", "\\/").encode("utf-8-sig"))
    before = batch.output.read_bytes()
    assert batch.run()["resumed_from"] == 5 and batch.output.read_bytes() == before
    batch.output.write_bytes(text.encode("utf-16"))
    product.assert_names(batch.refusal(), "UTF-16", "save it as UTF-8")
