"""What a turn's grammar allows. The jsonschema package judges the calls that come of it."""

import json

import pytest
from support import chats, replies
from support.replies import ARGUMENTS, FUNCTIONS, SYNTAXES, function, model_of, read, write_calls

jsonschema = pytest.importorskip("jsonschema")

TAGGED = ["qwen3_coder", "mimo", "glm47", "minimax_m2", "deepseek_v32", "minimax_m3", "gemma4"]
WAIT = write_calls("hermes", ("wait", {}))
NODE = {
    "type": "object",
    "properties": {"id": {"type": "string"}, "next": {"$ref": "#/$defs/Node"}},
    "required": ["id"],
}
# A schema, values that it allows, and values that it does not.
CASES = [
    ({"type": "integer", "minimum": 10}, [12], [5, 1.5, "a"]),
    ({"type": "string", "minLength": 2, "maxLength": 3}, ["ab", "\u00e9" * 3], ["a", "abcd"]),
    (
        {"type": "string", "pattern": "^\\d{2}/[a-c]$"},
        ["12/a"],
        ["12/d", "x12/a", "\u0661" * 2 + "/a"],
    ),
    (
        {"type": "string", "minLength": 20, "maxLength": 60},
        ["<p>" + "a" * 20 + "</p>"],
        ["a", "a" * 61],
    ),
    ({"type": "string", "pattern": "b$", "maxLength": 40}, ["a<b"], ["ba", "b" * 41]),
    ({"type": "string", "pattern": "b+"}, ["abc"], ["ac"]),
    ({"type": "string", "pattern": "^a$|^b$"}, ["a", "b"], ["ab"]),
    ({"type": "string", "format": "date"}, ["2024-02-29"], ["2023-02-29", "2024-04-31"]),
    ({"enum": ["a b", 'q"', 3, False]}, ["a b", 'q"', 3, False], ["a", 4, True]),
    ({"const": "x"}, ["x"], ["y"]),
    ({"type": ["string", "null"]}, [None, "null and void", "12", ""], []),
    ({"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 10}]}, ["5 St", 10], [5]),
    (
        {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 2},
        [[True]],
        [[], [1], [True] * 3],
    ),
    ({"$ref": "#/$defs/Node"}, [{"id": "1", "next": {"id": "2"}}], [{"id": "1", "next": {}}]),
    (
        {"type": "object", "additionalProperties": {"type": "integer"}},
        [{"a": 1, "b": 2}, {}],
        [{"a": "x"}],
    ),
    ({}, ["a", 1, [1, "b"], {"a": None}], []),
]
PIECES = [
    word.encode()
    for word in [
        *("null", "None", "true", "12", " 5", "-0", '"}', '",', "[]", "{}", "<think>", "</think>"),
        *("\n</parameter>", "</parameter>", "</arg_value>", '<|"|>', "]<]minimax[>[</"),
        f"</{replies.DSML}parameter>",
    ]
]


def one_key(schema, **more):
    return {"f": function({"k": schema}, ["k"], **{"$defs": {"Node": NODE}}, **more)}


@pytest.mark.parametrize("markers", ["special", "text"])
@pytest.mark.parametrize("parser", ["hermes", *TAGGED])
def test_a_schema_is_enforced(tmp_path, parser, markers):
    model = model_of(tmp_path, parser, markers, PIECES, reasoning="none")
    for schema, valid, invalid in CASES:
        functions = one_key(schema)
        outputs = [write_calls(parser, ("f", {"k": value})) for value in valid + invalid]
        outputs.append(write_calls(parser, ("f", {})))
        turn = {"functions": functions, "needs_call": True, "allows_one_call": True}
        found = model.replies(outputs, follows=True, n_walks=20, **turn)
        accepted = [reply["accepted"] for reply in found[: len(outputs)]]
        # llguidance's own "date" has 29 February in every year.
        if (parser, schema.get("format")) != ("hermes", "date"):
            assert accepted == [True] * len(valid) + [False] * (len(invalid) + 1), schema
        for reply, value in zip(found, valid, strict=False):
            assert json.dumps(read(reply)) == json.dumps([("f", {"k": value})])
        walks = [reply for reply in found[len(outputs) :] if reply["accepted"]]
        assert walks, schema
        for reply in walks:
            ((_, arguments),) = read(reply)
            jsonschema.validate(arguments, functions["f"]["parameters"])


@pytest.mark.parametrize("markers", ["special", "text"])
@pytest.mark.parametrize("parser", SYNTAXES)
@pytest.mark.parametrize("mode", ["required", "auto", "format"])
def test_whatever_the_grammar_allows_parses_to_valid_parts(tmp_path, parser, markers, mode):
    call = write_calls(parser, ("find", ARGUMENTS))
    head = call[: call.index("code")].encode()
    model = model_of(tmp_path, parser, markers, [*PIECES, head, b"\n" + head])
    functions = {name: f | {"strict": True} for name, f in FUNCTIONS.items()}
    schema = {"type": "object", "properties": {"name": {"enum": ["Bob"]}}, "required": ["name"]}
    turn = {"required": {"needs_call": True}, "auto": {}, "format": {"schema": schema}}[mode]
    outputs = [call, "<think>a</think>\n\n" + call, "Look:\n" + call, '{"name": "Bob"}', "Hi"]
    outputs.append(write_calls(parser, ("find", ARGUMENTS | {"count": "x"})))
    outputs.append("Look:\n" + outputs[-1])
    found = model.replies(outputs, functions=functions, follows=True, n_walks=30, **turn)
    is_auto = mode == "auto"
    want = [True, True, is_auto, mode != "required", is_auto, False, False]
    assert [reply["accepted"] for reply in found[: len(outputs)]] == want
    for reply in (reply for reply in found if reply["accepted"]):
        parts = [part for part in read(reply) if part[0] != "reasoning"]
        assert parts or is_auto
        for kind, value in parts:
            if kind != "text":
                jsonschema.validate(value, FUNCTIONS[kind]["parameters"])
            elif not is_auto:
                assert mode == "format" and len(parts) == 1, reply
                jsonschema.validate(json.loads(value), schema)


@pytest.mark.parametrize("parser", ["json", "llama3_json"])
@pytest.mark.parametrize("key", ["arguments", "parameters"])
@pytest.mark.parametrize("lead", [{}, {"type": "function"}])
def test_a_strict_call_with_no_marker_may_be_spelt_as_models_do(tmp_path, parser, key, lead):
    model = model_of(tmp_path, parser, "added")
    functions = one_key({"type": "integer"}, strict=True)
    good, bad = (json.dumps(lead | {"name": "f", key: {"k": value}}) for value in (1, "x"))
    assert model.accepts(good, bad, functions=functions) == [True, False]
    assert model.parts(good, functions=functions) == [("f", {"k": 1})]


@pytest.mark.parametrize("parser", ["json", "llama3_json"])
@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"additionalProperties": {}},
        True,
        {"$ref": "#/$defs/Any", "$defs": {"Any": function({})["parameters"]}},
    ],
)
def test_an_answer_cannot_pass_for_a_strict_call(tmp_path, parser, schema):
    model = model_of(tmp_path, parser, "added")
    turn = {"functions": one_key({"type": "integer"}, strict=True), "schema": schema}
    good = write_calls(parser, ("f", {"k": 1}))
    answer = '{"name": "f", "argument": {"parameters": 1}}'
    bad = [json.dumps({"name": "f", key: {"k": "x"}}) for key in ("arguments", "parameters")]
    bad.append('{"arguments": {}, "name": "f"}')
    assert model.accepts(good, answer, *bad, **turn) == [True, True, False, False, False]
    assert model.parts(good, **turn) == [("f", {"k": 1})]
    assert model.parts(answer, **turn) == [("text", answer)]
    listed = {"type": "object", "properties": {"parameters": {"type": "integer"}}}
    assert model.accepts('{"parameters": 1}', **turn | {"schema": listed}) == [True]


