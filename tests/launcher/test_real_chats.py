"""Published chat templates under $TRELLIS_TEST_DATA, against results from transformers."""

import json

from support import product
from support.templates import render_all


def template_of(folder):
    path = folder / "chat_template.jinja"
    if path.exists():
        return path.read_text()
    return json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]


def test_every_recorded_conversation_renders_alike(test_data):
    paths = sorted(test_data.glob("checkpoints/*/chat_cases.jsonl"))
    assert paths
    for path in paths:
        cases = [json.loads(line) for line in path.read_text().splitlines()]
        results = render_all([(template_of(path.parent), case["vars"]) for case in cases])
        for case, result in zip(cases, results, strict=True):
            if "error" in case:
                assert case["error"] in result["error"], path
            else:
                assert result == {"text": case["text"]}, path


def test_llama_3_gets_one_bos(test_data):
    model = test_data / "checkpoints" / "llama-3-8b"
    ids = product.result("tokenize", model, "--chat", "--prompt", "Hi")["ids"]
    assert ids[:2] == [128000, 128006] and ids.count(128000) == 1
