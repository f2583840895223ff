"""Every script in slurm/, on a real Slurm cluster of two nodes, against a run on one rank."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import batches, launch, product, simulated, slurm_cluster, toy_dit

each_launcher = pytest.mark.parametrize("launcher", ["srun", "mpirun"])

CPU = ("--device", "cpu", "--threads", 1)
PROMPT = '--Once $(touch x) `touch x` "upon"  a *, it\'s\ntime'

# Prints the status and the body of a completion.
CLIENT = """
import http.client, sys
url, key, body = sys.argv[1:]
connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=200)
connection.request("POST", "/v1/completions", body, {"Authorization": "Bearer " + key})
reply = connection.getresponse()
print(reply.status, reply.read().decode())
"""

# Runs a command on a terminal, and types a line at its first prompt.
TERMINAL = """
import os, pty, re, sys
pid, fd = pty.fork()
if pid == 0:
    os.execvp(sys.argv[2], sys.argv[2:])
shown = b""
while not re.search(rb"bash-.*[#$] ", shown):
    shown += os.read(fd, 4096)
os.write(fd, sys.argv[1].encode())
try:
    while text := os.read(fd, 4096):
        sys.stderr.buffer.write(text)
except OSError:
    pass
os.waitpid(pid, 0)
"""


@pytest.fixture(scope="module")
def cluster():
    # The folder holds sockets, whose paths must be short.
    with tempfile.TemporaryDirectory() as folder, slurm_cluster.started(Path(folder)) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def expiring_server(cluster, tmp_path_factory):
    """Idles beside the other tests, since Slurm warns of this time limit after 30 to 60 s."""
    folder = tmp_path_factory.mktemp("expiring")
    return cluster.submit("serve.sh", folder, *CPU, options=["--time=3"], MODEL="builtin")


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "my job's $files"
    path.mkdir()
    return path


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    batch = batches.Batch(tmp_path_factory.mktemp("reference"), batches.mixed(200))
    batch.run()
    return batch


def assert_on_both_nodes(job):
    product.assert_names(job.stderr(), "rank 0 on n1", "rank 1 on n2")


@pytest.mark.quick
@each_launcher
def test_generate_gives_the_one_rank_result(cluster, folder, launcher):
    flags = ("--max-tokens", 12, "--temperature", 0.8, "--seed", 5)
    given = {"MODEL": "builtin", "PROMPT": PROMPT, "LAUNCHER": launcher}
    job = cluster.submit("generate.sh", folder, *flags, *CPU, "--json", **given)
    want = product.result("generate", "builtin", f"--prompt={PROMPT}", *flags)
    job.expect_end()
    assert_on_both_nodes(job)
    got = json.loads(job.stdout())
    assert all(got[key] == want[key] for key in ("prompt_ids", "ids", "logprobs", "text"))
    assert not (folder / "x").exists()


def test_generate_uses_the_gpus_that_slurm_gives(cluster, folder):
    simulator = launch.BUILD.resolve() / "gpusim"
    if not (simulator / "libnccl.so.2").exists():
        pytest.skip("the simulator is not built")
    flags = ("--max-tokens", 2)
    job = cluster.submit(
        "generate.sh",
        folder,
        *flags,
        "--json",
        options=["--nodes=1", "--ntasks-per-node=2", "--gpus-per-node=2"],
        MODEL="builtin",
        PROMPT="Once",
        LD_LIBRARY_PATH=f"{simulator}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
    )
    words = ("generate", "builtin", "--prompt", "Once", *flags)
    want = product.result(*words, device="cuda", runner=simulated.run)
    job.expect_end()
    got = json.loads(job.stdout())
    assert (got["ids"], got["logprobs"]) == (want["ids"], want["logprobs"])
    assert [rank["gathers_over"] for rank in got["ranks"]] == ["nccl"] * 2
    assert "gpusim: " not in job.stderr()


def submit_batch(cluster, folder, requests, *flags, script="batch.sh", **given):
    batch = batches.Batch(folder, requests)
    files = {"MODEL": "builtin", "INPUT": batch.input, "OUTPUT": batch.output}
    flags += ("--max-num-seqs", 2, "--drain-seconds", 0, "--dp", 1)
    return batch, cluster.submit(script, folder, *CPU, *flags, **files | given)


@each_launcher
def test_an_interrupted_batch_requeues_itself_and_loses_nothing(
    cluster, folder, reference, launcher
):
    batch, job = submit_batch(cluster, folder, batches.read(reference.input), LAUNCHER=launcher)
    ranks = job.ranks()
    job.wait_for(batch.count_lines, 0.002)
    job.warn(ranks)
    job.expect_requeue()
    first_run = batch.output.read_bytes()
    assert 0 < batch.count_lines() < reference.count_lines()
    job.release()
    job.expect_end(restarts=1)
    assert batch.output.read_bytes().startswith(first_run)
    assert batch.answers() == reference.answers()
    product.assert_names(job.stderr(), "stopped on request", "resuming")
    assert_on_both_nodes(job)


def test_an_array_requeues_only_the_task_that_was_warned(cluster, folder, reference):
    requests = batches.read(reference.input)
    batch, array = submit_batch(cluster, folder, requests, script="array.sh", options=["-a0-1"])
    first, last = array.task(0), array.task(1)
    ranks = last.ranks()
    n_before = batch.count_lines()
    last.wait_for(lambda: batch.count_lines() > n_before, 0.002)
    last.warn(ranks)
    last.expect_requeue()
    assert last.field("JobId") == array.name and batch.count_lines() < len(requests)
    last.release()
    last.expect_end(restarts=1)
    first.expect_end()
    assert batch.answers() == reference.answers()


def start_endless_batch(cluster, folder, n_short, *flags, **given):
    short = [batches.request(f"short{i}") for i in range(n_short)]
    requests = [*short, batches.request("endless", **batches.ENDLESS)]
    batch, job = submit_batch(cluster, folder, requests, *batches.ROOMY, *flags, **given)
    job.wait_for(lambda: "rank 1 on" in job.stderr() and batch.count_lines() == n_short)
    return batch, job


def test_a_batch_that_made_no_progress_is_not_requeued(cluster, folder):
    _, job = start_endless_batch(cluster, folder, n_short=0)
    job.warn(job.ranks())
    job.expect_end("FAILED")
    product.assert_names(job.stderr(), "not requeued", "--time")


def test_a_failed_line_is_no_progress(cluster, folder):
    """Each run would fail it again, and so be requeued for ever."""
    requests = [
        batches.request("bad", max_tokens=-1),
        batches.request("endless", **batches.ENDLESS),
    ]
    batch, job = submit_batch(cluster, folder, requests, *batches.ROOMY)
    job.wait_for(lambda: "rank 1 on" in job.stderr() and batch.count_lines() == 1)
    job.warn(job.ranks())
    job.expect_end("FAILED")
    assert "not requeued" in job.stderr()


def test_a_cancelled_batch_is_not_requeued(cluster, folder):
    batch, job = start_endless_batch(cluster, folder, n_short=1)
    cluster.output("scancel", job.name)
    job.expect_end("CANCELLED")
    assert list(batch.answers()) == ["short0"]


@each_launcher
def test_a_killed_rank_ends_the_job(cluster, folder, launcher):
    batch, job = start_endless_batch(cluster, folder, n_short=1, LAUNCHER=launcher)
    ranks = job.ranks()
    os.kill(ranks[1], signal.SIGKILL)
    job.expect_end("FAILED")
    slurm_cluster.wait_until(lambda: not Path(f"/proc/{ranks[0]}").exists(), job.explain)
    assert list(batch.answers()) == ["short0"]


def test_a_stopped_rank_ends_the_job(cluster, folder):
    _, job = start_endless_batch(cluster, folder, 1, "--timeout", 3)
    ranks = job.ranks()
    os.kill(ranks[1], signal.SIGSTOP)
    job.expect_end("FAILED")
    assert "rank 1 on n2 has been silent" in job.stderr()
    slurm_cluster.wait_until(lambda: not Path(f"/proc/{ranks[1]}").exists(), job.explain)


def test_mistakes_end_the_job_with_their_reason(cluster, folder):
    mistakes = {
        "MODEL: set it": {"MODEL": None},
        "/no/model": {"MODEL": "/no/model"},
        "set TRELLIS_DIST": {"TRELLIS_DIST": "/no/program"},
        "must be srun or mpirun": {"LAUNCHER": "ssh"},
    }
    jobs = {
        reason: submit_batch(cluster, folder / str(i), [batches.request("a")], **given)[1]
        for i, (reason, given) in enumerate(mistakes.items())
    }
    for reason, job in jobs.items():
        job.expect_end("FAILED")
        assert reason in job.stderr()


@pytest.mark.parametrize("tasks", [(0, 2), (2,), (2, 3)])
def test_an_array_that_is_no_range_from_0_or_1_is_refused(cluster, folder, tasks):
    """Tasks 0 and 2 of two would both run the same half."""
    given = {"script": "array.sh", "options": [f"--array={product.id_list(tasks)}"]}
    batch, array = submit_batch(cluster, folder, [batches.request("a")], **given)
    for task in map(array.task, tasks):
        task.expect_end("FAILED")
        product.assert_names(task.stderr(), "starts at 0 or 1", "no gaps", "the whole array again")
    assert not batch.output.exists()


def test_a_job_whose_tasks_cannot_start_fails(cluster, folder):
    """Slurm's PMIx plug-in gives up if its folder exists, and srun 22.05 then exits with 0."""
    given = {"MODEL": "builtin", "PROMPT": "a", "INPUT": "in.jsonl", "COND": "cond.npy"}
    jobs = []
    for script in sorted(path.name for path in launch.ROOT.glob("slurm/*.sh")):
        options = ["--hold", "--cpus-per-task=1", *["--array=0"] * (script == "array.sh")]
        job = cluster.submit(script, folder, options=options, **given)
        for node, step in itertools.product(("n1", "n2"), (0, 1)):
            (cluster.folder / node / "spool" / f"pmix.{job.name}.{step}").mkdir()
        cluster.output("scontrol", "release", job.name)
        jobs.append(job)
    for job in jobs:
        job.expect_end("FAILED")
        product.assert_names(job.stderr(), "launch failed", "no task started")


