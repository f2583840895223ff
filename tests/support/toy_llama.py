"""Writes small random Llama checkpoints in the Hugging Face layout, and fp8 scale files."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support.raw_tensors import narrow, write_arrays

# No size is a whole number of tiles or groups, and two ranks must share a KV head.
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 3,
    "hidden_size": 84,
    "intermediate_size": 172,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 10,
    "vocab_size": 203,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}
FILE_TYPES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}


@dataclass
class Toy:
    folder: Path
    config: dict
    tensors: dict  # f32 arrays with exactly the stored values

    def __str__(self):
        return str(self.folder)

    def prompt(self, length, seed=0):
        return np.random.default_rng(seed).integers(self.config["vocab_size"], size=length).tolist()


def shapes(config):
    dim, ffn, vocab = (config[key] for key in ("hidden_size", "intermediate_size", "vocab_size"))
    q, kv = (config[f"num_{key}_heads"] * config["head_dim"] for key in ("attention", "key_value"))
    layer = {
        "input_layernorm": (dim,),
        "self_attn.q_proj": (q, dim),
        "self_attn.k_proj": (kv, dim),
        "self_attn.v_proj": (kv, dim),
        "self_attn.o_proj": (dim, q),
        "post_attention_layernorm": (dim,),
        "mlp.gate_proj": (ffn, dim),
        "mlp.up_proj": (ffn, dim),
        "mlp.down_proj": (dim, ffn),
    }
    found = {"model.embed_tokens.weight": (vocab, dim), "model.norm.weight": (dim,)}
    for index in range(config["num_hidden_layers"]):
        found |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    return found if config["tie_word_embeddings"] else found | {"lm_head.weight": (vocab, dim)}


def random_tensor(rng, shape, dtype):
    """Matrices keep their input's size, so that every layer and head matters to the logits."""
    noise = rng.standard_normal(shape)
    values = (1 + noise / 4 if len(shape) == 1 else noise / shape[1] ** 0.5).astype("<f4")
    if dtype == "bfloat16":
        return (values.view("<u4") & 0xFFFF0000).view("<f4")
    return values.astype(dtype).astype("<f4")


def write_safetensors(path, tensors, dtype):
    """Stores f32 tensors in the type that config.json calls `dtype`."""
    write_arrays(
        path, {name: narrow(values, FILE_TYPES[dtype]) for name, values in tensors.items()}
    )


def write_config(folder, **changes):
    """All that --load-format dummy needs."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | changes, indent=1))
    return Toy(folder, CONFIG | changes, {})


def write(folder, n_files=1, **changes):
    """`changes` go into config.json. The weights depend only on their shapes and type."""
    toy = write_config(folder, **changes)
    rng, dtype = np.random.default_rng(1), toy.config["torch_dtype"]
    toy.tensors = {name: random_tensor(rng, s, dtype) for name, s in shapes(toy.config).items()}
    if n_files == 1:
        write_safetensors(folder / "model.safetensors", toy.tensors, dtype)
        return toy
    files = [f"model-{index + 1:05}-of-{n_files:05}.safetensors" for index in range(n_files)]
    homes = {name: files[index % n_files] for index, name in enumerate(toy.tensors)}
    for file in files:
        held = {name: values for name, values in toy.tensors.items() if homes[name] == file}
        write_safetensors(folder / file, held, dtype)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return toy


def unlike_scales(n_ranks, n_layers):
    """[rank][layer][key, value], all different. Rank 0's clip at about one standard deviation."""
    ranks, layers, sides = np.indices((n_ranks, n_layers, 2))
    return 0.002 * 7.0**ranks * (1 + 0.1 * layers) * (1 + 0.3 * sides)


def write_scales(path, scales):
    ranks = {
        rank: {index: {"k_scale": k, "v_scale": v} for index, (k, v) in enumerate(layers)}
        for rank, layers in enumerate(np.asarray(scales).tolist())
    }
    path.write_text(json.dumps({"kv_cache": {"scaling_factor": ranks}}, indent=1))
    return path
