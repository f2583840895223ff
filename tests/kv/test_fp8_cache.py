"""An fp8 cache is right for keys and values of any size, or says at once that its scales clip."""

import numpy as np
import pytest
from support import batches, product, serving, toy_llama
from support.rescaled import FP8, Stories


@pytest.mark.parametrize("side", ["keys", "values"])
def test_no_power_of_two_costs_perplexity(test_data, tmp_path, side):
    stories = Stories(test_data)
    for power in range(-9, 10):
        logits = stories.logits(stories.rescale(tmp_path / str(power), side, power), *FP8)
        assert stories.perplexity(logits) < 1.05 * stories.reference_perplexity, power


@pytest.mark.parametrize("side, power", [("keys", 9), ("values", -9)])
def test_the_bits_are_the_same_on_any_layout(test_data, tmp_path, side, power):
    stories = Stories(test_data)
    model = stories.rescale(tmp_path / "model", side, power)
    want = stories.logits(model, *FP8)
    for ranks, flags in [
        (3, ("--max-num-batched-tokens", 7)),
        (4, ("--pp", 2)),
        (None, ("--max-num-batched-tokens", 1, "--threads", 2, "--cpu-isa", "portable")),
    ]:
        product.assert_same_bits(stories.logits(model, *FP8, *flags, ranks=ranks), want)


def test_no_scales_are_no_cause_for_a_warning():
    log = product.run("generate", "builtin", *FP8, "--prompt", "Once", "--max-tokens", 5).stderr
    assert "a power of two for each token and head" in log and "warning" not in log


@pytest.fixture
def clipping(tmp_path):
    """Only the first stage's second rank, of two by two, is sure to hold the head that clips."""
    scales = np.ones((3, 5, 2))
    scales[2, 0, 1] = 1e-5
    return ("--kv-scales", toy_llama.write_scales(tmp_path / "scales.json", scales))


@pytest.mark.parametrize("ranks, pp", [(None, 1), (4, 2)])
def test_a_server_reports_clipping_while_it_runs(clipping, ranks, pp):
    with serving.serve(*clipping, "--pp", pp, ranks=ranks) as server:
        assert server.metrics()["kv_cache_clipping_ratio"] == 0
        for _ in range(2):
            server.complete(prompt="Once upon a time", max_tokens=3)
        serving.wait_until(lambda: server.metrics()["kv_cache_clipping_ratio"] > 1)
        product.assert_names(server.log(), "values of layer 0, KV head 2", "clipped")
        assert server.log().count("warning") == 1


def test_a_batchs_summary_reports_clipping(clipping, tmp_path):
    def summary(name, *flags):
        (tmp_path / name).mkdir()
        return batches.Batch(tmp_path / name, batches.mixed(3)).run(*flags, "--tp", 2, ranks=2)

    assert summary("clips", *clipping)["kv_cache_clipping_ratio"] > 1
    assert summary("follows the advice", *FP8)["kv_cache_clipping_ratio"] == 0
