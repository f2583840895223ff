"""`plan` on the configs of published models, against the sizes of their checkpoints."""

import json

import pytest
from support import product

# Bytes of tensors, as public copies of each model's index or of the hub's listing give them, less
# two for each parameter that text never passes through. transformers counted those on its meta
# device: vision towers, and GLM's draft layer as what its model lacks of the listed parameters.
PUBLISHED = {
    "Qwen3-32B-FP8": ("fp8", 34_322_434_048),
    "gpt-oss-20b": ("mxfp4 + bf16", 13_761_264_768),
    "gpt-oss-120b": ("mxfp4 + bf16", 65_248_815_744),
    "gemma-3-27b-it": ("bf16", 54_864_813_280 - 2 * 423_060_336),
    "gemma-4-26B-A4B": ("bf16", 51_611_872_412 - 2 * 572_792_112),
    "GLM-4.5-Air": ("bf16", 2 * 110_468_824_832 - 2 * 3_616_579_328),
    "Ministral-3-3B-2512": ("bf16", 7_698_241_104 - 2 * 420_083_712),  # its bf16 release
    "MiniMax-M2.5": ("fp8", 214.34 * 2**30),  # the files of M2.7, which has the same shapes
}

# No size was found for these. transformers counted the text model's quantised weights and its other
# parameters, and the bits of a weight follow from the format's definition.
COUNTED = {
    "gemma-3-1b-it": ("bf16", 0, 0, 999_885_952),
    "Llama-2-7B-AWQ": ("int4 g128", 6_476_005_376, 4 + 20 / 128, 262_410_240),
    "Llama-3.1-70B-Instruct-FP8": ("fp8", 68_451_041_280, 8, 2_102_665_216),
    "Qwen2-1.5B-W8A8": ("int8 channel", 1_310_195_712, 8, 466_892_288),
    "Qwen3-30B-A3B-GPTQ-Int4": ("int4 g128", 29_896_998_912, 4 + 20 / 128, 635_123_712),
    "Qwen3-235B-A22B-NVFP4": ("nvfp4", 233_798_893_568, 4 + 8 / 16, 1_294_740_992),
    "Gemma-4-31B-IT-NVFP4": ("nvfp4 + bf16", 20_808_990_720, 4 + 8 / 16, 9_888_354_560),
    "MiMo-V2-Flash": ("fp8", 307_479_183_360, 8 + 32 / 128**2, 1_299_585_472),
}
SIZES = PUBLISHED | {
    name: (formats, n_quantized * bits / 8 + 2 * n_others)
    for name, (formats, n_quantized, bits, n_others) in COUNTED.items()
}


@pytest.mark.parametrize("name", SIZES)
def test_weights_take_their_published_size(test_data, name):
    formats, size = SIZES[name]
    plan = product.result("plan", test_data / "configs" / name, "--ranks", 1)
    assert plan["weights"] == formats
    assert plan["ranks"][0]["weight_bytes"] == pytest.approx(size, rel=0.03)


def test_other_families_are_refused_by_name(test_data):
    paths = [p for p in test_data.glob("configs/*/config.json") if p.parent.name not in SIZES]
    assert paths
    for path in paths:
        family = json.loads(path.read_text())["model_type"]
        product.assert_names(product.refusal("plan", path, "--ranks", 1), f'"{family}"')


@pytest.mark.parametrize(
    ("name", "gpu", "context"), [("Qwen3-32B-FP8", "l40s", 16384), ("gpt-oss-120b", "h100", 131072)]
)
def test_the_model_fits_one_gpu(test_data, name, gpu, context):
    flags = ("--hardware", gpu, "--ranks", 1, "--max-model-len", context)
    assert product.result("plan", test_data / "configs" / name, *flags)["fits"]


@pytest.mark.parametrize("name", ["MiMo-V2-Flash", "MiniMax-M2.5"])
def test_eight_gpus_share_256_experts_evenly(test_data, name):
    flags = ("--hardware", "h100", "--ranks", 8, "--max-model-len", 131072)
    plan = product.result("plan", test_data / "configs" / name, *flags)
    assert plan["fits"] and all(row["decode_tok_s"] > 0 for row in plan["estimates"]["layouts"])
    assert max(rank["weight_bytes"] for rank in plan["ranks"]) < 1.05 * SIZES[name][1] / 8
