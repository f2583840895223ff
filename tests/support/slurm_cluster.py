"""A real Slurm cluster on the two hosts of two_hosts.py, and the jobs submitted to it."""

import contextlib
import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import launch, product, two_hosts

PROGRAMS = ("munged", "mungekey", "slurmctld", "slurmd", "sbatch")
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")

# Each node claims more than the machine has, so that jobs can overlap. Two nodes that share a TmpFS
# cannot start PMIx. The scheduler's settings start a job at once, and no ended job is forgotten.
SLURM_CONF = """
ClusterName=test
SlurmctldHost=n1
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n/spool
TmpFS={folder}/%n
MailProg=/bin/true
MessageTimeout=60
KillWait=5
MinJobAge=3600
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=n1,n2 CPUs=16 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""

# Runs on n1 until the FIFO `hold` is closed.
DAEMONS = """
cd "$1"
exec >daemons.log 2>&1 <hold
mungekey --create --keyfile="$PWD/munge.key"
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" \
    --pid-file="$PWD/munge.pid" --seed-file="$PWD/munge.seed" --log-file="$PWD/munge.log"
slurmctld -D &
slurmd -D &
nsenter --target "$N2_PID" --net --uts --mount slurmd -D &
cat
"""


def wait_until(condition, explain, pause_s=0.05):
    deadline = time.monotonic() + launch.PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(pause_s)
    return found


def _read(path):
    """Nothing, for a file that is not there yet or a process that has ended."""
    try:
        return Path(path).read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _descendants(pid):
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if stat := _read(f"/proc/{name}/stat"):
            parents[int(name)] = int(stat.rpartition(")")[2].split()[1])
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in parents.items() if its_parent == parent]
    return found[1:]


def _processes(name, variable):
    """This test's own processes of that name that have NAME=VALUE in their environment."""
    return [
        pid
        for pid in _descendants(os.getpid())
        if _read(f"/proc/{pid}/comm") == f"{name}\n"
        and variable in _read(f"/proc/{pid}/environ").split("\0")
    ]


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.env = {
            "SLURM_CONF": folder / "slurm.conf",
            "PATH": f"{product.BINARY.resolve().parent}:{os.environ['PATH']}:/usr/sbin",
            "OMPI_MCA_oob_tcp_if_include": two_hosts.SUBNET,
            "OMPI_MCA_btl_tcp_if_include": two_hosts.SUBNET,
            "OMPI_MCA_orte_tmpdir_base": folder,
            "OMPI_MCA_pml": "ob1",
        }
        self.enter = {}

    def run(self, *command, host="n1", env=None, cwd="/"):
        line = [*self.enter[host], f"--wd={cwd}", *command]
        return launch.run(line, env=self.env | (env or {}))

    def output(self, *command, **options):
        done = self.run(*command, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def log(self):
        return _read(self.folder / "daemons.log")[-4000:]

    def find_hosts(self):
        """Whether both nodes' daemons are up."""
        for host in ("n1", "n2"):
            pids = _processes("slurmd", f"SLURM_CONF={self.env['SLURM_CONF']}")
            for pid in pids:
                inner_pid = re.search(r"NSpid:.*\t(\d+)", _read(f"/proc/{pid}/status"))
                if inner_pid and inner_pid[1] == _read(self.folder / f"{host}.pid").strip():
                    spaces = ["--net", "--uts", "--mount", "--pid"]
                    self.enter[host] = ["nsenter", "--target", pid, *spaces]
        return len(self.enter) == 2

    def submit(self, script, folder, *flags, options=(), **variables):
        """Submits a copy of a script of slurm/ from `folder`, for one rank on each node."""
        copy = shutil.copy(launch.ROOT / "slurm" / script, folder)
        shape = ["--nodes=2", "--ntasks-per-node=1", "--output=%j.out", "--error=%j.err"]
        command = ["sbatch", "--parsable", *shape, *options, copy, *flags]
        return Job(self, self.output(*command, env=variables, cwd=folder).strip(), folder)


class Job:
    """`name` is a job's id, or ARRAY_TASK."""

    def __init__(self, cluster, name, folder):
        self.cluster, self.name, self.folder = cluster, name, folder

    def task(self, index):
        return Job(self.cluster, f"{self.name}_{index}", self.folder)

    def field(self, key):
        record = self.cluster.output("scontrol", "--oneliner", "show", "job", self.name)
        return re.search(rf"\b{key}=(\S*)", record)[1]

    def stdout(self):
        return _read(self.folder / f"{self.field('JobId')}.out")

    def stderr(self):
        return _read(self.folder / f"{self.field('JobId')}.err")

    def explain(self):
        return f"{self.field('JobState')}\n{self.stderr()}\n{self.cluster.log()}"

    def wait_for(self, condition, pause_s=0.05):
        """Fails soon if the job ends first."""
        next_look = time.monotonic() + 1

        def holds():
            nonlocal next_look
            if time.monotonic() > next_look:
                assert self.field("JobState") not in ENDED or condition(), self.explain()
                next_look = time.monotonic() + 1
            return condition()

        return wait_until(holds, self.explain, pause_s)

    def expect_end(self, state="COMPLETED", restarts=0):
        self.wait_for(lambda: self.field("JobState") in ENDED, 0.1)
        found = self.field("JobState"), int(self.field("Restarts"))
        assert found == (state, restarts), self.explain()

    def ranks(self):
        """Waits for both ranks, and gives their process ids in order."""
        self.wait_for(lambda: self.field("JobState") == "RUNNING")
        variable = f"SLURM_JOB_ID={self.field('JobId')}"
        self.wait_for(lambda: len(_processes("trellis-dist", variable)) == 2)
        pids = _processes("trellis-dist", variable)
        return sorted(pids, key=lambda pid: "\0PMIX_RANK=1\0" in _read(f"/proc/{pid}/environ"))

    def warn(self, ranks):
        """Sends what `--signal=B:USR1` sends. The ranks stand still until it has reached them, so
        that they cannot finish first, however slow Slurm is."""

        def has_usr1(pid):
            pending = re.search(r"ShdPnd:\s*(\w+)", _read(f"/proc/{pid}/status"))[1]
            return int(pending, 16) >> (signal.SIGUSR1 - 1) & 1

        for pid in ranks:
            os.kill(pid, signal.SIGSTOP)
        self.cluster.output("scancel", "--batch", "--signal=USR1", self.name)
        self.wait_for(lambda: all(map(has_usr1, ranks)))
        for pid in ranks:
            os.kill(pid, signal.SIGCONT)

    def expect_requeue(self):
        self.wait_for(lambda: (self.field("JobState"), self.field("Restarts")) == ("PENDING", "1"))

    def release(self):
        """Cuts short the two minutes for which Slurm holds a requeued job. The new run would fail
        in the second in which the last ended, or before the last step's PMIx folder is gone."""
        pattern = f"n?/spool/*pmix.{self.field('JobId')}.*"
        self.wait_for(lambda: not any(self.cluster.folder.glob(pattern)))
        self.cluster.output("scontrol", "update", f"JobId={self.name}", "StartTime=now+2")


@contextlib.contextmanager
def started(folder):
    """Skips the test where the cluster cannot be made."""
    cluster = Cluster(folder)
    if os.geteuid() != 0:
        pytest.skip("Slurm's daemons need root")
    if not all(shutil.which(name, path=cluster.env["PATH"]) for name in PROGRAMS):
        pytest.skip("Slurm is not installed; run scripts/setup slurm")
    two_hosts.run_on_n1(["true"])  # only this thread can skip
    for name in ("state", "n1", "n2"):
        (folder / name).mkdir()
    # Slurm wants a device file for each GPU.
    (folder / "gpu0").symlink_to("/dev/null")
    (folder / "gpu1").symlink_to("/dev/zero")
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
    os.mkfifo(folder / "hold")
    with ThreadPoolExecutor() as pool, open(folder / "hold", "r+b", buffering=0):
        command = ["sh", "-ec", DAEMONS, "sh", folder]
        pool.submit(two_hosts.run_on_n1, command, env=cluster.env, timeout=3600)
        wait_until(cluster.find_hosts, cluster.log)
        wait_until(lambda: cluster.run("sinfo", "-ho", "%t %D").stdout == "idle 2\n", cluster.log)
        yield cluster
