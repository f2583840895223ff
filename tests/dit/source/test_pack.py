"""A DiT in safetensors and in both kinds of pack, and `pack` and `verify` on those."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from dit_weights import (
    SMALL,
    TINY,
    assert_holds,
    dit,
    expected,
    formula,
    read,
    refusal,
    tensors_of,
)
from support import launch, product
from support.product import assert_names
from support.raw_tensors import write_arrays

FIXTURES = launch.ROOT / "tests/fixtures"
WEBGPU, OWN, LAYOUT = FIXTURES / "webgpu-pack-v1", FIXTURES / "pack-v1-dit", "E-S3-signed"
DOWN = "blocks.1.mlp.w2.weight"


def command_refusal(*arguments):
    done = launch.run([product.BINARY, *arguments])
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    return done.stderr.splitlines()[-1]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_version_1_packs_decode_to_the_formula():
    values = expected(tensors_of(TINY, formula), 8)
    assert_holds(read(WEBGPU, heads=2, layout=LAYOUT), TINY, values)
    assert_holds(read(OWN / "manifest.json"), TINY, values)


def test_the_same_model_gives_the_same_pack(tmp_path):
    product.run("pack", WEBGPU, tmp_path / "p", "--heads", 2, "--layout", LAYOUT)
    want = contents(OWN)
    want["manifest.json"] = want["manifest.json"].replace(b'"version": 1', b'"version": 3')
    assert contents(tmp_path / "p") == want


@pytest.mark.parametrize(("dtype", "bits"), [("F32", 16), ("F32", 8), ("F16", 8), ("BF16", 16)])
def test_safetensors_and_their_pack_give_the_same_tiles(tmp_path, dtype, bits):
    tensors = tensors_of(TINY, dtype=dtype)
    model = write_arrays(tmp_path / "w.safetensors", tensors, heads="3")
    found = read(model, bits=bits)
    assert_holds(found, TINY, expected(tensors, bits))
    assert ("narrowed to f16" in found["log"]) == (dtype == "F32")
    assert (found["heads"], found["half_type"]) == (3, "bf16" if dtype == "BF16" else "f16")

    product.run("pack", model, tmp_path / "p", "--bits", bits)
    packed = read(tmp_path / "p")
    assert_holds(packed, TINY, expected(tensors, bits))
    assert all(packed[key] == found[key] for key in ("tiles", "heads", "half_type"))
    if dtype != "F32":
        assert read(tmp_path / "p", bits=8)["tiles"] == read(model, bits=8)["tiles"]


def test_conversion_keeps_every_tile_and_records_the_layout(tmp_path):
    source, out = tmp_path / "webgpu", tmp_path / "p"
    manifest = dit.write_pack(source, SMALL, "I-S2-offset", 200_000)
    assert product.result("verify", source) == {
        "ok": True,
        "pack": str(source),
        "tensors": len(manifest["tensors"]),
        "shards": len(manifest["shards"]),
        "bytes": sum(shard["bytes"] for shard in manifest["shards"]),
        "layout": "I-S2-offset",
    }
    written = product.result("pack", source, out, "--heads", 2, "--shard-mb", 1)
    assert written["layout"] == "I-S2-offset" and written["shards"] == 2
    assert json.loads((out / "manifest.json").read_text())["source_layout"] == "I-S2-offset"
    assert "layout" not in product.result("verify", out)
    assert read(out)["tiles"] == read(source, heads=2)["tiles"]


def test_an_undecided_pack_is_whole_but_is_not_converted(tmp_path):
    done = product.run("verify", WEBGPU, "--json")
    assert "undecided" in done.stderr and "layout" not in json.loads(done.stdout)
    assert_names(command_refusal("pack", WEBGPU, tmp_path / "p", "--heads", 2), "undecided")
    assert list(tmp_path.iterdir()) == []


def test_a_webgpu_pack_is_never_overwritten(tmp_path):
    out = shutil.copytree(WEBGPU, tmp_path / "p")
    assert_names(command_refusal("pack", OWN, out, "--overwrite"), "not ours to replace")
    assert contents(out) == contents(WEBGPU)


def test_verify_names_an_altered_shard(tmp_path):
    shard = shutil.copytree(WEBGPU, tmp_path / "p") / "stage-002.bin"
    shard.write_bytes(shard.read_bytes()[::-1])
    assert_names(command_refusal("verify", shard.parent), shard, "SHA-256")


def test_flags_and_commands_that_do_not_suit_the_model_are_refused(tmp_path):
    out = tmp_path / "p"
    model = write_arrays(tmp_path / "w.safetensors", tensors_of(TINY))
    assert_names(command_refusal("pack", OWN, out, "--bits", 16), "int8 already")
    assert_names(command_refusal("pack", OWN, out, "--layout", LAYOUT), "--layout", "webgpu")
    assert_names(command_refusal("pack", "builtin", out, "--heads", 2), "--heads", "builtin")
    assert_names(command_refusal("verify", model), "not a pack")
    assert_names(command_refusal("tokenize", model, "--prompt", "a"), "use `denoise`")


def test_heads_come_from_the_flag_or_the_file_and_are_never_guessed(tmp_path):
    tensors, path = tensors_of(dataclasses.replace(TINY, dim=48)), tmp_path / "w.safetensors"
    assert_names(refusal(write_arrays(path, tensors)), "width of 48", "--heads")
    assert read(write_arrays(path, tensors, heads="4"))["heads"] == 4
    overridden = read(path, heads=6)
    assert overridden["heads"] == 6 and "overrides the 4 heads" in overridden["log"]
    assert_names(refusal(path, heads=5), "width of 48", "5 heads", "--heads")
    assert_names(refusal(write_arrays(path, tensors, heads="4x")), '"4x"', "--heads")
    assert read(path, heads=6)["heads"] == 6


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        (DOWN, None, ["is missing"]),
        ("ema.decay", np.ones(1, "f2"), ["has no place"]),
        ("blocks.5000.x", np.ones(1, "f2"), ["limit of 4096 blocks"]),
        (DOWN, np.ones((72, 24), "f2"), ["[72, 24]", "[24, 72]"]),
        ("pos_mtx", np.ones((1, 21, 24), "f2"), ["3 dimensions"]),
        (DOWN, np.ones((24, 72), "f8"), ["F64"]),
        (DOWN, np.ones((24, 72), "u2"), ["mixes", "bf16"]),
        (DOWN, np.full((24, 72), np.nan, "f2"), ["NaN"]),
        ("blocks.1.scale_shift_table", np.full((6, 24), np.inf, "f2"), ["infinity"]),
    ],
)
def test_faulty_tensors_are_refused_by_name(tmp_path, name, values, words):
    tensors = tensors_of(TINY, dtype="F16") | {name: values}
    tensors = {key: stored for key, stored in tensors.items() if stored is not None}
    path = write_arrays(tmp_path / "w.safetensors", tensors, heads="2")
    assert_names(refusal(path), path, name, *words)


@pytest.mark.parametrize(("dtype", "bits"), [("F32", 16), ("BF16", 8)])
def test_a_matrix_that_underflows_f16_is_refused(tmp_path, dtype, bits):
    def small_but_for(n_rows):
        def weights(name, shape):
            values = formula(name, shape)
            values[: len(values) - n_rows] *= 2.0**-18 if name == DOWN else 1
            return values

        tensors = tensors_of(TINY, weights, dtype)
        return write_arrays(tmp_path / "w.safetensors", tensors, heads="2")

    assert_names(refusal(small_but_for(0), bits=bits), DOWN, "underflow")
    last_row = read(small_but_for(1), bits=bits)["values"][DOWN][-TINY.ffn_dim :]
    assert np.allclose(last_row, formula(DOWN, (TINY.dim, TINY.ffn_dim))[-1], atol=0.002)
