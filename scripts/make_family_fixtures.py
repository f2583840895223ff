#!/usr/bin/env python3
"""Has transformers make a tiny random checkpoint of each model family, and its logits.

Usage: scripts/make_family_fixtures.py [NAME ...]

Needs torch and transformers. Writes tests/fixtures/families/NAME/ for the named entries of
FAMILIES, or for all of them. There, logits.npy has a row for each token of prompt.json.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "families"
N_TOKENS = 24

# No size is a multiple of a tile, and three ranks each get some of everything.
SIZES: dict[str, Any] = {
    "vocab_size": 50,
    "hidden_size": 36,
    "intermediate_size": 38,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 16}

GEMMA3 = {
    "model_type": "gemma3_text",
    "hidden_size": 42,
    "num_hidden_layers": 3,
    "head_dim": 10,
    "query_pre_attn_scalar": 23,
    "sliding_window": 5,
    "sliding_window_pattern": 2,
    "rope_theta": 300.0,
    "rope_local_base_freq": 20.0,
    "rope_scaling": {"rope_type": "linear", "factor": 4.0},
}
VISION = {
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 4,
    "patch_size": 2,
}

GEMMA4 = {
    "model_type": "gemma4_text",
    "num_hidden_layers": 2,
    "num_key_value_heads": 3,
    "head_dim": 6,
    "global_head_dim": 16,
    "num_global_key_value_heads": 2,
    "hidden_size_per_layer_input": 0,
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 5,
    "final_logit_softcapping": 2.0,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
        "full_attention": {
            "rope_type": "proportional",
            "rope_theta": 50.0,
            "partial_rotary_factor": 0.25,
        },
    },
}
GEMMA4_EXPERTS = {
    "attention_k_eq_v": True,
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 18,
}
MINISTRAL3 = {
    "model_type": "ministral3",
    "head_dim": 8,
    "rope_parameters": YARN
    | {"rope_theta": 30.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.5}
    | {"factor": 8.0, "original_max_position_embeddings": 8},
}
MIMO_ROPE = {"rope_type": "default", "partial_rotary_factor": 0.334}

FAMILIES: dict[str, dict[str, Any]] = {
    "gemma3": GEMMA3,
    "gemma3-vision": {
        "model_type": "gemma3",
        "text_config": SIZES | GEMMA3 | {"num_hidden_layers": 2},
        "vision_config": VISION,
        "mm_tokens_per_image": 4,
    },
    "gemma4": GEMMA4,
    "gemma4-experts": {
        "model_type": "gemma4",
        "text_config": SIZES | GEMMA4 | GEMMA4_EXPERTS,
        "vision_config": VISION
        | {"num_key_value_heads": 1, "head_dim": 4, "position_embedding_size": 4},
    },
    "glm4-moe": {
        "model_type": "glm4_moe",
        "head_dim": 12,
        "attention_bias": True,
        "use_qk_norm": True,
        "n_routed_experts": 9,
        "num_experts_per_tok": 3,
        "n_group": 3,
        "topk_group": 2,
        "n_shared_experts": 2,
        "moe_intermediate_size": 10,
        "routed_scaling_factor": 2.5,
        "rope_parameters": YARN | {"rope_theta": 30.0, "partial_rotary_factor": 0.5},
    },
    "gpt-oss": {
        "model_type": "gpt_oss",
        "head_dim": 8,
        "intermediate_size": 22,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "sliding_window": 5,
        "swiglu_limit": 1.0,
        "rope_parameters": YARN | {"rope_theta": 100.0, "truncate": False},
    },
    "llama2": {"model_type": "llama", "num_key_value_heads": 6, "attention_bias": True},
    "llama3": {
        "model_type": "llama",
        "tie_word_embeddings": True,
        "rope_parameters": LLAMA3
        | {"rope_theta": 500.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    },
    "longchat": {
        "model_type": "llama",
        "rope_parameters": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4},
    },
    "mimo-v2-flash": {
        "model_type": "mimo_v2_flash",
        "num_hidden_layers": 3,
        "num_key_value_heads": 1,
        "head_dim": 12,
        "v_head_dim": 8,
        "layer_types": ["full_attention", "sliding_attention", "full_attention"],
        "sliding_window": 5,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 18,
        "rope_parameters": {
            "full_attention": MIMO_ROPE | {"rope_theta": 300.0},
            "sliding_attention": MIMO_ROPE | {"rope_theta": 5.0},
        },
    },
    "minimax-m2": {
        "model_type": "minimax_m2",
        "head_dim": 8,
        "rotary_dim": 4,
        "rope_theta": 30.0,
        "intermediate_size": 18,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
    },
    "mistral": {"model_type": "mistral", "sliding_window": 5},
    "mistral3": {
        "model_type": "mistral3",
        "text_config": SIZES | MINISTRAL3,
        "vision_config": VISION | {"model_type": "pixtral", "head_dim": 4},
        "tie_word_embeddings": False,
    },
    "mixtral": {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
    "olmo2": {"model_type": "olmo2"},
    "qwen2": {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 7,
        "max_window_layers": 1,
    },
    "qwen2-yarn": {"model_type": "qwen2", "rope_parameters": YARN | {"rope_theta": 30.0}},
    "qwen3": {"model_type": "qwen3", "head_dim": 10, "tie_word_embeddings": True},
    "qwen3-moe": {
        "model_type": "qwen3_moe",
        "head_dim": 12,
        "num_experts": 5,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 34,
        "norm_topk_prob": False,
        "rope_parameters": YARN
        | {"rope_theta": 100.0, "truncate": False, "beta_fast": 2.0, "beta_slow": 0.25},
    },
    "qwen3-moe-mixed": {  # only the last layer has experts
        "model_type": "qwen3_moe",
        "num_hidden_layers": 4,
        "head_dim": 6,
        "num_experts": 3,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 20,
        "decoder_sparse_step": 2,
        "mlp_only_layers": [1],
    },
}


# transformers keeps these among its buffers, although they are trained.
TRAINED_BUFFERS = ("layer_scalar", "e_score_correction_bias")
GAINS = ("norm", "router.scale", "per_expert_scale", "layer_scalar")


def randomise(model: torch.nn.Module) -> None:
    """Far from the initial values, at which biases and norms would have no effect."""
    buffers = [entry for entry in model.named_buffers() if entry[0].endswith(TRAINED_BUFFERS)]
    for name, tensor in sorted([*model.named_parameters(), *buffers]):
        noise = torch.randn_like(tensor)
        if tensor.dim() > 1:
            tensor.data = noise / tensor.shape[-1] ** 0.5
        else:
            tensor.data = noise / 3 + any(part in name for part in GAINS)


def narrow(model: torch.nn.Module) -> None:
    """To f16, but for the routers that MiMo and MiniMax publish in f32."""
    keeps_routers = model.config.model_type in ("mimo_v2_flash", "minimax_m2")
    kept = [
        (tensor, tensor.data)
        for name, tensor in model.named_parameters()
        if keeps_routers and name.endswith("mlp.gate.weight")
    ]
    model.half()
    for tensor, values in kept:
        tensor.data = values


def write_family(folder: Path, settings: dict[str, Any], prompt: list[int]) -> None:
    torch.manual_seed(1)
    sizes = {} if "text_config" in settings else SIZES
    kind = AutoModelForImageTextToText if "text_config" in settings else AutoModelForCausalLM
    model = kind.from_config(AutoConfig.for_model(**sizes | settings))
    randomise(model)
    narrow(model)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    saved = kind.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    with torch.no_grad():
        np.save(folder / "logits.npy", saved(torch.tensor([prompt])).logits[0].numpy())


def main() -> None:
    prompt = np.random.default_rng(0).integers(SIZES["vocab_size"], size=N_TOKENS).tolist()
    (FOLDER / "prompt.json").write_text(json.dumps(prompt) + "\n")
    for name in sys.argv[1:] or FAMILIES:
        shutil.rmtree(FOLDER / name, ignore_errors=True)
        write_family(FOLDER / name, FAMILIES[name], prompt)


if __name__ == "__main__":
    main()
