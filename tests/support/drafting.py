"""Requests that reach every part of the sampler, and a draft model for the built-in one."""

import json
import shutil

import numpy as np
from support import launch, toy_llama
from support.batches import request

BUILTIN = launch.ROOT / "model" / "builtin"
STORY = "Once upon a time, there was a little girl named Lily. She liked to eat cake. "
SETTINGS = [
    {},
    {"temperature": 0.7, "top_p": 0.9, "seed": 1},
    {"temperature": 1.3, "top_k": 5, "top_p": 0.95, "min_p": 0.01, "seed": 2, "n": 2},
    {"repetition_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": 0.2},
    {"temperature": 1, "seed": 3, "frequency_penalty": -0.3, "logit_bias": {"291": 2, "45": -3}},
    {"stop": ["cake", "d Li"]},
    {"temperature": 0.8, "seed": 4, "stop": "e.", "echo": True},
    {"ignore_eos": False, "logprobs": None},
]


def requests(n_repeats=2, max_tokens=40):
    """Their prompts repeat themselves and share pages, and they end at different steps."""
    return [
        request(
            f"r{index}",
            STORY * n_repeats + STORY[: 5 + 7 * index],
            **{"max_tokens": max_tokens + index, "logprobs": 2, "ignore_eos": True} | settings,
        )
        for index, settings in enumerate(SETTINGS)
    ]


def write_draft_model(folder, n_layers=4):
    """The built-in model with noise and fewer layers, so that it is right only at times."""
    shutil.copytree(BUILTIN, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": n_layers}))
    data = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header, kept, body = json.loads(data[8:start]), {}, b""
    rng = np.random.default_rng(0)
    for name, entry in header.items():
        if name == "__metadata__" or (".layers." in name and int(name.split(".")[2]) >= n_layers):
            continue
        begin, end = entry["data_offsets"]
        values = np.frombuffer(data[start + begin : start + end], "<u2")
        values = values ^ rng.integers(8, size=values.size, dtype="<u2")
        kept[name] = entry | {"data_offsets": [len(body), len(body) + end - begin]}
        body += values.tobytes()
    text = json.dumps(kept).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + body)
    return folder


def write_toy(folder, **changes):
    """Random weights with the built-in tokenizer."""
    size = json.loads((BUILTIN / "config.json").read_text())["vocab_size"]
    toy = toy_llama.write(folder, **{"vocab_size": size} | changes)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(BUILTIN / name, folder)
    return toy


def write_windowed(folder, window, full_layers=(2,)):
    """The built-in model, with a sliding window in all of its layers but these."""
    shutil.copytree(BUILTIN, folder)
    config = json.loads((folder / "config.json").read_text())
    layers = range(config["num_hidden_layers"])
    config |= {
        "model_type": "ministral",
        "architectures": ["MinistralForCausalLM"],
        "sliding_window": window,
        "layer_types": [f"{'full' if i in full_layers else 'sliding'}_attention" for i in layers],
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder
