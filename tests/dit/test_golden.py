"""denoise against the outputs of LiTo's own code."""

import numpy as np
import pytest
from support import toy_dit
from support.raw_tensors import read_arrays
from support.reference_dit import Reference
from support.toy_dit import PRECISIONS, SAMPLERS, TOLERANCE, UNSCALED, relative_error


@pytest.fixture(scope="module", params=["case", "case-wide"])
def golden(request, test_data, tmp_path_factory):
    path = test_data / "lito-golden" / f"{request.param}.safetensors"
    return toy_dit.open_golden(path, tmp_path_factory.mktemp("golden"))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samples_match(golden, sampler, precision):
    toy, arrays, flags = golden
    flags += (*toy_dit.sampler_flags(sampler), *PRECISIONS[precision], *UNSCALED)
    error = relative_error(toy.denoise(*flags)["latent"], arrays[f"sample_{sampler}"])
    assert error <= TOLERANCE[precision]


@pytest.mark.parametrize(
    ("frequencies", "name"), [("stored", "v_cond"), ("exact", "v_cond_f32freq")]
)
def test_one_pass_matches(golden, frequencies, name):
    toy, arrays, flags = golden
    t = float(arrays["t"][0])
    flags += ("--steps", 2, "--t-start", t, "--frequencies", frequencies, *UNSCALED)
    latent = toy.denoise(*flags, *toy_dit.sampler_flags("euler_nocfg"))["latent"]
    assert relative_error((latent - arrays["noise"]) / (1 - t), arrays[name]) <= TOLERANCE["f16"]


def test_the_defaults_give_the_denormalised_latent_of_the_stored_weights(test_data):
    folder = test_data / "lito-golden"
    case = folder / "case.safetensors"
    toy = toy_dit.Toy(folder / "weights.safetensors", 4, {}, None, f"{case}:cond")
    latent = toy.denoise("--noise", f"{case}:noise", "--steps", 5)["latent"]
    want = read_arrays(case)["latent_heun"]
    assert relative_error(latent, want) <= TOLERANCE["f16"]


def test_the_reference_of_the_other_tests_matches(test_data, tmp_path):
    toy, arrays, _ = toy_dit.open_golden(test_data / "lito-golden" / "case.safetensors", tmp_path)
    reference = Reference(toy.tensors, toy.n_heads)
    for sampler, (method, scale) in SAMPLERS.items():
        got = reference.sample(arrays["noise"], toy.cond, method, 5, scale)
        assert np.abs(got - arrays[f"sample_{sampler}"]).max() <= 1e-4
