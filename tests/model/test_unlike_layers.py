"""Families whose layers are not Llama's, with quantised weights and with each kind of cache."""

import json
import shutil

import numpy as np
import pytest
from support import families, launch, low_rank, product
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


def with_tokenizer(folder, name):
    """A copy of a fixture, with a text, and a tokenizer that stays inside its vocabulary."""
    model = shutil.copytree(families.FOLDER / name, folder / name)
    tokenizer = json.loads((launch.ROOT / "model/builtin/tokenizer.json").read_text())
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokenizer |= {"added_tokens": [], "post_processor": None}
    tokenizer["model"] |= {"vocab": {c: i for i, c in enumerate(letters)}, "merges": []}
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    (model / "text.txt").write_text("".join(np.random.default_rng(0).choice(list(letters), 400)))
    return model


@each_family
def test_a_low_rank_cache_is_calibrated_alike_on_any_layout_and_exact_at_full_width(tmp_path, name):
    model = with_tokenizer(tmp_path, name)
    config = json.loads((model / "config.json").read_text())
    head_dim = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    whole = {"k_head_ranks": [head_dim] * 2, "v_joint_rank": 2 * head_dim}
    given = low_rank.write_profile(tmp_path / "given.json", [whole] * config["num_hidden_layers"])
    flags = ("--text", model / "text.txt", "--context", 40, "--ranks-from", given)
    for ranks in 1, 3:
        out = ("--low-rank-out", tmp_path / f"{ranks}.json")
        product.run("calibrate", model, *flags, *out, ranks=ranks)
    one, three = (low_rank.factors_path(tmp_path / f"{ranks}.json") for ranks in (1, 3))
    assert one.read_bytes() == three.read_bytes()

    cache = ("--kv-low-rank", tmp_path / "1.json")
    got = families.logits(model, *cache)
    assert relative_error(got[:-1], families.logits(model)[:-1]) < 2 * families.TOLERANCE
    product.assert_same_bits(families.logits(model, *cache, ranks=3), got)
