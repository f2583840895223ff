"""Llama's forward pass in float64, from the published definitions. It rounds no activations."""

import numpy as np


def rope_frequencies(config):
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = rope.get("rope_theta", config.get("rope_theta", 10000))
    plain = base ** (-np.arange(0, config["head_dim"], 2) / config["head_dim"])
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind != "llama3":
        return plain / {"default": 1, "linear": rope.get("factor")}[kind]
    turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return kept * plain + (1 - kept) * plain / rope["factor"]


def rotate(x, frequencies):
    """x is [position][head][head_dim], and dimension i pairs with i + head_dim / 2."""
    low, high = np.split(x, 2, axis=-1)
    turned = (low + 1j * high) * np.exp(1j * np.outer(np.arange(len(x)), frequencies))[:, None]
    return np.concatenate([turned.real, turned.imag], axis=-1)


def round_to_int8(matrix):
    """Each run of 64 columns of a row shares an f16 scale."""
    groups = []
    for group in np.split(matrix, range(64, matrix.shape[1], 64), axis=1):
        scale = (np.abs(group).max(axis=1, keepdims=True) / np.float32(127)).astype("f2")
        groups.append(np.clip(np.rint(group / scale), -127, 127) * scale)
    return np.concatenate(groups, axis=1)


def round_to_fp8(x):
    """e4m3: three mantissa bits, steps of 2^-9 at the least, and nothing beyond 448."""
    step = np.exp2(np.floor(np.log2(np.maximum(np.abs(x), 2.0**-6))) - 3)
    return np.clip(np.rint(x / step) * step, -448, 448)


def log_softmax(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def attend(q, k, v):
    n_tokens, n_heads, head_dim = q.shape
    k, v = (np.repeat(x, n_heads // x.shape[1], axis=1) for x in (k, v))
    scores = np.einsum("thd,shd->hts", q, k) / np.sqrt(head_dim)
    scores += np.triu(np.full((n_tokens, n_tokens), -np.inf), 1)
    return np.einsum("hts,shd->thd", np.exp(log_softmax(scores)), v).reshape(n_tokens, -1)


def logits(config, tensors, ids, int8=False, kv_scales=None, peaks=None):
    """[position][vocabulary]. `kv_scales`, as [KV head][layer][key, value], makes the cache fp8.
    So does "by token", with a power of two for each token and head.

    `peaks`, of that shape, is raised to the largest magnitudes that are cached.
    """

    def weight(name):
        values = tensors[f"{name}.weight"]
        return (round_to_int8(values) if int8 and values.ndim == 2 else values).astype("f8")

    def norm(x, name):
        mean_square = (x * x).mean(axis=-1, keepdims=True)
        return x / np.sqrt(mean_square + config["rms_norm_eps"]) * weight(name)

    def cached(x, layer, side):
        if peaks is not None:
            peaks[:, layer, side] = np.maximum(peaks[:, layer, side], np.abs(x).max(axis=(0, 2)))
        if kv_scales is None:
            return x
        if isinstance(kv_scales, str):
            scales = np.exp2(np.floor(np.log2(np.abs(x).max(axis=-1, keepdims=True))) - 7)
        else:
            scales = np.asarray(kv_scales)[:, layer, side, None]
        return round_to_fp8(x / scales) * scales

    frequencies, by_head = rope_frequencies(config), (len(ids), -1, config["head_dim"])
    x = weight("model.embed_tokens")[ids]
    for layer in range(config["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        h = norm(x, f"{at}.input_layernorm")
        q, k, v = ((h @ weight(f"{at}.self_attn.{n}_proj").T).reshape(by_head) for n in "qkv")
        k, v = cached(rotate(k, frequencies), layer, 0), cached(v, layer, 1)
        x = x + attend(rotate(q, frequencies), k, v) @ weight(f"{at}.self_attn.o_proj").T
        h = norm(x, f"{at}.post_attention_layernorm")
        gate, up = (h @ weight(f"{at}.mlp.{name}_proj").T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(f"{at}.mlp.down_proj").T
    head = "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head"
    return norm(x, "model.norm") @ weight(head).T


def relative_error(got, want):
    """The worst row's root-mean-square error, over that of the wanted logits."""
    return float(np.sqrt(((got - want) ** 2).mean(axis=-1).max() / (want**2).mean()))
