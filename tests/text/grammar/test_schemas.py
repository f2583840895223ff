"""Public schemas, against their labelled instances and against the jsonschema package."""

import json

import jsonschema
import pytest
from support import formats, launch, real_hub
from support.batches import Batch, chat

PROBE = launch.BUILD / "tests" / "text_grammar_probe_grammar"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def samples(test_data):
    lines = (test_data / "schemas" / "schemas.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_masks_allow_the_valid_instances_and_no_others(tmp_path, test_data, samples):
    cases = [
        {
            "schema": sample["schema"],
            "texts": [json.dumps(t["data"], ensure_ascii=False) for t in sample.get("tests", [])],
        }
        for sample in samples
    ]
    (tmp_path / "cases").write_text(json.dumps({"cases": cases}))
    done = launch.run([PROBE, test_data / "checkpoints" / "llama-3-8b", tmp_path / "cases"])
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    passed = [(s, r) for s, r in zip(samples, results, strict=True) if "accepted" in r]
    print(len(passed), "pass;", [result["error"] for result in results if "error" in result])
    for sample, result in passed:
        assert result["accepted"] == [t["valid"] for t in sample.get("tests", [])], sample["name"]
    assert len(passed) >= 136


def test_every_whole_reply_of_a_trained_model_validates(tmp_path, samples):
    real_hub.require(MODEL)
    requests = [
        chat(
            sample["name"],
            "Write a short example in JSON.",
            response_format=formats.schema_format(sample["schema"]),
            max_tokens=96,
            temperature=0.7,
        )
        for sample in samples
    ]
    batch = Batch(tmp_path, requests, MODEL)
    batch.run(env=real_hub.OFFLINE)
    answers = batch.answers()
    answered = [s for s in samples if isinstance(answers[s["name"]], list)]
    whole = [s for s in answered if answers[s["name"]][0]["finish_reason"] == "stop"]
    print(len(answered), "answered;", len(whole), "whole")
    for sample in whole:
        schema, text = sample["schema"], answers[sample["name"]][0]["message"]["content"]
        jsonschema.validators.validator_for(schema)(schema).validate(json.loads(text))
    assert len(answered) >= 136 and len(whole) >= 40
