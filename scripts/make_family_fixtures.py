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
from transformers import AutoConfig, AutoModelForCausalLM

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

FAMILIES: dict[str, dict[str, Any]] = {
    "gemma3": GEMMA3,
    "gemma3-vision": {
        "model_type": "gemma3",
        "text_config": SIZES | GEMMA3 | {"num_hidden_layers": 2},
        "vision_config": VISION,
        "mm_tokens_per_image": 4,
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
    "mistral": {"model_type": "mistral", "sliding_window": 5},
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


def randomise(model: torch.nn.Module) -> None:
    """Far from the initial values, at which biases and norms would have no effect."""
    for name, parameter in sorted(model.named_parameters()):
        noise = torch.randn_like(parameter)
        if parameter.dim() > 1:
            parameter.data = noise / parameter.shape[-1] ** 0.5
        else:
            parameter.data = noise / 3 + ("norm" in name)


def write_family(folder: Path, settings: dict[str, Any], prompt: list[int]) -> None:
    torch.manual_seed(1)
    sizes = {} if "text_config" in settings else SIZES
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**sizes | settings))
    randomise(model)
    model.half().save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    saved = AutoModelForCausalLM.from_pretrained(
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
