"""The tiny checkpoints that scripts/make_quantized_fixtures.py made with outside libraries."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from support import families, launch
from support.raw_tensors import read_safetensors, write_safetensors

FOLDER = families.FOLDER.with_name("quantized")
NAMES = sorted(path.name for path in FOLDER.iterdir())
PROBE = launch.BUILD / "tests" / "shard_checkpoint_probe_decode"
WEIGHTS = "model.safetensors"


def decode(model):
    """For each matrix, its format's name, its bytes in memory, and its weights as a flat array."""
    with tempfile.TemporaryDirectory() as folder:
        done = launch.run([PROBE, model, folder])
        assert done.returncode == 0, done.stdout + done.stderr
        lines = [line.split("\t") for line in done.stdout.splitlines() if ".weight\t" in line]
        return {
            name: (form, int(n_bytes), np.fromfile(Path(folder) / name, "<f4"))
            for name, form, n_bytes in lines
        }


def entry(dtype, array):
    return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


def tensors_of(name):
    return read_safetensors(FOLDER / name / WEIGHTS)


def scheme_of(name):
    return json.loads((FOLDER / name / "config.json").read_text())["quantization_config"]


def edited(folder, name, tensors=None, **settings):
    """A copy of a fixture with other settings and tensors. A tensor of None is removed."""
    shutil.copytree(FOLDER / name, folder)
    kept = {key: value for key, value in (tensors_of(name) | (tensors or {})).items() if value}
    write_safetensors(folder / WEIGHTS, kept)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder
