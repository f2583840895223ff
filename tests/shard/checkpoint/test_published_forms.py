"""Quantised checkpoints in the forms that their publishers gave them, beyond what each library
writes today."""

import json
import shutil

import numpy as np
import pytest
from support import families, product
from support.quantized import FOLDER, WEIGHTS, decode, edited, entry, scheme_of, tensors_of
from support.raw_tensors import read_safetensors, write_safetensors

ATTENTION = "model.layers.0.self_attn"
ONE = entry("F32", np.ones((), "<f4"))


def assert_same_weights(folder, name):
    found, wanted = decode(folder), decode(FOLDER / name)
    assert found.keys() == wanted.keys()
    for key, (form, _, values) in wanted.items():
        assert found[key][0] == form and (found[key][2] == values).all(), key


def pack_nibbles(codes):
    padded = np.pad(codes, [(0, 0), (0, 0), (0, -codes.shape[2] % 8)])
    words = padded.reshape(*codes.shape[:2], -1, 8) << np.arange(0, 32, 4)
    return words.sum(axis=-1).astype("<u4")


def stacked(layer, name, words, scales):
    return {
        f"{layer}experts.{name}_packed": entry("I32", words),
        f"{layer}experts.{name}_scale": entry("F16", scales),
        f"{layer}experts.{name}_shape": entry("I64", np.array(words.shape, "<i8")),
    }


def by_expert(name, stack):
    """Each matrix of a stack, by its name inside "experts."."""
    roles = ["gate_proj", "up_proj"] if name == "gate_up_proj" else [name]
    return {
        f"{expert}.{role}": part
        for expert, both in enumerate(stack)
        for role, part in zip(roles, np.split(both, len(roles)), strict=True)
    }


def under_moe(layer, name, words, scales):
    return {
        f"{layer}moe.experts.{module}.{suffix}": entry(dtype, part)
        for suffix, dtype, stack in [
            ("weight_packed", "I32", words),
            ("weight_scale", "F16", scales),
        ]
        for module, part in by_expert(name, stack).items()
    }


@pytest.mark.parametrize("store", [stacked, under_moe])
def test_the_quantised_experts_of_gemma_4(tmp_path, store):
    folder = shutil.copytree(families.FOLDER / "gemma4-experts", tmp_path / "m")
    tensors, wanted, rng = read_safetensors(folder / WEIGHTS), {}, np.random.default_rng(0)
    for key in [key for key in tensors if ".experts." in key]:
        layer, _, name = key.partition("experts.")
        *outer, n_columns = tensors.pop(key)["shape"]
        codes = rng.integers(0, 16, (*outer, n_columns))
        scales = rng.uniform(0.01, 0.03, (*outer, -(-n_columns // 16))).astype("<f2")
        tensors |= store(layer, name, pack_nibbles(codes), scales)
        values = (codes - 8) * scales.repeat(16, axis=2)[..., :n_columns]
        plain = layer.replace("language_model.", "")
        wanted |= {f"{plain}experts.{m}.weight": w for m, w in by_expert(name, values).items()}
    write_safetensors(folder / WEIGHTS, tensors)
    scheme = scheme_of("w4a16")
    scheme["config_groups"]["group_0"]["weights"]["group_size"] = 16
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": scheme}))
    found = decode(folder)
    assert len(wanted) == 24
    for key, values in wanted.items():
        assert found[key][0] == "int4 g16" and (found[key][2] == values.ravel()).all(), key


def test_a_dense_sparsity_is_only_a_report(tmp_path):
    report = {"format": "dense", "global_sparsity": 1.2, "sparsity_structure": "unstructured"}
    scheme = scheme_of("w8a8") | {"sparsity_config": report}
    assert_same_weights(edited(tmp_path / "m", "w8a8", quantization_config=scheme), "w8a8")


def test_settings_for_attention_change_no_weight(tmp_path):
    scheme = scheme_of("fp8-channel")
    narrowed = {"type": "float", "num_bits": 8, "strategy": "tensor"}
    group = {"targets": ["LlamaAttention"], "weights": None, "input_activations": narrowed}
    scheme["config_groups"]["attention"] = group
    names = ["q_scale", "k_scale", "v_scale", "k_proj.k_bias", "v_proj.v_bias"]
    tensors = {f"{ATTENTION}.{name}": ONE for name in names}
    folder = edited(tmp_path / "m", "fp8-channel", tensors, quantization_config=scheme)
    assert_same_weights(folder, "fp8-channel")


def test_a_query_scale_is_unknown_in_a_model_that_is_not_quantised(tmp_path):
    folder = shutil.copytree(families.FOLDER / "llama3", tmp_path / "m")
    tensors = read_safetensors(folder / WEIGHTS) | {f"{ATTENTION}.q_scale": ONE}
    write_safetensors(folder / WEIGHTS, tensors)
    product.assert_names(product.refusal("plan", folder), "q_scale", "no place")


def test_symmetric_gptq_that_stores_the_middle_code(tmp_path):
    tensors = {
        key: old | {"data": b"\x88" * len(old["data"])}
        for key, old in tensors_of("gptq").items()
        if key.endswith("qzeros")
    }
    assert_same_weights(edited(tmp_path / "m", "gptq", tensors), "gptq")


def test_the_scalar_scales_of_ministral_3(tmp_path):
    tensors = {}
    for key, old in tensors_of("fp8-tensor").items():
        if key.endswith("weight_scale"):
            tensors |= {key: None, f"{key}_inv": old | {"shape": []}}
            tensors[key.replace("weight_scale", "activation_scale")] = ONE
    scheme = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}
    folder = edited(tmp_path / "m", "fp8-tensor", tensors, quantization_config=scheme)
    assert_same_weights(folder, "fp8-tensor")