def test_srun_without_pmix_is_refused_with_the_remedy(cluster, folder):
    batch = batches.Batch(folder, [batches.request("a")])
    done = cluster.run("srun", "--nodes=2", "trellis-dist", *batch.words())
    assert done.returncode == 2 and "srun --mpi=pmix" in done.stderr
    assert not batch.output.exists()


def test_a_rank_that_lags_inside_mpi_init_gets_no_message_too_soon(cluster):
    preload = f"LD_PRELOAD={launch.BUILD / 'tests' / 'libslurm_late_fence.so'}"
    generate = ["trellis-dist", "generate", "builtin", "--prompt", "Once", *CPU, "--json"]
    done = cluster.run("srun", "-K", "--nodes=2", "--mpi=pmix", "env", preload, *generate)
    assert done.returncode == 0 and "the fence ends late" in done.stderr, done.stderr
    assert len(json.loads(done.stdout)["ranks"]) == 2


@pytest.mark.parametrize("mpi", ["none", "pmix"])
def test_commands_typed_into_the_shell_of_a_step_of_several_tasks(cluster, folder, mpi):
    generate = "trellis-dist generate builtin --prompt Once --max-tokens 5 --device cpu --json"
    (folder / "wrapper").write_text(f"timeout 1000 {generate}; exit $?")
    nested = "srun --overlap --nodes=2 --input=none"
    typed = [
        f"{generate} >alone",
        f"{nested} --mpi=pmix sh wrapper >together",
        f"{nested} --mpi=none {generate} 2>refused",
        "exit",
    ]
    shell = ["srun", "--nodes=2", f"--mpi={mpi}", "--pty", "bash", "--norc"]
    cluster.output(sys.executable, "-ISc", TERMINAL, "; ".join(typed) + " 0\n", *shell, cwd=folder)
    alone, together = (json.loads((folder / name).read_text()) for name in ("alone", "together"))
    assert (len(alone["ranks"]), len(together["ranks"])) == (1, 2)
    assert alone["ids"] == together["ids"]
    assert (folder / "refused").read_text().count("srun --mpi=pmix") == 2


