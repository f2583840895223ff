"""Quantised checkpoints hold the values that their own libraries decode, and run as transformers
runs those values."""

import hashlib
import json

import numpy as np
import pytest
from support import families, product, quantized
from support.quantized import FOLDER, NAMES, decode, edited, entry, scheme_of, tensors_of
from support.raw_tensors import narrow, widen
from support.reference_llama import relative_error

LAYER = "model.layers.0"
K = f"{LAYER}.self_attn.k_proj"

# What rounds is the activations: to bf16 for fp8, and to int8 for the others. These are the
# tolerances that tests/model/test_reference.py explains.
TOLERANCES = {"fp8": 0.03, "other": 0.08}


def digest(values):
    return hashlib.sha256((values + np.float32(0)).tobytes()).hexdigest()


def digests_of(name):
    return json.loads((FOLDER / name / "decoded.json").read_text())


def assert_decodes(folder, wanted):
    found = decode(folder)
    assert {name: digest(found[name][2]) for name in wanted} == wanted
    assert {name for name, (form, *_) in found.items() if "f16" not in form} == wanted.keys()


@pytest.mark.parametrize("name", NAMES)
def test_matrices_keep_their_codes_and_the_values_that_their_library_decodes(name):
    assert_decodes(FOLDER / name, digests_of(name))


@pytest.mark.parametrize("name", NAMES)
def test_logits_match_transformers_and_keep_their_bits(name):
    got, want = families.logits(FOLDER / name), np.load(FOLDER / name / "logits.npy")
    error = relative_error(got[:-1], want[:-1])
    assert error < TOLERANCES["fp8" if name.startswith("fp8") else "other"]
    for ranks, chunk in [(2, 64), (3, 1)]:
        flags = ("--tp", ranks, "--max-num-batched-tokens", chunk)
        found = product.generate(
            FOLDER / name, families.PROMPT[:-1], *flags, max_tokens=2, ranks=ranks
        )
        product.assert_same_bits(found["logits"], got)


def borrowing(folder, host, guest, module):
    """The host with one module from the guest, whose weights were the same before quantising."""
    tensors = {key: None for key in tensors_of(host) if key.startswith(module)}
    tensors |= {key: value for key, value in tensors_of(guest).items() if key.startswith(module)}
    scheme = scheme_of(host)
    scheme["config_groups"]["group_1"] = scheme_of(guest)["config_groups"]["group_0"]
    return edited(folder, host, tensors, quantization_config=scheme)


@pytest.mark.parametrize(
    "host, guest",
    [("fp8-tensor", "fp8-channel"), ("w4a16", "w4a16-asymmetric"), ("w8a8", "w8a16")],
)
def test_a_product_whose_matrices_are_scaled_differently_is_exact(tmp_path, host, guest):
    wanted = digests_of(host) | {f"{K}.weight": digests_of(guest)[f"{K}.weight"]}
    assert_decodes(borrowing(tmp_path / "m", host, guest, K), wanted)


def test_a_product_of_two_codes_runs_only_when_converted(tmp_path):
    folder = borrowing(tmp_path / "m", "w4a16", "mxfp4", K)
    message = product.refusal("generate", folder, "--prompt-ids", 1)
    product.assert_names(message, "q_proj", "int4 g32", "k_proj", "mxfp4", "--quantization")
    assert np.isfinite(families.logits(folder, "--quantization", "int8")).all()


def test_fp8_beside_16_bits_in_one_product_is_widened(tmp_path):
    bf16 = np.random.default_rng(0).integers(0x3C00, 0x3D00, (24, 64), "<u2")
    tensors = {f"{K}.weight": entry("BF16", bf16), f"{K}.weight_scale": None}
    found = decode(edited(tmp_path / "m", "fp8-channel", tensors))
    q = f"{LAYER}.self_attn.q_proj.weight"
    assert [found[name][0] for name in [q, f"{LAYER}.mlp.up_proj.weight"]] == ["bf16", "fp8"]
    assert (found[f"{K}.weight"][2] == widen(bf16).ravel()).all()
    np.testing.assert_allclose(found[q][2], decode(FOLDER / "fp8-channel")[q][2], rtol=2**-8)


@pytest.mark.parametrize("name", ["gptq-act-order", "awq"])
def test_quantization_starts_from_the_decoded_weights(tmp_path, name):
    tensors = {key: None for key in tensors_of(name) if "_proj." in key}
    for key, (_, _, values) in decode(FOLDER / name).items():
        if scales := tensors_of(name).get(key.replace(".weight", ".scales")):
            tensors[key] = entry("F16", values.reshape(scales["shape"][1], -1).astype("<f2"))
    twin = edited(tmp_path / "twin", name, tensors, quantization_config=None)
    logits = [families.logits(model, "--quantization", "int8") for model in [FOLDER / name, twin]]
    product.assert_same_bits(*logits)


