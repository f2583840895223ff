"""What the simulator's counters can say about speed, at Llama-8B layer shapes."""

import itertools
import json

import pytest
from support.launch import BUILD, ROOT, run

GPUSIM = ROOT / "scripts/with-gpusim"
H100_SMS = 132
SECTOR_BYTES = 32


def kernels_of(command, report, ranks=None):
    done = run([GPUSIM, *command], ranks, env={"GPUSIM_REPORT": report}, timeout=600)
    assert done.returncode == 0, done.stderr
    events = [json.loads(line) for line in report.read_text().splitlines()]
    kernels = [e for e in events if e["event"] == "kernel" and e["name"] != "reorder_tiles"]
    return kernels, done.stdout


def run_workloads(tmp_path, name_filter, prefill=160):
    """The kernels that ran, and each workload's name and the bytes that it has to read."""
    command = [BUILD / "gpu-check", "--once", "--filter", name_filter, "--prefill", prefill]
    kernels, output = kernels_of(command, tmp_path / "report")
    return kernels, {name: int(size) for name, size in map(str.split, output.splitlines())}


def assert_no_bank_conflicts(kernel):
    assert kernel["n_shared_accesses"] > 0
    assert kernel["n_bank_conflicts"] == 0, kernel


def assert_streams_once(kernel, needed_bytes):
    """Every global read counts: activations, page tables, partial sums and counters too."""
    ratio = kernel["n_sectors_read"] * SECTOR_BYTES / needed_bytes
    print(f"{kernel['name']}: reads {ratio:.3f} x, {kernel['n_working_blocks']} blocks")
    assert 1 <= ratio <= 1.1, kernel
    assert kernel["n_working_blocks"] >= H100_SMS, kernel
    assert_no_bank_conflicts(kernel)


@pytest.mark.parametrize("tp, weights", [(1, "int8"), (8, "int8"), (1, "bf16"), (8, "bf16")])
def test_a_decode_op_is_one_kernel_and_linears_stream_their_weights(tmp_path, tp, weights):
    kernels, workloads = run_workloads(tmp_path, f"tp{tp}/{weights}/decode1/")
    assert len(kernels) == len(workloads) >= 4
    pairs = zip(kernels, workloads.values(), strict=True)
    linears = [(k, size) for k, size in pairs if k["name"].startswith("linear")]
    assert len(linears) == 4
    for kernel, size in linears:
        assert_streams_once(kernel, size)


@pytest.mark.parametrize("tp, cache", [(1, "fp8"), (8, "fp8"), (1, "bf16"), (8, "bf16")])
def test_decode_attention_streams_16_sequences_of_4096_keys(tmp_path, tp, cache):
    (kernel,), workloads = run_workloads(tmp_path, f"tp{tp}/{cache}/decode16/attend")
    (size,) = workloads.values()
    assert size == 16 * 4096 * (8 // tp) * 128 * 2 * (1 if cache == "fp8" else 2)
    assert_streams_once(kernel, size)


@pytest.mark.parametrize(
    "name_filter, expected",
    [
        ("tp8/int8/decode16/qkv", "linear_few_int8"),
        ("tp8/int8/prefill160/qkv", "linear_narrow_int8"),
        ("tp8/bf16/prefill160/qkv", "linear_narrow_bf16"),
        ("tp1/int8/prefill160/qkv", "linear_wide_int8"),
        ("tp1/bf16/prefill160/qkv", "linear_wide_bf16"),
        ("tp1/bf16/prefill160/attend", "attend_prefill_128_bf16"),
        ("tp8/fp8/prefill160/attend", "attend_prefill_128_bf16"),
    ],
)
def test_kernels_for_many_tokens_have_no_bank_conflicts(tmp_path, name_filter, expected):
    kernels, _ = run_workloads(tmp_path, name_filter)
    assert kernels[-1]["name"] == expected
    assert_no_bank_conflicts(kernels[-1])


@pytest.mark.parametrize("ranks, n_gathers", [(None, 0), (2, 4)])
def test_a_layer_takes_at_most_ten_kernels_and_two_more_a_gather(tmp_path, ranks, n_gathers):
    """A long prompt takes the kernels for many tokens, which is the worst case at any shape."""
    prompt = ",".join(["5"] * 130)
    command = [BUILD / "trellis-dist", "generate", "builtin", "--device", "cuda"]
    command += ["--quantization", "int8", "--prompt-ids", prompt, "--max-tokens", 2]
    kernels, _ = kernels_of(command, tmp_path / "report", ranks)
    names = [k["name"] for k in kernels if k["device"] == 0]
    appends = [i for i, name in enumerate(names) if name == "append_kv"]
    prefill, decode = appends[:5], appends[5:]
    assert len(decode) == 5
    assert {b - a for a, b in itertools.pairwise(prefill)} == {10 + 2 * n_gathers}
    assert {b - a for a, b in itertools.pairwise(decode)} == {6 + 2 * n_gathers}
