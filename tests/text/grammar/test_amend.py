"""Schemas that the grammar engine would get wrong by itself, against the jsonschema package."""

import itertools
import json

import jsonschema
import pytest
from support import formats, launch
from support.batches import Batch, request

PROBE = launch.BUILD / "tests" / "text_grammar_probe_grammar"
NUMBERS = [
    sign + whole + fraction
    for sign, whole in itertools.product(["", "-"], "012")
    for fraction in ["", ".0", ".00", ".001", ".25", ".5", ".51"]
]


def check(tmp_path, schemas, texts, validator=jsonschema.Draft202012Validator):
    """A negative zero need not be allowed."""
    cases = [{"schema": schema, "texts": texts} for schema in schemas]
    (tmp_path / "cases").write_text(json.dumps({"cases": cases}))
    done = launch.run([PROBE, launch.ROOT / "model" / "builtin", tmp_path / "cases"])
    for schema, result in zip(schemas, json.loads(done.stdout), strict=True):
        for text, is_allowed in zip(texts, result["accepted"], strict=True):
            is_valid = validator(schema).is_valid(json.loads(text))
            assert is_allowed == is_valid or (is_valid and text.rstrip("0.") == "-"), (schema, text)


def test_a_whole_exclusive_bound_is_never_reached(tmp_path):
    halves = [
        *[({"exclusiveMinimum": n}, {"maximum": n + 0.5}) for n in (0, 1)],
        *[({"exclusiveMaximum": -n}, {"exclusiveMinimum": -n - 0.5}) for n in (0, 1)],
    ]
    schemas = [{"type": "number"} | a | b for a, b in halves]
    schemas += [{"type": "number", "allOf": [a, b]} for a, b in halves]
    schemas += [{"anyOf": [{"type": "integer", "exclusiveMinimum": 0}, schemas[0]]}]
    check(tmp_path, schemas[:-1], NUMBERS)
    check(tmp_path, schemas[-1:], ["0", "1", "2", "0.25", "0.51"])
    old = {"type": "number", "minimum": 0, "exclusiveMinimum": True, "maximum": 0.5}
    check(tmp_path, [old], NUMBERS, jsonschema.Draft4Validator)


def test_a_property_may_have_the_name_of_a_keyword(tmp_path):
    inner = {"type": "number", "exclusiveMinimum": 0, "maximum": 0.5}
    schemas = [{"properties": {"default": inner}}, {"const": {"default": 1e19, "maximum": 1e19}}]
    check(tmp_path, schemas[:1], ['{"default":0}', '{"default":0.25}'])
    check(tmp_path, schemas[1:], [json.dumps({"default": 10**19, "maximum": 10**19})])


def test_the_bounds_of_machine_types_are_followed(tmp_path):
    schemas = [
        {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1},
        {"type": "integer", "minimum": 0, "maximum": 2**62 - 1},
        {"type": "integer", "minimum": 2**60 + 1, "maximum": 2**63 - 1},
    ]
    check(tmp_path, schemas, [str(n) for n in (0, -5, 2**60, 2**61, 2**62, -(2**62))])
    single = {"type": "number", "minimum": -3.4028235e38, "maximum": 3.4028235e38}
    check(tmp_path, [single], ["1.5", "-7", str(10**39)])


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"const": 2**53 + 1}, "const"),
        ({"properties": {"id": {"enum": [1, [0.8934240216117799]]}}}, "enum"),
        ({"type": "object", "minProperties": 2}, "minProperties"),
    ],
)
def test_what_would_not_hold_is_refused_unless_it_is_lenient(tmp_path, schema, keyword):
    strict, lenient = (formats.schema_format(schema, strict=flag) for flag in (True, False))
    batch = Batch(
        tmp_path, [request("a", response_format=strict), request("b", response_format=lenient)]
    )
    batch.run()
    assert f'"{keyword}"' in batch.answers()["a"]["message"]
    assert batch.answers()["b"][0]["text"]
