"""A safetensors file as names to {dtype, shape, data}, for tests that edit one."""

import json
import struct


def read_safetensors(path):
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    return {
        name: entry | {"data": data[start:][slice(*entry["data_offsets"])]}
        for name, entry in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }


def write_safetensors(path, tensors):
    header, data = {}, b""
    for name, entry in tensors.items():
        offsets = [len(data), len(data) + len(entry["data"])]
        header[name] = {"dtype": entry["dtype"], "shape": entry["shape"], "data_offsets": offsets}
        data += entry["data"]
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
