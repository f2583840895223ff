#!/usr/bin/env python3
"""Has transformers, PEFT and PyTorch save tiny models in their less usual ways, with the logits.

Needs torch, transformers and peft. Writes tests/fixtures/saved/NAME/, as make_family_fixtures.py
does, and in edits/ the logits that transformers gives for a family's fixture with an edited config.
"""

import copy
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from make_family_fixtures import FOLDER as FAMILIES
from make_family_fixtures import SIZES, YARN, randomise
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

FOLDER = FAMILIES.with_name("saved")
PROMPT = json.loads((FAMILIES / "prompt.json").read_text())
SMALL = {"hidden_size": 12, "intermediate_size": 18, "head_dim": 4, "num_hidden_layers": 2}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}

# A family's fixture, and the keys to set in its config.
EDITS: dict[str, tuple[str, dict[str, Any]]] = {
    "bos-past-the-vocabulary": ("mistral", {"bos_token_id": 128000}),
    "dtype-half": ("mistral", {"dtype": "half"}),
    "yarn-beside-default": ("qwen3", {"rope_scaling": YARN}),
    "empty-scaling-beside-yarn": ("qwen2-yarn", {"rope_scaling": {}}),
    "yarn-truncate-null": (
        "qwen3",
        {
            "rope_parameters": YARN
            | {"rope_theta": 100.0, "truncate": None, "beta_fast": 2.0, "beta_slow": 0.25}
        },
    ),
    "llama3-without-a-length": ("llama3", {"rope_parameters": LLAMA3}),
    "proportional": ("llama3", {"rope_parameters": {"rope_type": "proportional", "factor": 3.0}}),
    "whole-rotary-factor": ("llama3", {"rope_parameters": {"partial_rotary_factor": 1.0}}),
    "old-layer-type": ("qwen2", {"layer_types": ["attention", "sliding_attention"]}),
}


def make(model_type: str, **settings: object) -> PreTrainedModel:
    torch.manual_seed(1)
    config = AutoConfig.for_model(model_type, **SIZES | SMALL | settings)
    model = AutoModelForCausalLM.from_config(config)
    randomise(model)
    return model.half()


def load(folder: Path) -> PreTrainedModel:
    model, found = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not found["missing_keys"] and not found["unexpected_keys"], found
    return model


def save_logits(path: Path, model: torch.nn.Module) -> None:
    with torch.no_grad():
        np.save(path, model(torch.tensor([PROMPT])).logits[0].numpy())


def save_pretrained(name: str, model: PreTrainedModel, **options: object) -> None:
    model.save_pretrained(FOLDER / name, **options)
    (FOLDER / name / "generation_config.json").unlink(missing_ok=True)
    save_logits(FOLDER / name / "logits.npy", load(FOLDER / name))


def save_state(name: str, model: PreTrainedModel, wrapped: torch.nn.Module) -> None:
    """transformers cannot load these names, so the logits are those of the model in memory."""
    model.config.save_pretrained(FOLDER / name)
    save_file(wrapped.state_dict(), FOLDER / name / "model.safetensors")
    save_logits(FOLDER / name / "logits.npy", copy.deepcopy(model).float())


def save_wrapped() -> None:
    model = make("llama")
    save_state("compiled", model, torch.compile(model, backend="eager"))
    by_layer = copy.deepcopy(model)
    for index, layer in enumerate(by_layer.model.layers):
        by_layer.model.layers[index] = torch.compile(layer, backend="eager")
    save_state("compiled-by-layer", model, torch.nn.DataParallel(by_layer))
    adapted = get_peft_model(model, LoraConfig(r=2, init_lora_weights=False))
    save_state("peft-unmerged", model, adapted)
    (FOLDER / "peft-unmerged" / "logits.npy").unlink()
    save_state("peft-merged", adapted.merge_and_unload(), adapted)


def save_edits() -> None:
    (FOLDER / "edits").mkdir()
    (FOLDER / "edits" / "edits.json").write_text(json.dumps(EDITS, indent=1) + "\n")
    for name, (family, changes) in EDITS.items():
        with tempfile.TemporaryDirectory() as scratch:
            path = shutil.copytree(FAMILIES / family, Path(scratch) / name) / "config.json"
            path.write_text(json.dumps(json.loads(path.read_text()) | changes))
            save_logits(FOLDER / "edits" / f"{name}.npy", load(path.parent))


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    mixtral = make("mixtral", num_local_experts=3)
    save_pretrained("mixtral-fused", mixtral, save_original_format=False)
    qwen = make("qwen3_moe", num_experts=3, num_experts_per_tok=2, moe_intermediate_size=20)
    save_pretrained("qwen3-moe-fused", qwen, save_original_format=False, max_shard_size="9KB")
    types = ["full_attention", "sliding_attention"]
    save_pretrained("ministral", make("ministral", sliding_window=5, layer_types=types))
    save_pretrained("headless", make("qwen3", tie_word_embeddings=True).model)
    trained = make("llama")
    trained.config.tie_word_embeddings = True
    save_pretrained("trained-head", trained)
    save_wrapped()
    save_edits()


if __name__ == "__main__":
    main()
