"""Quantised checkpoints that run as stored, on simulated GPUs."""

import itertools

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
    """`name` may also be a path."""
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


@pytest.mark.parametrize("name", ["awq", "fp8-block", "nvfp4"])
def test_prepared_gathers_and_every_feature_keep_the_bits(tmp_path, name):
    """Two ranks cut these sizes between groups, and the last matrix has more than one chunk."""
    sizes = {"hidden_size": 128, "intermediate_size": 640, "head_dim": 64}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    model, dummy = quantized.edited(tmp_path / name, name, **sizes), ("--load-format", "dummy")
    flags, report = ("--tp", 2, "--gpu-kernels", "all"), {"GPUSIM_REPORT": tmp_path / "%p.jsonl"}
    got = on_gpus(model, *dummy, *flags, ranks=2, env=report)
    product.assert_same_bits(got, on_gpus(model, *dummy, "--gpu-kernels", "plain"))

    names = [
        e["name"]
        for e in simulated.read_reports(tmp_path)
        if e.get("device") == 0 and e["event"] == "kernel"
    ]
    products = {after for before, after in itertools.pairwise(names) if before == "gather_push"}
    assert {"few" in kernel for kernel in products if "_stored_" in kernel} == {False, True}
