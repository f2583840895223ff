"""A mistake in any mechanism of the newer families must show against transformers' logits.

Each is planted in a copy of a fixture, as the settings or weights under which a right forward pass
gives what the mistaken one would.
"""

import numpy as np
import pytest
from support import families, product


def assert_shows(model, name):
    error = families.error_against_transformers(families.logits(model), name)
    assert error > 5 * families.TOLERANCE


def rope(**blocks):
    return {"rope_parameters": blocks}


def turning(share):
    return {"partial_rotary_factor": share} | rope(partial_rotary_factor=share)


PROPORTIONAL = {"rope_type": "proportional", "rope_theta": 50.0}
SETTINGS = {
    "no soft cap": ("gemma4", {"final_logit_softcapping": None}),
    "all pairs turn": ("gemma4", rope(full_attention=PROPORTIONAL)),
    "one RoPE for all layers": ("gemma4", rope(sliding_attention={"rope_theta": 50.0})),
    "no window": ("gemma4", {"sliding_window": 64}),
    "the whole head turns": ("glm4-moe", turning(1.0)),
    "no yarn factor": ("glm4-moe", rope(attention_factor=1.0)),
    "no groups of experts": ("glm4-moe", {"topk_group": 3}),
    "weights not normalised": ("glm4-moe", {"norm_topk_prob": False}),
    "no routed factor": ("glm4-moe", {"routed_scaling_factor": None}),
    "no clamp": ("gpt-oss", {"swiglu_limit": 1e9}),
    "no yarn factor beside sinks": ("gpt-oss", rope(attention_factor=1.0)),
    "windows in the other layers": (
        "gpt-oss",
        {"layer_types": ["full_attention", "sliding_attention"]},
    ),
    "values not scaled": ("mimo-v2-flash", {"attention_value_scale": None}),
    "a window one short": ("mimo-v2-flash", {"sliding_window_size": 3}),
    "rotary_dim ignored": ("minimax-m2", turning(1.0)),
    "queries do not grow": ("mistral3", rope(llama_4_scaling_beta=0)),
    "yarn's usual factor": ("mistral3", rope(mscale_all_dim=0)),
}


@pytest.mark.parametrize("mistake", SETTINGS)
def test_a_misread_setting_shows(tmp_path, mistake):
    name, changes = SETTINGS[mistake]
    assert_shows(families.altered(tmp_path, name, changes), name)


def as_halves(stacked):
    """What a reader would see that took the first half of the rows for the gate."""
    return stacked.reshape(*stacked.shape[:-1], 2, -1).swapaxes(-1, -2).reshape(stacked.shape)


def sinking_nothing(sinks):
    return np.full_like(sinks, -1e4)


YARN_FACTOR = 1 + 0.1 * np.log(4)
WEIGHTS = {
    "gains stored less 1": ("gemma4", "layernorm.weight", lambda w: w + 1),
    "scores scaled": ("gemma4", "q_norm.weight", lambda w: w / len(w) ** 0.5),
    "no layer factor": ("gemma4", "layer_scalar", np.ones_like),
    "no factor by expert": ("gemma4-experts", "per_expert_scale", np.ones_like),
    "no gain in the router": ("gemma4-experts", "router.scale", np.ones_like),
    "router's input not shrunk": ("gemma4-experts", "router.scale", lambda w: 6 * w),
    "no shared MLP": ("gemma4-experts", "layernorm_1.weight", np.zeros_like),
    "no gain after the experts": (
        "gemma4-experts",
        "post_feedforward_layernorm_2.weight",
        np.ones_like,
    ),
    "up rows first": ("gemma4-experts", "gate_up_proj", lambda w: np.roll(w, 18, axis=1)),
    "no bias in the choice": ("glm4-moe", "e_score_correction_bias", np.zeros_like),
    "no shared expert": ("glm4-moe", "shared_experts.down_proj.weight", np.zeros_like),
    "no dense layer": ("glm4-moe", "0.mlp.down_proj.weight", np.zeros_like),
    "yarn on the whole query": (
        "glm4-moe",
        "q_norm.weight",
        lambda w: w * np.repeat([1, YARN_FACTOR**2], 6),
    ),
    "no sinks": ("gpt-oss", "sinks", sinking_nothing),
    "sinks of other heads": ("gpt-oss", "sinks", lambda w: np.roll(w, 2)),
    "no bias in the router": ("gpt-oss", "router.bias", np.zeros_like),
    "gate and up as halves": ("gpt-oss", "gate_up_proj", as_halves),
    "no bias on gate and up": ("gpt-oss", "gate_up_proj_bias", np.zeros_like),
    "the first expert's bias": ("gpt-oss", "down_proj_bias", lambda w: w[[0, 0, 0, 0]]),
    "no sinks in a window": ("mimo-v2-flash", "attention_sink_bias", sinking_nothing),
    "scores scaled by the values' size": (
        "mimo-v2-flash",
        "q_proj.weight",
        lambda w: w * (12 / 8) ** 0.5,
    ),
    "one KV head in a window": (
        "mimo-v2-flash",
        "1.self_attn.v_proj.weight",
        lambda w: np.tile(w[:8], (2, 1)),
    ),
    "no bias in MiniMax's choice": ("minimax-m2", "e_score_correction_bias", np.zeros_like),
    "one gain for all heads": ("minimax-m2", "q_norm.weight", lambda w: np.tile(w[:8], 6)),
}


@pytest.mark.parametrize("mistake", WEIGHTS)
def test_a_misused_tensor_shows(tmp_path, mistake):
    name, ending, change = WEIGHTS[mistake]
    assert_shows(families.with_tensors(tmp_path, name, ending, change), name)


def test_the_size_of_gemma_4s_values_is_normed_away(tmp_path):
    """The global layer takes its values from k_proj."""
    ending = ("v_proj.weight", "k_proj.weight")
    got = families.logits(
        families.with_tensors(tmp_path, "gemma4-experts", ending, lambda w: 8 * w)
    )
    assert families.error_against_transformers(got, "gemma4-experts") < families.TOLERANCE


def test_the_last_bits_of_an_f32_router_count(tmp_path):
    def without_last_byte(router):
        return (router.view("u4") & 0xFFFFFF00).view("f4")

    name = "minimax-m2"
    got = families.logits(families.with_tensors(tmp_path, name, "gate.weight", without_last_byte))
    assert families.error_against_transformers(got, name) < families.TOLERANCE
    assert (got != families.logits(name)).any()


@pytest.mark.parametrize(
    "name, cause", [("gpt-oss", "sinks"), ("glm4-moe", "a part of each head"), ("gemma4", "heads")]
)
def test_a_low_rank_cache_is_refused_where_it_would_be_wrong(name, cause):
    profile = families.FOLDER.parent / "low-rank-v1" / "profile.json"
    flags = ("--prompt-ids", "1", "--kv-low-rank", profile)
    product.assert_names(product.refusal("generate", families.FOLDER / name, *flags), cause)
