"""Runs the case programs under scripts/with-gpusim."""

import os

from support.launch import BUILD, command_line, run
from support.simulated import WITH_GPUSIM


def run_case(program, case, bug=False, ranks=None, **variables):
    inherited = [name for name in os.environ if name.startswith(("GPUSIM_", "CUDA_VISIBLE"))]
    path = BUILD / f"tests/gpusim/host_tests/gpusim_{program}_cases"
    command = command_line([path, case, *(["bug"] if bug else [])], ranks)
    return run([WITH_GPUSIM, *command], env={**dict.fromkeys(inherited), **variables})


def assert_passes(result):
    assert (result.returncode, result.stderr) == (0, ""), result.stdout


def assert_caught(result, report, outcome):
    """`report` is a kind and a part of its details, or None where CUDA would report nothing either.
    `outcome` starts the program's own complaint, and is None if the simulator has to end it."""
    if report:
        kind, details = report
        lines = result.stderr.splitlines()
        assert any(x.startswith(f"gpusim: {kind}: ") and details in x for x in lines), lines
        assert all(line.startswith("gpusim: ") for line in lines), lines
    else:
        assert result.stderr == ""
    if outcome:
        assert result.returncode == 1
        assert any(line.startswith(f"{outcome}:") for line in result.stdout.splitlines())
    else:
        assert result.returncode == 70, result.stdout
