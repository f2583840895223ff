"""Families whose layers are not Llama's, with quantised weights and with each kind of cache."""

import json

import pytest
from support import families, low_rank, product
from support.reference_llama import relative_error

# Cuts between groups of 64 let gathers travel quantised, and 512 tokens fit the built-in tokenizer.
LARGER = {"hidden_size": 128, "intermediate_size": 384, "head_dim": 32, "vocab_size": 512}
DUMMY = ("--load-format", "dummy")
each_family = pytest.mark.parametrize("name", ["gemma3", "olmo2", "qwen3-moe-mixed"])


@each_family
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_quantised_weights_and_an_fp8_cache_keep_their_bits(tmp_path, name, weights):
    config = json.loads((families.FOLDER / name / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | LARGER))
    flags = (*DUMMY, "--quantization", weights, "--kv-cache-dtype", "fp8")
    want = product.generate(tmp_path, families.PROMPT[:-1], *flags, max_tokens=2)["logits"]
    for ranks, *layout in [(3,), (4, "--pp", 2)]:
        product.assert_same_bits(families.logits(tmp_path, *flags, *layout, ranks=ranks), want)


@each_family
def test_a_low_rank_cache_is_calibrated_alike_on_any_layout_and_exact_at_full_width(tmp_path, name):
    profile = families.calibrate_at_full_width(tmp_path / "one", name)
    other = families.calibrate_at_full_width(tmp_path / "three", name, ranks=3)
    assert low_rank.factors_path(profile).read_bytes() == low_rank.factors_path(other).read_bytes()

    got = families.logits(name, "--kv-low-rank", profile)
    assert relative_error(got[:-1], families.logits(name)[:-1]) < 2 * families.TOLERANCE
    product.assert_same_bits(families.logits(name, "--kv-low-rank", profile, ranks=3), got)
