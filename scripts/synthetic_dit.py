#!/usr/bin/env python3
"""Writes a LiTo DiT with random weights as a trellis-webgpu-pack (docs/reference/dit-weights.md).

At the default sizes it has the published pack's names, offsets and shard sizes.
"""

import argparse
import dataclasses
import functools
import hashlib
import itertools
import json
import math
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Json = dict[str, Any]

TILE, GROUP, ALIGNMENT, SHARD_BYTES = 16, 64, 256, 64 << 20
DATA_ORDERS, SCALE_ORDERS, CODES = "ABCDEFGHIJK", ("S1", "S2", "S3"), ("signed", "offset")
LAYOUTS = ["-".join(parts) for parts in itertools.product(DATA_ORDERS, SCALE_ORDERS, CODES)]
DEFAULT_LAYOUT, DEFAULT_SPREAD = "B-S2-signed", 0.3


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The defaults are the published model's."""

    dim: int = 1152
    blocks: int = 28
    ffn_dim: int = 3072
    tokens: int = 8192
    latent_dim: int = 32
    cond_dim: int = 2048
    freqs: int = 32


def tensor_shapes(sizes: Sizes) -> dict[str, Shape]:
    """In the order of their names, which is the pack's."""
    dim = sizes.dim
    shapes: dict[str, Shape] = {
        "t_embedder.freq_bands": (sizes.freqs,),
        "cond_embedder.y_embedding": (sizes.cond_dim,),
        "pos_mtx": (sizes.tokens, dim),
    }
    with_bias: dict[str, Shape] = {
        "t_proj_linear1": (dim, 2 * sizes.freqs),
        "t_proj_linear2": (dim, dim),
        "t0_proj_linear": (6 * dim, dim),
        "cond_embedder.y_proj.fc1": (dim, sizes.cond_dim),
        "cond_embedder.y_proj.fc2": (dim, dim),
        "z_proj": (dim, sizes.latent_dim),
        "z_proj_ln": (dim,),
        "pos_proj": (dim, dim),
        "final_layer.adaLN_linear1": (dim, dim),
        "final_layer.adaLN_linear2": (2 * dim, dim),
        "final_layer.linear": (sizes.latent_dim, dim),
    }
    for block in (f"blocks.{n}" for n in range(sizes.blocks)):
        shapes[f"{block}.scale_shift_table"] = (6, dim)
        shapes[f"{block}.mlp.w1.weight"] = shapes[f"{block}.mlp.w3.weight"] = (sizes.ffn_dim, dim)
        for attention, side in itertools.product(("attn", "cross_attn"), "qk"):
            shapes[f"{block}.{attention}.rmsnorm_{side}.scale"] = (dim,)
        with_bias |= {
            f"{block}.attn.linear_qkv": (3 * dim, dim),
            f"{block}.attn.linear_out": (dim, dim),
            f"{block}.cross_attn.layernorm_q": (dim,),
            f"{block}.cross_attn.layernorm_kv": (dim,),
            f"{block}.cross_attn.linear_q": (dim, dim),
            f"{block}.cross_attn.linear_kv": (2 * dim, dim),
            f"{block}.cross_attn.linear_out": (dim, dim),
            f"{block}.mlp.w2": (dim, sizes.ffn_dim),
        }
    for stem, shape in with_bias.items():
        shapes |= {f"{stem}.weight": shape, f"{stem}.bias": shape[:1]}
    return dict(sorted(shapes.items()))


def is_quantised(name: str, shape: Shape) -> bool:
    return name.startswith("blocks.") and name.endswith(".weight") and len(shape) == 2


def round_up(n: int, unit: int) -> int:
    return n + -n % unit


