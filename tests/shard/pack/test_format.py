"""A second reader and quantiser, in NumPy, that follow docs/reference/pack-format.md."""

import hashlib
import json

import numpy as np
import pytest
from support.launch import BUILD, run
from support.raw_tensors import narrow, widen, write_arrays

DIM, FFN, VOCAB, SHARD_BYTES = 136, 75, 301, 40000
LAYER = "model.layers.0."
SHAPES = {
    "model.embed_tokens": (VOCAB, DIM),
    LAYER + "input_layernorm": (DIM,),
    LAYER + "self_attn.q_proj": (DIM, DIM),
    LAYER + "self_attn.k_proj": (DIM // 2, DIM),
    LAYER + "self_attn.v_proj": (DIM // 2, DIM),
    LAYER + "self_attn.o_proj": (DIM, DIM),
    LAYER + "post_attention_layernorm": (DIM,),
    LAYER + "mlp.gate_proj": (FFN, DIM),
    LAYER + "mlp.up_proj": (FFN, DIM),
    LAYER + "mlp.down_proj": (DIM, FFN),
    "model.norm": (DIM,),
    "lm_head": (VOCAB, DIM),
}
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "hidden_size": DIM,
    "intermediate_size": FFN,
    "vocab_size": VOCAB,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}


def draw(generator, shape):
    """Rows of every size, down to those whose scale is subnormal or 0, and a row of ties."""
    values = generator.standard_normal(shape)
    if len(shape) == 2:
        values *= 10 ** generator.uniform(-8, 1.5, (shape[0], 1))
        values[0] = 0
        values[1, :64] = [127, *np.arange(-31, 32) + 0.5]
    return values.astype("<f4")


def write_checkpoint(folder, dtype):
    generator = np.random.default_rng(1)
    tensors = {
        f"{name}.weight": narrow(draw(generator, s), dtype.upper()) for name, s in SHAPES.items()
    }
    write_arrays(folder / "model.safetensors", dict(sorted(tensors.items())))
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return tensors


def quantise(matrix):
    groups = matrix.reshape(len(matrix), -1, 64)
    scales = (np.abs(groups).max(axis=2) / np.float32(127)).astype("<f2")
    clips = np.abs(groups).max(axis=2) > np.float32(127.5) * scales.astype("<f4")
    scales = (scales.view("<u2") + clips).view("<f2")
    wide = scales.astype("<f4")[..., None]
    q = np.rint(np.divide(groups, wide, out=np.zeros_like(groups), where=wide > 0))
    return (q.clip(-127, 127) + 128).astype("u1").reshape(matrix.shape), scales


def tiles_of(matrix, word_bytes):
    words = matrix.view("u1").reshape(len(matrix) // 16, 16, -1, word_bytes)
    return [tile.tobytes() for tile in words.transpose(0, 2, 1, 3)]


def expected_blobs(stored, bits):
    if stored.ndim == 1:
        return {"data": stored.tobytes()}
    padded = np.pad(stored, [(0, -stored.shape[0] % 16), (0, -stored.shape[1] % 64)])
    if bits == 8:
        q, scales = quantise(widen(padded))
        parts = {"data": tiles_of(q, 4), "scales": tiles_of(scales, 2)}
    else:
        parts = {"data": tiles_of(padded.astype("<f2") if padded.itemsize == 4 else padded, 4)}
    parts["digests"] = [
        hashlib.sha256(b"".join(tile)).digest() for tile in zip(*parts.values(), strict=True)
    ]
    return {key: b"".join(tiles) for key, tiles in parts.items()}


def read_listed(folder, entry):
    content = (folder / entry["file"]).read_bytes()
    assert (len(content), hashlib.sha256(content).hexdigest()) == (entry["bytes"], entry["sha256"])
    return content


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_a_pack_holds_the_documented_bytes(tmp_path, dtype, bits):
    tensors, out = write_checkpoint(tmp_path, dtype), tmp_path / "pack"
    result = run([BUILD / "tests/shard_pack_probe_pack", tmp_path, out, bits, SHARD_BYTES])
    assert result.returncode == 0, result.stdout
    assert result.stderr.count("narrowed to f16") == (dtype == "f32" and bits == 16)

    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest["half_type"] == ("bf16" if dtype == "bf16" else "f16")
    assert [json.loads(read_listed(out, entry)) for entry in manifest["files"]] == [CONFIG]
    assert list(manifest["tensors"]) == list(tensors)
    shards = [b""] * len(manifest["shards"])
    for name, entry in manifest["tensors"].items():
        blobs, shard = expected_blobs(tensors[name], bits), entry["data"]["shard"]
        first_in_shard = not shards[shard]
        for key, content in blobs.items():
            shards[shard] += bytes(-len(shards[shard]) % 256)
            offset = len(shards[shard])
            assert entry[key] == {"shard": shard, "offset": offset, "bytes": len(content)}
            shards[shard] += content
        assert first_in_shard or len(shards[shard]) <= SHARD_BYTES
        described = hashlib.sha256(blobs.get("digests", blobs["data"])).hexdigest()
        assert entry["digests_sha256" if "digests" in blobs else "sha256"] == described
    assert [read_listed(out, entry) for entry in manifest["shards"]] == shards
