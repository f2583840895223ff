"""Writes small DiTs whose weights follow from a formula, and runs denoise on them."""

import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support import launch, product
from support.raw_tensors import read_arrays, read_metadata, write_arrays

sys.path.insert(0, str(launch.ROOT / "scripts"))
import synthetic_dit  # noqa: E402

Sizes = synthetic_dit.Sizes

# Heads of 72 start inside tiles, no other size is a whole number of tiles, and the last of the
# three pages has one token.
ODD = Sizes(dim=216, blocks=3, ffn_dim=200, tokens=33, latent_dim=20, cond_dim=40)
ODD_HEADS = 3

SAMPLERS = {
    "euler": ("euler", 3),
    "heun": ("heun", 3),
    "heun_2": ("heun_2", 3),
    "euler_nocfg": ("euler", 1),
}

# Relative L2 error: three times what rounding the operands alone gives on the golden cases.
TOLERANCE = {"f16": 2.1e-3, "int8": 2.9e-2}
PRECISIONS = {"f16": (), "int8": ("--quantization", "int8")}
UNSCALED = ("--latent-mean", 0, "--latent-std", 1)


def hashed_uniform(name, seed, n):
    """In (-1, 1): SplitMix64 from the name's FNV-1a hash."""
    state = 0xCBF29CE484222325
    for byte in name.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    r = np.arange(1, n + 1, dtype=np.uint64)
    r *= np.uint64(0x9E3779B97F4A7C15)
    r += np.uint64((state + seed) % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        r ^= r >> np.uint64(shift)
        r *= np.uint64(factor)
    top = r.view("<u2")[3::4]  # the last mixing step leaves these bits alone
    return (2 * top.astype(np.float32) + 1) / np.float32(65536) - 1


def formula(name, shape, seed):
    if name.endswith("freq_bands"):
        return (2 ** np.linspace(0, 12, shape[0])).astype("<f2")
    if name.endswith(".weight") and len(shape) == 2:
        base, size = 0, 2.0 ** (1 - math.ceil(math.log2(shape[1]) / 2))
    else:
        kinds = {"scale": (1.5, 0.5), "weight": (1, 0.5), "bias": (0, 0.25)}
        base, size = (kinds | {"scale_shift_table": (0, 0.5)}).get(name.split(".")[-1], (0, 1))
    return (base + size * hashed_uniform(name, seed, math.prod(shape))).astype("<f2").reshape(shape)


def formula_tensors(sizes, seed):
    shapes = synthetic_dit.tensor_shapes(sizes)
    return {name: formula(name, shape, seed) for name, shape in shapes.items()}


@dataclass(eq=False)
class Toy:
    path: Path
    n_heads: int
    tensors: dict
    cond: np.ndarray
    cond_path: str

    def words(self, output, *flags):
        inputs = ("--heads", self.n_heads, "--cond", self.cond_path, "--device", "cpu")
        return ["denoise", self.path, *inputs, "-o", output, *flags]

    def denoise(self, *flags, **options):
        """The JSON result, with "latent" added."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "latent.npy"
            return product.result(*self.words(path, *flags), **options) | {"latent": np.load(path)}


def write(folder, sizes=ODD, n_heads=ODD_HEADS, n_cond=19, seed=0):
    tensors = formula_tensors(sizes, seed)
    cond = 2 * hashed_uniform("cond", 0, n_cond * sizes.cond_dim).reshape(n_cond, -1)
    write_arrays(folder / "model.safetensors", tensors)
    np.save(folder / "cond.npy", cond)
    return Toy(folder / "model.safetensors", n_heads, tensors, cond, str(folder / "cond.npy"))


def open_golden(path, folder):
    """A golden case's model, its arrays, and the flags that start from its noise."""
    arrays, metadata = read_arrays(path), read_metadata(path)
    given = {key: int(value) for key, value in metadata.items()}
    keys = ("hidden", "blocks", "mlp", "tokens", "latent_dim", "cond_dim")
    toy = write(folder, Sizes(*(given[key] for key in keys)), given["heads"], seed=given["seed"])
    toy.cond, toy.cond_path = arrays["cond"], f"{path}:cond"
    return toy, arrays, ("--noise", f"{path}:noise", "--steps", given["steps"])


def sampler_flags(sampler):
    method, scale = SAMPLERS[sampler]
    return ("--method", method, "--cfg-scale", scale)


def relative_error(got, want):
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)
