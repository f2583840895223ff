"""A killed rank, a stopped rank and a cut link each end the job, and leave nothing behind.

A drill is mostly waiting, so several run at once.
"""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import batches, drill, launch, open_mpi, product, serving, two_hosts

HOST = socket.gethostname()[:63]
# A server is unhealthy from 2 s of silence until it ends at 4.8 s, which its client must not miss.
FLAGS = ["--device", "cpu", "--threads", 1, "--timeout", 8, "--dp", 1]
QUICK = [batches.request(f"quick{i}", f"The model {i}") for i in range(3)]
ENDLESS = batches.request("endless", **batches.ENDLESS)
SHORTENED = batches.request("endless")
KILLED = -signal.SIGKILL  # as mpirun is, when it would wait for a lost host

TWO_HOSTS = {"ranks_per_host": (1, 1)}
BESIDE = {**TWO_HOSTS, "side_link": True, "env": {"TRELLIS_HEARTBEAT_INTERFACE": "side1"}}
OVER_MPI = {**TWO_HOSTS, "env": {"TRELLIS_HEARTBEAT_INTERFACE": "absent"}}

# The command, the fault, the rank that it hits, and where the job runs.
DRILLS = {
    "cut generate": ("generate", "cut", 1, TWO_HOSTS),
    "cut batch": ("batch", "cut", 1, TWO_HOSTS),
    "cut serve": ("serve", "cut", 1, TWO_HOSTS),
    "cut beside heartbeats": ("generate", "cut", 1, BESIDE),
    "stop generate": ("generate", "stop", 2, {"ranks": 3}),
    "stop batch": ("batch", "stop", 0, {"ranks": 3}),
    "stop serve": ("serve", "stop", 1, {"ranks": 2}),
    "cut over MPI": ("generate", "cut", 1, OVER_MPI),
    "stop over MPI": ("serve", "stop", 1, OVER_MPI),
    "kill generate": ("generate", "kill", 0, {"ranks": 3}),
    "kill batch": ("batch", "kill", 1, {"ranks": 2}),
    "kill serve": ("serve", "kill", 1, {"ranks": 2}),
}


FREEZE_LAUNCHER = """
[ "$PMIX_RANK" = 1 ] || { touch "$0"; exec "$@"; }
until [ -e "$0" ]; do sleep 0.05; done
kill -STOP $PPID $$
"""


def run_drill(folder, command, fault, victim, where):
    if command == "generate":
        words, awaited = ["--prompt", "a", "--max-tokens", 99_000, "--ignore-eos"], "stdout"
        words += ["--max-model-len", 100_000]
    elif command == "batch":
        batch = batches.Batch(folder, [*QUICK, ENDLESS])
        words, awaited = ["-i", batch.input, "-o", batch.output, *batches.ROOMY], batch.output.name
    else:
        words, awaited = ["--port", 0, "--address-file", folder / "address"], "address"
        words += serving.LONG_CONTEXT
    words = [command, "builtin", *FLAGS, *words]
    return drill.run(folder, words, fault, victim, awaited, **where) | {"folder": folder}


def errors(seen):
    return [line for line in seen["log"].splitlines() if line.startswith("trellis-dist: error")]


def assert_clean_end(seen, exit_code, *parts):
    assert seen["exit_code"] == exit_code and seen["leftovers"] == [], seen
    assert len(errors(seen)) == 1 and all(part in errors(seen)[0] for part in parts), seen["log"]


def assert_resumes(folder, undisturbed):
    """The request that could never end is shortened for the second run."""
    batch = batches.Batch(folder, [*QUICK, SHORTENED])
    kept = batch.output.read_bytes()
    assert batch.run(*batches.ROOMY)["resumed_from"] == kept.count(b"\n") > 0
    assert batch.output.read_bytes().startswith(kept) and batch.answers() == undisturbed


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    batch = batches.Batch(tmp_path_factory.mktemp("undisturbed"), [*QUICK, SHORTENED])
    batch.run(*batches.ROOMY)
    return batch.answers()


