"""Batch files as other services spell them give the answers of OpenAI's spelling, or a remedy."""

import json
import re
import shutil
import subprocess

import pytest
from support import batches, product
from support.batches import Batch, request

TURNS = [("user", "Hi"), ("assistant", "Once"), ("user", "A page")]
MESSAGES = [{"role": role, "content": text} for role, text in TURNS]
WARM = {"temperature": 1.5, "top_p": 0.9}
CHAT = {"messages": [{"role": "system", "content": "Be brief"}, *MESSAGES], "max_tokens": 12}
CHAT |= WARM | {"stop": ["."]}
PLAIN = {"prompt": "The model", "max_tokens": 12} | WARM
CLAUDE = {"system": "Be brief", "messages": MESSAGES, "max_tokens": 12, "stop_sequences": ["."]}
CLAUDE |= WARM
CACHED = [{"type": "text", "text": "Be brief", "cache_control": {"type": "ephemeral"}}]
CONTENTS = [{"role": r.replace("assistant", "model"), "parts": [{"text": t}]} for r, t in TURNS]
CAMEL = {"temperature": 1.5, "topP": 0.9, "stopSequences": ["."]}
PREFILLED = {"continue_final_message": True, "add_generation_prompt": False}

# The key of the id, the rest of the line, and the body that it stands for.
SPELLINGS = {
    "azure": ("custom_id", {"method": "POST", "url": "/chat/completions", "body": CHAT}, CHAT),
    "together": ("custom_id", {"body": CHAT | {"model": "org/name"}}, CHAT),
    "no url": ("custom_id", {"body": PLAIN}, PLAIN),
    "mistral": (
        "custom_id",
        {"body": CHAT | {"random_seed": 3, "safe_prompt": False}},
        CHAT | {"seed": 3},
    ),
    "mistral prefix": (
        "custom_id",
        {"body": CHAT | {"messages": [MESSAGES[0], MESSAGES[1] | {"prefix": True}]}},
        CHAT | {"messages": MESSAGES[:2]} | PREFILLED,
    ),
    "anthropic cached": (
        "custom_id",
        {"params": CLAUDE | {"cache_control": {"type": "ephemeral"}, "metadata": {"user_id": "u"}}},
        CHAT,
    ),
    "gemini as its SDK dumps": (
        "key",
        {
            "request": {
                "contents": [{"role": "user", "parts": [{"text": "Hi", "thought": None}]}],
                "generation_config": WARM
                | {"max_output_tokens": 5, "top_k": 9.0, "response_mime_type": "text/plain"},
            }
        },
        {"messages": MESSAGES[:1], "max_tokens": 5, "top_k": 9} | WARM,
    ),
    "anthropic": (
        "custom_id",
        {"params": CLAUDE | {"model": "m", "top_k": 9}},
        CHAT | {"top_k": 9},
    ),
    "anthropic blocks": ("custom_id", {"params": CLAUDE | {"system": CACHED}}, CHAT),
    "anthropic prefill": (
        "custom_id",
        {"params": CLAUDE | {"messages": MESSAGES[:2]}},
        CHAT | {"messages": CHAT["messages"][:3]} | PREFILLED,
    ),
    "bedrock claude": ("recordId", {"modelInput": CLAUDE | {"anthropic_version": "b"}}, CHAT),
    "bedrock llama": (
        "recordId",
        {"modelInput": {"prompt": "The model", "max_gen_len": 12} | WARM},
        PLAIN,
    ),
    "bedrock mistral": (
        "recordId",
        {"modelInput": PLAIN | {"prompt": "<s>[INST] Hi [/INST]"}},
        PLAIN | {"prompt": "<s>[INST] Hi [/INST]", "add_special_tokens": False},
    ),
    "bedrock default": (
        "recordId",
        {"modelInput": {"prompt": "The model"} | WARM},
        PLAIN | {"max_tokens": 512},
    ),
    "bedrock titan": (
        "recordId",
        {
            "modelInput": {
                "inputText": "The model",
                "textGenerationConfig": CAMEL | {"maxTokenCount": 12},
            }
        },
        PLAIN | {"stop": ["."]},
    ),
    "bedrock converse": (
        "recordId",
        {
            "modelInput": {
                "system": [{"text": "Be brief"}],
                "messages": [{"role": role, "content": [{"text": text}]} for role, text in TURNS],
                "inferenceConfig": CAMEL | {"maxTokens": 12},
            }
        },
        CHAT,
    ),
    "gemini": (
        "key",
        {
            "request": {
                "systemInstruction": {"parts": [{"text": "Be brief"}]},
                "contents": CONTENTS,
                "generationConfig": CAMEL | {"maxOutputTokens": 12, "candidateCount": 2},
            }
        },
        CHAT | {"n": 2},
    ),
    "gemini without lists": (
        "key",
        {
            "request": {
                "contents": {"parts": {"text": "Hi"}},
                "generation_config": {"max_output_tokens": 5},
            }
        },
        {"messages": MESSAGES[:1], "max_tokens": 5},
    ),
}


