"""Weights at the ends of f16's range give the right logits, or a refusal whose advice works.

Each model is one function, with a power of two moved from one matrix to another.
"""

import shutil

import numpy as np
import pytest
from support import families, product, reference_llama, toy_llama
from support.raw_tensors import read_safetensors, write_safetensors

UP, DOWN = (f"model.layers.0.mlp.{name}_proj.weight" for name in ("up", "down"))
PROMPT = list(range(3, 20))
GENERATE = ("--prompt-ids", "1,2", "--max-tokens", 1)


def write(folder, exponent, dtype="bfloat16", units=slice(None)):
    """Scales these hidden units by 2^exponent on their way in, and back on their way out."""
    toy = toy_llama.write(folder, num_hidden_layers=1, torch_dtype=dtype)
    toy.tensors[UP][units] *= np.float32(2.0**exponent)
    toy.tensors[DOWN][:, units] *= np.float32(2.0**-exponent)
    save(toy, dtype)
    return toy


def save(toy, dtype):
    toy_llama.write_safetensors(toy.folder / "model.safetensors", toy.tensors, dtype)


def error(toy, *flags, model=None):
    want = reference_llama.logits(toy.config, toy.tensors, PROMPT)
    got = product.generate(model or toy, PROMPT, *flags)["logits"]
    return reference_llama.relative_error(got, want)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("exponent, named", [(-18, UP), (18, DOWN), (-40, UP)])
def test_a_matrix_that_underflows_its_scales_is_refused(tmp_path, bits, exponent, named):
    toy = write(tmp_path / "toy", exponent)
    product.run("pack", toy, tmp_path / "wide", "--bits", 16)
    flags = ("--quantization", f"int{bits}", *GENERATE)
    for message in [
        product.refusal("pack", toy, tmp_path / "pack", "--bits", bits),
        product.refusal("generate", toy, *flags),
        product.refusal("generate", tmp_path / "wide", *flags),
    ]:
        product.assert_names(message, named, "underflow", f"int{bits}", "--bits 16")
    assert not (tmp_path / "pack").exists()
    assert error(toy, model=tmp_path / "wide") < 0.03


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("exponent", [-12, 12])
def test_a_matrix_just_inside_the_range_loses_no_more_than_usual(tmp_path, bits, exponent):
    flags = ("--quantization", f"int{bits}")
    usual = error(write(tmp_path / "usual", 0), *flags)
    assert error(write(tmp_path / "toy", exponent), *flags) < 1.2 * usual


def test_weights_that_overflow_their_scales_are_refused(tmp_path):
    toy = write(tmp_path / "toy", 30)
    for bits in (8, 4):
        message = product.refusal("pack", toy, tmp_path / "pack", "--bits", bits)
        product.assert_names(message, UP, "overflows", "--bits 16")
    assert error(toy) < 0.03


def test_float32_that_underflows_f16_is_refused(tmp_path):
    toy = write(tmp_path / "toy", -19, "float32")
    product.assert_names(product.refusal("generate", toy, *GENERATE), UP, "underflow", "bfloat16")
    save(toy, "bfloat16")
    assert error(toy) < 0.06


@pytest.mark.parametrize("ranks", [None, 3])
def test_some_rows_that_underflow_and_are_amplified_are_refused(tmp_path, ranks):
    toy = write(tmp_path / "toy", -20, units=slice(64, 128))
    message = product.refusal("generate", toy, "--quantization", "int8", *GENERATE, ranks=ranks)
    product.assert_names(message, UP, DOWN, "underflow")


def test_dead_rows_are_harmless_even_as_a_ranks_whole_share(tmp_path):
    toy = write(tmp_path / "toy", 0)
    toy.tensors[UP][:128] *= np.float32(2.0**-20)
    save(toy, "bfloat16")
    flags = ("--quantization", "int8")
    assert error(toy, *flags) < 0.05
    alone = product.generate(toy, PROMPT, *flags)["logits"]
    product.assert_same_bits(product.generate(toy, PROMPT, *flags, ranks=2)["logits"], alone)


def test_a_dead_expert_is_harmless(tmp_path):
    folder = shutil.copytree(families.FOLDER / "mixtral", tmp_path / "model")
    tensors = read_safetensors(folder / "model.safetensors")
    for name, entry in tensors.items():
        if ".experts.0." in name:
            entry["data"] = (
                (np.frombuffer(entry["data"], "<f2") / 2**15 / 8).astype("<f2").tobytes()
            )
    write_safetensors(folder / "model.safetensors", tensors)
    got = families.logits(folder, "--quantization", "int8")
    assert reference_llama.relative_error(got[:1], families.logits(folder)[:1]) < 0.05
