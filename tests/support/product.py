"""Runs trellis-dist's commands, and reads what they give back.

`ranks` of None runs without mpirun. Other options go to `runner`, which works as launch.run() does.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from support import launch

BINARY = launch.BUILD / "trellis-dist"
BATCH_PROBE = launch.BUILD / "tests" / "launcher_probe_batch"
RUN_A_MODEL = ("generate", "perplexity", "calibrate", "bench")


def words(arguments, device="cpu"):
    return [*arguments, *(["--device", device] if arguments[0] in RUN_A_MODEL else [])]


def run(*arguments, program=(BINARY,), device="cpu", runner=launch.run, **options):
    """Fails the test unless the command succeeds."""
    done = runner([*program, *words(arguments, device)], **options)
    assert done.returncode == 0, done.stderr
    return done


def result(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def id_list(ids):
    return ",".join(map(str, ids))


def generate(model, prompt_ids, *flags, max_tokens=1, **options):
    """The JSON result, with "logits" added."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "logits.npy"
        flags += ("--prompt-ids", id_list(prompt_ids), "--max-tokens", max_tokens, "--ignore-eos")
        found = result("generate", model, *flags, "--logits-out", path, **options)
        return found | {"logits": np.load(path)}


def generate_together(model, prompts, *flags, max_tokens=1, **options):
    """Each prompt's logits, from one engine that runs them all at once."""
    with tempfile.TemporaryDirectory() as folder:
        flags += ("--max-tokens", max_tokens, "--logits-out", folder)
        run("generate", model, *flags, program=(BATCH_PROBE, json.dumps(prompts)), **options)
        return [np.load(f"{folder}/{index}.npy") for index in range(len(prompts))]


def assert_same_bits(got, want):
    assert got.shape == want.shape and np.isfinite(want).all() and want.std() > 0
    rows = np.flatnonzero((got.view("u4") != want.view("u4")).any(axis=1))
    assert rows.size == 0, f"{rows.size} of {len(want)} rows differ, from row {rows[0]}"


def run_recorded(*arguments, ranks=None, device="cpu", **options):
    """The finished process, and what record_rank.py saw of each rank."""
    with tempfile.TemporaryDirectory() as folder:
        recorder = [sys.executable, "-IS", Path(__file__).with_name("record_rank.py"), folder]
        done = launch.run([*recorder, BINARY, *words(arguments, device)], ranks=ranks, **options)
        assert done.returncode == 0, done.stderr
        paths = [Path(folder) / f"{rank}.json" for rank in range(ranks or 1)]
        return done, [json.loads(path.read_text()) for path in paths]


def refusal(*arguments, exit_code=2, **options):
    """The one error message of a command that every rank must leave with `exit_code`."""
    done, records = run_recorded(*arguments, **options)
    assert [record["exit_code"] for record in records] == [exit_code] * len(records), done.stderr
    errors = [line for line in done.stderr.splitlines() if "error" in line.lower()]
    assert len(errors) == 1 and errors[0].startswith("trellis-dist: error: "), done.stderr
    assert done.stdout == ""
    return errors[0]


def assert_names(message, *parts):
    assert all(str(part) in message for part in parts), f"{parts} are not all in: {message}"
