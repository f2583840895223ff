"""How replies are divided, and how a model's syntax is found."""

import itertools
import json
import resource

import pytest
from support import replies
from support.replies import (
    ARGUMENTS,
    FUNCTIONS,
    SYNTAXES,
    Model,
    function,
    model_of,
    read,
    write_calls,
)

MARKERS = ["special", "added", "text"]
WAIT = '<tool_call>{"name": "wait", "arguments": {}}</tool_call>'
HARMONY = "<|start|><|channel|><|message|><|constrain|><|end|>"
ANALYSIS = "<|channel|>analysis<|message|>Why<|end|><|start|>assistant"


@pytest.fixture(params=MARKERS)
def hermes(request, tmp_path):
    return model_of(tmp_path, "hermes", request.param)


def harmony(folder, markers):
    names = {"tool_parser": "openai", "reasoning_parser": "openai_gptoss"}
    return Model(folder, markers=markers, spelt=HARMONY, **names)


@pytest.mark.parametrize("markers", MARKERS)
@pytest.mark.parametrize("parser", SYNTAXES)
def test_each_syntax_parses_alike_wherever_it_is_cut(tmp_path, parser, markers):
    calls = [("find", ARGUMENTS), ("wait", {})]
    output = "<think>\nWhy\n</think>\n\nLook:\n" + write_calls(parser, *calls) + "\n"
    model = model_of(tmp_path, parser, markers, replies.slices(output, 7))
    cuts = [model.ids(output), *(model.ids(output, 7, shift) for shift in range(7))]
    for reply in model.replies(cuts, functions=FUNCTIONS, traces=True):
        assert read(reply) == [("reasoning", "Why"), ("text", "Look:"), *calls]
        for earlier, later in itertools.pairwise(reply["trace"]):
            assert earlier[:-1] == later[: max(len(earlier) - 1, 0)]
            assert not earlier or later[len(earlier) - 1][1].startswith(earlier[-1][1])


@pytest.mark.parametrize("parser", SYNTAXES)
def test_a_template_tells_its_syntax(tmp_path, parser):
    """The template has the text of the call that the search renders, and then shows any call so
    that it loses none."""
    call = write_calls(parser, ("probe", {"place": "Oslo", "span": [3]}))
    assert find_parsers(tmp_path, call) == (parser.replace("glm47", "glm45"), None)


def find_parsers(folder, call, extra=""):
    template = (
        "{{ tools | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content or '' }}"
        f"{{% for c in m.tool_calls %}}{{% raw %}}{call}{{% endraw %}}"
        "<s>{{ c | tojson }}{% endfor %}</s>{% endfor %}" + extra
    )
    Model(folder, template, "special")
    found = replies.run(folder)
    return found["tool_parser"], found["reasoning_parser"]


def test_an_unknown_syntax_has_no_parser_even_around_a_line_of_json(tmp_path):
    call = write_calls("json", ("probe", {"place": "Oslo", "span": [3]}))
    assert find_parsers(tmp_path, f"<|action|>\n{call}\n<|done|>") == (None, None)
    assert find_parsers(tmp_path, "probe(place='Oslo', span=[3])", "[THINK]") == (None, "mistral")


def test_names_override_the_template(tmp_path):
    Model(tmp_path, replies.PLAIN_TEMPLATE + "<think>")

    def names(**given):
        found = replies.run(tmp_path, **given)
        return found.get("error") or (found["tool_parser"], found["reasoning_parser"])

    assert names() == ("json", "qwen3")
    assert names(tool_parser="qwen3_xml", reasoning_parser="none") == ("qwen3_xml", None)
    assert names(tool_parser="none", reasoning_parser="deepseek_r1") == (None, "deepseek_r1")
    error = names(tool_parser="hermez")
    assert '--tool-call-parser is "hermez"' in error and error.count("mistral") == 1
    assert "openai_gptoss" in names(reasoning_parser="hermes")


@pytest.mark.parametrize("keep_special", [False, True])
def test_text_with_no_reasoning_or_call_is_the_continuations(hermes, keep_special):
    outputs = [
        "",
        " \n Hello \u00e9 \n\n",
        "a <think>b</think> c<s>",
        "<thin",
        "see <tool_call> ",
        ' <tool_call>{"name": "other", "arguments": {}}</tool_call> ',
        'a\n<tool_call>{"name": "wait", "arguments": {"a": 01}}</tool_call>\n',
        '<tool_call>{"name": "wait", "arguments": {"a": "\\x"}}</tool_call>',
        '<tool_call>{"name": "wait", "arguments": {"a": [1,]}}</tool_call>',
        '<tool_call>{"name": "wait", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "wait", "arguments": {}} and</tool_call>',
        '<tool_call>{"arguments": {}}</tool_call>',
        '<tool_call>{"name": "wait", "arguments": {"a": "b',
        [ord("a"), 0xE2, 0x82, *hermes.ids("<tool_call>"), 0xC0, 0x80],
    ]
    for reply in hermes.replies(outputs, functions=FUNCTIONS, keep_special=keep_special):
        assert reply["parts"] == [["text", reply["text"]]] * bool(reply["text"])
    (reply,) = hermes.replies([WAIT], keep_special=keep_special)
    assert reply["parts"] == [["text", reply["text"]]]