def count_packets(pid):
    lines = Path(f"/proc/{pid}/net/dev").read_text().splitlines()
    return sum(int(line.split(":")[1].split()[1]) for line in lines if "eth" in line)


@each_launcher
def test_an_interrupted_dit_requeues_itself_and_gives_the_one_rank_bits(cluster, folder, launcher):
    sizes = toy_dit.Sizes(dim=32, blocks=2, ffn_dim=48, tokens=20, latent_dim=8, cond_dim=16)
    toy = toy_dit.write(folder, sizes, n_heads=2, n_cond=5)
    steps = ("--steps", 400)
    given = {"MODEL": toy.path, "COND": toy.cond_path, "LAUNCHER": launcher}
    job = cluster.submit("denoise.sh", folder, "--heads", 2, *steps, *CPU, **given)
    ranks, log = job.ranks(), folder / f"{job.name}.err"
    job.wait_for(lambda: "rank 1 on" in log.read_text(), 0.002)
    # An evaluation takes a few packets, so this waits for the first ones.
    n_packets = count_packets(ranks[1]) + 200
    job.wait_for(lambda: count_packets(ranks[1]) > n_packets, 0.002)
    job.warn(ranks)
    job.expect_requeue()
    assert (folder / "latent.npy.state").exists()
    job.release()
    want = toy.denoise(*steps)["latent"]
    job.expect_end(restarts=1)
    assert_on_both_nodes(job)
    product.assert_same_bits(np.load(folder / "latent.npy"), want)