@pytest.fixture(scope="module")
def drills(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("drill") for name in DRILLS}
    with ThreadPoolExecutor(5) as pool:
        yield {name: pool.submit(run_drill, folders[name], *DRILLS[name]) for name in DRILLS}


@pytest.mark.parametrize("command", ["generate", "batch", "serve"])
@pytest.mark.parametrize("fault", ["cut", "stop", "kill"])
def test_a_fault_ends_the_job(drills, undisturbed, fault, command):
    seen, victim = drills[f"{fault} {command}"].result(), DRILLS[f"{fault} {command}"][2]
    if fault == "cut":
        assert_clean_end(seen, KILLED, "rank 1 on n2 has been silent", "link to it from n1")
    elif fault == "stop":
        assert_clean_end(seen, 1, f"rank {victim} on {HOST} has been silent", "--timeout 8")
    else:
        assert_clean_end(seen, 137, f"rank {victim} on {HOST} has died")
    if command == "batch":
        assert_resumes(seen["folder"], undisturbed)
    if command == "serve":
        assert (seen["status"], seen["stream_error"]) == (503, "server_error")
        assert fault == "kill" or seen["health"] == "rank 1 does not answer"


def test_a_cut_link_that_the_heartbeats_do_not_take(drills):
    seen = drills["cut beside heartbeats"].result()
    assert_clean_end(seen, KILLED, "every rank is alive", "rank 0 on n1 waits for rank 1 on n2")


@pytest.mark.parametrize("fault", ["cut", "stop"])
def test_heartbeats_that_have_no_port_go_through_mpi(drills, fault):
    seen = drills[f"{fault} over MPI"].result()
    product.assert_names(seen["log"], "warning: heartbeats go through MPI", "on absent")
    assert_clean_end(seen, KILLED if fault == "cut" else 1, "rank 1 on n2 has been silent")
    assert fault == "cut" or seen["health"] == "rank 1 does not answer"


@pytest.mark.parametrize("fault", ["cut", "stop", "kill"])
def test_a_fault_ends_a_job_of_open_mpi_5(tmp_path, fault):
    where = (TWO_HOSTS if fault == "cut" else {"ranks": 2}) | {"env": open_mpi.environment("5")}
    seen = run_drill(tmp_path, "batch", fault, 1, where)
    exit_code = {"cut": KILLED, "stop": 1, "kill": 137}[fault]
    # No cut reaches what stands in for ssh, so prterun may see the helper on n2 end its daemon.
    if fault == "cut" and seen["exit_code"] == 255:
        exit_code = 255
    assert_clean_end(seen, exit_code, "rank 1 on", "has died" if fault == "kill" else "silent")


@open_mpi.each_version
def test_a_launcher_that_hangs_is_ended_and_its_folder_removed(tmp_path, version):
    """Rank 1 freezes mpirun and itself, so that rank 0 waits in vain for MPI to start."""
    freeze = ["sh", "-c", FREEZE_LAUNCHER, tmp_path / "frozen"]
    words = ["generate", "builtin", "--prompt", "a", "--timeout", 3]
    (tmp_path / "sessions").mkdir()
    env = dict.fromkeys(two_hosts.SESSION_VARIABLES, tmp_path / "sessions")
    line = two_hosts.command_line([*freeze, product.BINARY, *words], (2, 0))
    then_await_folder = (
        '"$@"; echo $?; while ls "$0"/*/pid.* || ls "$0"/*/0; do sleep 0.1; done >&2'
    )
    done = two_hosts.run_on_n1(
        ["sh", "-c", then_await_folder, tmp_path / "sessions", *line],
        env=env | open_mpi.environment(version),
    )
    assert done.stdout == "137\n", done.stderr


def test_a_rank_that_is_stopped_before_mpi_starts():
    stop_rank_0 = ["sh", "-c", '[ "$PMIX_RANK" != 0 ] || kill -STOP $$; exec "$@"', "sh"]
    words = ["generate", "builtin", "--prompt", "a", "--timeout", 3]
    done = launch.run([*stop_rank_0, product.BINARY, *words], ranks=3)
    (message,) = errors({"log": done.stderr})
    assert done.returncode == 1 and f"rank 0 on {HOST} has been stopped" in message
