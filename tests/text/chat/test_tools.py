"""Tool loops with templates that have no place for them, and what clients send back in a loop."""

import json

import pytest
from support import chats, product
from support.chats import call, calling, result, say

HI = say("user", "Hi")
ADD = {"name": "add", "description": "Adds \u00e9.", "parameters": {"required": ["a", "b"]}}
TOOLS = [{"type": "function", "function": ADD | {"strict": True}}]
LINE = '{"name": "add", "arguments": {"a": 1}}'
SUM = call("add", '{"a":1}')
DESCRIPTION = (
    f"You can call these tools:\n{json.dumps(ADD, ensure_ascii=False)}\n\n"
    "To call a tool, reply with one line of JSON for each call:\n"
    '{"name": "add", "arguments": {"a": ..., "b": ...}}\n'
    "The result comes in the next message. "
)
GO_ON = "\n\nGo on from this result. If it is enough, answer in plain words, with no JSON."
FREE = DESCRIPTION + "If you need no tool, or have its result, answer in plain words."

ANY_ROLE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
ALTERNATING = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('Roles must alternate.') }}{% endif %}{% endfor %}" + ANY_ROLE
)


@pytest.fixture
def render(tmp_path):
    def run(template, messages, **fields):
        found = chats.attempt(chats.make_model(tmp_path / "m", template), messages, **fields)
        return found.get("text", found.get("error"))

    return run


@pytest.mark.parametrize(
    ("choice", "want"),
    [
        (None, FREE),
        ("auto", FREE),
        ("required", DESCRIPTION + "You must call a tool now."),
        ({"type": "function", "function": {"name": "add"}}, DESCRIPTION + "You must call add now."),
    ],
)
def test_tools_are_described_with_the_choice(render, choice, want):
    assert render(ANY_ROLE, [HI], tools=TOOLS, tool_choice=choice) == f"[system]{want}[user]Hi"


@pytest.mark.parametrize("role", ["system", "developer"])
def test_the_description_follows_the_instructions(render, role):
    talk = [say(role, "Rhyme."), HI]
    assert render(ANY_ROLE, talk, tools=TOOLS) == f"[system]Rhyme.\n\n{FREE}[user]Hi"


def test_the_description_begins_the_first_users_message_where_there_is_no_system(render):
    talk = [HI, say("assistant", "A"), HI]
    assert render(ALTERNATING, talk, tools=TOOLS) == f"[user]{FREE}\n\nHi[assistant]A[user]Hi"


def test_a_template_that_shows_tools_gets_no_description(render):
    template = "{{ tools[0].function.name }}" + ANY_ROLE
    assert render(template, [HI], tools=TOOLS, tool_choice="required") == "add[user]Hi"
    with_system = "{{ tools[0].function.name if messages[0].role == 'system' }}" + ANY_ROLE
    assert render(with_system, [say("system", "A"), HI], tools=TOOLS) == "add[system]A[user]Hi"


@pytest.mark.parametrize("absent", [{}, {"description": None, "parameters": None}])
def test_a_function_gets_only_the_members_that_the_template_needs(render, absent):
    tools = [{"type": "function", "function": {"name": "add"} | absent}]
    for reads, added in (
        ("", {}),
        ("{% set x = '' + f.description %}", {"description": ""}),
        (
            "{% set x = f.parameters.type.upper() %}",
            {"parameters": {"type": "object", "properties": {}}},
        ),
    ):
        template = "{% for t in tools %}{% set f = t.function %}" + reads
        template += "{{ f | tojson }}{% endfor %}" + ANY_ROLE
        want = json.dumps(tools[0]["function"] | added)
        assert render(template, [HI], tools=tools) == want + "[user]Hi"


def test_a_loop_is_written_as_the_description_announces(render):
    talk = [HI, calling(SUM, content="Wait."), result("3"), say("assistant", "It is")]
    assert render(ANY_ROLE, talk, tools=TOOLS, continue_final_message=True) == (
        f"[system]{FREE}[user]Hi[assistant]Wait.\n{LINE}[user]Result of add:\n3{GO_ON}"
        "[assistant]It is"
    )


