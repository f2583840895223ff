#!/usr/bin/env python3
"""Has outside libraries make a tiny checkpoint in each quantised format.

Usage: scripts/make_quantized_fixtures.py [NAME ...]

Needs the libraries that quantizers.py names. Writes tests/fixtures/quantized/NAME/ for the named
entries of FORMATS, or for all of them. There, decoded.json has the SHA-256 of each quantised matrix
as its library decodes it to f32, and logits.npy has what transformers makes of those weights, with
a row for each token of the families' prompt.json.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import make_family_fixtures as families
import numpy as np
import quantizers as q
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

FOLDER = families.FOLDER.with_name("quantized")

# Heads of 24 put the ranks' cuts inside tiles, and 96 columns end inside a group of 64.
DENSE: dict[str, Any] = families.SIZES | {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 24,
    "tie_word_embeddings": True,
    "dtype": "bfloat16",
}
F16 = {"dtype": "float16"}
ROWS_BY_32 = F16 | {"num_key_value_heads": 4}  # as the packers of GPTQ and AWQ need
LONG = {"hidden_size": 32, "intermediate_size": 288}  # two blocks of 128, and a short one

# Every expert is chosen, so that no rounding can change the choice.
EXPERTS = {
    "model_type": "qwen3_moe",
    "num_experts": 3,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
}
GPT_OSS = {
    "model_type": "gpt_oss",
    "intermediate_size": 32,
    "num_local_experts": 3,
    "num_experts_per_tok": 3,
    "sliding_window": 5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
}

MIMO = F16 | {  # with blocks of 32, its heads are the published ones at a quarter of their size
    "model_type": "mimo_v2_flash",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "head_dim": 48,
    "v_head_dim": 32,
    "layer_types": ["full_attention", "sliding_attention"],
    "mlp_layer_types": ["dense", "sparse"],
    "sliding_window": 5,
    "n_routed_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
}

Choices = dict[str, Callable[[], q.Quantizer]]


def compressed(preset: str, **changes: object) -> Callable[[], q.Quantizer]:
    return partial(q.compressed_tensors, preset, **changes)


def everywhere(make: Callable[[], q.Quantizer]) -> Choices:
    return {q.PROJECTIONS: make}


FORMATS: dict[str, tuple[dict[str, Any], Choices]] = {
    "fp8-tensor": ({}, everywhere(compressed("FP8"))),
    "fp8-channel": ({}, everywhere(compressed("FP8_DYNAMIC"))),
    "fp8-block": (LONG, everywhere(compressed("FP8_BLOCK"))),
    "fp8-block-32": ({"head_dim": 32}, everywhere(partial(q.transformers_fp8, (32, 32)))),
    "fp8-block-e8m0": ({}, everywhere(partial(q.transformers_fp8, (8, 32), "ue8m0"))),
    "fp8-mimo": (MIMO, everywhere(partial(q.mimo_fp8, 32))),
    "mxfp4": ({}, everywhere(compressed("MXFP4A16"))),
    "mxfp4-gpt-oss": (GPT_OSS, {r"experts\.\w+_proj$": q.gpt_oss_mxfp4}),
    "nvfp4": ({}, everywhere(compressed("NVFP4"))),
    "nvfp4-modelopt-experts": (EXPERTS, everywhere(q.modelopt_nvfp4)),
    "w4a16": ({}, everywhere(compressed("W4A16", group_size=32))),
    "w4a16-asymmetric": (F16, everywhere(compressed("W4A16_ASYM", group_size=32))),
    "w8a16": ({}, everywhere(compressed("W8A16", strategy="group", group_size=32))),
    "w8a8": ({}, everywhere(compressed("W8A8"))),
    "gptq": (ROWS_BY_32 | LONG, everywhere(partial(q.gptq, 128, sym=True))),
    "gptq-v2": (ROWS_BY_32, everywhere(partial(q.gptq, -1, sym=False, version="gptq_v2"))),
    "gptq-act-order": (ROWS_BY_32, everywhere(partial(q.gptq, 32, sym=False, desc_act=True))),
    "gptq-act-order-experts": (
        ROWS_BY_32 | EXPERTS,
        everywhere(partial(q.gptq, 32, sym=True, desc_act=True)),
    ),
    "gptq-8-bit": (ROWS_BY_32, everywhere(partial(q.gptq, 32, sym=False, desc_act=True, bits=8))),
    "awq": (ROWS_BY_32, everywhere(partial(q.awq, 32))),
    "mixed": (  # the first layer's attention keeps its 16 bits
        {"num_hidden_layers": 2, "tie_word_embeddings": False, "hidden_size": 32},
        {
            r"0\.mlp\.(gate|up)_proj": compressed("NVFP4A16"),
            r"0\.mlp\.down_proj": compressed("W8A8"),
            r"1\.self_attn\.[qkv]_proj": compressed("FP8_DYNAMIC"),
            r"1\.self_attn\.o_proj": compressed("MXFP4A16"),
            r"1\.mlp\.\w+_proj": compressed("W4A16_ASYM", group_size=32),
            r"lm_head": compressed("FP8"),
        },
    ),
}


def digests_of(decoded: q.Tensors) -> dict[str, str]:
    """By the names that trellis-dist gives to matrices. Adding 0 makes -0 the same as 0."""
    matrices = {name: matrix for name, matrix in decoded.items() if matrix.dim() == 2}
    for name in decoded.keys() - matrices.keys():
        experts, _, kind = name.rpartition(".")
        for expert, matrix in enumerate(decoded[name].mT):
            parts = {"gate_proj": matrix[::2], "up_proj": matrix[1::2]}
            for part, rows in (parts if kind == "gate_up_proj" else {kind: matrix}).items():
                matrices[f"{experts}.{expert}.{part}.weight"] = rows
    return {
        name: hashlib.sha256((matrix + 0.0).numpy().tobytes()).hexdigest()
        for name, matrix in sorted(matrices.items())
    }


def write_format(folder: Path, settings: dict[str, Any], choices: Choices, scratch: Path) -> None:
    torch.manual_seed(1)
    config = AutoConfig.for_model(**DENSE | settings)
    model = AutoModelForCausalLM.from_config(config)
    families.randomise(model)
    model.save_pretrained(scratch / "plain")
    (scratch / "plain" / "generation_config.json").unlink()
    quantizers = {pattern: make() for pattern, make in choices.items()}
    decoded = q.quantize_folder(scratch / "plain", folder, scratch / "twin", quantizers)
    if folder.name == "awq":  # whose early releases are in this form
        torch.save(load_file(folder / q.WEIGHTS), folder / "pytorch_model.bin")
    (folder / "decoded.json").write_text(json.dumps(digests_of(decoded), indent=2) + "\n")

    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    twin = AutoModelForCausalLM.from_pretrained(scratch / "twin", dtype=torch.float32, **eager)
    prompt = json.loads((families.FOLDER / "prompt.json").read_text())
    with torch.no_grad():
        np.save(folder / "logits.npy", twin(torch.tensor([prompt])).logits[0].numpy())


def main() -> None:
    for name in sys.argv[1:] or FORMATS:
        shutil.rmtree(FOLDER / name, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            write_format(FOLDER / name, *FORMATS[name], Path(scratch))


if __name__ == "__main__":
    main()
