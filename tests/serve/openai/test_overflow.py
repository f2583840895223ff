"""A token that overflows fails its own request, and no other."""

import pytest
from support import low_rank, overflow
from support.overflow import BAD, HEALTHY

PAST_F16, PAST_F32 = 2.0**20, 2.0**127
WINDOWED = {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 5}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return overflow.write_toy(tmp_path_factory.mktemp("toy"), "v", PAST_F32)


@pytest.mark.parametrize("isa", ["portable", "auto"])
@pytest.mark.parametrize(
    "cache, projection, size",
    [("f16", projection, PAST_F16) for projection in "kv"]
    + [(cache, projection, PAST_F32) for cache in ("bf16", "fp8") for projection in "qkv"],
)
def test_each_kind_of_overflow_in_each_cache(tmp_path, isa, cache, projection, size):
    toy = overflow.write_toy(tmp_path / "toy", projection, size)
    flags = ("--kv-cache-dtype", cache, "--cpu-isa", isa)
    overflow.check_only_the_bad_request_fails(tmp_path, toy, *flags)


@pytest.mark.parametrize("chunk, tp, pp", [(1, 1, 1), (13, 1, 1), (64, 3, 1), (20, 2, 2)])
def test_any_chunk_size_and_layout(tmp_path, toy, chunk, tp, pp):
    overflow.check_only_the_bad_request_fails(tmp_path, toy, chunk=chunk, tp=tp, pp=pp)


def test_sliding_windows(tmp_path):
    toy = overflow.write_toy(tmp_path / "toy", "v", PAST_F32, **WINDOWED)
    overflow.check_only_the_bad_request_fails(tmp_path, toy)


@pytest.mark.parametrize("latents", [{}, {"latent_dtype": "fp8"}, {"quant": low_rank.MIXED}])
def test_latents(tmp_path, latents):
    toy, flags = overflow.write_low_rank_toy(tmp_path / "toy", latents)
    overflow.check_only_the_bad_request_fails(tmp_path, toy, *flags)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_quantised_activations_keep_the_nan(tmp_path, weights):
    toy = overflow.write_toy(tmp_path / "toy", "v", 2.0**17)
    flags = ("--quantization", weights, "--kv-cache-dtype", "f16")
    overflow.check_only_the_bad_request_fails(tmp_path, toy, *flags, tp=2)


def test_a_failed_request_leaves_only_pages_that_were_seen_to_be_sound(tmp_path, toy):
    """Each request starts once the one before has ended. The bad one fills four pages."""
    long_bad = [*BAD, *[9] * 30]
    prompts = [HEALTHY[:20], long_bad, HEALTHY]
    responses, n_cached = overflow.run(tmp_path / "all", toy, prompts, "--max-num-seqs", 1)
    assert [r["status_code"] for r in responses] == [200, 500, 200]
    assert n_cached == 16  # the first request's page, and not the bad one's second
    (alone,), _ = overflow.run(tmp_path / "alone", toy, [HEALTHY])
    assert responses[2]["body"]["choices"] == alone["body"]["choices"]