def test_a_broken_call_does_not_hide_the_next(hermes):
    broken = '<tool_call>{"name": "wait", "arguments": {,'
    parts = hermes.parts(f"{broken}\n{WAIT} So. ", functions=FUNCTIONS, keep_special=True)
    assert parts == [("text", broken), ("wait", {}), ("text", "So. ")]


def test_models_own_spellings_of_a_json_call_parse(hermes):
    for call in (
        '{"arguments": {"a": 1}, "name": "wait"}</tool_call>',
        '{\n  "type": "function",\n  "name" : "wait",\n  "parameters": {"a": 1}\n}\n</tool_call>',
        '{"name":"wait","arguments":{"a":1}}',
    ):
        assert hermes.parts("<tool_call>" + call, functions=FUNCTIONS) == [("wait", {"a": 1})]


def test_arguments_keep_their_digits_and_any_marker_in_a_string(hermes):
    arguments = '{"a": 123456789012345678901234567890, "b": 1.10E+400, "c": "</tool_call><think>"}'
    (reply,) = hermes.replies([WAIT.replace("{}", arguments)], functions=FUNCTIONS)
    assert reply["parts"] == [["wait", arguments]]


def test_a_marker_that_is_a_token_is_not_matched_by_its_letters(tmp_path):
    model = model_of(tmp_path, "hermes", "added")
    output = "<think>a</think>" + WAIT
    assert model.parts(list(output.encode()), functions=FUNCTIONS) == [("text", output)]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, "\n x\n", "\n x\n"),
        ({"type": "boolean"}, "True", True),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"type": ["string", "integer"]}, "1.5", "1.5"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"allOf": [{"$ref": "#/$defs/a~1b"}]}, "7", "7"),
        ({"$ref": "#/properties/k"}, "7", 7),
        ({"type": "integer"}, "seven", "seven"),
        ({}, '"a"', '"a"'),
        ({}, "[1, {}]", [1, {}]),
        ({}, '["a', '["a'),
        ({"type": "array"}, '["</parameter>"]', ["</parameter>"]),
    ],
)
def test_the_schema_types_a_tags_text(tmp_path, schema, text, value):
    functions = {"f": function({"k": schema}, **{"$defs": {"a/b": {"type": "string"}}})}
    output = write_calls("qwen3_coder", ("f", {"k": text}))
    parts = model_of(tmp_path, "qwen3_coder", "added").parts(output, functions=functions)
    assert json.dumps(parts) == json.dumps([("f", {"k": value})])


@pytest.mark.parametrize("parser", ["hermes", "qwen3_coder", "gemma4"])
def test_only_a_call_that_the_grammar_vouches_for_streams(tmp_path, parser):
    model = model_of(tmp_path, parser, "special")
    output = write_calls(parser, ("find", {"code": "abcdef", "count": 1}))
    held, streamed = (
        model.replies([output], functions=FUNCTIONS, traces=True, needs_call=needs_call)[0]
        for needs_call in (False, True)
    )
    assert len({json.dumps(parts) for parts in held["trace"]}) == 2
    assert any(parts and parts[0][1].endswith('"abc') for parts in streamed["trace"])
    assert held["parts"] == streamed["parts"]
    (cut,) = model.replies([output[: output.index("def")]], functions=FUNCTIONS, needs_call=True)
    assert cut["parts"] in [[["find", text]] for text in ('{"code": "abc', '{"code":"abc')]


def test_one_call_completes_the_reply(hermes):
    (reply,) = hermes.replies([WAIT + WAIT], functions=FUNCTIONS, allows_one_call=True)
    assert reply["is_complete"] and read(reply) == [("wait", {})]


def test_nothing_of_a_stop_string_or_after_it_is_read(hermes):
    def parts(output, stop):
        return hermes.parts(output, functions=FUNCTIONS, stop=stop, keep_special=True)

    assert parts("<think>a</think>bc" + WAIT, "c<tool") == [("reasoning", "a"), ("text", "b")]
    assert parts("a" + WAIT, "_call") == [("text", "a<tool")]
    assert parts(WAIT + "b", "</tool_call>") == [("wait", {})]
    assert parts("<think>a</think>b", "a</think>c") == [("reasoning", "a"), ("text", "b")]