def share_new_files(folder):
    """As `setfacl -d -m u::rwx,g::rwx,o::r` does for a project's folder, where ACLs exist."""
    entries = [struct.pack("<HHi", tag, mode, -1) for tag, mode in ((1, 7), (4, 7), (32, 4))]
    with contextlib.suppress(OSError):
        os.setxattr(folder, "system.posix_acl_default", struct.pack("<I", 2) + b"".join(entries))


@each_launcher
def test_the_server_answers_another_node_that_has_its_key(cluster, folder, reference, launcher):
    share_new_files(folder)
    address, key_file = folder / "my url", folder / "my url.key"
    given = {"MODEL": "builtin", "ADDRESS_FILE": address, "LAUNCHER": launcher}
    # With a list of variables, srun would by default keep the script's key from the server.
    names = [*given, *launch.MPI_ENVIRONMENT, *cluster.env, *{"LD_LIBRARY_PATH"} & set(os.environ)]
    job = cluster.submit("serve.sh", folder, *CPU, options=[f"--export={','.join(names)}"], **given)
    job.wait_for(address.exists)
    assert key_file.stat().st_mode & 0o077 == 0
    request = batches.read(reference.input)[0]

    def ask(key):
        words = (address.read_text().strip(), key, json.dumps(request["body"]))
        return cluster.output(sys.executable, "-ISc", CLIENT, *words, host="n2").split(" ", 1)

    key = key_file.read_text().strip()
    assert ask("wrong")[0] == "401"
    assert json.loads(ask(key)[1])["choices"] == reference.answers()[request["custom_id"]]
    cluster.output("scancel", job.name)
    job.expect_end("CANCELLED")
    assert not address.exists() and not key_file.exists()
    assert key not in job.stdout() + job.stderr()


@each_launcher
def test_the_scaling_sweep_has_the_one_rank_logits_in_every_row(cluster, folder, launcher):
    work = ("--prefill", 16, "--decode", 2, "--repeats", 1, "--threads", 1)
    given = {"MODEL": "builtin", "LAUNCHER": launcher}
    job = cluster.submit("scaling.sh", folder, *work, "--device", "cpu", "--json", **given)
    [alone] = product.result("bench", "builtin", "--scaling", *work)["rows"]
    job.expect_end()
    rows = json.loads(job.stdout())["rows"]
    hosts = {row["layout"]: row["n_hosts"] for row in rows}
    assert hosts == {"1x1": 1, "2x1": 2, "1x2": 2}
    assert {row["logits_sha256"] for row in rows} == {alone["logits_sha256"]}
    if shutil.which("gnuplot"):
        assert "<svg" in (folder / f"scaling-{job.name}.svg").read_text()


def test_the_server_ends_in_order_before_its_time_limit(expiring_server):
    expiring_server.expect_end()
    assert "serving builtin" in expiring_server.stderr()
    assert not list(expiring_server.folder.glob("server-*"))
