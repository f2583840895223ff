"""What the simulator's counters can say about speed, at the shapes of gpu-check's workloads."""

import itertools
import json
import math
import re

import pytest
from support.launch import BUILD, run
from support.simulated import WITH_GPUSIM

READ_LIMIT = 1.1
TRAFFIC_LIMIT = 1.5
H100_SMS = 132
SECTOR_BYTES = 32


def kernels_of(command, report, ranks=None):
    settings = {"GPUSIM_REPORT": report, "GPUSIM_ORDER_SEED": 0}  # the order in which blocks start
    done = run([WITH_GPUSIM, *command], ranks, env=settings, timeout=600)
    assert done.returncode == 0, done.stderr
    events = [json.loads(line) for line in report.read_text().splitlines()]
    kernels = [e for e in events if e["event"] == "kernel" and e["name"] != "reorder_tiles"]
    return kernels, done.stdout


def run_workloads(tmp_path, name_filter, prefill=160):
    """The kernels that ran, and each workload's name and the bytes that it has to read."""
    command = [BUILD / "gpu-check", "--once", "--filter", name_filter, "--prefill", prefill]
    kernels, output = kernels_of(command, tmp_path / "report")
    return kernels, {name: int(size) for name, size in map(str.split, output.splitlines()[:-1])}


def assert_no_bank_conflicts(kernel):
    assert kernel["n_shared_accesses"] > 0
    assert kernel["n_bank_conflicts"] == 0, kernel


def assert_streams_once(kernel, needed_bytes, limit=READ_LIMIT):
    """Every global read counts: activations, page tables, partial sums and counters too."""
    ratio = kernel["n_sectors_read"] * SECTOR_BYTES / needed_bytes
    print(f"{kernel['name']}: reads {ratio:.3f} x, {kernel['n_working_blocks']} blocks")
    assert 1 <= ratio <= limit, kernel
    assert kernel["n_working_blocks"] >= H100_SMS, kernel
    assert_no_bank_conflicts(kernel)
    return ratio


def report_known_miss(ratios, limit=READ_LIMIT):
    """A kernel that misses the limit is only kept from getting worse, and does not pass."""
    if max(ratios) > limit:
        pytest.xfail(f"moves {max(ratios):.2f} times its bytes, and the limit is {limit}")


@pytest.mark.parametrize("tp, weights", [(1, "int8"), (8, "int8"), (1, "bf16"), (8, "bf16")])
def test_a_decode_op_is_one_kernel_and_linears_stream_their_weights(tmp_path, tp, weights):
    kernels, workloads = run_workloads(tmp_path, f"tp{tp}/{weights}/decode1/")
    kernels = [k for k in kernels if not k["name"].startswith("attend_merge")]
    assert len(kernels) == len(workloads) >= 4
    pairs = zip(kernels, workloads.values(), strict=True)
    linears = [(k, size) for k, size in pairs if k["name"].startswith("linear")]
    assert len(linears) == 4
    for kernel, size in linears:
        assert_streams_once(kernel, size)


# The input and the partial sums weigh twice as much against int4 as against int8.
@pytest.mark.parametrize(
    "tp, part, limit", [(1, "out", 1.1), pytest.param(8, "", 1.2, marks=pytest.mark.may_xfail)]
)
def test_int4_linears_stream_four_bits_a_weight(tmp_path, tp, part, limit):
    kernels, workloads = run_workloads(tmp_path, f"tp{tp}/int4/decode1/{part}")
    assert workloads[f"tp{tp}/int4/decode1/out"] == 4096 * 4096 // tp * 4.25 / 8
    assert {kernel["name"] for kernel in kernels} == {"linear_few_int4"}
    pairs = zip(kernels, workloads.values(), strict=True)
    report_known_miss([assert_streams_once(kernel, size, limit) for kernel, size in pairs])


@pytest.mark.parametrize(
    "weights, bits, kernel",
    [
        ("fp8-block", 8 + 32 / 128 / 16, "fp8"),
        ("fp8-channel", 8 + 16 / 4096, "fp8"),
        ("int8-channel", 8 + 16 / 4096, "int8"),
        ("mxfp4", 4 + 8 / 32, "4bit"),
        ("nvfp4", 4 + 8 / 16 + 128 / 4096 / 16, "4bit"),
        ("int4-g32", 4 + 16 / 32, "4bit"),
        ("int4-g128-zeros", 4 + 20 / 128, "4bit"),
    ],
)
def test_stored_weights_are_streamed_at_their_own_size(tmp_path, weights, bits, kernel):
    (found,), workloads = run_workloads(tmp_path, f"tp8/{weights}/decode1/gate_up")
    (size,) = workloads.values()
    assert size == 2 * 14336 // 8 * 4096 * bits / 8
    assert found["name"] == f"linear_few_stored_{kernel}"
    assert_streams_once(found, size)


