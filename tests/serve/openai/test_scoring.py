"""Scoring a sampled text gives exactly the logprobs that it was sampled with.

Sampling decodes one token a step, and scoring prefills them all, in another job with another
layout. Both servers have the prefix cache off, so that neither can repeat a stored number.
"""

import pytest
from support import serving

N_SAMPLED = 70  # crosses several pages of 16 positions, and chunks of 37
FORMATS = {
    "16-bit": (),
    "int8-fp8": ("--quantization", "int8", "--kv-cache-dtype", "fp8"),
    "int4": ("--quantization", "int4"),
}


@pytest.mark.parametrize("formats", FORMATS)
def test_scored_logprobs_equal_sampled_ones(formats):
    flags = (*FORMATS[formats], "--no-enable-prefix-caching")
    body = {"prompt": "Once upon a time", "max_tokens": N_SAMPLED, "n": 3, "seed": 7}
    body |= {"temperature": 1.5, "top_p": 0.99, "ignore_eos": True, "return_token_ids": True}
    with serving.serve(*flags) as sampler:
        samples = sampler.complete(**body, logprobs=2)["choices"]
    texts = [sample["prompt_token_ids"] + sample["token_ids"] for sample in samples]
    assert len(set(map(tuple, texts))) == 3

    with serving.serve(*flags, "--tp", 2, "--max-num-batched-tokens", 37, ranks=2) as scorer:
        scores = scorer.complete(prompt=texts, max_tokens=0, echo=True, logprobs=2)["choices"]
    for sample, score in zip(samples, scores, strict=True):
        for key in ("token_logprobs", "top_logprobs"):
            assert score["logprobs"][key][-N_SAMPLED:] == sample["logprobs"][key]
