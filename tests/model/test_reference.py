"""Logits against an independent Llama in float64."""

import json
import math
import shutil

import numpy as np
import pytest
from support import launch, product, reference_llama, toy_llama
from support.reference_llama import relative_error

# The reference has the same weights, and rounds its cache as fp8 does, but rounds nothing else. A
# rounding to 16 bits or to int8 has a relative error of about 2e-4 (f16), 2e-3 (bf16) or 6e-3
# (int8). Some twenty lie on the way to a logit, the worst row has about twice their sum in
# quadrature, and we allow about twice that again. f32 weights are narrowed to f16 as well.
TOLERANCES = {"float16": 0.003, "float32": 0.004, "bfloat16": 0.03, "int8": 0.08}

LINEAR = {"factor": 4.0}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
HEADS_OF_72 = {"head_dim": 72, "num_attention_heads": 4, "num_key_value_heads": 2}


def run_toy(toy, *flags, n_prompt=40):
    """The ids that were fed, by prefill and then by decode, and their logits."""
    found = product.generate(toy, toy.prompt(n_prompt), *flags, max_tokens=6)
    assert found["ids"] == found["logits"][n_prompt - 1 :].argmax(axis=1).tolist()
    return found["prompt_ids"] + found["ids"][:-1], found["logits"]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"torch_dtype": "float16", "n_files": 3},
        {"torch_dtype": "float32", "tie_word_embeddings": True},
        {"tie_word_embeddings": True, "num_key_value_heads": 1},
        {"torch_dtype": "float16", "num_key_value_heads": 9, "rms_norm_eps": 0.01},
        HEADS_OF_72,
        HEADS_OF_72 | {"torch_dtype": "float16", "head_dim": 256, "intermediate_size": 1100},
    ],
    ids=str,
)
@pytest.mark.parametrize("int8", [False, True])
def test_checkpoints_give_the_reference_logits(tmp_path, changes, int8):
    toy = toy_llama.write(tmp_path, **changes)
    ids, got = run_toy(toy, *["--quantization", "int8"] * int8)
    want = reference_llama.logits(toy.config, toy.tensors, ids, int8=int8)
    assert relative_error(got, want) < TOLERANCES["int8" if int8 else toy.config["torch_dtype"]]


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_theta": 500000.0},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 500000.0}},
        {"rope_scaling": LINEAR | {"type": "linear"}},
        {"rope_parameters": LINEAR | {"rope_type": "linear", "rope_theta": 10000.0}},
        {"rope_theta": 10000.0, "rope_scaling": LLAMA3},
        {"rope_parameters": LLAMA3 | {"rope_theta": 10000.0}},
    ],
    ids=str,
)
def test_rope_settings_apply_in_both_forms_and_past_a_segment(tmp_path, rope):
    toy = toy_llama.write(tmp_path, torch_dtype="float16", **rope)
    ids, got = run_toy(toy, n_prompt=254)
    want = reference_llama.logits(toy.config, toy.tensors, ids)
    assert relative_error(got, want) < TOLERANCES["float16"]
    unscaled = reference_llama.logits(toy_llama.CONFIG, toy.tensors, ids[:64])
    assert relative_error(got[:64], unscaled) > 0.1


@pytest.mark.parametrize("n_file_ranks", [0, 1, 2])
def test_an_fp8_cache_applies_each_head_s_own_scales(tmp_path, n_file_ranks):
    toy = toy_llama.write(tmp_path, torch_dtype="float16", **HEADS_OF_72)
    scales, flags = "by token", ["--kv-cache-dtype", "fp8"]
    if n_file_ranks:
        scales = toy_llama.unlike_scales(n_file_ranks, 3)
        flags = ["--kv-scales", toy_llama.write_scales(tmp_path / "scales.json", scales)]
    ids, got = run_toy(toy, *flags)

    def error_with(kv_scales):
        want = reference_llama.logits(toy.config, toy.tensors, ids, kv_scales=kv_scales)
        return relative_error(got, want)

    # Against an fp8 cache, queries and probabilities are rounded to bf16.
    assert error_with(scales) < TOLERANCES["bfloat16"] < error_with(None)
    if n_file_ranks == 2:
        assert min(error_with(scales[::-1]), error_with(scales[..., ::-1])) > 0.12