@pytest.mark.parametrize(
    ("parser", "schema", "keyword"),
    [
        ("glm47", {"type": "string", "format": "email"}, "format"),
        ("glm47", {"not": {"const": "a"}}, "not"),
        ("glm47", {"oneOf": [{"type": "string"}, {"maxLength": 1}]}, "oneOf"),
        ("glm47", {"anyOf": [{"type": "string"}], "maxLength": 1}, "maxLength"),
        ("gemma4", {"type": "array", "uniqueItems": True}, "uniqueItems"),
        ("gemma4", {"type": "object", "minProperties": 1}, "minProperties"),
        ("gemma4", {"enum": [[1]]}, "enum"),
        ("minimax_m3", {"anyOf": [{"type": "string"}, {"type": "array"}]}, "anyOf"),
    ],
)
def test_a_keyword_that_tags_cannot_enforce_is_refused_unless_lenient(
    tmp_path, parser, schema, keyword
):
    model = model_of(tmp_path, parser, "added")
    for turn in ({"functions": one_key(schema, strict=True)}, {"functions": one_key(schema)}):
        error = model.turn(needs_call=True, **turn)["error"]
        assert error.startswith('"tools"') and f'"{keyword}"' in error
    lenient = one_key(schema, strict=False)
    assert model.accepts("Hi", functions=lenient, needs_call=True) == [False]
    beside = one_key(schema) | {"g": function({}, strict=True)}
    assert model.accepts("Hi", functions=beside) == [True]


