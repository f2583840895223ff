"""Gemma 3 in the forms in which it is published. test_families.py checks its logits."""

import json

import numpy as np
import pytest
from support import families, product


def test_the_keys_of_transformers_4_give_the_same_logits(tmp_path):
    def edit(config):
        for key in "rope_parameters", "layer_types", "tie_word_embeddings":
            del config[key]
        config |= {"rope_theta": 300, "rope_local_base_freq": 20}
        config["rope_scaling"] = {"rope_type": "linear", "factor": 4}

    got = families.logits(families.rewritten(tmp_path, "gemma3", edit))
    product.assert_same_bits(got, families.logits("gemma3"))


def test_a_stored_head_is_used_and_packed_although_the_config_is_silent_on_tying(tmp_path):
    model = families.rewritten(tmp_path, "gemma3", lambda config: config.pop("tie_word_embeddings"))
    path = model / "model.safetensors"
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header, body = json.loads(data[8:start]), data[start:]
    embedding = header["model.embed_tokens.weight"]
    head = (-np.frombuffer(body[slice(*embedding["data_offsets"])], "f2")).tobytes()
    header["lm_head.weight"] = embedding | {"data_offsets": [len(body), len(body) + len(head)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + body + head)

    got = families.logits(model)
    assert families.error_against_transformers(-got, "gemma3") < families.TOLERANCE
    product.run("pack", model, tmp_path / "pack", "--bits", 16)
    product.assert_same_bits(families.logits(tmp_path / "pack"), got)


@pytest.mark.parametrize(
    "name, n_parameters", [("gemma-3-1b-it", 999_885_952), ("gemma-3-27b-it", 27_009_346_304)]
)
def test_a_published_config_has_as_many_parameters_as_in_transformers(
    test_data, name, n_parameters
):
    """Matrices take two bytes a number, and norms four."""
    folder = test_data / "configs" / name
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    per_layer = 4 * text["hidden_size"] + 2 * text["head_dim"]
    n_in_norms = text["num_hidden_layers"] * per_layer + text["hidden_size"]
    (rank,) = product.result("plan", folder, "--ranks", 1)["ranks"]
    assert rank["weight_bytes"] == 2 * (n_parameters + n_in_norms)
