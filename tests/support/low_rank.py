"""Writes low-rank profiles, reads their factors, and runs a toy through them in float64."""

import json
import shutil

import numpy as np
from support import product, toy_llama
from support import reference_llama as reference
from support.launch import ROOT
from support.raw_tensors import read_arrays

WINDOW = 40
WORDS = "one day a little duck went to the town and met hungry boy who was sad in park"
MIXED = {"top_fraction": 0.25, "top_bits": 4, "bottom_bits": 3}


def write_toy(folder, edit=None, **changes):
    """An f16 toy with a text. Its query and output channels differ in size, as real ones do."""
    toy = toy_llama.write(folder, vocab_size=512, torch_dtype="float16", **changes)
    rng = np.random.default_rng(2)
    for name, values in toy.tensors.items():
        if "q_proj" in name or "o_proj" in name:
            sizes = np.tile(np.exp2(rng.integers(-3, 2, 10)), toy.config["num_attention_heads"])
            values *= sizes[:, None] if "q_proj" in name else sizes
    if edit:
        edit(toy.tensors)
    toy_llama.write_safetensors(folder / "model.safetensors", toy.tensors, "float16")
    shutil.copy(ROOT / "model/builtin/tokenizer.json", folder)
    (folder / "text.txt").write_text(" ".join(rng.choice(WORDS.split(), 1200)))
    return toy


def write_profile(path, layers):
    listed = [{"layer_idx": index, **layer} for index, layer in enumerate(layers)]
    document = {"format_version": 1, "profiles": {"given": {"layers": listed}}}
    path.write_text(json.dumps(document | {"active_profile": "given"}, indent=1))
    return path


def calibrate(toy, path, *flags, n_windows=3, **options):
    flags += ("--text", toy.folder / "text.txt", "--context", WINDOW, "--max-windows", n_windows)
    return product.result("calibrate", toy, *flags, "--low-rank-out", path, **options)


def layers_of(path):
    document = json.loads(path.read_text())
    return document["profiles"][document["active_profile"]]["layers"]


def factors_path(path):
    return path.with_name(json.loads(path.read_text())["factors"]["file"])


def read_factors(path):
    """{(layer, "k" or "v", first head, end head): {part: array}}"""
    units = {}
    for name, values in read_arrays(factors_path(path)).items():
        assert values.dtype == "<f4"
        _, layer, side, heads, part = name.split(".")
        key = (int(layer), side, *map(int, heads.split("_")[1:]))
        units.setdefault(key, {})[part] = values.astype("f8")
    return units


def rebuild(y, layer, side, units):
    """y is [position][head][head_dim]."""
    out = y.copy()
    for (unit_layer, unit_side, begin, end), unit in units.items():
        if (unit_layer, unit_side) == (layer, side):
            latents = (y[:, begin:end].reshape(len(y), -1) - unit["mean"]) @ unit["down"].T
            out[:, begin:end] = (latents @ unit["up"] + unit["mean"]).reshape(
                len(y), end - begin, -1
            )
    return out


def forward(toy, ids, units=None):
    """The logits, and each layer's q, k and v before RoPE."""

    def weight(name):
        return toy.tensors[f"{name}.weight"].astype("f8")

    def norm(x, name):
        return (
            x / np.sqrt((x * x).mean(-1, keepdims=True) + toy.config["rms_norm_eps"]) * weight(name)
        )

    frequencies, seen = reference.rope_frequencies(toy.config), []
    x = weight("model.embed_tokens")[ids]
    for layer in range(toy.config["num_hidden_layers"]):
        at, by_head = f"model.layers.{layer}", (len(ids), -1, toy.config["head_dim"])
        h = norm(x, f"{at}.input_layernorm")
        q, k, v = ((h @ weight(f"{at}.self_attn.{n}_proj").T).reshape(by_head) for n in "qkv")
        seen.append({"q": q, "k": k, "v": v})
        k, v = rebuild(k, layer, "k", units or {}), rebuild(v, layer, "v", units or {})
        heads = reference.attend(*(reference.rotate(y, frequencies) for y in (q, k)), v)
        x = x + heads @ weight(f"{at}.self_attn.o_proj").T
        h = norm(x, f"{at}.post_attention_layernorm")
        gate, up = (h @ weight(f"{at}.mlp.{name}_proj").T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(f"{at}.mlp.down_proj").T
    return norm(x, "model.norm") @ weight("lm_head").T, seen
