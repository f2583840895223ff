"""Ranks on one host and on two. The probe checks every byte that it receives."""

import os
import resource
import socket
import subprocess

import pytest
from support import launch, open_mpi, two_hosts

PROBE = launch.BUILD / "tests" / "comm_probe_comm"
HOST = socket.gethostname()[:63]
TRANSPORTS = ["shm", "mpi"]


def results(run, exit_code=0):
    """What each rank printed, in rank order."""
    assert run.returncode == exit_code, run.stdout + run.stderr
    lines = sorted(line.split(" ", 1) for line in run.stdout.splitlines())
    return [result for _, result in lines]


def probe(*arguments, ranks=None, exit_code=0, **options):
    return results(launch.run([PROBE, *arguments], ranks, **options), exit_code)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("ranks", "group"), [(None, 1), (1, 1), (2, 2), (3, 3), (5, 5), (2, 1), (3, 1), (5, 1), (4, 2)]
)
def test_steps_carry_every_byte(transport, ranks, group):
    last_stage = [f"group={transport} link=none"] * group
    others = [f"group={transport} link={transport}"] * ((ranks or 1) - group)
    assert probe("steps", transport, group, ranks=ranks) == last_stage + others


def test_one_host_defaults_to_shared_memory():
    assert probe("steps", "auto", 2, ranks=4)[3] == "group=shm link=shm"


@pytest.mark.parametrize("scenario", [["posts"], ["steps", "shm", 1]])
def test_large_posts_arrive_when_they_need_the_sender(scenario):
    """Over TCP no byte of a large message moves unless rank 0 polls MPI."""
    assert len(probe(*scenario, ranks=3, env={"OMPI_MCA_btl": "self,tcp"})) == 3


@pytest.mark.parametrize(("ranks", "n_bytes"), [(None, 5), (2, 0), (3, 9_000_001)])
def test_share_and_collect(ranks, n_bytes):
    assert probe("share", "auto", n_bytes, ranks=ranks) == ["ok"] * (ranks or 1)


@pytest.mark.parametrize(("ranks", "transport"), [(None, "shm"), (3, "shm"), (3, "mpi")])
def test_a_part_is_a_job_of_its_own(ranks, transport):
    places = [line.split(" name=")[0] for line in probe("parts", transport, ranks=ranks)]
    of_three = ["ordered=0 host=0 local=0/2", "ok", "ordered=1 host=0 local=1/2"]
    assert places == (of_three if ranks else ["ordered=0 host=0 local=0/1"])


def test_all_ranks_hold_the_error_of_the_lowest_that_failed():
    expected = f"exit 2: rank 3 on {HOST}: file 3 is bad"
    assert probe("fail-from", "auto", 3, ranks=5, exit_code=2) == [expected] * 5


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_failure_of_all_ranks_names_none(ranks):
    expected = ["exit 1: the disk is full"] * (ranks or 1)
    assert probe("fail-alike", ranks=ranks, exit_code=1) == expected


def test_digests_are_compared_with_rank_0():
    assert probe("differ-from", "auto", 3, ranks=3) == ["ok"] * 3
    expected = f"exit 2: rank 2 on {HOST} has a different model from rank 0 on {HOST}"
    assert probe("differ-from", "auto", 2, ranks=3, exit_code=2) == [expected] * 3


def test_impossible_groups_are_refused():
    assert "3 ranks cannot form groups of 2" in probe("steps", "auto", 2, ranks=3, exit_code=2)[0]
    assert "less than 2 GiB" in probe("open", "mpi", 2**31, ranks=2, exit_code=2)[1]


def test_shared_memory_that_cannot_be_had_is_an_agreed_error():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 20, 64 << 20))

    first, second = probe("open", "shm", 20 << 20, ranks=2, exit_code=2, preexec_fn=limit_files)
    assert first == second
    assert "ulimit -f" in first and "--transport mpi" in first
    assert "--transport mpi" in probe("open", "shm", 1 << 46, ranks=2, exit_code=2)[1]


@pytest.mark.parametrize(
    "env", [{}, {"SLURM_NTASKS": 4}, {"SLURM_STEP_NUM_TASKS": 1, "PMI_RANK": 0, "PMI_SIZE": 1}]
)
def test_a_lone_process_never_starts_mpi(env):
    """MPI could not start with this setting."""
    places = probe("places", env={**env, "OMPI_MCA_pml": "absent"})
    assert places == [f"ordered=0 host=0 local=0/1 name={HOST} pml=absent"]


def test_unconnected_slurm_tasks_are_refused():
    step = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": 1}
    assert "srun --mpi=pmix" in probe("places", env=step, exit_code=2)[0]
    # PMIx answers, but MPI finds one rank.
    as_srun = ["env", "-u", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS=2", PROBE, "places"]
    assert "srun --mpi=pmix" in results(launch.run(as_srun, ranks=1), 2)[0]


def test_a_command_typed_into_srun_s_shell_is_a_job_of_one_rank():
    shell = {"SLURM_STEP_NUM_TASKS": 3, "SLURM_PTY_PORT": 40123, "SLURM_PROCID": 0}
    assert probe("places", env=shell | {"SLURM_TASK_PID": os.getpid()})[0].startswith("ordered=0")
    # srun --pty starts the program itself, as task 0 and as the others.
    as_task = ["sh", "-c", 'SLURM_TASK_PID=$$ exec "$@"', "sh", PROBE, "places"]
    assert "srun --mpi=pmix" in results(launch.run(as_task, env=shell), 2)[0]
    assert "srun --mpi=pmix" in probe("places", env=shell | {"SLURM_PROCID": 2}, exit_code=2)[0]


def test_mpirun_inside_a_slurm_step_is_accepted():
    run = launch.run(["env", "SLURM_STEP_NUM_TASKS=2", PROBE, "places"], ranks=1)
    assert results(run)[0].startswith("ordered=0")


@pytest.mark.parametrize(("chosen", "used"), [(None, "ob1"), ("^ucx", "ob1"), ("ob1,cm", "ob1,cm")])
def test_ob1_is_the_default_on_one_host(chosen, used):
    places = probe("places", ranks=2, env={"OMPI_MCA_pml": chosen})
    assert places[1] == f"ordered=1 host=0 local=1/2 name={HOST} pml={used}"


def test_ordered_ranks_follow_hosts_when_ranks_alternate():
    run = two_hosts.run([PROBE, "places"], (3, 2), round_robin=True, env={"OMPI_MCA_pml": None})
    assert results(run) == [
        "ordered=0 host=0 local=0/3 name=n1 pml=unset",
        "ordered=3 host=1 local=0/2 name=n2 pml=unset",
        "ordered=1 host=0 local=1/3 name=n1 pml=unset",
        "ordered=4 host=1 local=1/2 name=n2 pml=unset",
        "ordered=2 host=0 local=2/3 name=n1 pml=unset",
    ]


@pytest.mark.parametrize(
    ("ranks_per_host", "group", "groups", "links"),
    [
        ((2, 2), 2, "shm shm shm shm", "none mpi none mpi"),
        ((2, 2), 1, "shm shm shm shm", "none mpi shm shm"),
        ((3, 1), 2, "shm mpi shm mpi", "none mpi none shm"),
    ],
)
def test_auto_mixes_transports_on_two_hosts(ranks_per_host, group, groups, links):
    run = two_hosts.run([PROBE, "steps", "auto", group], ranks_per_host, round_robin=True)
    pairs = zip(groups.split(), links.split(), strict=True)
    assert results(run) == [f"group={group} link={link}" for group, link in pairs]


@pytest.mark.parametrize("group", [1, 2])
def test_shared_memory_between_hosts_is_refused(group):
    first, second = results(two_hosts.run([PROBE, "steps", "shm", group]), 2)
    assert first == second
    assert "rank 0 on n1 and rank 1 on n2" in first and "--transport mpi" in first


def test_boxes_may_outgrow_dev_shm():
    """Each of these hosts has 64 MB there, as a container does."""
    assert results(two_hosts.run([PROBE, "open", "shm", 40 << 20], (2, 0))) == ["ok"] * 2


@open_mpi.each_version
def test_mpi_needs_no_room_in_dev_shm(version):
    job = two_hosts.command_line([PROBE, "steps", "mpi", 2], (2, 0))
    shrink = ["sh", "-ec", 'mount -t tmpfs -o size=1m none /dev/shm; exec "$@"', "sh"]
    run = two_hosts.run_on_n1([*shrink, *job], env=open_mpi.environment(version))
    assert results(run) == ["group=mpi link=none"] * 2 and "not enough space" not in run.stderr


def test_a_killed_rank_leaves_no_shared_memory(tmp_path):
    """Open MPI's own files go elsewhere, and the job has /dev/shm to itself."""
    own_shm = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs none /dev/shm"
    if subprocess.run([*own_shm, mount], capture_output=True, check=False).returncode != 0:
        pytest.skip("namespaces are not allowed")
    job = launch.command_line([PROBE, "kill", "shm", 2], ranks=3)
    script = f'{mount}; "$@"; echo "exit $?"; ls -A /dev/shm'
    env = {"OMPI_MCA_btl_vader_backing_directory": tmp_path, "OMPI_MCA_orte_tmpdir_base": tmp_path}
    assert launch.run([*own_shm, script, "sh", *job], env=env).stdout == "exit 137\n"
