"""Every model family, and int4 weights, on simulated GPUs."""

import numpy as np
import pytest
from support import families, product, simulated

ON_GPUS = {"device": "cuda", "runner": simulated.run}
INT4 = ("--quantization", "int4")

# Of the logits' RMS, against the CPU. Attention rounds otherwise on a GPU, which moves some
# quantised activations by a step. That gives under 2%, in int8 too.
INT4_TOLERANCE = 0.04


@pytest.mark.parametrize("name", families.NAMES)
def test_a_family_matches_transformers_with_the_same_bits_on_any_number_of_gpus(name):
    alone = families.logits(name, **ON_GPUS)
    assert families.error_against_transformers(alone, name) < families.TOLERANCE
    for ranks, chunk in (2, 7), (3, 64):
        product.assert_same_bits(families.logits(name, ranks=ranks, chunk=chunk, **ON_GPUS), alone)


@pytest.mark.parametrize("name", ["gemma3", "llama3", "olmo2", "qwen3-moe"])
def test_int4_keeps_every_bit_on_any_layout_and_in_graphs(tmp_path, name):
    """The prompt is one chunk of two routing blocks, or single tokens that replay a graph."""
    model, prompt = families.FOLDER / name, (families.PROMPT * 3)[:34]

    def logits(*flags, **options):
        return product.generate(model, prompt, *INT4, *flags, **options)["logits"]

    want = logits(**ON_GPUS)
    assert np.linalg.norm(want - logits()) < INT4_TOLERANCE * np.linalg.norm(want)
    product.assert_same_bits(logits("--tp", 3, ranks=3, **ON_GPUS), want)

    report = {"GPUSIM_REPORT": tmp_path / "%p.jsonl"}
    flags = ("--tp", 2, "--pp", 2, "--max-num-batched-tokens", 1)
    product.assert_same_bits(logits(*flags, ranks=4, env=report, **ON_GPUS), want)
    events = simulated.read_reports(tmp_path)
    assert {event["device"] for event in events if event["event"] == "graph"} == {0, 1, 2, 3}
    assert "linear_few_int4" in {event.get("name") for event in events}


def test_latent_keys_are_rebuilt_with_the_rope_of_their_own_layer(tmp_path):
    profile = families.calibrate_at_full_width(tmp_path / "copy", "gemma3")
    got = families.logits("gemma3", "--kv-low-rank", profile, **ON_GPUS)
    assert families.error_against_transformers(got, "gemma3") < 2 * families.TOLERANCE
