"""A checkpoint whose config ties the head, and which stores one all the same."""

import json

import pytest
from support import product, reference_llama, toy_llama
from support.raw_tensors import read_safetensors, write_safetensors

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
PROMPT = [5, 2000, 17]


def write(folder, row, **sizes):
    """The head differs from the embedding in `row` alone, or not at all."""
    toy = toy_llama.write(folder, tie_word_embeddings=True, **{"vocab_size": 2001} | sizes)
    toy.tensors[HEAD] = toy.tensors[EMBEDDING].copy()
    if row is not None:
        toy.tensors[HEAD][row] *= -64
    toy_llama.write_safetensors(folder / "model.safetensors", toy.tensors, "bfloat16")
    return toy


def pack(model, out):
    product.run("pack", model, out, "--bits", 16)
    return json.loads((out / "manifest.json").read_text())


def held_bytes(result):
    return [rank["weight_bytes"] for rank in result["ranks"]]


@pytest.mark.parametrize("row", [0, 1000, 2000])
def test_a_head_that_differs_in_any_row_is_used_on_any_layout_and_in_packs(tmp_path, row):
    """2,001 rows take three reads, and on two ranks the last row is not rank 0's."""
    toy = write(tmp_path / "toy", row)
    untied = toy.config | {"tie_word_embeddings": False}
    alone = product.generate(toy, PROMPT)["logits"]
    want = reference_llama.logits(untied, toy.tensors, PROMPT)
    assert reference_llama.relative_error(alone, want) < 0.03
    manifest = pack(toy, tmp_path / "pack")
    assert HEAD in manifest["tensors"]
    assert json.loads((tmp_path / "pack" / "config.json").read_text()) == untied
    for model, flag in [(toy, "--tp"), (toy, "--pp"), (tmp_path / "pack", "--pp")]:
        product.assert_same_bits(product.generate(model, PROMPT, flag, 2, ranks=2)["logits"], alone)


def test_an_equal_head_takes_no_room(tmp_path):
    toy = write(tmp_path / "toy", None)
    plain = toy_llama.write(tmp_path / "plain", tie_word_embeddings=True, vocab_size=2001)
    assert pack(toy, tmp_path / "a") == pack(plain, tmp_path / "b")
    got, want = (product.generate(model, PROMPT, ranks=2) for model in (toy, plain))
    product.assert_same_bits(got["logits"], want["logits"])
    assert held_bytes(got) == held_bytes(want)


def test_a_plan_counts_a_head_that_differs(tmp_path):
    toy = write(tmp_path / "toy", 2000)
    assert held_bytes(product.result("plan", toy)) == held_bytes(product.generate(toy, PROMPT))


def test_a_head_may_have_another_type(tmp_path):
    toy = write(tmp_path / "toy", 7)
    want, path = product.generate(toy, PROMPT)["logits"], toy.folder / "model.safetensors"
    wide = {"dtype": "F32", "shape": [2001, 84], "data": toy.tensors[HEAD].tobytes()}
    write_safetensors(path, read_safetensors(path) | {HEAD: wide})
    product.assert_same_bits(product.generate(toy, PROMPT)["logits"], want)


def test_ranks_share_the_comparison(tmp_path):
    """Each of three reads a third of both matrices, beyond what it reads without the head."""
    toy = write(tmp_path / "toy", None, vocab_size=60000)
    plain = toy_llama.write(tmp_path / "plain", tie_word_embeddings=True, vocab_size=60000)
    flags = ("--prompt-ids", "1,2", "--max-tokens", 1)
    with_head, without = (
        product.run_recorded("generate", model, *flags, ranks=3)[1] for model in (toy, plain)
    )
    for got, base in zip(with_head, without, strict=True):
        assert got["read_bytes"] - base["read_bytes"] < 0.8 * 60000 * 84 * 2
