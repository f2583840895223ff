"""Starts the built programs, alone or under mpirun."""

import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TRELLIS_BUILD_DIR", ROOT / "build"))

# Only a guard against a hang, so as long as it can be: a job that hangs ends itself after 255 s.
PATIENCE_S = 240

MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_plm_rsh_agent": "false",
    "PRTE_MCA_plm_ssh_agent": "false",
}
# Open MPI leaks from plug-ins that it has unloaded by exit, which no suppression can name. So
# sanitized builds look for leaks only in runs without mpirun.
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "-x", "LSAN_OPTIONS=detect_leaks=0"]


def is_sanitized():
    return "TRELLIS_SANITIZE:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()


def environment(extra=None):
    """The variables for a child. A value of None in `extra` removes that variable."""
    merged = {**os.environ, **MPI_ENVIRONMENT, **(extra or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def command_line(arguments, ranks=None):
    prefix = [*MPIRUN, "-np", ranks] if ranks else []
    return [str(part) for part in [*prefix, *arguments]]


def run(arguments, ranks=None, env=None, stdin="", timeout=PATIENCE_S, **options):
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


def let_compute(pid, seconds):
    """Waits until a process has had that much more time on a core, however busy the machine is."""

    def used_s():
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
        assert state != "Z", "the process has ended"
        return (int(fields[10]) + int(fields[11])) / os.sysconf("SC_CLK_TCK")

    enough_s, deadline = used_s() + seconds, time.monotonic() + PATIENCE_S
    while used_s() < enough_s:
        assert time.monotonic() < deadline, "the process does not compute"
        time.sleep(0.002)
