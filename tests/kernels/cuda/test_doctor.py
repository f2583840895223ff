"""What `doctor` says of GPUs, and that it times them through the transport of a job."""

import json

from support import product, simulated
from support.product import assert_names


def doctor(*flags, before=(), exit_code=0, **options):
    done = simulated.run([*before, product.BINARY, "doctor", *flags, "--json"], **options)
    assert done.returncode == exit_code, done.stderr
    return json.loads(done.stdout)


def messages(report, check):
    return [finding["message"] for finding in report["findings"] if finding["check"] == check]


def test_links_between_gpus_are_timed_through_nccl(tmp_path):
    report = doctor(ranks=3, env={"GPUSIM_REPORT": tmp_path / "%p.jsonl"})
    assert [rank["device"].split()[0] for rank in report["ranks"]] == ["cuda:0", "cuda:1", "cuda:2"]
    assert not messages(report, "gpu")
    assert [(link["op"], link["ranks"], link["transport"]) for link in report["links"]] == [
        ("send", [0, 1], "nccl"),
        ("send", [1, 2], "nccl"),
        ("gather", [0, 1, 2], "nccl"),
    ]
    ran = json.dumps(simulated.read_reports(tmp_path))
    assert_names(ran, "ncclAllGather", "ncclSend", "ncclRecv")


def test_more_ranks_than_gpus():
    report = doctor(ranks=2, env={"GPUSIM_DEVICES": 1})
    assert_names(*messages(report, "gpu"), "ranks 0 and 1", "2 ranks", "1 GPU;", "--gpus-per-node")
    assert {link["transport"] for link in report["links"]} == {"host-staged shm"}


def test_when_nccl_fails_on_hidden_gpus_both_are_reported():
    before = simulated.by_rank("CUDA_VISIBLE_DEVICES", 3, 1)
    report = doctor(ranks=2, before=before, env={"GPUSIM_FAULT": "nccl-init:1"}, exit_code=1)
    assert_names(*messages(report, "gpu"), "sees one GPU", "--gpus-per-node")
    assert_names(*messages(report, "links"), "NCCL")


def test_a_rank_without_a_gpu_is_named_and_all_are_still_listed():
    before = simulated.by_rank("CUDA_VISIBLE_DEVICES", 0, "")
    report = doctor("--device", "cuda", ranks=2, before=before, exit_code=2)
    assert_names(*messages(report, "device"), "rank 1", "no GPU is visible")
    assert [rank["cores"] > 0 for rank in report["ranks"]] == [True, True]