@pytest.mark.parametrize(
    "name, n_weights, bits",
    [
        ("tp1-gptoss/mxfp4/decode1/", 4 * 2880 * 2880, 4.25),
        ("tp1-qwen3moe/int4/decode1/", 8 * 768 * 2048, 4.25),
        ("tp1-qwen3moe/int8/decode1/", 8 * 768 * 2048, 8.25),
        ("tp1-qwen3moe/bf16/decode1/", 8 * 768 * 2048, 16),
        ("tp8-mixtral/int4/decode1/", 2 * 14336 * 4096 // 8, 4.25),
    ],
)
def test_a_token_reads_its_own_experts_once(tmp_path, name, n_weights, bits):
    kernels, workloads = run_workloads(tmp_path, name)
    assert list(workloads.values()) == [2 * n_weights * bits / 8, n_weights * bits / 8]
    for kernel, size in zip(kernels, workloads.values(), strict=True):
        assert_streams_once(kernel, size)


@pytest.mark.parametrize(
    "name", ["tp1-qwen3moe/int4/prefill130/down", "tp8-mixtral/int4/prefill130/down"]
)
def test_experts_of_many_tokens_are_one_product_of_mostly_busy_blocks(tmp_path, name):
    (_, product), _ = run_workloads(tmp_path, name, 130)
    assert re.fullmatch(r"linear_\d+x\w+_int4", product["name"])
    print(f"{name}: {product['n_working_blocks']} blocks of {product['grid']} work")
    assert product["n_working_blocks"] > math.prod(product["grid"]) / 2
    assert_no_bank_conflicts(product)


@pytest.mark.parametrize("setting, n_passes", [("greedy", 1), ("top_k_50_p", 1), ("cold_top_p", 3)])
def test_sampling_reads_the_logits_once_for_each_pass(tmp_path, setting, n_passes):
    """Lists are read a sector a token, which may add up to most of another pass."""
    kernels, workloads = run_workloads(tmp_path, f"tp1-sample/f32/decode256/{setting}")
    (logit_bytes,) = workloads.values()
    read_bytes = sum(kernel["n_sectors_read"] for kernel in kernels) * SECTOR_BYTES
    assert n_passes <= read_bytes / logit_bytes < n_passes + 0.75


def test_a_single_row_of_logits_is_sliced_among_blocks(tmp_path):
    (offer, weigh, _), _ = run_workloads(tmp_path, "tp1-sample/f32/decode1/cold_top_p")
    assert offer["n_working_blocks"] == weigh["n_working_blocks"] == 16


def test_no_linear_kernel_has_bank_conflicts(tmp_path):
    """These cases run in every variant, and the experts' gather routed rows."""
    names = "/tokens=69/,experts/int4/tokens=150,/tokens=35/tiles=2/columns=577/"
    command = [BUILD / "gpu-check", "--conformance", "--filter", names]
    kernels, _ = kernels_of(command, tmp_path / "report")
    products = [k for k in kernels if re.match(r"linear_(few|wgmma|\d)", k["name"])]
    assert {"linear_32x8_int4", "linear_128x128_bf16"} <= {k["name"] for k in products}
    assert len({k["name"] for k in products if "_stored_" in k["name"]}) >= 3 * 4
    for kernel in products:
        assert_no_bank_conflicts(kernel)


SERVING_LINEARS = [
    f"tp1/{weights}/decode{n_tokens}/{part}"
    for part in ("qkv", "out", "gate_up", "down")
    for weights in ("bf16", "int8", "int4")
    for n_tokens in (64, 128)
]
SERVING_LINEARS += [f"tp1/{weights}/decode64/out" for weights in ("fp8-block", "mxfp4")]
HEAVY_LINEAR = "tp1/int4/decode128/out"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.may_xfail if name == HEAVY_LINEAR else ())
        for name in SERVING_LINEARS
    ],
)
def test_a_linear_of_a_serving_step_moves_little_more_than_its_weights(tmp_path, name):
    """All that both kernels read from and write to device memory, starting from an empty L2."""
    kernels, workloads = run_workloads(tmp_path, name)
    read = sum(k["n_dram_bytes_read"] for k in kernels) / workloads[name]
    written = sum(k["n_dram_bytes_written"] for k in kernels) / workloads[name]
    print(f"{name}: {kernels[-1]['name']} reads {read:.3f} x and writes {written:.3f} x")
    assert read >= 1 and written > 0
    if name == HEAVY_LINEAR:
        # Reading the f32 input and residual, and writing the result, alone make 0.71.
        assert read + written <= 1.8
        report_known_miss([read + written], TRAFFIC_LIMIT)
    assert read + written <= TRAFFIC_LIMIT


