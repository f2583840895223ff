"""Mistakes in starting a job are named with their remedy, and ranks settle on their own cores.

Unconnected Slurm tasks and a wrong path are in test_bad_input.py, mpirun's binding and the reading
of a share in test_resources.py, and the choice of GPUs in cuda/test_choice.py.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import launch, mistakes, product, toy_llama, two_hosts
from support.batches import Batch, read, request
from support.product import assert_names
from support.simulated import by_rank, logged

ONE_TOKEN = ("generate", "builtin", "--prompt-ids", 1, "--max-tokens", 1)
CPUS = sorted(os.sched_getaffinity(0))


def warnings_of(*flags, **options):
    return logged(product.run(*ONE_TOKEN, *flags, **options), "warning")


@pytest.mark.parametrize(
    ("cpus_per_task", "remedy"),
    [(None, "ask for more with --cpus-per-task"), (4, "--cpus-per-task=4 to srun"), (1, None)],
)
def test_srun_that_gives_a_rank_one_core_of_many(cpus_per_task, remedy):
    env = {"SLURM_STEP_NUM_TASKS": 1, "SLURM_CPUS_PER_TASK": cpus_per_task}
    env["HWLOC_SYNTHETIC"] = f"core:{CPUS[0] + 8} pu:1"
    pinned = ["taskset", "-c", CPUS[0], product.BINARY]
    warnings = warnings_of(program=pinned, env=env)
    assert [remedy in warning for warning in warnings] == ([True] if remedy else [])
    assert not warnings_of("--threads", 1, program=pinned, env=env)


def test_a_job_runs_where_hwloc_cannot_read_the_host(tmp_path):
    (tmp_path / "stale.xml").write_text("not a topology")
    pinned = ["taskset", "-c", CPUS[-1], product.BINARY]
    done = product.run(*ONE_TOKEN, program=pinned, env={"HWLOC_XMLFILE": tmp_path / "stale.xml"})
    assert_names(*logged(done, "warning"), "hwloc cannot read", "HWLOC_ variables")
    assert done.stdout == product.run(*ONE_TOKEN).stdout and "1 thread)" in done.stderr


def test_a_host_s_pinned_ranks_are_named_though_rank_0_is_free():
    pin = ["sh", "-c", f'[ "$(hostname)" = n1 ] || exec taskset -c {CPUS[0]} "$@"; exec "$@"', "sh"]
    if "1 thread)" in product.run(*ONE_TOKEN).stderr:
        pytest.skip("this host has one core")
    (warning,) = warnings_of(program=[*pin, product.BINARY], runner=two_hosts.run)
    assert_names(warning, "rank 1 on n2", "--bind-to none")


def test_another_build_is_warned_of_and_another_version_refused(tmp_path):
    program, ids = mistakes.two_builds(tmp_path)
    (warning,) = warnings_of(program=program, ranks=2)
    assert_names(warning, "rank 1", "different build", *ids)
    done = launch.run([*mistakes.two_versions(tmp_path), *ONE_TOKEN], ranks=2)
    assert done.returncode == 2
    assert_names(*logged(done, "error"), "rank 1", "different version", "install one release")


def test_ranks_with_other_cpu_kernels_are_warned_of():
    if "(portable" in product.run(*ONE_TOKEN).stderr:
        pytest.skip("this processor has only the portable kernels")
    each = [*by_rank("ISA", "auto", "portable"), "sh", "-c", 'exec "$@" --cpu-isa "$ISA"', "sh"]
    (warning,) = warnings_of(program=[*each, product.BINARY], ranks=2)
    assert_names(warning, "rank 1", "portable", "--constraint")


def test_a_checkpoint_that_is_missing_or_tuned_differently_on_one_host(tmp_path):
    def message():
        line = [*mistakes.in_own_folder(tmp_path), "generate", "model", *ONE_TOKEN[2:]]
        done = two_hosts.run(line)
        assert done.returncode == 2
        return logged(done, "error")[0]

    toy_llama.write(tmp_path / "0" / "model")
    (tmp_path / "1").mkdir()
    assert_names(message(), "rank 1 on n2", "every host needs the model")
    toy_llama.write(tmp_path / "1" / "model")
    (weights,) = (tmp_path / "1" / "model").glob("*.safetensors")
    data = weights.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    first, _ = json.loads(data[8:start])["model.layers.2.self_attn.v_proj.weight"]["data_offsets"]
    at = start + first
    weights.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    assert_names(message(), "rank 1 on n2", "different model", "copy the model")


@pytest.mark.skipif(CPUS[:2] != [0, 1], reason="needs CPUs 0 and 1")
def test_the_kernel_holds_every_thread_and_the_memory_of_a_rank_to_its_node(tmp_path):
    note_pid = ["sh", "-c", 'echo $$ >"$0/$OMPI_COMM_WORLD_RANK"; exec "$@"', tmp_path]
    endless = ["bench", "builtin", "--decode", 500, "--repeats", 1000, "--threads", 2]
    program = [*note_pid, *mistakes.ON_TWO_NODES, product.BINARY, *product.words(endless)]
    line = launch.command_line(program, ranks=2)
    with subprocess.Popen(line, env=launch.environment(), stderr=subprocess.PIPE, text=True) as job:
        try:
            assert any("rank 1 on" in entry and "layers" in entry for entry in job.stderr)
            ranks = [Path("/proc", (tmp_path / name).read_text().strip()) for name in "01"]
            for cpu, rank in enumerate(ranks):
                masks = [os.sched_getaffinity(int(t.name)) for t in (rank / "task").iterdir()]
                assert len(masks) >= 2 and all(mask == {cpu} for mask in masks)
            policies = {m.split()[1] for m in (ranks[0] / "numa_maps").read_text().splitlines()}
        finally:
            job.terminate()
    assert any(policy.startswith("prefer") for policy in policies), policies


def test_a_megabyte_of_requests_is_read_by_path_and_refused_from_a_pipe(tmp_path):
    """A launcher may repeat or cut what it passes to rank 0."""
    requests = [request(f"r{i}", max_tokens=1, user="x" * 50_000) for i in range(21)]
    batch = Batch(tmp_path, [*requests, requests[0], json.dumps(request("cut"))[:30]])
    assert batch.input.stat().st_size > 2**20
    assert batch.run(ranks=2)["completed"] == 21
    repeated, cut = (line["error"]["message"] for line in read(batch.output) if line["error"])
    assert "repeated" in repeated and "invalid JSON" in cut
    batch.input = "-"
    assert "save the requests to a file" in product.refusal(*batch.words(), ranks=2)


def test_two_stages_on_two_hosts_pass_messages_far_past_mpi_s_eager_size(tmp_path):
    """Each send is 1 MiB and each gather half of that, where TCP's eager limit is 64 KiB."""
    toy = toy_llama.write(tmp_path, hidden_size=1024, max_position_embeddings=1024)
    prompt, flags = toy.prompt(520), ("--threads", 1, "--max-num-batched-tokens", 256)
    alone = product.generate(toy, prompt, *flags)
    flags += ("--tp", 2, "--pp", 2, "--transport", "mpi")
    spread = product.generate(toy, prompt, *flags, runner=two_hosts.run, ranks_per_host=(2, 2))
    product.assert_same_bits(spread["logits"], alone["logits"])
