"""How attention's work is spread over blocks, and how many instructions a tile of it takes."""

import itertools
import re
import shutil
import subprocess

import pytest
from support import product, simulated, toy_llama
from support.launch import BUILD

H100_SMS = 132
TILE_KEYS = 64


def kernels_of(tmp_path, workload, prefill=8):
    command = [BUILD / "gpu-check", "--once", "--filter", workload, "--prefill", prefill]
    done = simulated.run(command, env={"GPUSIM_REPORT": tmp_path / "%p.jsonl"}, timeout=600)
    assert done.returncode == 0, done.stderr
    return [event for event in simulated.read_reports(tmp_path) if event["event"] == "kernel"]


@pytest.mark.parametrize(
    "workload, decode, prefill, n_blocks",
    [
        ("tp1-long/bf16/mixed3/attend32k", "decode_128_bf16", "prefill_128_bf16", H100_SMS),
        ("tp8-70b-long/fp8/mixed3/attend32k", "decode_128_fp8", "prefill_128_fp8", 128),
        ("k64v64/mixed/mixed3/attend", "latent_decode_bf16", "latent_prefill_bf16", H100_SMS),
    ],
)
def test_a_long_sequence_beside_a_prompt_is_spread_out(
    tmp_path, workload, decode, prefill, n_blocks
):
    """A rank with one KV head has only 128 segments of a sequence of 32k."""
    kernels = kernels_of(tmp_path, workload)
    names = [kernel["name"].removeprefix("attend_") for kernel in kernels]
    assert names == [decode, "merge_few", prefill]
    print(workload, [kernel["n_working_blocks"] for kernel in kernels])
    assert kernels[0]["n_working_blocks"] >= n_blocks
    assert kernels[1]["n_working_blocks"] >= 32
    assert kernels[2]["n_warp_instructions"] < kernels[0]["n_warp_instructions"] / 10


def test_drafts_beside_a_prompt_take_the_decode_kernel(tmp_path):
    """The model drafts for itself, so the first sequence feeds four tokens in each step."""
    toy = toy_llama.write(tmp_path / "toy", num_hidden_layers=1)
    prompts = [toy.prompt(9), toy.prompt(150, seed=1)]
    flags = ("--speculate", "off", "--max-num-batched-tokens", 24)
    options = {"max_tokens": 24, "device": "cuda", "runner": simulated.run}
    want = product.generate_together(toy, prompts, *flags, **options)
    flags += ("--draft-model", toy, "--draft-tokens", 3)
    env = {"GPUSIM_REPORT": tmp_path / "%p.jsonl"}
    got = product.generate_together(toy, prompts, *flags, env=env, **options)
    for one, other in zip(got, want, strict=True):
        product.assert_same_bits(one, other)
    kernels = [event for event in simulated.read_reports(tmp_path) if event["event"] == "kernel"]
    merged_beside_prompts = [
        merge["grid"][0]
        for merge, after in itertools.pairwise(kernels)
        if merge["name"] == "attend_merge_few" and after["name"].startswith("attend_prefill")
    ]
    assert merged_beside_prompts.count(4 + 1) >= 3, merged_beside_prompts


@pytest.mark.parametrize("cache, limit", [("bf16", 1150), ("fp8", 1550)])
def test_all_of_decode_takes_few_ptx_instructions_for_each_tile(tmp_path, cache, limit):
    """Those of every warp, with the start of each segment and the merge."""
    kernels = kernels_of(tmp_path, f"tp8/{cache}/decode16/attend")
    a_tile = sum(kernel["n_warp_instructions"] for kernel in kernels) / (16 * 4096 / TILE_KEYS)
    print(f"{cache}: {a_tile:.0f} PTX instructions for each tile")
    assert a_tile <= limit


@pytest.mark.parametrize(
    "workload, limit",
    [("mimo/bf16", 2100), ("mimo/fp8", 2900), ("gemma4/bf16", 4800), ("gemma4/fp8", 6600)],
)
def test_the_wide_decode_kernel_takes_few_ptx_instructions_for_each_tile(tmp_path, workload, limit):
    """A tile has 320 channels in MiMo, and 1,024 in Gemma 4. Both have 4 KV heads."""
    kernel, _ = kernels_of(tmp_path, f"{workload}/decode1/global")
    a_tile = kernel["n_warp_instructions"] / (4 * 4096 / TILE_KEYS)
    print(f"{workload}: {a_tile:.0f} PTX instructions for each tile")
    assert kernel["name"].startswith("attend_decode_wide") and a_tile <= limit


def tile_loop(kernel):
    """The sm_90 instructions of the kernel's loop over tiles, by their addresses."""
    if not (shutil.which("cuobjdump") and shutil.which("nvdisasm")):
        pytest.skip("cuobjdump and nvdisasm are not on PATH")
    if "'sm_90'" not in (BUILD / "kernels/cuda/ptxas.txt").read_text():
        pytest.skip("the build has no machine code")
    command = ["cuobjdump", "-sass", "-arch", "sm_90", "-fun", kernel]
    command.append(BUILD / "kernels/cuda/kernels.fatbin")
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    listing = listing.split(f"Function : {kernel}")[1]
    code = {int(at, 16): text for at, text in re.findall(r"/\*([0-9a-f]+)\*/\s+(.*?);", listing)}
    loops = [part(code, to, at + 1) for at, to in branches(code) if to < at]
    return min((loop for loop in loops if count(loop, "HMMA")), key=len)


def branches(code):
    found = ((at, re.search(r"BRA.* (0x[0-9a-f]+)", text)) for at, text in code.items())
    return [(at, int(target[1], 16)) for at, target in found if target]


def part(code, begin, end):
    return {at: text for at, text in code.items() if begin <= at < end}


def count(code, word):
    return sum(word in text for text in code.values())


@pytest.mark.parametrize(
    "kernel, key_dim, limit",
    [
        ("attend_decode_128_bf16", 128, 565),
        ("attend_decode_128_f16", 128, 565),
        ("attend_decode_128_fp8", 128, 775),
        ("attend_prefill_128_bf16", 128, 600),
        ("attend_prefill_128_fp8", 128, 950),
        ("attend_prefill_192_bf16", 192, 660),
        ("attend_prefill_192_fp8", 192, 1075),
    ],
)
def test_one_warp_takes_a_whole_tile_in_few_machine_instructions(kernel, key_dim, limit):
    """Every instruction of the loop counts, except those that mask a tile that is partly seen."""
    loop = tile_loop(kernel)
    assert count(loop, "HMMA.16816") == TILE_KEYS * (key_dim + 128) // (8 * 16)
    assert [at for at, to in branches(loop) if to < at] == [max(loop)], "it has an inner loop"
    skipped = (part(loop, at + 1, to) for at, to in branches(loop))
    masking = min((code for code in skipped if count(code, "-INF") >= 16), key=len)
    assert not count(masking, "HMMA") and not count(masking, "MUFU")
    print(f"{kernel}: {len(loop) - len(masking)} instructions, and {len(masking)} more to mask")
    assert len(loop) - len(masking) <= limit