def test_compressed_tensors_with_act_order(tmp_path):
    """The library no longer writes these, so the tensors are GPTQ's, transposed."""
    names = {"qweight": "packed", "scales": "scale", "qzeros": "zero_point", "g_idx": "g_idx"}
    tensors = {}
    for key, old in tensors_of("gptq-act-order").items():
        module, _, part = key.rpartition(".")
        if part in names:
            values = np.frombuffer(old["data"], "<f2" if part == "scales" else "<u4")
            values = values + np.uint32(0x11111111) if part == "qzeros" else values
            new = entry(old["dtype"], values.reshape(old["shape"]).T)
            tensors |= {key: None, f"{module}.weight_{names[part]}": new}
    scheme = scheme_of("w4a16-asymmetric")
    scheme["config_groups"]["group_0"]["weights"]["actorder"] = "group"
    folder = edited(tmp_path / "m", "gptq-act-order", tensors, quantization_config=scheme)
    assert_decodes(folder, digests_of("gptq-act-order"))


def test_tensors_that_change_no_weight_are_passed_over(tmp_path):
    draft = {key.replace(".0.", ".1."): value for key, value in tensors_of("gptq").items()}
    tensors = draft | {"mtp.fc.qweight": draft["model.norm.weight"]}
    tensors[f"{K}.bias"] = entry("F16", np.zeros(96, "<f2"))
    folder = edited(tmp_path / "m", "gptq", tensors, num_nextn_predict_layers=1)
    assert_decodes(folder, digests_of("gptq"))


def test_signed_zero_points_and_negative_scales(tmp_path):
    old = tensors_of("w8a8")
    codes = np.frombuffer(old[f"{K}.weight"]["data"], "i1").reshape(24, 64)
    zeros = np.linspace(-128, 127, 24).astype("i1")[:, None]
    scales = np.linspace(-1, 1, 24, dtype="<f4")[:, None]
    tensors = {f"{K}.weight_zero_point": entry("I8", zeros)}
    tensors[f"{K}.weight_scale"] = entry("F32", scales)
    scheme = scheme_of("w8a8")
    groups = scheme["config_groups"]
    weights = groups["group_0"]["weights"] | {"symmetric": False}
    groups["group_1"] = groups["group_0"] | {"weights": weights}
    found = decode(edited(tmp_path / "m", "w8a8", tensors, quantization_config=scheme))
    assert (found[f"{K}.weight"][2] == ((codes.astype("<f4") - zeros) * scales).ravel()).all()


def test_a_group_of_96_columns_is_exact(tmp_path):
    """Three blocks of 96 have as many scales as the fixture's blocks of 128."""
    scheme, down = scheme_of("fp8-block"), f"{LAYER}.mlp.down_proj.weight"
    scheme["config_groups"]["group_0"]["weights"]["block_structure"] = [128, 96]
    form, _, got = decode(edited(tmp_path / "m", "fp8-block", quantization_config=scheme))[down]
    scales = widen(np.frombuffer(tensors_of("fp8-block")[f"{down}_scale"]["data"], "<u2"))
    codes = decode(FOLDER / "fp8-block")[down][2].reshape(-1, 288) / scales.repeat(128)[:288]
    assert form == "fp8" and (got == (codes * scales.repeat(96)).ravel()).all()


def test_an_embedding_and_a_router_in_fp8_are_decoded(tmp_path):
    rng, stored, meant = np.random.default_rng(0), {}, {}
    for module, n_rows, dtype in [("embed_tokens", 50, "BF16"), ("layers.1.mlp.gate", 2, "F32")]:
        codes = rng.integers(0x40, 0x60, (n_rows, 32), "u1")
        scales = rng.uniform(1e-3, 4e-3, (n_rows, 1)).astype("<f4")
        scales = np.exp2(np.log2(scales).round()) if dtype == "BF16" else scales  # exact in bf16
        values = np.ldexp(8 + codes % 8, codes.astype(int) // 8 - 10).astype("<f4") * scales
        name = f"model.{module}.weight"
        stored |= {name: entry("F8_E4M3", codes), f"{name}_scale": entry("F32", scales)}
        meant[name] = entry(dtype, narrow(values, dtype))
    got = families.logits(edited(tmp_path / "fp8", "fp8-mimo", stored))
    want = families.logits(edited(tmp_path / "twin", "fp8-mimo", meant))
    product.assert_same_bits(got, want)


def test_integers_in_a_pytorch_file(tmp_path):
    folder = edited(tmp_path / "m", "awq")
    (folder / quantized.WEIGHTS).unlink()
    assert_decodes(folder, digests_of("awq"))


def test_the_mixed_checkpoint_has_each_format():
    forms = {form.split()[0] for form, *_ in quantized.decode(FOLDER / "mixed").values()}
    assert forms == {"bf16", "fp8", "int8", "int4", "mxfp4", "nvfp4"}
