"""PyTorch and fp8 checkpoints give the bits of their safetensors twins, or a refusal by name.

scripts/make_file_fixtures.py wrote the files.
"""

import json
import pickle
import shutil
import struct
import zipfile

import numpy as np
import pytest
from support import launch, product, quantized, toy_llama
from support.raw_tensors import read_safetensors, write_safetensors

FILES = launch.ROOT / "tests" / "fixtures" / "files"
PROMPT = list(range(35))
UP = "model.layers.0.mlp.up_proj.weight"
GATE = UP.replace("up_proj", "gate_proj")
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def compressed(**weights):
    group = {"weights": {"type": "float", "num_bits": 8, "symmetric": True} | weights}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


FP8 = {"quant_method": "fp8", "activation_scheme": "static"}
BLOCKS = FP8 | {"fmt": "e4m3", "weight_block_size": [12, 16]}


def model(parent, file, scheme=None):
    folder = parent / file
    folder.mkdir()
    config = json.loads((FILES / "config.json").read_text()) | {"quantization_config": scheme}
    (folder / "config.json").write_text(json.dumps(config))
    name = "pytorch_model.bin" if file.endswith(".bin") else "model.safetensors"
    shutil.copy(FILES / file, folder / name)
    return folder


def logits(folder, *flags, **options):
    return product.generate(folder, PROMPT, *flags, **options)["logits"]


def refusal(folder):
    done = launch.run([product.BINARY, "pack", folder, folder / "pack"])
    assert done.returncode == 2 and not (folder / "pack").exists(), done.stderr
    return done.stderr


def packed(folder, bits=16):
    """Every byte of the weights, as the kernels would get them."""
    product.run("pack", folder, folder / "pack", "--overwrite", "--bits", bits)
    shards = [path.read_bytes() for path in sorted(folder.glob("pack/stage-*.bin"))]
    assert shards
    return shards


def assert_rounds_to(folder, twin, up_format, precision):
    """The twin has the products in 16 bits, as have blocks of fp8 that tiles cannot hold."""
    got, want = quantized.decode(folder), quantized.decode(twin)
    assert got[UP][0] == up_format
    for name, (form, _, values) in got.items():
        np.testing.assert_allclose(want[name][2], values, precision * (form == "fp8"), 2**-25)


