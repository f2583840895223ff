"""A rank holds and reads about its own share of a quantised checkpoint, in any layout."""

import numpy as np
import pytest
from support import product
from support.quantized import WEIGHTS, decode, edited, entry, tensors_of
from support.raw_tensors import read_safetensors

TYPES = {"BF16": "<u2", "F16": "<u2", "I32": "<u4", "F32": "<u4"}
N_RANKS = 3


def enlarged(folder, name, n_rows, n_columns):
    """A fixture with its MLP's matrices repeated down and across, and its other tensors across."""
    dense = {"gate_proj": (n_rows, n_columns), "up_proj": (n_rows, n_columns)}
    dense |= {"down_proj": (n_columns, n_rows), "o_proj": (n_columns, 1)}
    tensors = {}
    for key, old in tensors_of(name).items():
        if key.endswith(("global_scale", "weight_shape")):
            continue
        values = np.frombuffer(old["data"], TYPES.get(old["dtype"], "u1")).reshape(old["shape"])
        module, part = key.split(".")[-2:]
        down, across = dense.get(module, (1, n_columns))
        if module == "experts":
            down, across = dense[part.replace("gate_", "").rpartition("_")[0]]
            times = (1, down, across, 1)[: values.ndim]
        elif part == "bias" or part == "sinks":
            times = (down,)
        elif part in ("qweight", "qzeros", "scales"):
            times = (across, down)
        else:
            times = (down, across)[2 - values.ndim :]
        if part == "g_idx":
            values = (values + (values.max() + 1) * np.arange(across, dtype="<u4")[:, None]).ravel()
        else:
            values = np.tile(values, times)
        tensors[key] = entry(old["dtype"], values)
    ffn_dim = (32 if "gpt-oss" in name else 96) * n_rows
    return edited(folder, name, tensors, hidden_size=64 * n_columns, intermediate_size=ffn_dim)


def bytes_read(folder):
    command = ("generate", folder, "--prompt-ids", "1", "--max-tokens", 1, "--tp", N_RANKS)
    return [record["read_bytes"] for record in product.run_recorded(*command, ranks=N_RANKS)[1]]


@pytest.mark.parametrize(
    "name", ["fp8-block-32", "nvfp4", "w4a16-asymmetric", "gptq-act-order", "awq", "mxfp4-gpt-oss"]
)
def test_a_rank_holds_and_reads_its_share(tmp_path, name):
    """The small model gives what a rank reads of other files, such as MPI's."""
    small = enlarged(tmp_path / "small", name, 1, 1)
    large = enlarged(tmp_path / "large", name, 24, 24)
    n_bytes = (large / WEIGHTS).stat().st_size
    shares = np.subtract(bytes_read(large), bytes_read(small)) / (n_bytes / N_RANKS)
    assert shares.min() > 0.85 and shares.max() < 1.15

    found, once = decode(large), decode(small)
    held = {key: size for key, (_, size, _) in found.items() if ".mlp." in key and "_proj" in key}
    stored = [
        len(value["data"])
        for key, value in read_safetensors(large / WEIGHTS).items()
        if ".mlp." in key and "_proj" in key
    ]
    assert sum(held.values()) < sum(stored) * 1.005
    for key in held:  # over several reads
        n_columns = len(once[key][2]) // 64 if "down_proj" in key else 64
        want = np.tile(once[key][2].reshape(-1, n_columns), (24, 24))
        assert (found[key][2] == want.ravel()).all(), key


def test_packing_reads_interleaved_experts_once(tmp_path):
    folder = enlarged(tmp_path / "m", "mxfp4-gpt-oss", 48, 32)
    [record] = product.run_recorded("pack", folder, tmp_path / "pack")[1]
    assert record["read_bytes"] < 1.15 * (folder / WEIGHTS).stat().st_size