def openai_line(name, body):
    url = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    return {"custom_id": name, "method": "POST", "url": url, "body": body}


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "template"
    path.write_text(batches.TEMPLATE)
    return ("--chat-template", path, "--max-model-len", 640)


@pytest.fixture(scope="module")
def responses(tmp_path_factory, flags):
    """To the lines as they are spelt, and as OpenAI would spell them."""
    theirs = [{key: name} | rest for name, (key, rest, _) in SPELLINGS.items()]
    ours = [openai_line(name, body) for name, (_, _, body) in SPELLINGS.items()]
    found = []
    for lines in (theirs, ours):
        batch = Batch(tmp_path_factory.mktemp("batch"), lines)
        batch.run(*flags)
        found.append({line["custom_id"]: line["response"] for line in batches.read(batch.output)})
    return found


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_gets_the_answer_of_openais(responses, name):
    got, want = (found[name] for found in responses)
    assert got["status_code"] == want["status_code"] == 200, got
    assert got["body"]["choices"] == want["body"]["choices"]
    assert got["body"]["usage"]["prompt_tokens"] == want["body"]["usage"]["prompt_tokens"]


def test_an_integer_id_comes_back_as_one_and_stands_for_its_digits(tmp_path):
    wild = {"temperature": 3, "ignore_eos": True}
    numbers = Batch(tmp_path / "numbers", [request(n, **wild) for n in (0, -1, 2**62 + 1)])
    texts = Batch(tmp_path / "texts", [request(str(n), **wild) for n in (0, -1, 2**62 + 1)])
    assert numbers.run()["completed"] == texts.run()["completed"] == 3
    assert numbers.answers() == {int(name): found for name, found in texts.answers().items()}
    assert numbers.run()["resumed_from"] == 3


UNSUPPORTED = [
    ({"url": "/v1/responses", "body": {"input": "Hi", "background": True}}, '"background"'),
    ({"url": "/score", "body": {"text_1": "a", "text_2": "b"}}, '"/score"'),
    ({"body": {"input": "Hi"}}, '"url": "/v1/responses"'),
    ({"prompt": "Hi"}, '"body" is missing'),
    ({"body": CHAT | {"safe_prompt": True}}, "safe_prompt"),
    ({"body": CHAT | {"seed": 1, "random_seed": 2}}, '"seed" is given twice'),
    ({"params": CLAUDE | {"tools": [{"name": "f", "input_schema": {}}]}}, '"tools"'),
    ({"params": CLAUDE | {"thinking": {"type": "enabled"}}}, '"thinking"'),
    ({"request": {"contents": CONTENTS, "generationConfig": {"responseSchema": {}}}}, "Schema"),
    ({"request": {"contents": [{"parts": [{"text": "What?"}, {"fileData": {}}]}]}}, "part"),
    ({"request": {"contents": [{"parts": [{"thought": True, "text": "Hm"}]}]}}, "thought"),
    ({"request": {"contents": CONTENTS, "responseMimeType": "application/json"}}, "MimeType"),
]


def test_what_has_no_counterpart_fails_by_name(tmp_path, flags):
    lines = [{"custom_id": i} | rest for i, (rest, _) in enumerate(UNSUPPORTED)]
    batch = Batch(tmp_path, [*lines, request("fine")])
    assert batch.run(*flags)["completed"] == 1
    for i, (_, cause) in enumerate(UNSUPPORTED):
        assert cause in batch.answers()[i]["message"]


LINES = [request("a"), request("b", "A rank")]
SHAPES = {
    "array": (json.dumps(LINES), "JSON array"),
    "indented array": (json.dumps(LINES, indent=2), "JSON array"),
    "array by lines": ("[\n" + ",\n".join(map(json.dumps, LINES)) + "\n]", "JSON array"),
    "indented lines": ("\n".join(json.dumps(r, indent=2) for r in LINES), "only opens an object"),
    "list of requests": (json.dumps({"requests": LINES}), '"requests"'),
    "indented list": (json.dumps({"requests": LINES}, indent=2), "only opens an object"),
    "no ids": ("\n".join(json.dumps({"modelInput": r["body"]}) for r in LINES), "missing"),
    "bare bodies": ("\n".join(json.dumps(r["body"]) for r in LINES), "missing"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_file_of_another_shape_is_refused_with_a_command_that_mends_it(tmp_path, shape):
    text, cause = SHAPES[shape]
    batch = Batch(tmp_path, [])
    batch.input.write_text(text)
    message = batch.refusal()
    product.assert_names(message, batch.input, cause)
    [program] = re.findall(r"`jq -c '(.*)'`", message)
    if not shutil.which("jq"):
        pytest.skip("jq is not installed")
    batch.input.write_bytes(subprocess.check_output(["jq", "-c", program, batch.input]))
    assert batch.run()["completed"] == 2


@pytest.mark.parametrize(("context", "n_generated"), [(64, 60), (1024, 512)])
def test_bedrocks_default_length_fits_the_context(tmp_path, context, n_generated):
    line = {"recordId": "a", "modelInput": {"prompt": [0, 5, 6, 7], "ignore_eos": True}}
    summary = Batch(tmp_path, [line]).run("--max-model-len", context)
    assert summary["completion_tokens"] == n_generated
