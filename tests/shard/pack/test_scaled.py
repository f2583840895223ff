"""Packs of quantised checkpoints, with a second reader that follows pack-format.md."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from support import launch, product, toy_llama
from support.raw_tensors import widen

FIXTURES = launch.ROOT / "tests" / "fixtures"
QUANTIZED = FIXTURES / "quantized"
PROMPT = json.loads((FIXTURES / "families" / "prompt.json").read_text())
BYTE = np.arange(256)
E2M1 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel().astype("<f4")
E4M3 = np.ldexp(BYTE % 8 + 8 * (BYTE % 128 >= 8), np.maximum(BYTE % 128 // 8, 1) - 10)
E4M3 = np.where(BYTE < 128, E4M3, -E4M3).astype("<f4")
SCALES = {
    "f32": ("<f4", widen),
    "f16": ("<f2", widen),
    "bf16": ("<u2", widen),
    "fp8": ("u1", E4M3.take),
    "e8m0": ("u1", lambda codes: np.ldexp(np.float32(1), codes.astype("i4") - 127)),
}


def manifest_of(pack):
    return json.loads((pack / "manifest.json").read_text())


def blob(pack, entry, key):
    content = (pack / f"stage-{entry[key]['shard']:03}.bin").read_bytes()
    return np.frombuffer(content, "u1", entry[key]["bytes"], entry[key]["offset"])


def decode(pack, entry):
    if "bits" in entry:  # a checkpoint's format may happen to be our own
        own = {"scale_dtype": "f16", "scale_columns": 64, "scale_rows": 1, "factor": "none"}
        entry = entry | own | {"dtype": f"int{entry['bits']}", "zero_points": False}
    n_tiles, width = entry["padded_rows"] // 16, entry["padded_columns"]
    is_narrow, group = entry["dtype"][-1] == "4", entry["scale_columns"] or width
    n_groups, (stored_type, to_f32) = -(-width // group), SCALES[entry["scale_dtype"]]

    codes = blob(pack, entry, "data").reshape(n_tiles, -1, 16, 4).transpose(0, 2, 1, 3)
    if is_narrow:
        codes = codes.reshape(n_tiles, 16, -1, 32)
        codes = np.concatenate([codes & 15, codes >> 4], axis=3)
    codes = codes.reshape(n_tiles, 16, width)

    def spread(by_group):
        by_row = by_group.reshape(n_tiles, n_groups, -1).transpose(0, 2, 1)
        return by_row.repeat(group, axis=2)[:, :, :width]

    rest = blob(pack, entry, "scales").reshape(n_tiles, -1)
    size = n_groups * 16 // entry["scale_rows"] * np.dtype(stored_type).itemsize
    scales = spread(to_f32(rest[:, :size].copy().view(stored_type)))
    rest = rest[:, size + -size % 16 :]
    zeros = 8 if is_narrow else 128
    if entry["zero_points"]:
        size = n_groups * (8 if is_narrow else 16)
        zeros, rest = rest[:, :size].reshape(n_tiles, n_groups, -1), rest[:, size + -size % 16 :]
        zeros = spread(np.concatenate([zeros & 15, zeros >> 4], axis=2) if is_narrow else zeros)
    if entry["factor"] != "none":
        factor = rest[:, :4].copy().view("<f4")[:, :, None]
        scales = scales / factor if entry["factor"] == "divides" else scales * factor

    table = {"fp4": E2M1, "fp8": E4M3}.get(entry["dtype"])
    values = codes.astype("<f4") - zeros if table is None else table[codes]
    matrix = (values * scales).reshape(-1, width)[: entry["rows"], : entry["columns"]]
    if "column_order" in entry:
        matrix = matrix[:, blob(pack, entry, "column_order").view("<i4").argsort()]
    return matrix


def logits(model, *flags, **options):
    return product.generate(model, PROMPT, *flags, **options)["logits"]


def assert_holds(pack, checkpoint):
    """Each matrix has the values that the checkpoint's own library gave it."""
    entries = manifest_of(pack)["tensors"]
    for name, want in json.loads((checkpoint / "decoded.json").read_text()).items():
        matrix = decode(pack, entries[name]) + np.float32(0)
        assert hashlib.sha256(matrix.astype("<f4").tobytes()).hexdigest() == want, name


@pytest.mark.parametrize("name", sorted(path.name for path in QUANTIZED.iterdir()))
def test_a_pack_holds_its_checkpoint_as_stored(tmp_path, name):
    product.run("pack", QUANTIZED / name, tmp_path)
    assert_holds(tmp_path, QUANTIZED / name)
    product.assert_same_bits(logits(tmp_path), logits(QUANTIZED / name))


@pytest.mark.parametrize("name", ["mixed", "gptq-act-order"])
def test_the_released_packs_keep_their_meaning(tmp_path, name):
    pack = FIXTURES / f"pack-v3-{name}"
    product.run("verify", pack)
    assert_holds(pack, QUANTIZED / name)
    product.assert_same_bits(logits(pack, ranks=3), logits(QUANTIZED / name))
    product.run("pack", pack, tmp_path)
    assert manifest_of(tmp_path)["shards"] == manifest_of(pack)["shards"]