def test_routing_and_mixing_have_no_bank_conflicts(tmp_path):
    kernels, _ = run_workloads(tmp_path, "tp1-qwen3moe/f32/", prefill=40)
    alone, several = ["route_choose", "mix_rows"], ["route_choose", "route_deal", "mix_rows"]
    assert [k["name"] for k in kernels] == alone + alone + several
    assert [k["n_bank_conflicts"] for k in kernels] == [0] * len(kernels)


def test_the_biased_router_is_one_kernel_in_decode(tmp_path):
    kernels, _ = run_workloads(tmp_path, "biased/f32/decode")
    assert [(k["name"], k["n_bank_conflicts"]) for k in kernels] == [("route_choose", 0)] * 2


def test_capping_one_row_fills_the_chip_and_reads_it_once(tmp_path):
    (kernel,), workloads = run_workloads(tmp_path, "capped/f32/decode1/")
    assert kernel["n_sectors_read"] * SECTOR_BYTES <= READ_LIMIT * sum(workloads.values())
    assert kernel["n_working_blocks"] >= H100_SMS


def test_reordering_is_one_kernel_for_all_experts_and_writes_whole_sectors(tmp_path):
    (dense, experts), _ = run_workloads(tmp_path, "act-order/f32/decode1/")
    assert dense["n_sectors_written"] * SECTOR_BYTES == 4 * 14336
    assert experts["n_sectors_written"] * SECTOR_BYTES == 4 * 8 * 2048


def run_decode_attention(tmp_path, name):
    """The decode kernel, with what the merge reads added to its own."""
    (kernel, merge), workloads = run_workloads(tmp_path, name)
    kernel["n_sectors_read"] += merge["n_sectors_read"]
    return kernel, workloads


