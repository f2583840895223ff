"""The fixtures have the configs that transformers 5 saves. Publishers wrote other keys."""

import json

import pytest
from support import families, product


def gemma4(config):
    del config["per_layer_config"]
    config |= {"global_head_dim": 16, "num_global_key_value_heads": 2}
    config["use_bidirectional_attention"] = "vision"


def older_rope(config):
    scaling = config.pop("rope_parameters")
    for key in "rope_theta", "partial_rotary_factor":
        if key in scaling:
            config[key] = scaling.pop(key)
    config["rope_scaling"] = None if scaling["rope_type"] == "default" else scaling


def minimax(config):
    older_rope(config)
    del config["partial_rotary_factor"]
    config |= {"use_qk_norm": True, "qk_norm_type": "per_layer", "shared_intermediate_size": 0}


def mimo(config):
    for key in "rope_parameters", "layer_types", "mlp_layer_types", "rms_norm_eps":
        del config[key]
    config |= {
        "rope_theta": 300,
        "swa_rope_theta": 5,
        "partial_rotary_factor": 0.334,
        "hybrid_layer_pattern": [0, 1, 0],
        "moe_layer_freq": [0, 1, 1],
        "sliding_window": 4,
        "sliding_window_size": 4,
        "attention_chunk_size": 4,
        "swa_num_key_value_heads": 2,
        "layernorm_epsilon": 1e-5,
        "n_shared_experts": None,
        "routed_scaling_factor": None,
    }


FORMS = {
    "gemma4-experts": gemma4,
    "glm4-moe": older_rope,
    "gpt-oss": older_rope,
    "mimo-v2-flash": mimo,
    "minimax-m2": minimax,
}


@pytest.mark.parametrize("name", FORMS)
def test_the_publishers_keys_give_the_same_logits(tmp_path, name):
    got = families.logits(families.rewritten(tmp_path, name, FORMS[name]))
    product.assert_same_bits(got, families.logits(name))


def test_mistral_3_may_wrap_the_older_text_model(tmp_path):
    path = families.rewritten(tmp_path, "mistral", lambda config: None) / "config.json"
    wrapper = {"model_type": "mistral3", "text_config": json.loads(path.read_text())}
    path.write_text(json.dumps(wrapper))
    product.assert_same_bits(families.logits(path.parent), families.logits("mistral"))
