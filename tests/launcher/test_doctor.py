"""What `doctor` finds, measures and prints."""

import json
import os
import re
import shutil
import socket

import pytest
from support import launch, mistakes, product, two_hosts
from support.product import assert_names

FIXTURES = launch.ROOT / "tests" / "fixtures"
ONE_THREAD = ("--threads", 1)


def doctor(*arguments, program=(product.BINARY,), exit_code=0, runner=launch.run, **options):
    done = runner([*program, "doctor", *arguments, "--device", "cpu", "--json"], **options)
    assert done.returncode == exit_code, done.stderr
    report = json.loads(done.stdout)
    assert report["ok"] == (exit_code == 0)
    return report


def found(report, check):
    (finding,) = (finding for finding in report["findings"] if finding["check"] == check)
    return f"{finding['severity']}: {finding['message']}"


def links(report):
    assert all(link["latency_s"] > 0 and link["bytes_per_s"] > 0 for link in report["links"])
    keys = ("op", "ranks", "between_hosts", "transport")
    return [tuple(link[key] for key in keys) for link in report["links"]]


def test_a_lone_rank_is_described_as_the_system_sees_it():
    cpu = max(os.sched_getaffinity(0))
    report = doctor("builtin", program=["taskset", "-c", cpu, product.BINARY])
    (rank,) = report["ranks"]
    entries = os.listdir(f"/sys/devices/system/cpu/cpu{cpu}")
    node = next((name[4:] for name in entries if re.fullmatch(r"node\d+", name)), "0")
    assert (rank["host"], rank["cpus"], rank["numa_nodes"]) == (
        socket.gethostname(),
        str(cpu),
        node,
    )
    assert rank["cores"] == rank["threads"] == 1 and rank["device"].startswith("cpu (")
    assert rank["build"] == mistakes.build_id(product.BINARY)[:12]
    assert report["findings"] == report["links"] == []


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")
def test_two_ranks_take_a_node_each_and_a_lone_one_takes_both():
    def places(**options):
        ranks = doctor(program=[*mistakes.ON_TWO_NODES, product.BINARY], **options)["ranks"]
        return [(rank["cpus"], rank["numa_nodes"]) for rank in ranks]

    assert places(ranks=2) == [("0", "0"), ("1", "1")]
    assert places() == [("0-1", "0-1")]


def test_the_text_has_each_rank_and_each_kind_of_link():
    done = product.run("doctor", "--device", "cpu", "--transport", "mpi", *ONE_THREAD, ranks=2)
    assert len(re.findall(rf"^ +[01]  {socket.gethostname()} .* cpu \(", done.stdout, re.M)) == 2
    for op in ("send", "gather of 2"):
        assert re.search(rf"^{op} +inside a host +mpi +[\d.]+ +[\d.]+$", done.stdout, re.M)
    assert done.stdout.splitlines()[-1].startswith("0 errors")


def test_links_inside_and_between_hosts_use_a_job_s_transports():
    report = doctor(*ONE_THREAD, runner=two_hosts.run, ranks_per_host=(2, 2), round_robin=True)
    assert [rank["host"] for rank in report["ranks"]] == ["n1", "n2", "n1", "n2"]
    assert links(report) == [
        ("send", [0, 2], False, "shm"),
        ("send", [1, 3], False, "shm"),
        ("gather", [0, 2], False, "shm"),
        ("gather", [1, 3], False, "shm"),
        ("send", [0, 1], True, "mpi"),
        ("gather", [0, 2, 1, 3], True, "mpi"),
    ]


def test_a_transport_that_cannot_cross_hosts_is_a_finding_after_those_inside():
    placement = {"runner": two_hosts.run, "ranks_per_host": (3, 1)}
    report = doctor("--transport", "shm", *ONE_THREAD, exit_code=2, **placement)
    assert_names(found(report, "links"), "error", "n1", "n2", "--transport auto")
    assert [ranks for _, ranks, _, _ in links(report)] == [[0, 1], [1, 2]]


def test_every_mistake_is_reported_and_the_links_are_still_timed(tmp_path):
    program, ids = mistakes.two_builds(tmp_path)
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0)), *program]
    report = doctor(tmp_path / 'no "such"\nmodel', program=pinned, ranks=2, exit_code=2)
    assert_names(found(report, "build"), "warning", "rank 1")
    assert [rank["build"] for rank in report["ranks"]] == ids
    assert_names(found(report, "model"), "error", "such")
    assert any("0.5 of a core" in finding["message"] for finding in report["findings"])
    assert len(links(report)) == 2


def test_ranks_of_two_versions_go_no_further(tmp_path):
    report = doctor(program=mistakes.two_versions(tmp_path), ranks=2, exit_code=2)
    assert_names(found(report, "build"), "error", "different version")
    assert report["links"] == []


def test_a_shard_that_one_rank_lacks(tmp_path):
    for rank in "01":
        shutil.copytree(FIXTURES / "pack-v1-int8", tmp_path / rank / "pack")
    (tmp_path / "1" / "pack" / "stage-001.bin").unlink()
    program = mistakes.in_own_folder(tmp_path)
    report = doctor("pack", *ONE_THREAD, program=program, ranks=2, exit_code=2)
    assert_names(found(report, "model"), "rank 1", "stage-001.bin")


@pytest.mark.parametrize("model", [(), ("builtin",), (FIXTURES / "pack-v1-dit",)])
def test_a_layout_that_a_job_would_refuse_is_the_only_error(model):
    report = doctor(*model, "--tp", 2, exit_code=2)
    assert_names(found(report, "layout"), "error", "--tp")
    assert len(report["findings"]) == 1


def test_a_dit_is_a_model_too():
    assert doctor(FIXTURES / "pack-v1-dit")["findings"] == []


def test_a_device_that_cannot_be_had_is_a_finding():
    report = doctor("--cpu-isa", "vax", exit_code=2)
    assert_names(found(report, "device"), "error", "vax")
    assert report["ranks"][0]["device"] is None and report["ranks"][0]["cores"] >= 1


def test_unconnected_tasks_and_an_unwritable_output_are_refused_at_once():
    assert "--mpi=pmix" in product.refusal("doctor", env={"SLURM_STEP_NUM_TASKS": 2})
    assert "/no/such" in product.refusal("doctor", "--hardware-out", "/no/such/file")


def test_plan_reads_the_hardware_of_two_hosts(tmp_path):
    """The rates depend on the machine; perf/links/test_timing.c checks their arithmetic."""
    path = tmp_path / "hardware.json"
    report = doctor("--hardware-out", path, *ONE_THREAD, runner=two_hosts.run)
    assert len(links(report)) == 2
    written = json.loads(path.read_text())
    assert written["between_hosts"] == pytest.approx(report["hardware"]["between_hosts"], rel=1e-3)
    gather = report["links"][1]["bytes_per_s"]
    assert written["between_hosts"]["bytes_per_s"] == pytest.approx(gather, rel=1e-3)
    assert written["inside_host"] is None and written["ranks_per_host"] == 1
    plan = product.result("plan", "builtin", "--ranks", 2, "--hardware", path)
    assert len(plan["estimates"]) >= 2
