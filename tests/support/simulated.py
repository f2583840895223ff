"""Runs programs on the GPU simulator, and reads its report of what ran."""

import json
import re

from support import launch

WITH_GPUSIM = launch.ROOT / "scripts" / "with-gpusim"


def run(arguments, ranks=None, env=None, **options):
    """As launch.run(). A rule of CUDA or NCCL that the program breaks fails the test."""
    settings = {"TRELLIS_BUILD_DIR": launch.BUILD, "CUDA_VISIBLE_DEVICES": None, **(env or {})}
    done = launch.run(
        [WITH_GPUSIM, *launch.command_line(arguments, ranks)], env=settings, **options
    )
    assert "gpusim: " not in done.stderr, done.stderr
    return done


def by_rank(variable, *values):
    """Words to put before a program, so that each rank gets its own value of a variable."""
    pick = f'value=(); for _ in $(seq {len(values)}); do value+=("$1"); shift; done'
    start = f'{variable}=${{value[$OMPI_COMM_WORLD_RANK]}} exec "$@"'
    return ["bash", "-c", f"{pick}; {start}", "by_rank", *values]


def plant_fault(program, kernel, right, wrong):
    """A program's bytes, with one kernel's PTX changed where the pattern `right` matches."""
    before = program.read_bytes()
    body = re.compile(rb"\.entry %b\(.*?\n}\n" % kernel.encode(), re.DOTALL)
    after = body.sub(lambda found: re.sub(right, wrong, found[0]), before)
    assert after != before and len(after) == len(before)
    return after


def read_reports(folder):
    """The events of every process that ran with GPUSIM_REPORT set to FOLDER/%p.jsonl."""
    lines = [line for path in folder.glob("*.jsonl") for line in path.read_text().splitlines()]
    return [json.loads(line) for line in lines]


def logged(done, level):
    lead = f"trellis-dist: {level}: "
    return [line.removeprefix(lead) for line in done.stderr.splitlines() if line.startswith(lead)]
