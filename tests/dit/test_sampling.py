"""denoise matches an independent reference, and gives the same bits in every layout."""

import dataclasses
import functools

import numpy as np
import pytest
from support import product, toy_dit
from support.raw_tensors import write_arrays
from support.reference_dit import Reference
from support.toy_dit import PRECISIONS, SAMPLERS, TOLERANCE, UNSCALED, Sizes, relative_error


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_dit.write(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def long_toy(tmp_path_factory):
    """Both attentions pass a segment of keys, and two ranks cut rows between int8 groups."""
    sizes = Sizes(dim=128, blocks=2, ffn_dim=256, tokens=300, cond_dim=64)
    return toy_dit.write(tmp_path_factory.mktemp("long"), sizes, n_heads=2, n_cond=310)


def error_from_reference(toy, folder, sampler, steps, *flags):
    shape = (len(toy.tensors["pos_mtx"]), len(toy.tensors["final_layer.linear.bias"]))
    noise = np.random.default_rng(1).standard_normal(shape, np.float32)
    np.save(folder / "noise.npy", noise)
    flags += ("--noise", folder / "noise.npy", "--steps", steps, *toy_dit.sampler_flags(sampler))
    method, scale = SAMPLERS[sampler]
    want = Reference(toy.tensors, toy.n_heads).sample(noise, toy.cond, method, steps, scale)
    return relative_error(toy.denoise(*flags)["latent"], want * 1.6464 + 0.0661)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samples_match_the_reference(toy, tmp_path, sampler, precision):
    error = error_from_reference(toy, tmp_path, sampler, 4, *PRECISIONS[precision])
    assert error <= TOLERANCE[precision]


def test_long_sequences_match_the_reference(long_toy, tmp_path):
    assert error_from_reference(long_toy, tmp_path, "heun", 3) <= TOLERANCE["f16"]


def test_one_token_of_each_kind_matches_the_reference(tmp_path):
    toy = toy_dit.write(tmp_path, dataclasses.replace(toy_dit.ODD, tokens=1), n_cond=1)
    assert error_from_reference(toy, tmp_path, "heun", 4) <= TOLERANCE["f16"]


@functools.cache
def on_one_rank(toy, *flags):
    return toy.denoise("--steps", 3, "--threads", 1, *flags)["latent"]


UNGUIDED = ("--cfg-scale", 1)
INT8 = PRECISIONS["int8"]

# The ranks, the request, the layout's flags, and (pass split, token split, TP, PP).
LAYOUTS = [
    (2, INT8, (), (2, 1, 1, 1)),
    (2, UNGUIDED, (), (1, 2, 1, 1)),
    (3, INT8, (), (1, 3, 1, 1)),
    (4, (), ("--transport", "mpi"), (2, 2, 1, 1)),
    (4, UNGUIDED, (), (1, 4, 1, 1)),
    (2, (), ("--tp", 2), (1, 1, 2, 1)),
    (3, INT8, ("--tp", 3, "--transport", "mpi"), (1, 1, 3, 1)),
    (4, INT8, ("--tp", 4), (1, 1, 4, 1)),
    (2, INT8, ("--pp", 2), (1, 1, 1, 2)),
    (3, UNGUIDED, ("--pp", 3), (1, 1, 1, 3)),
    (4, (), ("--pp", 4, "--transport", "mpi"), (1, 1, 1, 4)),
    (4, INT8, ("--tp", 2, "--pp", 2), (1, 1, 2, 2)),
]


@pytest.mark.parametrize(("ranks", "request_flags", "flags", "layout"), LAYOUTS)
def test_no_layout_changes_a_bit(toy, ranks, request_flags, flags, layout):
    got = toy.denoise("--steps", 3, "--threads", 1, *request_flags, *flags, ranks=ranks)
    assert (got["pass_split"], got["token_split"], got["tp"], got["pp"]) == layout
    product.assert_same_bits(got["latent"], on_one_rank(toy, *request_flags))


@pytest.mark.parametrize(
    ("ranks", "flags"), [(3, ()), (2, ("--tp", 2)), (None, ("--threads", 3))], ids=str
)
def test_no_division_of_long_sequences_changes_a_bit(long_toy, ranks, flags):
    got = long_toy.denoise("--steps", 3, "--threads", 1, *INT8, *flags, ranks=ranks)
    product.assert_same_bits(got["latent"], on_one_rank(long_toy, *INT8))


def test_the_portable_kernels_give_the_same_bits(toy):
    flags = (*INT8, "--steps", 2, "--method", "euler")
    got = toy.denoise(*flags, "--cpu-isa", "portable")
    product.assert_same_bits(got["latent"], on_one_rank(toy, *flags))


def split_mix(z):
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    return z ^ z >> np.uint64(31)


def test_a_seed_gives_the_documented_noise(tmp_path):
    toy = toy_dit.write(tmp_path, Sizes(dim=16, blocks=1, ffn_dim=16, tokens=512, cond_dim=8), 1)
    still = {name: 0 * values for name, values in toy.tensors.items()}
    write_arrays(toy.path, still)
    got = toy.denoise("--seed", 7, "--steps", 2, *UNSCALED)["latent"].ravel()

    counts = np.arange(1, 2 * got.size + 1, dtype=np.uint64)
    bits = split_mix(split_mix(np.array([7], np.uint64)) + counts * np.uint64(0x9E3779B97F4A7C15))
    u, v = ((bits >> np.uint64(11)) / 2.0**53).reshape(-1, 2).T
    assert np.abs(got - np.sqrt(-2 * np.log(1 - u)) * np.cos(2 * np.pi * v)).max() < 3e-7
    assert abs(got.mean()) < 0.03 and abs(got.std() - 1) < 0.03


def test_every_form_of_an_array_gives_the_same_bits(toy, tmp_path):
    cond = toy.cond.astype("<f2")
    forms = [cond, cond.astype("<f4")[None], cond.astype(">f8"), np.asfortranarray(cond)]
    arguments = [f"{tmp_path}/a:b.safetensors:{name}" for name in ("half", "a:wide")]
    tensors = {"half": cond[None], "a:wide": cond.astype("<f8")}
    write_arrays(tmp_path / "a:b.safetensors", tensors)
    for index, form in enumerate(forms):
        arguments.append(tmp_path / f"{index}.npy")
        with open(arguments[-1], "wb") as file:
            np.lib.format.write_array(file, form, version=(index % 3 + 1, 0))
    results = [dataclasses.replace(toy, cond_path=a).denoise("--steps", 2) for a in arguments]
    assert len({result["latent"].tobytes() for result in results}) == 1
