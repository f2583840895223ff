"""denoise refuses bad input before it loads a weight, and writes nothing."""

import dataclasses
import shutil

import numpy as np
import pytest
from support import launch, product, toy_dit
from support.raw_tensors import write_arrays


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_dit.write(tmp_path_factory.mktemp("toy"))


def refusal(toy, folder, *flags, cond=None, **options):
    given = dataclasses.replace(toy, cond_path=cond or toy.cond_path)
    before = sorted(folder.iterdir())
    message = product.refusal(*given.words(folder / "latent.npy", *flags), **options)
    assert sorted(folder.iterdir()) == before
    return message


def with_value(shape, value, dtype="f4"):
    values = np.zeros(shape, dtype)
    values[3, 5] = value
    return values


@pytest.mark.parametrize(
    ("flag", "values", "parts"),
    [
        ("--cond", np.zeros((7, 41), "f4"), ["[7, 41]", "[tokens, 40]"]),
        ("--cond", np.zeros((2, 7, 40), "f4"), ["[2, 7, 40]"]),
        ("--cond", np.zeros((0, 40), "f4"), ["[0, 40]"]),
        ("--cond", np.zeros(40, "f4"), ["[40]"]),
        ("--cond", np.zeros((7, 40), "i8"), ["<i8", "float32"]),
        ("--cond", with_value((7, 40), np.nan, "f2"), ["NaN", "row 3, column 5"]),
        ("--cond", with_value((7, 40), 1e300, "f8"), ["too large"]),
        ("--noise", np.zeros((20, 33), "f4"), ["[20, 33]", "[33, 20]"]),
        ("--noise", with_value((33, 20), -np.inf), ["infinity"]),
    ],
)
def test_a_bad_array_is_named(toy, tmp_path, flag, values, parts):
    path = tmp_path / "bad.npy"
    np.save(path, values)
    if flag == "--cond":
        message = refusal(toy, tmp_path, cond=path)
    else:
        message = refusal(toy, tmp_path, flag, path)
    product.assert_names(message, flag, path, *parts)


@pytest.mark.parametrize(
    ("tail", "text"), [("", "name a tensor"), (":cnod", "holds cond, ids"), (":ids", "I32")]
)
def test_a_bad_tensor_name_is_explained(toy, tmp_path, tail, text):
    path = tmp_path / "in.safetensors"
    write_arrays(path, {"cond": toy.cond, "ids": np.zeros((7, 40), "<i4")})
    assert text in refusal(toy, tmp_path, cond=f"{path}{tail}")


@pytest.mark.parametrize("method", ["rk4", "heun_", "heun_0", "heun_2x", "heun_nan"])
def test_an_unknown_method_is_refused(toy, tmp_path, method):
    product.assert_names(refusal(toy, tmp_path, "--method", method), method, "heun_A")


def test_missing_flags_are_named(toy):
    assert "--cond" in product.refusal("denoise", toy.path, "-o", "unused.npy")
    assert "-o FILE" in product.refusal("denoise", toy.path, "--cond", toy.cond_path)


def test_an_output_that_cannot_be_written_is_refused_before_the_weights_are_read(toy, tmp_path):
    words = toy.words(tmp_path / "absent" / "latent.npy")
    done, records = product.run_recorded(*words)
    assert records[0]["exit_code"] == 2 and "cannot write" in done.stderr
    assert records[0]["read_bytes"] < toy.path.stat().st_size / 2


def test_an_output_may_not_replace_the_file_of_a_tensor(toy, tmp_path):
    path = tmp_path / "in.safetensors"
    write_arrays(path, {"cond": toy.cond})
    words = dataclasses.replace(toy, cond_path=f"{path}:cond").words(path)
    assert "would replace the input" in product.refusal(*words)


@pytest.mark.parametrize("name", ["manifest.json", "stage-005.bin"])
def test_an_output_may_not_replace_a_file_of_the_pack(toy, tmp_path, name):
    pack = shutil.copytree(launch.ROOT / "tests/fixtures/webgpu-pack-v1", tmp_path / "pack")
    words = dataclasses.replace(toy, path=pack, n_heads=1).words(pack / ".." / "pack" / name)
    product.assert_names(product.refusal(*words), name, "would replace a file of the model")


def test_every_rank_leaves_after_an_error_on_one(toy, tmp_path):
    assert "absent.npy" in refusal(toy, tmp_path, cond=tmp_path / "absent.npy", ranks=2)
    assert "command line" in refusal(toy, tmp_path, "--steps", "2{rank}", ranks=2)
    assert "any rank count" in refusal(toy, tmp_path, "--pp", 3, ranks=2)


def test_a_result_that_is_not_finite_is_an_error(toy, tmp_path):
    np.save(tmp_path / "huge.npy", np.full((33, 20), 3e38, "f4"))
    message = refusal(toy, tmp_path, "--noise", tmp_path / "huge.npy", exit_code=1, ranks=2)
    product.assert_names(message, "evaluation 1", "not finite")
