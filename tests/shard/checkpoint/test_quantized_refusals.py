"""A quantised checkpoint whose tensors are doubtful gets an error that names the tensor."""

import numpy as np
import pytest
from support import launch, product
from support.quantized import WEIGHTS, edited, entry, scheme_of, tensors_of

UP = "model.layers.0.mlp.up_proj"
EXPERTS = "model.layers.0.mlp.experts"


def refusal(folder):
    done = launch.run([product.BINARY, "generate", folder, "--device", "cpu", "--prompt-ids", "1"])
    assert done.returncode == 2, done.stderr
    return done.stderr


def ending(dtype, *values):
    """Replaces a tensor's last values."""
    tail = np.array(values, dtype).tobytes()
    return lambda old: old | {"data": old["data"][: -len(tail)] + tail}


def setting(**changes):
    return lambda old: old | changes


def removal(_old):
    return None


def adding(dtype, array):
    return lambda _old: entry(dtype, array)


def shortening(old):
    return old | {"data": old["data"][:-4]}


CASES = [
    ("fp8-channel", f"{UP}.weight", ending("u1", 0xFF), ["row 95", "NaN"]),
    ("fp8-channel", f"{UP}.weight_scale", ending("<u2", 0x7F80), ["holds inf"]),
    ("fp8-block-32", f"{UP}.weight_scale_inv", setting(shape=[2, 3]), ["[2, 3]", "[96, 64]"]),
    ("fp8-block-e8m0", f"{UP}.weight_scale_inv", ending("u1", 255), ["holds nan"]),
    ("mxfp4", f"{UP}.weight_scale", ending("u1", 255), ["holds nan"]),
    ("mxfp4", f"{UP}.weight_scale", setting(dtype="F8_E4M3"), ["F8_E4M3", "must be U8"]),
    ("mxfp4", f"{UP}.weight_scale", adding("U8", np.ones((96, 1), "u1")), ["[96, 1]", "[96, 2]"]),
    ("mxfp4", f"{UP}.weight_packed", setting(dtype="F16", shape=[96, 16]), ["type F16"]),
    ("mxfp4", f"{UP}.weight_global_scale", adding("F32", np.ones(1, "<f4")), ["no use"]),
    ("mxfp4-gpt-oss", f"{EXPERTS}.gate_up_proj_scales", ending("u1", 255), ["holds nan"]),
    ("mxfp4-gpt-oss", f"{EXPERTS}.down_proj_blocks", setting(shape=[3, 64, 16]), ["64, 1, 16]"]),
    ("mxfp4-gpt-oss", f"{EXPERTS}.gate_up_proj_bias", setting(shape=[64, 3]), ["[3, 64]"]),
    ("nvfp4", f"{UP}.weight_scale", ending("u1", 0x7F), ["holds nan"]),
    ("nvfp4", f"{UP}.weight_scale", ending("u1", 0xB8), ["holds -1"]),
    ("nvfp4", f"{UP}.weight_global_scale", ending("<f4", np.inf), ["holds inf"]),
    ("nvfp4", f"{UP}.weight_global_scale", ending("<f4", 0), ["too small to divide by"]),
    ("nvfp4", f"{UP}.weight_global_scale", adding("F32", np.ones(2, "<f4")), ["[2]"]),
    ("nvfp4", f"{UP}.weight_global_scale", removal, ["has no"]),
    ("nvfp4", f"{UP}.pre_quant_scale", adding("F32", np.ones(64, "<f4")), ["no place"]),
    ("w4a16", f"{UP}.weight_packed", setting(shape=[8, 96]), ["[8, 96]", "[96, 8]"]),
    ("w4a16", f"{UP}.weight_packed", shortening, ["3068 bytes", "need 3072"]),
    ("w4a16", f"{UP}.weight_scale", setting(shape=[48, 4]), ["[48, 4]", "group"]),
    ("w4a16", f"{UP}.weight_zero_point", adding("I8", np.ones((96, 2), "i1")), ["symmetric"]),
    ("w4a16-asymmetric", f"{UP}.weight_zero_point", removal, ["has no"]),
    ("w4a16-asymmetric", f"{UP}.weight_zero_point", setting(shape=[2, 12]), ["[12, 2]"]),
    (
        "w4a16-asymmetric",
        f"{UP}.weight_zero_point",
        adding("I8", np.full((96, 2), 8, "i1")),
        ["of 8, outside 4 bits"],
    ),
    ("gptq", f"{UP}.qzeros", ending("<u4", 0x99999999), ["row 280", "symmetric", "implies 7"]),
    ("gptq", f"{UP}.bias", adding("F16", np.ones(288, "<f2")), ["no place"]),
    ("gptq", f"{UP}.scales", ending("<f2", np.nan), ["holds nan"]),
    ("gptq-v2", f"{UP}.g_idx", ending("<i4", 1), ["column 63 in group 1"]),
    ("gptq-act-order", f"{UP}.qzeros", ending("u1", 0xF7), ["row 95", "stored as 15"]),
    ("gptq-act-order", f"{UP}.g_idx", ending("<i4", -1), ["column 63 in group -1"]),
    ("gptq-act-order", f"{UP}.g_idx", ending("<i4", *[0] * 33), ["more than 32 columns"]),
    ("gptq-act-order", f"{UP}.g_idx", ending("<i4", *[0, 1] * 32), ["gate_proj", "one product"]),
    ("gptq-act-order", f"{UP}.g_idx", setting(dtype="F32"), ["must be I32"]),
    ("gptq-act-order", f"{UP}.g_idx", removal, ["has no"]),
    ("awq", f"{UP}.qweight", setting(shape=[8, 96]), ["[8, 96]", "[64, 12]"]),
    ("awq", f"{UP}.qweight", removal, ["lacks"]),
    ("awq", f"{UP}.qzeros", removal, ["has no qzeros"]),
]


@pytest.mark.parametrize("fixture, name, change, words", CASES)
def test_a_doubtful_tensor_is_named(tmp_path, fixture, name, change, words):
    folder = edited(tmp_path / "m", fixture, {name: change(tensors_of(fixture).get(name))})
    product.assert_names(refusal(folder), folder, name.rpartition(".")[0], *words)


@pytest.mark.parametrize(
    "fixture, scheme, words",
    [
        ("gptq", None, ["qweight is int4", "quantization_config"]),
        ("gptq", scheme_of("awq"), ["qweight has shape"]),
        ("gptq", scheme_of("gptq") | {"checkpoint_format": "gptq_v2"}, ["stored as 7"]),
        ("gptq", scheme_of("gptq") | {"group_size": 64}, ["scales has shape"]),
        ("gptq-act-order", scheme_of("gptq-act-order") | {"desc_act": False}, ["desc_act"]),
        ("w4a16", scheme_of("w8a16"), ["weight_packed has shape"]),
        ("nvfp4", scheme_of("mxfp4"), ["weight_scale has type F8_E4M3"]),
    ],
)
def test_a_config_that_contradicts_the_tensors_is_named(tmp_path, fixture, scheme, words):
    folder = edited(tmp_path / "m", fixture, quantization_config=scheme)
    product.assert_names(refusal(folder), folder / WEIGHTS, *words)