def test_references_that_loop_or_multiply_are_refused(tmp_path):
    model = model_of(tmp_path, "glm47", "added")
    doubling = {f"d{i}": {"anyOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(40)}
    for definitions, cause in (
        ({"d0": {"$ref": "#/$defs/d0"}}, "only to itself"),
        ({"d0": {"anyOf": [{"$ref": "#/$defs/d0"}]}}, "too deep"),
        ({}, "leads nowhere"),
        (doubling | {"d40": {"type": "string"}}, "too large"),
        ({"d0": {"anyOf": [{"$ref": "#/$defs/d0"}] * 50_000}}, "too large"),
    ):
        functions = {"f": function({"k": {"$ref": "#/$defs/d0"}}, **{"$defs": definitions})}
        assert cause in model.turn(functions=functions, needs_call=True)["error"]


@pytest.mark.quick
def test_names_and_keys_stay_text(tmp_path):
    model = model_of(tmp_path, "glm47", "added")
    name, key = 'a" | /.*/ \\', 'b" @g0\n\u00e9'
    functions = {name: function({key: {"type": "string"}}, [key]), "a": function({})}
    outputs = [write_calls("glm47", call) for call in ((name, {key: "v"}), ("a", {}), ("b", {}))]
    assert model.accepts(*outputs, functions=functions, needs_call=True) == [True, True, False]
    assert model.parts(outputs[0], functions=functions) == [(name, {key: "v"})]
    error = model.turn(functions={"f": function({"k" * 300: {}})}, needs_call=True)["error"]
    assert "cannot hold" in error


@pytest.mark.quick
def test_only_some_turns_need_a_grammar(tmp_path):
    model = model_of(tmp_path, "hermes", "added")
    assert not model.turn(functions=FUNCTIONS)["grammar"]
    assert not model.turn(prompt="<think></think>", budget=5)["grammar"]
    assert not model_of(tmp_path, "hermes", "added", reasoning="none").turn(budget=5)["grammar"]


@pytest.mark.quick
def test_the_constraint_starts_after_reasoning(tmp_path):
    model = model_of(tmp_path, "hermes", "added")
    outputs = ["7", "<think>a</think>\n7", "a</think>7", "a</think>x", "a</think>" + " " * 99 + "7"]
    for prompt, want in (
        ("assistant: ", [True, True, False, False, False]),
        ("<think>\n", [False, False, True, False, False]),
        ("<think></think>", [True, False, False, False, False]),
    ):
        assert model.accepts(*outputs, prompt=prompt, schema={"type": "integer"}) == want
    outputs = ["</think>\n\n 7", "</think>\n\n7", "</think> 7"]
    assert model.accepts(*outputs, prompt="<think>", regex=" 7") == [True, False, False]


@pytest.mark.quick
def test_one_call_or_many(tmp_path):
    model = model_of(tmp_path, "hermes", "added")
    outputs, turn = [WAIT, WAIT + "\n" + WAIT, ""], {"functions": FUNCTIONS, "needs_call": True}
    assert model.accepts(*outputs, **turn) == [True, True, False]
    assert model.accepts(*outputs, allows_one_call=True, **turn) == [True, False, False]


@pytest.mark.parametrize("budget", [0, 1, 13, 3000])
def test_a_budget_bounds_the_tokens_of_reasoning(tmp_path, budget):
    model = model_of(tmp_path, "hermes", "special", [b"long"])
    outputs = [model.ids("long" * n, 4) + model.ids("</think>Hi") for n in (0, budget, budget + 1)]
    found = model.replies(outputs, prompt="<think>", budget=budget, follows=True)
    assert [reply["accepted"] for reply in found] == [True, True, False]
    assert found[1]["n_reasoning_tokens"] == budget
    outputs = ["Hi", WAIT, "<think></think>" + WAIT, "<think>" + "a" * (budget + 1) + "</think>"]
    assert model.accepts(*outputs, budget=budget, functions=FUNCTIONS) == [True, True, True, False]


def test_a_budget_may_be_large_but_needs_a_closing_token(tmp_path):
    output = "<think>" + "a" * 5000 + "</think>Hi"
    assert model_of(tmp_path, "hermes", "added").accepts(output, budget=100_000) == [True]
    error = model_of(tmp_path, "hermes", "text").turn(budget=5)["error"]
    assert "thinking_token_budget" in error and "</think>" in error


def test_a_long_bounded_string_stays_within_the_work_limit_on_a_real_vocabulary(test_data):
    folder = test_data / "checkpoints" / "qwen3-8b"
    output = write_calls("qwen3_coder", ("f", {"k": "The quick fox\njumps. " * 10 + "<b>a</b>"}))
    ids = chats.plain_ids(folder, output)
    limits = [{"maxLength": 500}, {"minLength": 50, "maxLength": 65535}]
    turn = {"prompt": [], "outputs": [ids], "needs_call": True, "follows": True}
    cases = [turn | {"functions": one_key({"type": ["string", "null"], **x})} for x in limits]
    for found in replies.run(folder, cases, tool_parser="qwen3_coder")["results"]:
        assert "error" not in found and found["replies"][0]["accepted"]