@pytest.mark.parametrize("tp, cache", [(1, "fp8"), (8, "fp8"), (1, "bf16"), (8, "bf16")])
def test_decode_attention_streams_16_sequences_of_4096_keys(tmp_path, tp, cache):
    kernel, workloads = run_decode_attention(tmp_path, f"tp{tp}/{cache}/decode16/attend")
    (size,) = workloads.values()
    assert size == 16 * 4096 * (8 // tp) * 2 * (128 + 1 if cache == "fp8" else 256)
    assert_streams_once(kernel, size)


def test_a_window_reads_no_key_before_it(tmp_path):
    kernel, workloads = run_decode_attention(tmp_path, "window/bf16/decode16/attend")
    assert list(workloads.values()) == [16 * 1024 * 8 * 128 * 2 * 2]
    assert_streams_once(kernel, *workloads.values())


def assert_cache_read_once(kernel, size):
    """The two streams are the largest allocations."""
    streams = sorted(kernel["allocations"], key=lambda a: a["bytes"])[-2:]
    assert sum(a["n_sectors_read"] for a in streams) * SECTOR_BYTES == size


MISSES = pytest.mark.may_xfail


@pytest.mark.parametrize(
    "name, n_keys, position_bytes, limit",
    [
        ("gemma4/bf16/decode16/local", 1024, 16 * (256 + 256) * 2, READ_LIMIT),
        ("gemma4/bf16/decode16/global", 4096, 4 * (512 + 512) * 2, READ_LIMIT),
        pytest.param("glm4/bf16/decode16/global", 4096, 8 * 256 * 2, 1.11, marks=MISSES),
        pytest.param("mimo/bf16/decode16/global", 4096, 4 * 320 * 2, 1.14, marks=MISSES),
    ],
)
def test_large_heads_and_many_readers_stream_once(tmp_path, name, n_keys, position_bytes, limit):
    """Queries and partial sums grow with the readers of a KV head, of which two have 12 and 16."""
    kernel, workloads = run_decode_attention(tmp_path, name)
    assert list(workloads.values()) == [16 * n_keys * position_bytes]
    assert_cache_read_once(kernel, workloads[name])
    report_known_miss([assert_streams_once(kernel, workloads[name], limit)])


@pytest.mark.parametrize("family, n_channels", [("gpt-oss", 64 + 64), ("mimo", 192 + 128)])
def test_a_window_of_128_starts_few_idle_blocks(tmp_path, family, n_channels):
    kernel, _ = run_decode_attention(tmp_path, f"{family}/bf16/decode16/local")
    assert_cache_read_once(kernel, 16 * 128 * 8 * n_channels * 2)
    assert math.prod(kernel["grid"]) == 2 * kernel["n_working_blocks"] == 2 * 16 * 8
    assert_no_bank_conflicts(kernel)


# A mixed unit is 16 codes of 4 bits, 48 of 3, and two steps.
@pytest.mark.may_xfail
@pytest.mark.parametrize(
    "family, head_bytes, limit", [("k64/fp8", 64 + 128 + 1, 1.25), ("k64v64/mixed", 2 * 30, 1.7)]
)
def test_decode_attention_streams_latents_once(tmp_path, family, head_bytes, limit):
    """The limit is for all reads. Lifts, angles and partial sums do not shrink with the cache."""
    kernel, workloads = run_decode_attention(tmp_path, f"{family}/decode16/attend")
    (size,) = workloads.values()
    assert size == 16 * 4096 * 8 * head_bytes
    # A page's 16 exponents are half a sector.
    spare = 16 * 4096 * 8 if family == "k64/fp8" else 0
    assert_cache_read_once(kernel, size + spare)
    report_known_miss([assert_streams_once(kernel, size, limit)])


def test_full_attention_reads_the_cache_once_for_128_queries(tmp_path):
    n_tokens = 9 * 128
    (kernel,), workloads = run_workloads(tmp_path, f"prefill{n_tokens}/cross", n_tokens // 4)
    assert kernel["name"] == "attend_full_bf16"
    assert_streams_once(kernel, 9 * sum(workloads.values()) + n_tokens * 16 * 72 * 4)


def test_norms_read_their_input_once(tmp_path):
    kernels, workloads = run_workloads(tmp_path, "dit/f32/", prefill=64)
    assert [k["name"] for k in kernels] == ["norm_runs", "square_runs", "norm_runs"]
    for kernel, size in zip(kernels, workloads.values(), strict=True):
        rows = [a["n_sectors_read"] for a in kernel["allocations"] if a["bytes"] >= size]
        assert sum(rows) * SECTOR_BYTES == size
        assert kernel["n_working_blocks"] >= H100_SMS
        assert kernel["n_bank_conflicts"] == 0


@pytest.mark.parametrize(
    "name_filter, expected",
    [
        ("tp1/bf16/prefill160/attend", "attend_prefill_128_bf16"),
        ("tp8/fp8/prefill160/attend", "attend_prefill_128_fp8"),
        ("mimo/bf16/prefill160/global", "attend_prefill_192_bf16"),
        ("mimo/fp8/prefill160/local", "attend_prefill_192_fp8"),
        ("gemma4/bf16/prefill160/global", "attend_prefill_wide_bf16"),
        ("gemma4/fp8/prefill160/global", "attend_prefill_wide_fp8"),
        ("gemma4/fp8/decode1/global", "attend_decode_wide_fp8"),
        ("k64/bf16/prefill160/attend", "attend_latent_prefill_bf16"),
        ("k64v64/mixed/prefill160/attend", "attend_latent_prefill_bf16"),
        ("k64v64/mixed/decode16/append", "append_kv"),
        ("k64v256/fp8/decode1/attend", "attend_latent_decode_bf16"),
        ("k64/f32/decode16/project", "project_few"),
        ("k64/f32/prefill320/project", "project_many"),
    ],
)
def test_the_other_kernels_have_no_bank_conflicts(tmp_path, name_filter, expected):
    kernels, _ = run_workloads(tmp_path, name_filter, 320 if "320" in name_filter else 160)
    kernel = [k for k in kernels if not k["name"].startswith("attend_merge")][-1]
    assert kernel["name"] == expected
    assert_no_bank_conflicts(kernel)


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
    assert {b - a for a, b in itertools.pairwise(decode)} == {7 + 2 * n_gathers}
