"""Writes small DiTs, reads them back through the product, and says what they should hold."""

import dataclasses
import json
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from support.launch import BUILD, ROOT, run
from support.raw_tensors import narrow, widen

sys.path.append(str(ROOT / "scripts"))
import synthetic_dit as dit  # noqa: E402

# Every size ends inside a tile or a group. SMALL is wide enough for the layouts to differ.
TINY = dit.Sizes(dim=24, blocks=2, ffn_dim=72, tokens=21, latent_dim=4, cond_dim=12, freqs=2)
SMALL = dit.Sizes(dim=184, blocks=1, ffn_dim=200, tokens=21, latent_dim=4, cond_dim=12, freqs=2)


def formula(name, shape):
    """Exact in every float type. The committed packs hold these values, so it is fixed.

    They are write_pack(folder, TINY, "E-S3-signed", 16384, formula), and what `pack` makes of that
    with --heads 2.
    """
    i = np.arange(np.prod(shape))
    values = ((zlib.crc32(name.encode()) + 7 * i * i + i // 5) % 251 - 125) / 512
    return values.astype("<f4").reshape(shape)


def tensors_of(sizes, weights=dit.draw, dtype="F32"):
    return {name: narrow(weights(name, s), dtype) for name, s in dit.tensor_shapes(sizes).items()}


def expected(tensors, bits, all_f16=False):
    """The values that a reader should give for these stored ones."""
    values = {}
    for name, stored in tensors.items():
        is_matrix = stored.ndim == 2 and not name.endswith("table")
        if bits == 8 and dit.is_quantised(name, stored.shape):
            q, scales = dit.quantise(widen(stored))
            values[name] = (q * widen(scales).repeat(64, axis=1))[tuple(map(slice, stored.shape))]
        elif stored.dtype == np.float32 and (is_matrix or all_f16):
            values[name] = widen(stored.astype("<f2"))
        else:
            values[name] = widen(stored)
    return values


def probe(model, bits=16, heads=0, layout="auto"):
    """The finished process, and the values that it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "values"
        done = run([BUILD / "tests/dit_source_probe_dit", model, out, bits, heads, layout])
        return done, np.fromfile(out, "<f4") if done.returncode == 0 else None


def read(model, **options):
    done, values = probe(model, **options)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    parts = np.split(values, np.cumsum(list(found["tensors"].values()))[:-1])
    return found | {"values": dict(zip(found["tensors"], parts, strict=True)), "log": done.stderr}


def refusal(model, **options):
    done, _ = probe(model, **options)
    assert done.returncode == 2, done.stderr
    return done.stderr.splitlines()[-1]


def assert_holds(found, sizes, values):
    assert found["sizes"] == dataclasses.asdict(sizes)
    assert found["values"].keys() == values.keys()
    for name, want in values.items():
        assert np.array_equal(found["values"][name], want.ravel()), name
