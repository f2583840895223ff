"""Starts the built programs, alone or under mpirun."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TRELLIS_BUILD_DIR", ROOT / "build"))

MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_plm_rsh_agent": "false",
}
# Open MPI leaks from plug-ins that it has unloaded by exit, which no suppression can name. So
# sanitized builds look for leaks only in runs without mpirun.
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "-x", "LSAN_OPTIONS=detect_leaks=0"]


def environment(extra=None):
    """The variables for a child. A value of None in `extra` removes that variable."""
    merged = {**os.environ, **MPI_ENVIRONMENT, **(extra or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def command_line(arguments, ranks=None):
    prefix = [*MPIRUN, "-np", ranks] if ranks else []
    return [str(part) for part in [*prefix, *arguments]]


def run(arguments, ranks=None, env=None, stdin="", timeout=120, **options):
    """Runs a program to its end, under mpirun when `ranks` is given. A hang fails the test."""
    return subprocess.run(
        command_line(arguments, ranks),
        env=environment(env),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        timeout=timeout,
        check=False,
        **options,
    )