@pytest.mark.parametrize(("bits", "name"), [(16, "bf16"), (8, "int8")])
def test_bits_convert_a_checkpoint_but_not_its_pack(tmp_path, bits, name):
    checkpoint = QUANTIZED / "mixed"
    product.run("pack", checkpoint, tmp_path / "a", "--bits", bits)
    assert product.result("plan", tmp_path / "a")["weights"] == name
    got, want = logits(tmp_path / "a")[-1], np.load(checkpoint / "logits.npy")[-1]
    assert np.linalg.norm(got - want) < 0.1 * np.linalg.norm(want)
    message = product.refusal("pack", FIXTURES / "pack-v3-mixed", tmp_path / "b", "--bits", bits)
    product.assert_names(message, "already")


def test_a_pack_does_not_grow_and_each_rank_reads_its_share(tmp_path):
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "head_dim": 128, "vocab_size": 64}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 8}
    scheme = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": False, "desc_act": True}
    folder = toy_llama.write_config(tmp_path, quantization_config=scheme, **sizes).folder
    pack = tmp_path / "pack"
    size = product.result("pack", folder, pack, "--load-format", "dummy")["bytes"]
    n_weights = 2 * (4 * 1024 * 1024 + 3 * 1024 * 4096)
    assert size == pytest.approx(n_weights * (4 + 20 / 128) / 8 + 2 * 2 * 64 * 1024, rel=0.015)

    def most_read(*model):
        flags = ("--prompt-ids", 1, "--max-tokens", 1, "--tp", 2)
        _, records = product.run_recorded("generate", *model, *flags, ranks=2)
        return max(record["read_bytes"] for record in records)

    assert 0.45 < (most_read(pack) - most_read(pack, "--load-format", "dummy")) / size < 0.55


class Forgery:
    """A copy of a released pack, whose digests follow any change to one of its matrices."""

    def __init__(self, folder, pack, name):
        self.pack = shutil.copytree(FIXTURES / f"pack-v3-{pack}", folder / "pack")
        self.manifest = manifest_of(self.pack)
        self.entry = self.manifest["tensors"][name]

    def write(self, key, offset, content):
        with open(self.pack / "stage-000.bin", "r+b") as file:
            file.seek(self.entry[key]["offset"] + offset)
            file.write(content)

    def seal(self):
        def digest_of(key):
            return hashlib.sha256(blob(self.pack, self.entry, key)).hexdigest()

        n_tiles = self.entry["padded_rows"] // 16
        parts = [
            blob(self.pack, self.entry, key).reshape(n_tiles, -1) for key in ("data", "scales")
        ]
        self.write("digests", 0, b"".join(hashlib.sha256(t).digest() for t in np.hstack(parts)))
        for key in {"digests", "column_order"} & set(self.entry):
            self.entry[f"{key}_sha256"] = digest_of(key)

    def assert_refused(self, *words):
        (self.pack / "manifest.json").write_text(json.dumps(self.manifest))
        product.assert_names(product.refusal("verify", self.pack), *words)
        product.assert_names(product.refusal("generate", self.pack, "--prompt-ids", 1), *words)


DOWN, UP = "model.layers.0.mlp.down_proj.weight", "model.layers.0.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"dtype": "bf16"}, ['"dtype" is "bf16"']),
        ({"scale_dtype": "int8"}, ["scale for every"]),
        ({"scale_rows": 128}, ['"scale_rows" is 128']),
        ({"scale_columns": 48}, ["power of two"]),
        ({"factor": "none"}, ["scales", '"bytes"']),
        ({"zero_points": True}, ["zero points"]),
        ({"factor": "adds"}, ['"adds"']),
        ({"factor": "multiplies"}, ["gate_proj", "another kind"]),
    ],
)
def test_a_false_format_is_named(tmp_path, change, words):
    forgery = Forgery(tmp_path, "mixed", UP)
    forgery.entry |= change
    forgery.assert_refused(UP, *words)


def test_version_2_has_no_scaled_matrices(tmp_path):
    forgery = Forgery(tmp_path, "mixed", UP)
    forgery.manifest["version"] = 2
    forgery.assert_refused('"scaled" is not known')


@pytest.mark.parametrize(
    ("pack", "name", "key", "offset", "content", "words"),
    [
        ("mixed", UP, "scales", 3, b"\x7f", ["row 3", "scale that is not finite"]),
        ("mixed", UP, "scales", 64, bytes(4), ["divide"]),
        ("mixed", "lm_head.weight", "data", 8, b"\xff", ["row 2", "NaN"]),
        ("gptq-act-order", DOWN, "column_order", 0, b"\xff" * 4, ["has -1 at place 0"]),
        ("gptq-act-order", DOWN, "column_order", 4, b"\x60\0\0\0", ["has 96 at place 1"]),
        ("gptq-act-order", DOWN, "column_order", 0, bytes(8), ["has 0 at place 1"]),
    ],
)
def test_damage_is_named_with_or_without_true_digests(
    tmp_path, pack, name, key, offset, content, words
):
    forgery = Forgery(tmp_path, pack, name)
    forgery.write(key, offset, content)
    forgery.assert_refused(name, "SHA-256")
    forgery.seal()
    forgery.assert_refused(name, *words)


def test_a_product_has_one_column_order(tmp_path):
    forgery = Forgery(tmp_path, "gptq-act-order", UP)
    order = blob(forgery.pack, forgery.entry, "column_order").view("<i4")
    forgery.write("column_order", 0, order[::-1].tobytes())
    forgery.seal()
    forgery.assert_refused(UP, "column order", "gate_proj")
