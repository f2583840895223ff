"""Quantised checkpoints that run as stored, on simulated GPUs."""

import pytest
from support import families, product, quantized, simulated
from support.reference_llama import relative_error

# Attention and norms round otherwise on a GPU, which moves some activations by a step of int8, or
# for fp8 of bf16. Of the logits' RMS, in the worst row.
TOLERANCES = {"fp8": 0.02, "other": 0.05}

# Past 32 tokens, experts too leave the kernel for few.
PROMPT = (families.PROMPT * 2)[:35]

# Between them, these have each code, each kind of scale, zero points, a factor and a column order.
EVERY_LAYOUT = ["fp8-block", "gptq-act-order-experts", "mixed", "mxfp4-gpt-oss"]
EVERY_LAYOUT += ["nvfp4-modelopt-experts", "w8a8"]


def logits(name, *flags, **options):
    found = product.generate(quantized.FOLDER / name, PROMPT, *flags, max_tokens=2, **options)
    return found["logits"]


def on_gpus(name, *flags, **options):
    return logits(name, *flags, device="cuda", runner=simulated.run, **options)


@pytest.mark.parametrize("name", quantized.NAMES)
def test_a_checkpoint_runs_as_stored_near_the_cpu_and_keeps_its_bits(tmp_path, name):
    """The last row follows a generated token, which may not be the CPU's."""
    alone = on_gpus(name, env={"GPUSIM_REPORT": tmp_path / "%p.jsonl"})
    error = relative_error(alone[:-1], logits(name)[:-1])
    print(f"{name}: {error:.4f} from the CPU")
    assert error < TOLERANCES["fp8" if name.startswith("fp8") else "other"]
    kernels = {event.get("name", "") for event in simulated.read_reports(tmp_path)}
    assert {"few" in kernel for kernel in kernels if "_stored_" in kernel} == {False, True}

    chunk = "--max-num-batched-tokens"
    product.assert_same_bits(on_gpus(name, "--tp", 3, chunk, 13, ranks=3), alone)
    if name in EVERY_LAYOUT:
        flags = ("--tp", 2, chunk, 1, "--gpu-kernels", "all")
        product.assert_same_bits(on_gpus(name, *flags, ranks=2), alone)


def test_wgmma_leaves_stored_weights_to_the_plain_kernels(tmp_path):
    got = on_gpus("fp8-block", "--gpu-kernels", "all", env={"GPUSIM_REPORT": tmp_path / "%p.jsonl"})
    product.assert_same_bits(got, on_gpus("fp8-block", "--gpu-kernels", "plain"))
    kernels = {event.get("name", "") for event in simulated.read_reports(tmp_path)}
    assert any(kernel.endswith("x16_stored_fp8") for kernel in kernels)
