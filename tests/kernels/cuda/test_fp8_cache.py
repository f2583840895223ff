"""An fp8 cache without scales, on simulated GPUs."""

import pytest
from support import product, simulated
from support.rescaled import FP8, Stories

ON_GPUS = {"device": "cuda", "runner": simulated.run}


@pytest.mark.parametrize(
    "side, power, ranks, flags",
    [
        ("keys", 9, 3, ()),
        ("keys", -9, 2, ("--pp", 2)),
        ("values", 9, 2, ("--max-num-batched-tokens", 100)),
        ("values", -9, 4, ("--pp", 2)),
    ],
)
def test_any_size_keeps_its_perplexity_and_any_layout_its_bits(
    test_data, tmp_path, side, power, ranks, flags
):
    stories = Stories(test_data)
    model = stories.rescale(tmp_path / "model", side, power)
    logits = stories.logits(model, *FP8, **ON_GPUS)
    assert stories.perplexity(logits) < 1.05 * stories.reference_perplexity
    product.assert_same_bits(stories.logits(model, *FP8, *flags, ranks=ranks, **ON_GPUS), logits)
