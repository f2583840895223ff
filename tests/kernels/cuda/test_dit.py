"""denoise on simulated GPUs: the references' results, and the same bits in every layout."""

import functools
import os

import numpy as np
import pytest
from support import product, simulated, toy_dit
from support.reference_dit import Reference
from support.toy_dit import PRECISIONS, SAMPLERS, TOLERANCE, UNSCALED, Sizes, relative_error

# Heads of 72, of which the second starts inside a tile, and one token on the third page.
SIZES = Sizes(dim=144, blocks=2, ffn_dim=72, tokens=33, latent_dim=20, cond_dim=40)


def on_gpus(toy, *flags, **options):
    return toy.denoise(*flags, "--device", "cuda", runner=simulated.run, **options)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_dit.write(tmp_path_factory.mktemp("toy"), SIZES, n_heads=2)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samples_match_the_reference(toy, tmp_path, sampler, precision):
    noise = np.random.default_rng(1).standard_normal((SIZES.tokens, SIZES.latent_dim), np.float32)
    np.save(tmp_path / "noise.npy", noise)
    flags = ("--noise", tmp_path / "noise.npy", "--steps", 3, *PRECISIONS[precision], *UNSCALED)
    got = on_gpus(toy, *flags, *toy_dit.sampler_flags(sampler))["latent"]
    method, scale = SAMPLERS[sampler]
    want = Reference(toy.tensors, toy.n_heads).sample(noise, toy.cond, method, 3, scale)
    assert relative_error(got, want) <= TOLERANCE[precision]


# Three evaluations, because a third step of one size would be the first to replay a graph.
SHORT = ("--method", "euler", "--steps", 4)
UNGUIDED = ("--cfg-scale", 1)
INT8 = PRECISIONS["int8"]


@functools.cache
def on_one_gpu(toy, *flags):
    return on_gpus(toy, *SHORT, *flags)["latent"]


@pytest.mark.parametrize(
    ("ranks", "request_flags", "flags"),
    [
        (2, INT8, ()),
        (3, INT8, ()),
        (4, INT8, ("--transport", "shm")),
        (4, UNGUIDED, ()),
        (3, UNGUIDED, ("--tp", 3)),
        (3, INT8, ("--pp", 3, "--transport", "mpi")),
        (4, INT8, ("--tp", 2, "--pp", 2)),
    ],
    ids=str,
)
def test_no_layout_changes_a_bit(toy, ranks, request_flags, flags):
    got = on_gpus(toy, *SHORT, *request_flags, *flags, ranks=ranks)
    assert [rank["device"][:6] for rank in got["ranks"]] == [f"cuda:{i}" for i in range(ranks)]
    product.assert_same_bits(got["latent"], on_one_gpu(toy, *request_flags))


# Every sampler on both cases takes several minutes.
ALL_GOLDEN = bool(os.environ.get("TRELLIS_ALL_GOLDEN"))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("case", ["case", "case-wide"] if ALL_GOLDEN else ["case"])
@pytest.mark.parametrize("sampler", SAMPLERS if ALL_GOLDEN else ["euler"])
def test_golden_samples_match(test_data, tmp_path, sampler, case, precision):
    path = test_data / "lito-golden" / f"{case}.safetensors"
    golden, arrays, flags = toy_dit.open_golden(path, tmp_path)
    flags += (*toy_dit.sampler_flags(sampler), *PRECISIONS[precision], *UNSCALED)
    got = on_gpus(golden, *flags, timeout=900)["latent"]
    error = relative_error(got, arrays[f"sample_{sampler}"])
    print(f"{case} {sampler} {precision}: relative error {error:.1e}")
    assert error <= TOLERANCE[precision]
