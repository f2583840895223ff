"""Who is blamed for what, in each phase of a job. The jobs mostly wait, so they run at once."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import launch, two_hosts

PROBE = launch.BUILD / "tests" / "comm_probe_comm"
HOST = socket.gethostname()[:63]


def silent(rank):
    return f"rank {rank} on {HOST} has been silent for 2.4 s (--timeout 4); it is stopped"


CYCLE = "; ".join(f"rank {i} on {HOST} waits for rank {(i + 1) % 3} on {HOST}" for i in range(3))

# From the probe's arguments to the exit code and a part of the one message.
CASES = {
    "block-in-kernel auto 1": (1, f"rank 1 on {HOST} has been blocked in one system call for 10 s"),
    "slow shm 0": (0, None),
    "slow mpi 2": (0, None),
    "deadlock shm": (1, CYCLE),
    "deadlock mpi": (1, CYCLE),
    "block": (1, f"rank 0 on {HOST} waits in NCCL or the CUDA driver"),
    "stop-in-chain mpi": (1, silent(2)),
    "stop-at-start-up auto 1": (1, silent(1)),
    "stop-while-busy auto 0": (1, silent(0)),
    "stop-in-finalize auto 0": (1, silent(0)),
    "stop-in-finalize auto 1": (1, silent(1)),
    "stop-outside-part auto 1": (1, silent(1)),
    "abort": (2, f" on {HOST}: the device is gone"),
}


@pytest.fixture(scope="module")
def jobs():
    with ThreadPoolExecutor(6) as pool:
        yield {case: pool.submit(launch.run, [PROBE, *case.split()], ranks=3) for case in CASES}


def assert_outcome(done, exit_code, text):
    messages = [line for line in done.stderr.splitlines() if line.startswith("trellis-dist: ")]
    assert done.returncode == exit_code, done.stderr
    assert [text in message for message in messages] == ([True] if text else []), done.stderr


@pytest.mark.parametrize("case", CASES)
def test_the_outcome(jobs, case):
    assert_outcome(jobs[case].result(), *CASES[case])


@pytest.mark.parametrize("rank", [0, 1])
def test_ranks_that_end_in_the_last_barrier_of_mpirun(rank):
    """About one mpirun in ten then breaks in PMIx. It crashes and prints its own stack, or it
    deadlocks until the clean-up helper kills it, 5 s after the 2.4 s of silence."""
    began_s = time.monotonic()
    done = launch.run([PROBE, "stop-before-last-barrier", "auto", rank], ranks=3)
    if "(PMIx_server_finalize+" in done.stderr:
        exit_code = -signal.SIGSEGV
    elif done.returncode == -signal.SIGKILL and time.monotonic() - began_s > 2.4 + 5:
        exit_code = -signal.SIGKILL
    else:
        exit_code = 1
    assert_outcome(done, exit_code, silent(rank))


# These jobs have ranks 0 and 1 on n1, and rank 2 on n2. No port is allowed for the heartbeats.
CASES_OVER_MPI = {
    "slow mpi 2": (0, None),
    "steps mpi 3": (0, None),
    "parts mpi": (0, None),
    "deadlock mpi": (1, "rank 1 on n1 waits for rank 2 on n2; rank 2 on n2 waits for rank 0 on n1"),
    "stop-at-start-up auto 2": (1, "rank 2 on n2 has been silent"),
    "stop-while-busy auto 0": (1, "rank 0 on n1 has been silent"),
    "abort": (2, ": the device is gone"),
}


@pytest.fixture(scope="module")
def jobs_over_mpi():
    def run(case):
        return two_hosts.run([PROBE, *case.split()], (2, 1), env={"TRELLIS_HEARTBEAT_PORT": "none"})

    two_hosts.run_on_n1(["true"])  # only this thread can skip
    with ThreadPoolExecutor(4) as pool:
        yield {case: pool.submit(run, case) for case in CASES_OVER_MPI}


@pytest.mark.parametrize("case", CASES_OVER_MPI)
def test_the_outcome_with_heartbeats_that_go_through_mpi(jobs_over_mpi, case):
    assert_outcome(jobs_over_mpi[case].result(), *CASES_OVER_MPI[case])
