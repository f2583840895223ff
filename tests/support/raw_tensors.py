"""Reads and writes safetensors files, as arrays or as entries of {dtype, shape, data}.

Entries are for tests that damage a file, or need a type that NumPy lacks. An array of bf16 is one
of uint16 that holds its bits.
"""

import json
import struct
from pathlib import Path

import numpy as np

ARRAY_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8", "I32": "<i4"}


def narrow(values, dtype):
    """f32 values in a type of ARRAY_TYPES. Those for bf16 are cut short, not rounded."""
    stored = values.view("<u4") >> 16 if dtype == "BF16" else values
    return stored.astype(ARRAY_TYPES[dtype])


def widen(stored):
    if stored.dtype == np.uint16:
        return (stored.astype("<u4") << 16).view("<f4")
    return stored.astype("<f4")


def _split(path):
    content = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    return json.loads(content[8:start]), content[start:]


def read_metadata(path):
    return _split(path)[0].get("__metadata__", {})


def read_safetensors(path):
    header, data = _split(path)
    return {
        name: entry | {"data": data[slice(*entry["data_offsets"])]}
        for name, entry in header.items()
        if name != "__metadata__"
    }


def write_safetensors(path, entries, **metadata):
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, entry in entries.items():
        offsets = [end, end := end + len(entry["data"])]
        header[name] = {"dtype": entry["dtype"], "shape": entry["shape"], "data_offsets": offsets}
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.writelines(entry["data"] for entry in entries.values())
    return path


def read_arrays(path):
    return {
        name: np.frombuffer(entry["data"], ARRAY_TYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in read_safetensors(path).items()
    }


def write_arrays(path, arrays, **metadata):
    names = {np.dtype(code): name for name, code in ARRAY_TYPES.items()}
    entries = {
        name: {"dtype": names[values.dtype], "shape": values.shape, "data": values.tobytes()}
        for name, values in arrays.items()
    }
    return write_safetensors(path, entries, **metadata)
