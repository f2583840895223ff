"""However a batch is interrupted or divided, each id ends with the answer of an undisturbed run."""

import contextlib
import fcntl
import hashlib
import json
import os
import random
import resource
import signal
import time

import pytest
from support import batches, launch, product
from support.batches import ENDLESS, PATIENCE_S, ROOMY, Batch, request

REQUESTS = batches.mixed(200)
FEW = REQUESTS[:12]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("undisturbed"), REQUESTS)
    assert batch.run()["completed"] == 200
    return batch.answers()


def those_of(requests, answers):
    return {r["custom_id"]: answers[r["custom_id"]] for r in requests}


def whole_lines(data):
    return data[: data.rfind(b"\n") + 1]


def test_kills_at_random_moments_on_changing_ranks_lose_and_repeat_nothing(tmp_path, undisturbed):
    """The endless request keeps a job from ending before it is killed."""
    batch = Batch(tmp_path, [*REQUESTS, request("endless", **ENDLESS)])
    seed = random.randrange(2**32)
    print("seed", seed)
    rng, kept = random.Random(seed), b""
    layouts = [(2, ("--tp", 2)), (None, ()), (3, ("--pp", 3)), (None, ()), (2, ("--pp", 2))]
    for ranks, flags in layouts:
        target = min(batch.count_lines() + rng.randint(2, 20), len(REQUESTS))
        with batch.started(*ROOMY, "--max-num-seqs", 3, *flags, ranks=ranks) as job:
            batch.wait_for_lines(target, job)
            time.sleep(rng.uniform(0, 0.005))
            os.kill(rng.choice(batches.rank_pids(job)) if ranks else job.pid, signal.SIGKILL)
            job.communicate(timeout=PATIENCE_S)
        assert job.returncode != 0
        data = batch.output.read_bytes()
        assert data.startswith(kept) and batch.count_lines() >= target
        batch.output.write_bytes(data[: -rng.randint(2, 300)])
        kept = whole_lines(batch.output.read_bytes())

    batch.write(REQUESTS)
    summary = batch.run(*ROOMY, ranks=2)
    assert batch.output.read_bytes().startswith(kept)
    assert batch.answers() == undisturbed
    assert 0 < summary["resumed_from"] == kept.count(b"\n") < 200
    added = batches.read(batch.output)[summary["resumed_from"] :]
    generated = sum(line["response"]["body"]["usage"]["completion_tokens"] for line in added)
    assert summary["completion_tokens"] == generated


def zeroed(data, begin, end):
    return data[:begin] + bytes(end - begin) + data[end:]


# From an output of 12 lines, and where each ends, to what is left and how many lines that keeps.
DAMAGE = {
    "cut in the id": lambda data, ends: (data[: ends[4] + 3], 5),
    "cut first line": lambda data, ends: (data[:50], 0),
    "cut line, ended": lambda data, ends: (data[: ends[4] + 90] + b"\n", 5),
    "no last line end": lambda data, ends: (data[: ends[4] - 1], 5),
    "zeros after a line": lambda data, ends: (data[: ends[4]] + bytes(40_000), 5),
    "zeros after a cut": lambda data, ends: (data[: ends[4] + 90] + bytes(4096), 5),
    "zeros for a line end": lambda data, ends: (data[: ends[4] - 1] + bytes(9), 4),
    "only zeros": lambda data, ends: (bytes(4096), 0),
    "hole in the middle": lambda data, ends: (zeroed(data, ends[2] + 70, ends[5] + 70), 8),
    "hole at the start": lambda data, ends: (zeroed(data, 0, ends[0] + 70), 10),
    "hole in the last line": lambda data, ends: (zeroed(data, ends[10] + 70, ends[10] + 90), 11),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_what_a_crash_leaves_is_mended(tmp_path, undisturbed, damage):
    batch = Batch(tmp_path, FEW)
    batch.run()
    data = batch.output.read_bytes()
    damaged, n_kept = DAMAGE[damage](data, [i + 1 for i, byte in enumerate(data) if byte == 10])
    batch.output.write_bytes(damaged)
    assert batch.run()["resumed_from"] == n_kept
    assert batch.answers() == those_of(FEW, undisturbed)
    assert batch.run()["resumed_from"] == 12


def test_a_finished_job_loads_no_weights_and_changes_nothing(tmp_path):
    batch = Batch(tmp_path, FEW)
    batch.run()
    before = batch.output.read_bytes()
    done = product.run(*batch.words(), ranks=2)
    assert done.stdout == f"{batch.output}: 12 completed, 0 failed, 0 remaining\n"
    assert "rank 0 on" not in done.stderr and batch.output.read_bytes() == before


def test_a_full_disk_keeps_whole_lines_and_says_so(tmp_path, undisturbed):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    batch = Batch(tmp_path, FEW)
    done = launch.run([product.BINARY, *batch.words()], preexec_fn=limit)
    assert done.returncode == 1
    product.assert_names(done.stderr, f"cannot write {batch.output}", "run the same command")
    n_kept = len(batch.answers())
    assert 0 < n_kept < 12 and batch.run()["resumed_from"] == n_kept
    assert batch.answers() == those_of(FEW, undisturbed)


@pytest.mark.parametrize(
    ("number", "rank"),
    [(signal.SIGUSR1, None), (signal.SIGUSR1, 1), (signal.SIGTERM, 0), (signal.SIGTERM, 1)],
)
def test_a_signal_ends_all_ranks_with_75_though_a_request_never_ends(tmp_path, number, rank):
    batch = Batch(tmp_path, [request("endless", **ENDLESS), *FEW])
    drain_s = 0.1 if number == signal.SIGUSR1 else 1000
    with batch.started(*ROOMY, "--drain-seconds", drain_s, "--tp", 2, ranks=2) as job:
        batch.wait_for_lines(12, job)
        os.kill(job.pid if rank is None else batches.rank_pids(job)[rank], number)
        out, log = job.communicate(timeout=PATIENCE_S)
    assert job.returncode == 75 and "run the same command" in log and "error" not in log, log
    summary = json.loads(out)
    assert (summary["finished"], summary["completed"], summary["remaining"]) == (False, 12, 1)
    assert len(batch.answers()) == 12


def test_sigterm_to_mpirun_does_not_look_like_success(tmp_path):
    batch = Batch(tmp_path, [request("endless", **ENDLESS), *FEW])
    with batch.started(*ROOMY, "--tp", 2, ranks=2) as job:
        batch.wait_for_lines(12, job)
        job.terminate()
        job.communicate(timeout=PATIENCE_S)
    assert job.returncode != 0 and len(batch.answers()) == 12


def test_draining_finishes_what_runs_and_starts_nothing(tmp_path):
    """Short requests wait behind two slow ones. A signal that comes after those gets a new try."""
    slow = [request(f"slow{i}", max_tokens=1500, ignore_eos=True) for i in range(2)]
    batch = Batch(tmp_path, [request("quick"), *slow, *(request(i) for i in range(50))])
    for _ in range(20):
        batch.output.unlink(missing_ok=True)
        with batch.started(*ROOMY, "--max-num-seqs", 2, "--drain-seconds", 1000) as job:
            batch.wait_for_lines(1, job)
            job.send_signal(signal.SIGUSR1)
            job.communicate(timeout=PATIENCE_S)
        if batch.count_lines() <= 3:
            break
    assert job.returncode == 75 and set(batch.answers()) == {"quick", "slow0", "slow1"}


def test_parts_that_run_at_once_share_an_output(tmp_path, undisturbed):
    lines = [*REQUESTS[:60], "bad", REQUESTS[0]]
    batch = Batch(tmp_path, lines)
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(batch.started("--part", f"{k}/3")) for k in range(3)]
        summaries = [json.loads(job.communicate(timeout=PATIENCE_S)[0]) for job in jobs]
    assert all(summary["finished"] and summary["requests"] > 10 for summary in summaries)
    assert batch.count_lines() == sum(summary["requests"] for summary in summaries) == 62
    assert batch.answers() == those_of(REQUESTS[:60], undisturbed)
    assert batch.run("--part", "3/3")["resumed_from"] == summaries[0]["completed"]
    assert batch.run()["resumed_from"] == 60 and batch.count_lines() == 62


def test_the_outputs_of_parts_can_be_joined_and_finished(tmp_path, undisturbed):
    batch, joined = Batch(tmp_path, FEW), tmp_path / "all.jsonl"
    data = b""
    for k in (1, 2):
        batch.output = tmp_path / f"{k}.jsonl"
        batch.run("--part", f"{k}/3")
        data += batch.output.read_bytes()
    joined.write_bytes(data)
    batch.output = joined
    assert 0 < batch.run()["resumed_from"] == data.count(b"\n") < 12
    assert batch.answers() == those_of(FEW, undisturbed)


def is_in_first_half(line):
    return hashlib.sha256(line["custom_id"].encode()).digest()[0] < 128


def test_a_part_mends_the_line_of_one_that_was_killed_beside_it(tmp_path):
    """An attempt counts only if the job still had results to write."""
    batch, n_mine = Batch(tmp_path, REQUESTS), sum(map(is_in_first_half, REQUESTS))
    for _ in range(20):
        batch.output.unlink(missing_ok=True)
        with batch.started("--part", "1/2", "--max-num-seqs", 1) as job:
            batch.wait_for_lines(1, job)
            with batch.output.open("ab", buffering=0) as file:
                fcntl.lockf(file, fcntl.LOCK_EX, 1, 2**62)
                size = os.fstat(file.fileno()).st_size
                file.write(b'{"id":"batch_req_v2_01')
            job.communicate(timeout=PATIENCE_S)
        if batch.output.read_bytes()[:size].count(b"\n") < n_mine:
            break
    assert job.returncode == 0 and len(batch.answers()) == n_mine


def test_a_part_stops_before_it_adds_to_answers_of_other_settings(tmp_path):
    """Both find the output empty. The first is held up until the second has ended."""
    slow = [line | {"body": line["body"] | {"max_tokens": 1500}} for line in FEW]
    batch = Batch(
        tmp_path, [s if is_in_first_half(s) else q for s, q in zip(slow, FEW, strict=True)]
    )
    with batch.started(*ROOMY, "--part", "1/2", "--max-num-seqs", 1) as job:
        while not batch.record.exists() and job.poll() is None:
            time.sleep(0.002)
        job.send_signal(signal.SIGSTOP)
        if batch.count_lines() > 0:
            job.kill()
            pytest.skip("the first part was not held up in time")
        n_answered = batch.run("--part", "2/2", "--quantization", "int8")["completed"]
        job.send_signal(signal.SIGCONT)
        log = job.communicate(timeout=PATIENCE_S)[1]
    assert job.returncode == 2 and "other settings" in log
    assert batch.count_lines() == n_answered > 0