def builtin_tensors():
    folder = launch.ROOT / "model" / "builtin"
    raw = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    tensors = {}
    for name, entry in json.loads(raw[8:start]).items():
        if name != "__metadata__":
            halves = np.frombuffer(raw[start:][slice(*entry["data_offsets"])], "<u2")
            tensors[name] = (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])
    return json.loads((folder / "config.json").read_text()), tensors


def test_perplexity_is_that_of_separate_windows_led_by_the_bos(tmp_path):
    text = tmp_path / "story.txt"
    text.write_text(
        "One day, a duck went to the town. He liked the red cake, and he ran home.\n" * 3
    )
    bos, *ids = product.result("tokenize", "builtin", "--prompt-file", text)["ids"]
    config, tensors = builtin_tensors()
    logprobs = []
    for start in range(0, len(ids), 19):
        window = [bos, *ids[start : start + 19]]
        rows = reference_llama.log_softmax(reference_llama.logits(config, tensors, window[:-1]))
        logprobs += [row[token] for row, token in zip(rows, window[1:], strict=True)]

    command = ("perplexity", "builtin", "--text", text, "--context", 20)
    found = product.result(*command)
    assert found["tokens"] == len(ids) and len(ids) % 19 != 0
    assert found["perplexity"] == pytest.approx(math.exp(-np.mean(logprobs)), rel=0.01)
    assert product.result(*command, "--pp", 2, "--max-num-batched-tokens", 7, ranks=4) == found
    assert product.result(*command, "--max-windows", 2)["tokens"] == 38


# The expected values come from f32 weights in float64. We narrow the weights and the cache to f16,
# whose relative error of up to 2^-11 is 0.01 on this model's largest logit, 22. The worst of its
# 200 logprobs is off by 0.0043, and the average by 0.0005, with either sign.
STORIES_TOLERANCE = 0.01


@pytest.fixture
def stories(test_data):
    folder = test_data / "checkpoints" / "stories260K"
    return folder, json.loads((folder / "expected.json").read_text())


def test_stories260k_has_its_expected_logprobs(stories):
    folder, expected = stories
    ids = expected["prompt_ids"] + expected["greedy_ids"]
    logits = product.generate(folder, ids[:-1])["logits"].astype("f8")
    logprobs = reference_llama.log_softmax(logits)[np.arange(len(logits)), ids[1:]]
    assert np.abs(logprobs - expected["token_logprobs"]).max() < STORIES_TOLERANCE
    assert -logprobs.mean() == pytest.approx(expected["mean_nll"], abs=2e-4)
    assert np.abs(logits[0] - expected["logits_after_bos"]).max() < STORIES_TOLERANCE


@pytest.mark.parametrize(("ranks", "pp"), [(3, 1), (8, 1), (2, 2)])
def test_stories260k_tells_its_story_on_any_ranks(stories, ranks, pp):
    folder, expected = stories
    flags = ("--prompt-ids", 1, "--max-tokens", 40, "--pp", pp)
    found = product.result("generate", folder, *flags, ranks=ranks)
    assert found["ids"] == expected["greedy_ids"][:40]
    assert len(found["text"]) > 100 and expected["greedy_text"].startswith(found["text"])
    assert found["logprobs"] == pytest.approx(
        expected["token_logprobs"][:40], abs=STORIES_TOLERANCE
    )


def test_every_stop_id_of_the_generation_config_counts(stories, tmp_path):
    folder = shutil.copytree(stories[0], tmp_path / "model", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    (folder / "generation_config.json").write_text('{"eos_token_id": [2, 432]}')
    command = ("generate", folder, "--prompt-ids", 1, "--max-tokens", 9)
    found = product.result(*command)
    assert (found["text"], found["finish_reason"]) == ("Once upon a time", "stop")
    assert product.result(*command, "--ignore-eos")["ids"] == stories[1]["greedy_ids"][:9]
