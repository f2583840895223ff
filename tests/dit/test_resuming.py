"""SIGUSR1 saves a state from which the same command goes on, and slow ranks are not silent ones."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import launch, product, toy_dit
from support.toy_dit import TOLERANCE, Sizes

SMALL = Sizes(dim=32, blocks=2, ffn_dim=48, tokens=20, latent_dim=8, cond_dim=16)
LONG = ("--steps", 2500, "--threads", 1)
ENDLESS = ("--steps", 2**20, "--threads", 1)

# It holds 3 of the 38 evaluations of the default request to `toy`.
FIXTURE = launch.ROOT / "tests" / "fixtures" / "denoise-state-v1" / "latent.npy.state"


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_dit.write(tmp_path_factory.mktemp("toy"), SMALL, n_heads=2, n_cond=5)


@contextlib.contextmanager
def sampling(words, ranks):
    """A job that has logged its ranks, which it does just before it samples."""
    line = launch.command_line([product.BINARY, *words, "--json"], ranks)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, env=launch.environment(), text=True, **pipes) as job:
        try:
            assert any("rank 0 on" in text for text in job.stderr)
            yield job
        finally:
            job.terminate()


def pid_of_rank(job, rank):
    tasks = Path(f"/proc/{job.pid}/task").iterdir()
    children = [pid for task in tasks for pid in (task / "children").read_text().split()]
    mark = f"OMPI_COMM_WORLD_RANK={rank}\0".encode()
    return next(int(pid) for pid in children if mark in Path(f"/proc/{pid}/environ").read_bytes())


def stop(words, ranks=None, rank=None):
    with sampling(words, ranks) as job:
        launch.let_compute(pid_of_rank(job, 0) if ranks else job.pid, 0.02)
        os.kill(job.pid if rank is None else pid_of_rank(job, rank), signal.SIGUSR1)
        out, log = job.communicate(timeout=launch.PATIENCE_S)
    assert job.returncode == 75 and "run the same command" in log and "error" not in log, log
    return json.loads(out)


def test_a_run_that_is_stopped_in_three_layouts_ends_with_the_same_bits(toy, tmp_path):
    output = tmp_path / "latent.npy"
    words = toy.words(output, *LONG)
    n_done = 0
    for flags, ranks, rank in [((), None, None), ((), 2, None), (("--pp", 2), 2, 1)]:
        result = stop([*words, *flags], ranks, rank)
        assert not result["finished"] and result["resumed_from"] == n_done
        assert list(tmp_path.iterdir()) == [Path(result["state"])]
        n_done = result["evaluations"]
    result = product.result(*words)
    assert result["finished"] and result["resumed_from"] == n_done > 0
    assert list(tmp_path.iterdir()) == [output]
    product.assert_same_bits(np.load(output), toy.denoise(*LONG)["latent"])


def test_the_state_of_version_1_resumes(toy, tmp_path):
    shutil.copy(FIXTURE, tmp_path)
    assert product.result(*toy.words(tmp_path / "latent.npy"))["resumed_from"] == 3
    error = toy_dit.relative_error(np.load(tmp_path / "latent.npy"), toy.denoise()["latent"])
    assert error <= TOLERANCE["f16"]


def refusal_to_resume(toy, folder, *flags, content=None):
    state = folder / FIXTURE.name
    state.write_bytes(content := FIXTURE.read_bytes() if content is None else content)
    message = product.refusal(*toy.words(folder / "latent.npy", *flags))
    assert state.read_bytes() == content and not (folder / "latent.npy").exists()
    product.assert_names(message, state, "delete it")
    return message


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        (("--steps", 21), "steps"),
        (("--method", "heun_2"), "method"),
        (("--cfg-scale", 2), "cfg_scale"),
        (("--t-start", 0), "t_start"),
        (("--frequencies", "exact"), "frequencies"),
        (("--seed", 1), "noise"),
        (("--heads", 4), "model"),
        (("--quantization", "int8"), "model"),
    ],
)
def test_a_state_of_other_settings_is_refused(toy, tmp_path, flags, name):
    assert f"another {name} " in refusal_to_resume(toy, tmp_path, *flags)


@pytest.mark.parametrize(("change", "name"), [({"seed": 1}, "model"), ({"n_cond": 6}, "cond")])
def test_a_state_of_other_files_is_refused(tmp_path, change, name):
    other = toy_dit.write(tmp_path, SMALL, **({"n_heads": 2, "n_cond": 5} | change))
    assert f"another {name} " in refusal_to_resume(other, tmp_path)


@pytest.mark.parametrize(
    ("damage", "text"),
    [
        (lambda b: b[:-40], "cut short"),
        (lambda b: b.replace(b'"evaluations": 3', b'"evaluations": 4'), "altered"),
        (lambda b: b.replace(b'"version": 1', b'"version": 2'), "version 2"),
        (lambda b: b"", "not a saved state"),
    ],
)
def test_a_damaged_state_is_refused(toy, tmp_path, damage, text):
    assert text in refusal_to_resume(toy, tmp_path, content=damage(FIXTURE.read_bytes()))


def test_progress_shows_the_time_left(toy, tmp_path):
    with sampling(toy.words(tmp_path / "latent.npy", *ENDLESS), None) as job:
        line = job.stderr.readline()
    assert re.fullmatch(r"evaluation \d+ of 2097150 \[#+\.+\] +\d+%, [\d.]+ (s|min|h) left\n", line)


def test_a_silent_rank_is_named(toy, tmp_path):
    with sampling(toy.words(tmp_path / "latent.npy", *ENDLESS, "--timeout", 3), 2) as job:
        assert any(text.startswith("evaluation ") for text in job.stderr)
        os.kill(pid_of_rank(job, 1), signal.SIGSTOP)
        _, log = job.communicate(timeout=launch.PATIENCE_S)
    assert job.returncode == 1
    product.assert_names(log, "evaluation", "rank 1 on", "silent")