def rezip(path, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as old:
        members = {name: change(name, old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in members.items():
            if data is not None:
                with new.open(name, "w", force_zip64=True) as member:
                    member.write(data)


@pytest.mark.parametrize("file", ["plain.bin", "views.bin", "old.bin"])
def test_each_form_of_torch_save_holds_the_same_weights(tmp_path, file):
    assert packed(model(tmp_path, file)) == packed(model(tmp_path, "plain.safetensors"))


def test_an_archive_from_another_zip_writer(tmp_path):
    folder = model(tmp_path, "views.bin")
    rezip(folder / "pytorch_model.bin")
    assert packed(folder) == packed(model(tmp_path, "plain.safetensors"))


def test_pytorch_shards_of_two_types(tmp_path):
    folder, twin = model(tmp_path, "half-1.bin"), model(tmp_path, "half.safetensors")
    (folder / "pytorch_model.bin").unlink()
    homes = {}
    for file in ["half-1.bin", "half-2.bin"]:
        data = shutil.copy(FILES / file, folder / file).read_bytes()
        homes |= {
            n: file for n in read_safetensors(twin / "model.safetensors") if n.encode() in data
        }
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": homes}))
    product.assert_same_bits(logits(folder), logits(twin))


def test_safetensors_wins_over_pytorch(tmp_path):
    folder = model(tmp_path, "plain.safetensors")
    want = packed(folder)
    (folder / "pytorch_model.bin").write_bytes(POINTER)
    assert packed(folder) == want


@pytest.mark.parametrize(
    "file, scheme, twin",
    [("views.bin", None, "plain"), ("fp8-block.bin", BLOCKS, "fp8-block-meant")],
)
def test_ranks_read_their_own_rows(tmp_path, file, scheme, twin):
    want = logits(model(tmp_path, f"{twin}.safetensors"))
    product.assert_same_bits(logits(model(tmp_path, file, scheme), ranks=3), want)


@pytest.mark.parametrize(
    "kind, scheme",
    [
        ("tensor", FP8),
        ("tensor", compressed(strategy="tensor")),
        ("tensor", {"quant_method": "modelopt", "quant_algo": "FP8"}),
        ("channel", compressed(strategy="channel")),
        ("channel", {"quant_method": "fbgemm_fp8"}),
        ("block", BLOCKS),
        ("block", compressed(strategy="block", block_structure=[12, 16])),
    ],
)
def test_fp8_becomes_what_torch_makes_of_it(tmp_path, kind, scheme):
    folder = model(tmp_path, f"fp8-{kind}.safetensors", scheme)
    twin = model(tmp_path, f"fp8-{kind}-meant.safetensors")
    assert_rounds_to(folder, twin, "bf16" if kind == "block" else "fp8", 2**-8)
    assert packed(folder, bits=8) == packed(twin, bits=8)
    log = product.run("pack", folder, tmp_path / "again", "--bits", 8).stderr
    assert "7 quantised matrices" in log


@pytest.mark.parametrize(
    "scheme, block", [(BLOCKS, (12, 16)), (BLOCKS, (1, 84)), (FP8, (128, 128))]
)
def test_fp8_beside_f16_across_reads_and_files(tmp_path, scheme, block):
    """The scales lie in another file, and the matrix takes several reads."""
    sizes = {"num_hidden_layers": 1, "intermediate_size": 7000, "torch_dtype": "float16"}
    toy, rng = toy_llama.write(tmp_path / "twin", **sizes), np.random.default_rng(0)
    codes = rng.integers(8, 0x78, (7000, 84), "u1")
    scales = rng.uniform(1e-4, 1e-3, (-(-7000 // block[0]), -(-84 // block[1]))).astype("<f4")
    spread = scales.repeat(block[0], 0).repeat(block[1], 1)[:7000, :84]
    values = np.ldexp(8 + codes % 8, codes.astype(int) // 8 - 10).astype("<f4") * spread
    path = toy.folder / "model.safetensors"
    toy_llama.write_safetensors(path, toy.tensors | {UP: values, GATE: values}, "float16")

    folder = toy_llama.write_config(tmp_path / "fp8", quantization_config=scheme, **sizes).folder
    fp8 = {"dtype": "F8_E4M3", "shape": codes.shape, "data": codes.tobytes()}
    write_safetensors(folder / "a.safetensors", read_safetensors(path) | {UP: fp8, GATE: fp8})
    scales = scales.ravel() if block[0] == 1 else scales
    apart = {f"{UP}_scale": scales, f"{GATE}_scale": scales}
    toy_llama.write_safetensors(folder / "b.safetensors", apart, "float32")
    homes = dict.fromkeys(toy.tensors, "a.safetensors") | dict.fromkeys(apart, "b.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    assert_rounds_to(folder, toy.folder, "f16" if block[1] == 16 else "fp8", 2**-11)
    assert packed(folder, bits=8) == packed(toy.folder, bits=8)


@pytest.mark.parametrize(
    "scheme, words",
    [
        ({"load_in_4bit": True}, ["load_in_4bit"]),
        (FP8 | {"fmt": "e5m2"}, ["e5m2"]),
        (compressed(type="int"), ["compressed-tensors", "format"]),
        (compressed(strategy="group"), ["group_size"]),
        (compressed(strategy="tensor", symmetric=False), ["symmetric"]),
        (FP8 | {"weight_block_size": [0, 16]}, ["weight_block_size"]),
        (FP8 | {"weight_block_size": [128, 128]}, ["weight_scale_inv", "shape"]),
        (FP8, ["weight_scale_inv", "shape"]),
        (None, ["is fp8", "quantization_config"]),
    ],
)
def test_other_schemes_are_named(tmp_path, scheme, words):
    product.assert_names(refusal(model(tmp_path, "fp8-block.safetensors", scheme)), *words)


@pytest.mark.parametrize(
    "name, change, word",
    [
        (f"{UP}_scale", None, "no weight_scale"),
        (f"{UP}_scale", {"data": struct.pack("<f", -1)}, "holds -1"),
        (f"{UP}_scale", {"data": struct.pack("<f", float("nan"))}, "nan"),
        (f"{UP}_scale", {"dtype": "I32"}, "I32"),
        (f"{UP}_scale_inv", {}, "keep one"),
        (f"{UP}_zero_point", {}, "no use"),
        ("score.weight", {}, "classifier"),
        ("lm_head.weight_scale", {}, "no use"),
        (UP, {"dtype": "F8_E5M2"}, "F8_E5M2"),
        (UP, {"data": b"\x7f" * 960}, "NaN"),
    ],
)
def test_doubtful_fp8_tensors_are_named(tmp_path, name, change, word):
    path = model(tmp_path, "fp8-tensor.safetensors", FP8) / "model.safetensors"
    tensors = read_safetensors(path)
    old = tensors.pop(name, tensors[f"{UP}_scale"])
    write_safetensors(path, tensors if change is None else tensors | {name: old | change})
    product.assert_names(refusal(path.parent), name.removesuffix("_scale"), word)


@pytest.mark.parametrize(
    "file, words",
    [
        ("module.bin", ["torch.nn.modules.linear.Identity"]),
        ("training.bin", ["epoch", "not a tensor"]),
        ("negated.bin", ["model.norm.weight", "negated"]),
    ],
)
def test_other_things_that_torch_saves(tmp_path, file, words):
    product.assert_names(refusal(model(tmp_path, file)), "pytorch_model.bin", *words)


@pytest.mark.parametrize(
    "member, data, word",
    [
        ("data.pkl", pickle.dumps(print, 2), "print"),
        ("data.pkl", pickle.dumps(print, 4), "builtins.print"),
        ("data.pkl", pickle.dumps([], 2), "no dictionary"),
        ("data.pkl", pickle.dumps({1}, 4), "opcode 0x8F"),
        ("data.pkl", b"(" * 65, "64 deep"),
        ("data.pkl", b"Nq\0" + b"h\0" * (1 << 22), "4194304 values"),
        ("data.pkl", b"X\xff\xff\xff\xff", "4096 bytes"),
        ("data.pkl", b"}", "cut short"),
        ("data.pkl", None, "lacks plain/data.pkl"),
        ("data/3", None, "lacks plain/data/3"),
        ("data/3", b"ab", "has 2 bytes"),
        ("byteorder", b"big", "little-endian"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archives_that_are_not_plain_weights(tmp_path, member, data, word):
    path = model(tmp_path, "plain.bin") / "pytorch_model.bin"
    rezip(path, lambda name, old: data if name == f"plain/{member}" else old)
    product.assert_names(refusal(path.parent), path, word)


def test_damaged_pytorch_files(tmp_path):
    path = model(tmp_path, "plain.bin") / "pytorch_model.bin"
    whole = path.read_bytes()
    rezip(path, compression=zipfile.ZIP_DEFLATED)
    assert "compressed" in refusal(path.parent)
    path.write_bytes(whole)
    rezip(path, lambda name, data: data.replace(b"QK\0", b"QK\1") if ".pkl" in name else data)
    assert "reaches past its storage" in refusal(path.parent)
    for data, word in [
        (whole.replace(b"q_proj", b"k_proj"), "CRC"),
        (whole[:-100], "cut short"),
        ((FILES / "old.bin").read_bytes()[:-1], "cut short"),
        ((FILES / "plain.safetensors").read_bytes(), "looks like safetensors"),
        (b"", "0 bytes"),
    ]:
        path.write_bytes(data)
        product.assert_names(refusal(path.parent), path, word)


@pytest.mark.parametrize(
    "data, word",
    [(POINTER, "Git LFS"), (b"GGUF\3\0\0\0\x23\0\0\0" * 200, "GGUF")],
    ids=["lfs", "gguf"],
)
def test_a_stand_in_for_any_file_is_named(tmp_path, data, word):
    folder = model(tmp_path, "plain.bin")
    (folder / "text").write_bytes(data)
    done = launch.run([product.BINARY, "tokenize", "builtin", "--prompt-file", folder / "text"])
    product.assert_names(done.stderr, folder / "text", word if data == POINTER else "UTF-8")
    for name in ["tokenizer.model", "pytorch_model.bin", "model.safetensors", "config.json"]:
        (folder / name).write_bytes(data)
        product.assert_names(refusal(folder), folder / name, word)
        (folder / name).unlink()
