"""Requests with grammars, and a check of their replies that owes nothing to the grammar engine."""

import json
import re

import jsonschema
from support.batches import request

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "pets": {"type": "array", "items": {"enum": ["cat", "dog"]}, "minItems": 3, "maxItems": 6},
    },
    "required": ["name", "age", "pets"],
    "additionalProperties": False,
}
CAKES = r"( (Lily|Tom) liked to eat (cake|pie)\.){4,6}"
LISTS = 'start: "[" (item ("," item)~0..5)? "]"\nitem: "[" "]" | "[" NAME "]" | NAME\nNAME: "Tom"'


def schema_format(schema, **fields):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema} | fields}


def is_person(text):
    return jsonschema.Draft202012Validator(PERSON).is_valid(json.loads(text))


def matching(pattern):
    return lambda text: re.fullmatch(pattern, text) is not None


# By id: a request's fields, and what must hold of each text that it gives.
CASES = {
    "schema": ({"response_format": schema_format(PERSON)}, is_person),
    "sampled": (
        {"structured_outputs": {"json": PERSON}, "temperature": 1.5, "top_k": 4, "seed": 1, "n": 3},
        is_person,
    ),
    "regex": ({"structured_outputs": {"regex": CAKES}, "echo": False}, matching(CAKES)),
    "penalised": (
        {
            "guided_regex": CAKES,
            "temperature": 1,
            "top_p": 0.9,
            "frequency_penalty": 0.5,
            "seed": 2,
        },
        matching(CAKES),
    ),
    "choice": ({"structured_outputs": {"choice": ["Tom", "Tom Tom"]}}, matching("Tom( Tom)?")),
    "lark": (
        {"structured_outputs": {"grammar": LISTS}, "temperature": 3, "seed": 3, "n": 2},
        matching(r"\[((\[(Tom)?\]|Tom),?){0,6}\]"),
    ),
    "free": ({"max_tokens": 30, "temperature": 0.7, "seed": 4}, bool),
}


def requests():
    """The prompt has n-grams that the grammars allow, and others that they do not."""
    prompt = (
        'Lily liked to eat cake. Lily liked to play. Tom liked to eat pie. ["cat", "cat", "cow"]'
    )
    return [
        request(name, prompt, **{"max_tokens": 300, "logprobs": 2} | fields)
        for name, (fields, _) in CASES.items()
    ]


def check(answers):
    for name, (_, holds) in CASES.items():
        for choice in answers[name]:
            assert holds(choice["text"]), (name, choice["text"])
            assert name == "free" or choice["finish_reason"] == "stop"
