"""The stand-in for NCCL catches each planted bug without a hang, and passes its correct twin."""

import json

import pytest
from simulated import assert_caught, assert_passes, run_case

ARGUMENT = "invalid argument"
USAGE = "invalid usage"
FAILED = "CUDA_ERROR_LAUNCH_FAILED"
TOO_EARLY = "CUDA_ERROR_ILLEGAL_STATE"

BUGS = {
    "shared_gpu": (("nccl-duplicate-gpu", "ranks 0 and 1"), USAGE),
    "zeroed_config": (("nccl-argument", "NCCL_CONFIG_INITIALIZER"), ARGUMENT),
    "different_sizes": (("nccl-mismatch", "another expects"), USAGE),
    "same_rank_twice": (("nccl-mismatch", "rank 0 has been taken"), USAGE),
    "join_without_context": (("context", "no current context"), USAGE),
    "call_while_joining": (("nccl-order", "in progress"), ARGUMENT),
    "call_while_launching": (("nccl-order", "in progress"), ARGUMENT),
    "kernel_while_launching": (("nccl-order", "poll ncclCommGetAsyncError"), TOO_EARLY),
    "wait_inside_group": (("nccl-order", "ncclGroupEnd"), TOO_EARLY),
    "join_in_communicating_group": (("nccl-order", "cannot both"), USAGE),
    "mixed_group": (("nccl-order", "cannot mix"), ARGUMENT),
    "two_threads": (("nccl-order", "another thread"), USAGE),
    "use_after_abort": (("handle", "destroyed or aborted"), ARGUMENT),
    "abort_before_graph": (("nccl-deadlock", "graphs"), USAGE),
    "abort_blocking": (("nccl-order", "config.blocking = 0"), USAGE),
    "abort_one_of_two": (("nccl-deadlock", "in one group"), USAGE),
    "different_counts": (("nccl-mismatch", "gathers 63 of int32"), FAILED),
    "different_types": (("nccl-mismatch", "gathers 64 of float32"), FAILED),
    "different_kinds": (("nccl-mismatch", "receives 64 of int32, but rank 0 gathers"), FAILED),
    "wrong_place": (("nccl-buffer", "rank 1 must send from offset 256"), ARGUMENT),
    "host_pointer": (("nccl-buffer", "pinned host memory"), ARGUMENT),
    "short_target": (("nccl-buffer", "264 bytes of device memory"), ARGUMENT),
    "buffer_of_other_device": (("nccl-buffer", "physical device 1, not 0"), ARGUMENT),
    "stream_of_other_device": (("handle", "belongs to device 1"), "a CUDA call failed"),
    "overlap_in_group": (("nccl-buffer", "overlaps one of ncclSend"), ARGUMENT),
    "gather_carries_unwritten": (("unwritten", "offset 511 "), FAILED),
    "all_send_first": (("nccl-deadlock", "ncclSend of rank 2 of 3"), FAILED),
    "send_to_self": (("nccl-deadlock", "ncclSend of rank 0 of 1"), FAILED),
    "cycle_across_communicators": (("nccl-deadlock", "physical device 2"), FAILED),
    "send_without_receive": (("nccl-mismatch", "without a matching call"), FAILED),
    "captured_on_one_rank": (("nccl-mismatch", "in a graph"), FAILED),
}
CORRECT = ["sends_keep_their_order", "send_needs_no_wait", "many_rounds"]


def nccl(case, **options):
    return run_case("nccl", case, **options)


@pytest.mark.parametrize("case", BUGS)
def test_planted_bug_is_caught(case):
    assert_caught(nccl(case, bug=True), *BUGS[case])


@pytest.mark.parametrize("case", [*BUGS, *CORRECT])
def test_correct_program_passes(case):
    assert_passes(nccl(case))


def test_a_killed_peer_leaves_the_operation_to_the_deadline():
    result = nccl("killed_peer")
    assert_passes(result)
    assert result.stdout == "rank 0: deadline\n"


@pytest.mark.parametrize(
    ("fault", "ending"),
    [("nccl:2@1", "GPUSIM_FAULT cut the connection"), ("nccl-hang:2@1", "deadline")],
)
def test_injected_fault_stops_an_operation_for_good(fault, ending):
    result = nccl("fault_in_second_gather", GPUSIM_FAULT=fault)
    assert_passes(result)
    assert sorted(result.stdout.splitlines()) == ["rank 0: deadline", f"rank 1: {ending}"]


@pytest.mark.parametrize("case", ["zeroed_config", "call_while_joining"])
def test_injected_fault_fails_blocking_and_non_blocking_starts(case):
    assert_caught(nccl(case, GPUSIM_FAULT="nccl-init:1"), None, "a system call failed")


def test_ranks_can_share_a_report(tmp_path):
    path = tmp_path / "report"
    assert_passes(nccl("captured_on_one_rank", GPUSIM_REPORT=path))
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    got = [
        (line["rank"], line["name"], line["bytes"], line["from_graph"])
        for line in lines
        if line["event"] == "nccl"
    ]
    assert sorted(got) == [(rank, "ncclAllGather", 256, True) for rank in (0, 0, 1, 1)]
