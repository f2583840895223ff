"""Whatever befalls one replica ends the whole job, with one message that names the rank."""

import contextlib
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import batches, drill, launch, product, serving, simulated

HOST = socket.gethostname()[:63]
FLAGS = ["--device", "cpu", "--threads", 1, "--timeout", 8, "--dp", 2]
ENDLESS = [batches.request(f"endless{i}", **batches.ENDLESS) for i in range(2)]
QUICK = [batches.request(f"quick{i}", f"The model {i}") for i in range(10_000)]
SIDE_LINK = {"side_link": True, "env": {"TRELLIS_HEARTBEAT_INTERFACE": "side1"}}

# The requests, the fault, its victim and where the job runs. Replica 0 takes the first request, and
# replica 1 the second.
DRILLS = {
    "kill a busy worker": ([*ENDLESS, QUICK[0]], "kill", 3, {"ranks": 4}),
    "stop a busy leader": ([*ENDLESS, QUICK[0]], "stop", 1, {"ranks": 2}),
    "kill an idle leader": ([ENDLESS[0], QUICK[0]], "kill", 1, {"ranks": 2}),
    "stop an idle worker": ([ENDLESS[0], QUICK[0]], "stop", 3, {"ranks": 4}),
    "cut": ([ENDLESS[0], *QUICK], "cut", 1, {"ranks_per_host": (1, 1), **SIDE_LINK}),
}


def run_drill(folder, requests, fault, victim, where):
    batch = batches.Batch(folder, requests)
    words = ["batch", "builtin", *FLAGS, "-i", batch.input, "-o", batch.output, *batches.ROOMY[:2]]
    seen = drill.run(folder, words, fault, victim, batch.output.name, **where)
    assert seen["exit_code"] != 0 and seen["leftovers"] == [], seen
    errors = [line for line in seen["log"].splitlines() if line.startswith("trellis-dist: error")]
    assert len(errors) == 1, seen["log"]
    return errors[0]


@pytest.fixture(scope="module")
def drills(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("drill") for name in DRILLS}
    with ThreadPoolExecutor(len(DRILLS)) as pool:
        yield {name: pool.submit(run_drill, folders[name], *DRILLS[name]) for name in DRILLS}


@pytest.mark.parametrize("name", [name for name in DRILLS if name != "cut"])
def test_a_lost_rank_is_named(drills, name):
    _, fault, victim, _ = DRILLS[name]
    verdict = "has died" if fault == "kill" else "has been silent"
    assert f"rank {victim} on {HOST} {verdict}" in drills[name].result()


def test_a_replica_that_is_cut_off_while_rank_0_works(drills):
    product.assert_names(
        drills["cut"].result(), "rank 1 on n2 is alive", "no results", "waits for rank 0 on n1"
    )


@pytest.mark.parametrize(("victim", "n_busy"), [(2, 2), (3, 0)])
def test_a_signal_to_a_rank_of_another_replica_stops_the_server(victim, n_busy):
    with (
        serving.serve(*serving.LONG_CONTEXT, "--dp", 2, ranks=4) as server,
        contextlib.ExitStack() as stack,
    ):
        request = serving.raw_post(serving.ENDLESS)
        clients = [stack.enter_context(server.send(request)) for _ in range(n_busy)]
        server.wait_for(sequences_running=n_busy)
        os.kill(server.pid(victim), signal.SIGTERM)
        assert [serving.read_reply(client)[0] for client in clients] == [503] * n_busy
        assert server.wait() == 0


def test_a_failure_to_start_one_replica_names_the_rank_by_its_number_in_the_job():
    """Rank 2 may make no file large enough for its replica's shared memory."""
    limit = ["sh", "-c", '[ "$OMPI_COMM_WORLD_RANK" != 2 ] || ulimit -f 20000; exec "$@"', "sh"]
    words = ["bench", "builtin", *FLAGS, "--seqs", 128, "--max-num-batched-tokens", 32768]
    done = launch.run([*limit, product.BINARY, *words], ranks=4)
    (message,) = simulated.logged(done, "error")
    assert done.returncode == 2
    assert message.startswith(f"rank 2 on {HOST}: setting up shared memory"), message


@pytest.mark.parametrize(
    "words",
    [
        ("calibrate", "builtin", "--text", "-", "--low-rank-out", "unused"),
        ("bench", "builtin", "--by-position", "unused"),
    ],
)
def test_work_that_replicas_cannot_share_is_refused(words):
    product.assert_names(product.refusal(*words, "--dp", 2), words[-2], "drop --dp")
