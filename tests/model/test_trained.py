"""Trained models from the hub, in 16 bits, against what scripts/make_trained_fixtures.py recorded
from transformers in f32."""

import json

import numpy as np
import pytest
from support import launch, product, real_hub

FIXTURES = launch.ROOT / "tests/fixtures/trained"

# A model without the mark `quick` runs only in the long tier.
MODELS = [
    pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.quick),
    pytest.param("allenai/OLMo-2-0425-1B-Instruct"),
]
each_model = pytest.mark.parametrize("model", MODELS, indirect=True)

PERPLEXITY_TOLERANCE = 0.003
# Activations and the cache are rounded to bf16, which moves a logprob by up to half of this. The
# same rounding moves those of transformers by 0.40 and 0.15.
LOGPROB_TOLERANCE = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": 0.125,
    "allenai/OLMo-2-0425-1B-Instruct": 0.31,
}
# The logprobs' root-mean-square error is about 0.015. transformers in bf16 has 0.03 to 0.05.
RMS_LOGPROB_TOLERANCE = 0.025


@pytest.fixture
def model(request):
    real_hub.require(request.param)
    return request.param


@pytest.fixture
def recorded(model):
    return json.loads((FIXTURES / f"{model.rpartition('/')[2]}.json").read_text())


def result(*words, **options):
    return product.result(*words, env=real_hub.OFFLINE, **options)


def logits_of(model, ids, *flags, **options):
    return product.generate(model, ids, *flags, env=real_hub.OFFLINE, **options)["logits"]


@each_model
def test_texts_get_the_ids_of_transformers_and_come_back(model, recorded):
    assert recorded["texts"]
    for case in recorded["texts"]:
        assert result("tokenize", model, f"--prompt={case['text']}")["ids"] == case["ids"]
        decoded = result("tokenize", model, "--prompt-ids", product.id_list(case["ids"]))
        assert decoded["text"] == case["text"]


@each_model
def test_chats_are_rendered_as_by_transformers(model, recorded):
    assert recorded["chats"]
    for case in recorded["chats"]:
        found = result("tokenize", model, "--messages", "-", stdin=json.dumps(case["messages"]))
        assert (found["text"], found["ids"]) == (case["text"], case["ids"])


@each_model
def test_each_logprob_is_near_that_of_transformers(model, recorded):
    ids, want = recorded["passage"]["ids"], np.array(recorded["passage"]["logprobs"])
    logits = logits_of(model, ids)[:-1].astype(np.float64)
    got = logits[np.arange(len(want)), ids[1:]] - np.log(np.exp(logits).sum(axis=1))
    print(f"largest difference {np.abs(got - want).max():.4f}")
    assert np.abs(got - want).max() < LOGPROB_TOLERANCE[model]
    assert np.sqrt(np.mean((got - want) ** 2)) < RMS_LOGPROB_TOLERANCE


@each_model
def test_perplexity_is_near_that_of_transformers(model, recorded):
    found, want = (
        result("perplexity", model, "--text", FIXTURES / "passage.txt"),
        recorded["passage"],
    )
    print(f"perplexity {found['perplexity']} against {want['perplexity']}")
    assert (found["windows"], found["tokens"]) == (1, len(want["logprobs"]))
    assert found["perplexity"] == pytest.approx(want["perplexity"], rel=PERPLEXITY_TOLERANCE)


@each_model
def test_two_ranks_give_the_greedy_reply_of_transformers(model, recorded):
    want = recorded["reply"]
    assert want["least_margin"] > 2 * LOGPROB_TOLERANCE[model], "rounding could change this reply"
    flags = ("--messages", "-", "--temperature", 0, "--max-tokens", len(want["ids"]))
    found = result("generate", model, *flags, stdin=json.dumps(want["messages"]), ranks=2)
    assert (found["ids"], found["text"]) == (want["ids"], want["text"])
    assert len(found["ranks"]) == 2


@pytest.mark.parametrize("model", [row.values[0] for row in MODELS], indirect=True)
def test_one_to_three_ranks_give_the_same_bits(model, recorded):
    ids = recorded["passage"]["ids"][:37]
    want = logits_of(model, ids, max_tokens=3)
    for ranks, flags in [(2, ("--tp", 2)), (3, ("--tp", 3)), (3, ("--pp", 3))]:
        product.assert_same_bits(logits_of(model, ids, *flags, max_tokens=3, ranks=ranks), want)