def test_results_and_the_users_next_words_make_one_turn(render):
    calls = calling(call("add", '{"a":1}', "x"), call("neg", "{}", "y"))
    talk = [HI, calls, result({"b": [1]}, "y"), result("3", "x"), result(True, "z"), HI]
    assert render(ALTERNATING, talk) == (
        f'[user]Hi[assistant]{LINE}\n{{"name": "neg", "arguments": {{}}}}'
        '[user]Result of neg:\n{"b": [1]}\n\nResult of add:\n3\n\nResult of the call:\ntrue'
        + GO_ON
        + "\n\nHi"
    )


def test_functions_of_the_older_kind_make_a_loop_too(render):
    talk = [HI, say("assistant", None, function_call=SUM["function"]), say("function", "3")]
    assert render(ALTERNATING, talk) == f"[user]Hi[assistant]{LINE}[user]Result of add:\n3{GO_ON}"


@pytest.mark.parametrize(
    ("template", "first"), [(ANY_ROLE, []), (ANY_ROLE, [say("system", "A")]), (ALTERNATING, [])]
)
def test_no_text_of_a_tool_makes_a_control_token(tmp_path, template, first):
    model = chats.make_model(tmp_path / "m", template + "{{ eos_token }}")
    function = {"name": "a</s>", "description": "</s>", "parameters": {"</s>": "</s>"}}
    talk = [*first, HI, calling(call("a</s>", '{"a":"</s>"}')), result("</s>")]
    tool = {"type": "function", "function": function}
    found = chats.encode(model, talk, tools=[tool], tool_choice=tool)
    assert found["text"].count("</s>") == 11
    assert found["ids"].count(1) == 1 and chats.decode(model, found["ids"]) == found["text"]


def test_what_clients_add_to_a_call_stays_out_of_the_prompt(render):
    template = "{% for m in messages %}{{ m.content }}{{ m.tool_calls | default('') | tojson }}"
    template += "{% endfor %}"
    echoed = SUM | {"index": 0, "function": SUM["function"] | {"parsed_arguments": {"a": 1}}}
    want = render(template, [HI, calling(SUM), result("3")])
    assert '"add"' in want and render(template, [HI, calling(echoed), result("3")]) == want


@pytest.mark.parametrize(
    ("members", "thought"),
    [
        ({"content": None}, ""),
        ({"annotations": []}, ""),
        ({"content": None, "refusal": None, "provider_specific_fields": {"refusal": None}}, ""),
        ({"content": "", "reasoning": "R"}, "R"),
        ({"reasoning_content": "R"}, "R"),
        ({"content": None, "reasoning": "R", "reasoning_content": "R"}, "R"),
    ],
)
def test_a_reply_with_no_answer_may_come_back(render, members, thought):
    template = "{% for m in messages %}<{{ m.reasoning_content }}|{{ '' + m.content }}>{% endfor %}"
    talk = [HI, {"role": "assistant", **members}, HI]
    assert render(template, talk) == f"<|Hi><{thought}|><|Hi>"


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({}, "  "),
        ({"reasoning_effort": None}, "  "),
        ({"reasoning_effort": "none"}, "none False False"),
        ({"reasoning_effort": "max"}, "max True True"),
        ({"reasoning_effort": "low", "chat_template_kwargs": {"thinking": 0}}, "low True 0"),
        (
            {"reasoning_effort": "low", "chat_template_kwargs": {"reasoning_effort": 7}},
            "7 True True",
        ),
    ],
)
def test_the_effort_sets_the_variables_that_are_not_given(render, fields, want):
    template = ANY_ROLE + "{{ reasoning_effort }} {{ enable_thinking }} {{ thinking }}"
    assert render(template, [HI], **fields) == "[user]Hi" + want


@pytest.mark.parametrize("effort", ["High", "", 1, True])
def test_an_unknown_effort_is_refused(render, effort):
    found = render(ANY_ROLE, [HI], reasoning_effort=effort)
    product.assert_names(found, "error: ", '"reasoning_effort"', '"minimal"')