def test_the_prompts_end_gives_the_first_state(hermes):
    def parts(prompt, **turn):
        return hermes.parts(" a</think> b", prompt=prompt, keep_special=True, **turn)

    plain = [("text", " a</think> b")]
    assert parts("assistant: <think>\n") == [("reasoning", "a"), ("text", "b")]
    assert parts("assistant: <think>\n\n</think>\n\n") == plain
    assert parts("user: <think></s>assistant: ") == plain
    assert parts("user: <think>\nassistant: ") == plain
    assert parts("user: <think></s>assistant: So", is_continued=True) == plain
    long = "assistant: <think>" + "so " * 100 + "far"
    assert parts(long, is_continued=True) == [("reasoning", " a"), ("text", "b")]


def test_a_formats_answer_is_passed_on_whole(tmp_path):
    model = model_of(tmp_path, "hermes", "text")
    answer = f" \n<think>a</think>{WAIT} "
    output, turn = "Why</think>\n\n" + answer, {"prompt": "<think>", "functions": FUNCTIONS}
    assert model.parts(output, regex="(?s).*", **turn) == [("reasoning", "Why"), ("text", answer)]
    assert model.parts("</think> \n 5", schema={}, **turn) == [("text", "5")]
    assert model.parts("</think> " + WAIT, schema={}, **turn) == [("wait", {})]


def test_reasoning_tokens_are_those_between_the_markers(tmp_path):
    model = model_of(tmp_path, "hermes", "special")
    found = model.replies(["<think>abc\n</think>de", "<think>ab", "de"], stop="c\nx")
    assert [reply["n_reasoning_tokens"] for reply in found] == [4, 2, 0]


@pytest.mark.parametrize("markers", MARKERS)
def test_harmonys_messages_become_parts(tmp_path, markers):
    model = harmony(tmp_path, markers)
    turn = {"prompt": "<|end|><|start|>assistant", "functions": FUNCTIONS}
    why, strict = ("reasoning", "Why"), {"wait": function({}, strict=True)}
    preamble = "<|channel|>commentary<|message|>Look<|end|><|start|>assistant"
    for output, want in (
        (ANALYSIS + "<|channel|>final<|message|> Hi ", [why, ("text", " Hi ")]),
        ("<|channel|>final<|message|>Hi", [("text", "Hi")]),
        (
            ANALYSIS + preamble + "<|channel|>commentary to=functions.wait <|constrain|>json"
            "<|message|>{}",
            [why, ("text", "Look"), ("wait", {})],
        ),
        (" to=functions.wait<|channel|>commentary<|message|>{}", [("wait", {})]),
    ):
        assert model.parts(output, **turn) == want
        assert model.accepts(output, **turn | {"functions": strict}) == [True], output
    assert model.parts(ANALYSIS + "<|channel|>fin", **turn) == [why]


@pytest.mark.parametrize(
    ("parser", "start", "unit"),
    [
        ("hermes", "", " "),
        ("hermes", "<think>a", "\n"),
        ("hermes", '<tool_call>{"name": "wait", "arguments": {"a": ', "1"),
        ("json", "", '{"name": "wait", "arguments":\n'),
        ("qwen3_coder", "", "<tool_call><function=wait><parameter=a>"),
        (
            "minimax_m3",
            write_calls("minimax_m3", ("wait", {})).split('">')[0] + '">',
            "]<]minimax[>[<a>",
        ),
    ],
)
def test_time_is_linear_in_the_output(tmp_path, parser, start, unit):
    """Reading all that is held again for each token would take over 10^11 steps."""
    model = model_of(tmp_path, parser, "text")
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    (reply,) = model.replies([start + unit * (500_000 // len(unit))], functions=FUNCTIONS)
    assert reply["parts"] and resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before < 20


@pytest.mark.parametrize(("parser", "edge"), [("mimo", ""), ("qwen3_coder", "\\n")])
def test_the_template_tells_whether_newlines_beside_a_value_belong_to_it(tmp_path, parser, edge):
    template = (
        "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
        "<tool_call><function={{ c.function.name }}>{% for k, v in c.function.arguments.items() %}"
        "<parameter={{ k }}>{{ 'EDGE' ~ (v if v is string else v | tojson) ~ 'EDGE' }}</parameter>"
        "{% endfor %}</function></tool_call>{% endfor %}</s>{% endfor %}"
    )
    model = Model(tmp_path, template.replace("EDGE", edge), "added")
    assert replies.run(tmp_path)["tool_parser"] == parser
    call = ("find", {"code": "\nline\n", "count": 1})
    assert model.parts(write_calls(parser, call), functions=FUNCTIONS) == [call]