def describe(name: str, shape: Shape) -> tuple[Json, dict[str, int]]:
    """A tensor's entry without its blobs, and their sizes."""
    if not is_quantised(name, shape):
        entry: Json = {"shape": list(shape), "encoding": "raw", "dtype": "f16"}
        return entry, {"data": 2 * math.prod(shape)}
    rows, columns = round_up(shape[0], TILE), round_up(shape[1], GROUP)
    entry = {"shape": list(shape), "encoding": "symmetric-quantized", "bits": 8}
    entry |= {"group_size": GROUP, "output_tile": TILE, "rows": shape[0], "columns": shape[1]}
    entry |= {"padded_rows": rows, "padded_columns": columns}
    return entry, {"data": rows * columns, "scales": 2 * rows * columns // GROUP}


def plan_manifest(sizes: Sizes, shard_bytes: int = SHARD_BYTES) -> Json:
    """All of the manifest but the shards' digests."""
    tensors: Json = {}
    ends = [0]
    for name, shape in tensor_shapes(sizes).items():
        tensors[name], blobs = describe(name, shape)
        for key, n_bytes in blobs.items():
            if ends[-1] > 0 and round_up(ends[-1], ALIGNMENT) + n_bytes > shard_bytes:
                ends.append(0)
            offset = round_up(ends[-1], ALIGNMENT)
            tensors[name][key] = {"shard": len(ends) - 1, "offset": offset, "bytes": n_bytes}
            ends[-1] = offset + n_bytes
    return {
        "schema": "trellis-webgpu-pack",
        "version": 1,
        "stage": "litoDit",
        "upstreamRevision": "synthetic",
        "shards": [{"file": f"stage-{n:03}.bin", "bytes": end} for n, end in enumerate(ends)],
        "tensors": tensors,
    }


def draw(name: str, shape: Shape, seed: int = 0, spread: float = DEFAULT_SPREAD) -> Array:
    """A tensor as f32. A matrix keeps its input's rms, so that any number of blocks stays finite.

    Its rows and columns have log-normal gains of deviation `spread`, which detection depends on.
    """
    if name == "t_embedder.freq_bands":
        return np.asarray(2 ** np.linspace(0, 12, shape[0]), np.float32)
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    values: Array = generator.standard_normal(shape, np.float32)
    if name.endswith(".weight") and len(shape) == 2:
        rows, columns = (np.exp(spread * generator.standard_normal(n) - spread**2) for n in shape)
        values *= (rows / math.sqrt(shape[1])).astype(np.float32)[:, None]
        values *= columns.astype(np.float32)
    elif name.endswith((".weight", ".scale")):
        values = 1 + values / 8
    elif name.endswith((".bias", ".scale_shift_table")):
        values /= 8
    return values


def quantise(matrix: Array) -> tuple[Array, Array]:
    """Padded int8 [rows][columns], and f16 scales [rows][groups]."""
    padding = [(0, -matrix.shape[0] % TILE), (0, -matrix.shape[1] % GROUP)]
    padded = np.pad(np.asarray(matrix, np.float32), padding)
    groups = padded.reshape(len(padded), -1, GROUP)
    scales = (np.abs(groups).max(axis=2) / np.float32(127)).astype("<f2")
    groups /= np.where(scales > 0, scales, np.inf).astype(np.float32)[..., None]
    return np.rint(padded, out=padded).clip(-127, 127).astype(np.int8), scales


@functools.lru_cache(maxsize=8)
def data_offsets(order: str, n_rows: int, n_columns: int) -> Array:
    r, c = np.arange(n_rows)[:, None], np.arange(n_columns)
    (tile, i), (group, j) = np.divmod(r, TILE), np.divmod(c, GROUP)
    u = 1024 * (tile * (n_columns // GROUP) + group)
    v = 1024 * (group * (n_rows // TILE) + tile)
    formulas: dict[str, Callable[[], Array]] = {
        "A": lambda: r * n_columns + c,
        "B": lambda: u + 64 * i + j,
        "C": lambda: v + 64 * i + j,
        "D": lambda: u + 16 * j + i,
        "E": lambda: v + 16 * j + i,
        "F": lambda: u + 64 * (j // 4) + 4 * i + j % 4,
        "G": lambda: v + 64 * (j // 4) + 4 * i + j % 4,
        "H": lambda: c * n_rows + r,
        "I": lambda: 4 * (c // 4 * n_rows + r) + c % 4,
        "J": lambda: u + 256 * (j // 16) + 16 * i + j % 16,
        "K": lambda: u + 64 * (j // 4) + 16 * (i // 4) + 4 * (j % 4) + i % 4,
    }
    return formulas[order]()


def scale_indices(order: str, n_rows: int, n_groups: int) -> Array:
    r, group = np.arange(n_rows)[:, None], np.arange(n_groups)
    indices: dict[str, Array] = {
        "S1": r * n_groups + group,
        "S2": TILE * (r // TILE * n_groups + group) + r % TILE,
        "S3": group * n_rows + r,
    }
    return indices[order]


def scatter(values: Array, places: Array) -> bytes:
    stored = np.empty(values.size, values.dtype)
    stored[places] = values
    return stored.tobytes()


def encode(name: str, values: Array, layout: str) -> dict[str, bytes]:
    if not is_quantised(name, values.shape):
        return {"data": values.astype("<f2").tobytes()}
    data_order, scale_order, code = layout.split("-")
    q, scales = quantise(values)
    coded = q.view(np.uint8) ^ np.uint8(128 if code == "offset" else 0)
    return {
        "data": scatter(coded, data_offsets(data_order, *q.shape)),
        "scales": scatter(scales, scale_indices(scale_order, *scales.shape)),
    }


def write_pack(
    folder: Path,
    sizes: Sizes,
    layout: str = DEFAULT_LAYOUT,
    shard_bytes: int = SHARD_BYTES,
    weights: Callable[[str, Shape], Array] = draw,
) -> Json:
    """Returns the manifest, which is written last, so that a pack that has one is whole."""
    manifest = plan_manifest(sizes, shard_bytes)
    folder.mkdir(parents=True, exist_ok=True)
    content = bytearray()
    for name, entry in manifest["tensors"].items():
        for key, blob in encode(name, weights(name, tuple(entry["shape"])), layout).items():
            content += bytes(entry[key]["offset"] - len(content))
            content += blob
            shard = manifest["shards"][entry[key]["shard"]]
            if len(content) == shard["bytes"]:
                (folder / shard["file"]).write_bytes(content)
                shard["sha256"] = hashlib.sha256(content).hexdigest()
                content.clear()
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
    return manifest


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="a new or empty folder")
    counts = {**dataclasses.asdict(Sizes()), "shard_bytes": SHARD_BYTES}
    for name, default in counts.items():
        add("--" + name.replace("_", "-"), type=int, default=default, help="(%(default)s)")
    add("--layout", default=DEFAULT_LAYOUT, help="the byte layout (%(default)s)")
    add("--spread", type=float, default=DEFAULT_SPREAD, help="of the gains (%(default)s)")
    add("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in counts:
        if getattr(options, name) < 1:
            parser.error(f"--{name.replace('_', '-')} must be at least 1")
    if options.layout not in LAYOUTS:
        parser.error(f"--layout is {options.layout!r}, but must be a name like {DEFAULT_LAYOUT}")
    if options.seed < 0 or not 0 <= options.spread <= 1:
        parser.error("--seed must not be negative, and --spread must be from 0 to 1")
    if options.out.exists() and (not options.out.is_dir() or any(options.out.iterdir())):
        parser.error(f"{options.out} is in the way; name a new or empty folder")
    return options


def main() -> None:
    options = parse_arguments()
    sizes = Sizes(**{f.name: getattr(options, f.name) for f in dataclasses.fields(Sizes)})
    weights = functools.partial(draw, seed=options.seed, spread=options.spread)
    try:
        manifest = write_pack(options.out, sizes, options.layout, options.shard_bytes, weights)
    except OSError as error:
        sys.exit(f"cannot write {options.out}: {error}")
    n_bytes = sum(shard["bytes"] for shard in manifest["shards"])
    print(f"{options.out}: {len(manifest['tensors'])} tensors, {n_bytes} bytes, {options.layout}")


if __name__ == "__main__":
    main()
