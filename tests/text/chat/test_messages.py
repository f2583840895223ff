"""No part of a conversation vanishes: the template gets it in a form that it holds, or refuses."""

import json

import pytest
from support import chats, product
from support.chats import call, calling, result, say

HI = say("user", "Hi")
SUM = call("add", '{"a":1,"b":"\u00e9"}')
USE = [HI, calling(SUM), result("3")]


def each(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


def only(*roles):
    return each(
        f"{{% if m.role in {list(roles)} %}}[{{{{ m.role }}}}]{{{{ m.content }}}}{{% endif %}}"
    )


def with_calls(body):
    calls = "{% for c in m.tool_calls or [] %}{{ c.function.name }}(" + body + "){% endfor %}"
    return each("[{{ m.role }}]{{ m.content }}" + calls)


ANY_ROLE = each("[{{ m.role }}]{{ m.content }}")
AS_JSON = with_calls("{{ c.function.arguments | tojson }}")
FIRST_SYSTEM = "{% if messages[0].role == 'system' %}<{{ messages[0].content }}>{% endif %}"
ONE_TURN_TOOLS = "{{ tools if messages | length == 1 }}"
TEXT_OR_CALL = each(
    "[{{ m.role }}]{% if m.tool_calls %}{{ m.tool_calls[0].function | tojson }}"
    "{% else %}{{ m.content }}{% endif %}"
)


@pytest.fixture
def render(tmp_path):
    def run(template, messages, **fields):
        found = chats.attempt(chats.make_model(tmp_path / "m", template), messages, **fields)
        return found.get("text", found.get("error"))

    return run


@pytest.mark.parametrize(
    ("template", "want"),
    [
        (only("system", "user"), "[system]Rhyme.[user]Hi"),
        (ANY_ROLE, "[system]Rhyme.[user]Hi"),
        ("{# developer #}Ask a developer." + ANY_ROLE, "Ask a developer.[system]Rhyme.[user]Hi"),
        (only("developer", "user"), "[developer]Rhyme.[user]Hi"),
        ("{% set unused = 'developer' %}" + only("system", "user"), "[system]Rhyme.[user]Hi"),
    ],
)
def test_a_developer_is_the_system_where_the_template_lacks_the_role(render, template, want):
    assert render(template, [say("developer", "Rhyme."), HI]) == want


def test_instructions_move_to_where_the_template_has_room_for_them(render):
    talk = [say("system", "A"), say("developer", "B"), HI, say("developer", "C")]
    assert render(ANY_ROLE, talk) == "[system]A[system]B[user]Hi[system]C"
    assert render(FIRST_SYSTEM + only("user"), talk) == "<A\n\nB\n\nC>[user]Hi"
    if_user_is_last = "{% if messages[-1].role == 'user' %}" + FIRST_SYSTEM + "{% endif %}"
    talk = [say("system", "A"), HI, say("assistant", "B")]
    assert render(if_user_is_last + only("user", "assistant"), talk) == "[user]A\n\nHi[assistant]B"


@pytest.mark.parametrize(
    ("template", "talk", "fields", "named"),
    [
        (only("user"), [say("system", "A"), HI], {}, ("messages[0]", '"system"')),
        (only("user"), [HI, say("developer", "A")], {}, ("messages[1]", '"developer"')),
        (only("user"), [HI, say("critic", "Hi")], {}, ("messages[1]", '"critic"')),
        (only("system"), [result("Hi")], {}, ("messages[0]", '"tool"')),
        (only("user"), [HI, say("ipython", {"sum": 3})], {}, ("messages[1]", '"ipython"')),
        (only("user"), [HI, say("ipython", True)], {}, ("messages[1]", '"ipython"')),
        (only("user", "tool"), USE, {}, ("messages[1]", '"assistant"')),
        (ONE_TURN_TOOLS + ANY_ROLE, [HI, HI], {"tools": [{"type": "function"}]}, ('"tools"',)),
        (each("{{ m.value }}"), [HI], {}, ("messages[0]", '"user"')),
        (ANY_ROLE, [HI, say("assistant", None, audio={"id": "a"})], {}, ('"audio"',)),
        (ANY_ROLE, [HI], {"system": "A"}, ('"system" would have no effect',)),
    ],
)
def test_what_would_be_lost_is_refused(render, template, talk, fields, named):
    product.assert_names(render(template, talk, **fields), "error: ", *named)


def test_what_a_template_drops_for_what_it_says_is_not_lost(render):
    template = each("[{{ m.content.split('</think>')[-1] | trim }}]")
    talk = [HI, say("assistant", "<think>Hm.</think>"), say("user", " "), HI]
    assert render(template, talk) == "[Hi][][][Hi]"


def test_a_result_may_be_true_or_false(render):
    assert render(ANY_ROLE, [HI, result(True), result(False)]) == "[user]Hi[tool]True[tool]False"


def test_tools_that_may_not_be_called_need_no_place(render):
    assert render(ANY_ROLE, [HI], tools=[{"type": "function"}], tool_choice="none") == "[user]Hi"


@pytest.mark.parametrize(
    ("body", "given", "want"),
    [
        ("{{ c.function.arguments | tojson }}", '{"a":1.0,"b":[2]}', '{"a": 1.0, "b": [2]}'),
        (
            "{% for k, v in c.function.arguments | items %}{{ k }}={{ v }}{% endfor %}",
            '{"a":1}',
            "a=1",
        ),
        ("{{ c.function.arguments | tojson }}", "", "{}"),
        ("{{ c.function.arguments | tojson }}", '{"a": ', r'"{\"a\": "'),
        ("{{ '' + c.function.arguments }}", '{"a":1}', '{"a":1}'),
        ("{{ '' + c.function.arguments }}", {"a": 0.1, "b": None}, '{"a": 0.1, "b": null}'),
        ("{{ c.function.arguments }}", '{"a":true}', '{"a":true}'),
    ],
)
def test_arguments_come_in_the_form_that_the_template_wants(render, body, given, want):
    talk = [HI, calling(call("f", given)), result("3")]
    assert render(with_calls(body), talk) == f"[user]Hi[assistant]f({want})[tool]3"


def test_an_integer_past_64_bits_keeps_its_digits_and_is_encoded_once(render):
    long = 10**20 + 1
    given = {"a": [long, -long, 2**63 - 1], "b": f'\\" {long}', "c": 1.5}
    want = given | {"a": [str(long), str(-long), 2**63 - 1]}
    talk = [calling(call("f", json.dumps(given)))]
    assert render(AS_JSON, talk) == f"[assistant]f({json.dumps(want)})"


def test_absent_content_comes_in_the_form_that_the_template_wants(render):
    want = '[user]Hi[assistant]add({"a": 1, "b": "\u00e9"})[tool]3'
    assert render(AS_JSON.replace("m.content", "'' + m.content"), USE) == want
    only_beside_none = AS_JSON.replace("m.content", "m.content or ''").replace(
        "m.tool_calls or []", "(m.tool_calls if m.content is none else [])"
    )
    assert render(only_beside_none, USE) == want
    assert render(each("{% for p in m.content %}{{ p.text }}{% endfor %}"), [HI]) == "Hi"


def test_ids_come_in_the_form_that_the_template_wants(render):
    ids = "{{ m.content }}{{ m.tool_call_id }}{% for c in m.tool_calls %}{{ c.id }}"
    only_ids = each(ids + "{{ c.function.arguments | tojson }}{% endfor %}")
    talk = [HI, calling(call("add", "{}")), result("=")]
    assert render(only_ids, talk) == "Hifunctions.add:0{}=functions.add:0"
    checks = "{{ raise_exception('id') if c.id | length != 9 }}{{ c.function | tojson }}"
    want = 'Hiid0000001{"name": "add", "arguments": {}}=id0000001'
    assert render(each(ids + checks + "{% endfor %}"), talk) == want


def test_text_and_calls_get_a_message_each_where_one_cannot_hold_them(render):
    calls = calling(call("f", "{}", "x"), call("g", "{}", "y"), content="Wait.")
    f, g = (json.dumps({"name": name, "arguments": {}}) for name in "fg")
    want = f"[user]Hi[assistant]Wait.[assistant]{f}[tool]1[assistant]{g}[tool]2"
    assert render(TEXT_OR_CALL, [HI, calls, result("2", "y"), result("1", "x")]) == want


def test_text_beside_calls_joins_the_reply_where_a_turn_has_room_for_one_text(render):
    texts = "messages | selectattr('role', 'eq', 'assistant') | rejectattr('tool_calls')"
    users = "messages | selectattr('role', 'eq', 'user')"
    check = f"raise_exception('two') if {texts} | list | length > {users} | list | length"
    template = "{{ " + check + " }}" + TEXT_OR_CALL
    first, second = ([calling(call("f", "{}"), content=text), result("1")] for text in "AB")
    step = "[assistant]" + json.dumps({"name": "f", "arguments": {}}) + "[tool]1"
    talk = [HI, *first, *second, say("assistant", "C"), HI, *first, *second]
    assert render(template, talk) == (
        f"[user]Hi{step}{step}[assistant]A\n\nB\n\nC[user]Hi{step}[assistant]A\n\nB{step}"
    )


@pytest.mark.parametrize("template", [ANY_ROLE, with_calls("")])
def test_calls_become_text_where_the_template_has_none(render, template):
    line = '{"name": "add", "arguments": {"a": 1, "b": "\u00e9"}}'
    assert render(template, USE) == f"[user]Hi[assistant]{line}[tool]3"
    talk = [
        calling(SUM, SUM, content="Wait."),
        say("assistant", None, function_call=SUM["function"]),
    ]
    assert render(template, talk) == f"[assistant]Wait.\n{line}\n{line}[assistant]{line}"


def test_every_kind_of_message_in_the_openai_package_is_read(render):
    custom = {"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}
    talk = [
        say("assistant", [{"type": "text", "text": "A"}, {"type": "refusal", "refusal": "No."}]),
        say("assistant", None, refusal="Never.", tool_calls=[], annotations=[], audio=None),
        say("assistant", None, function_call={"name": "f", "arguments": '{"a":1}'}),
        say("function", "1", name="f"),
        calling(custom),
        result([{"type": "text", "text": "B"}], "c"),
    ]
    assert render(AS_JSON, talk) == (
        '[assistant]A\nNo.[assistant]Never.[assistant]f({"a": 1})[tool]1'
        '[assistant]sh({"input": "ls"})[tool]B'
    )


@pytest.mark.parametrize(
    ("printed", "said", "want"),
    [
        ("m.content", "It is ", "<Hi><It is "),
        ("m.content | trim", " It is ", "<Hi><It is"),
        ("m.content", "Hi", "<Hi><Hi"),
        ("m.content", ">", "<Hi><>"),
        ("m.content", "", "<Hi><"),
    ],
)
def test_the_last_message_may_be_continued(render, printed, said, want):
    template = each("<{{ " + printed + " }}>") + "{{ '!' if add_generation_prompt }} Hi"
    assert render(template, [HI, say("assistant", said)], continue_final_message=True) == want


def test_reasoning_may_be_continued(render):
    template = each("<{{ m.thinking }}|{{ m.content }}>")
    talk = [HI, say("assistant", "", reasoning_content="So")]
    assert render(template, talk, continue_final_message="reasoning_content") == "<|Hi><So"


@pytest.mark.parametrize(
    ("template", "last", "fields", "named"),
    [
        (ANY_ROLE, say("assistant", "A"), {"add_generation_prompt": True}, "leave out one"),
        (ANY_ROLE, calling(SUM), {}, "has no text"),
        (AS_JSON, calling(SUM, content="A"), {}, "tool call of messages[1]"),
        (ANY_ROLE, calling(SUM, content="A"), {}, "tool call of messages[1]"),
        (only("user"), say("assistant", "Hi"), {}, "cannot be continued"),
        (each("{{ m.content[2:] }}"), say("assistant", "ABC"), {}, "cannot be continued"),
    ],
)
def test_what_cannot_be_continued_is_refused(render, template, last, fields, named):
    assert named in render(template, [HI, last], continue_final_message=True, **fields)


def test_a_token_that_the_model_does_not_name_is_asked_for(tmp_path):
    template = each("{{ m.content }}{{ eos_token }}")
    model = chats.make_model(tmp_path / "m", template, config={})
    product.assert_names(chats.attempt(model, [HI])["error"], "eos_token", "chat_template_kwargs")
    assert chats.encode(model, [HI], chat_template_kwargs={"eos_token": "</s>"})["ids"][-1] == 1
    chats.make_model(model, template, config={"eos_token": ""})
    assert chats.encode(model, [HI])["text"] == "Hi"
    chats.make_model(model, ANY_ROLE + "{{ eos_token if eos_token is defined }}", config={})
    assert chats.encode(model, [HI])["text"] == "[user]Hi"


def test_mistrals_thinking_parts_are_for_a_template_with_its_markers(render):
    text = {"type": "text", "text": "A"}
    plain, nested = ({"type": "thinking", "thinking": inner} for inner in ("B", [text, text]))
    talk = [say("system", [text, plain, text]), HI, say("assistant", [nested, text, text])]
    spells = ANY_ROLE + "{{ '[THINK]' if false }}"
    want = "[system]A[THINK]B[/THINK]A[user]Hi[assistant][THINK]AA[/THINK]A\nA"
    assert render(spells, talk) == want
    assert "only text is supported" in render(ANY_ROLE, talk)
    assert "only text is supported" in render(spells, [say("user", [plain])])
