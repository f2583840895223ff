"""/v1/responses, against the chats that mean the same. test_openai_client.py checks its types."""

import contextlib
import json
import os
import shutil
import signal

import pytest
from support import batches, launch, responses, scripted, serving
from support.responses import CALL, ROUTE, SAY, THINK, saying

PLACE = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", 'São "Paulo"']}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "description": "Sun or rain.", "parameters": PLACE}
CLOCK = WEATHER | {"name": "clock", "strict": False}
TOOLS = [{"type": "function"} | f for f in (WEATHER, CLOCK)]
CHAT_TOOLS = [{"type": "function", "function": f} for f in (WEATHER, CLOCK)]
FORMAT = {"name": "place", "schema": PLACE, "strict": True}
CONTEXT = ("--max-model-len", 4096)
PROMPT = "Once upon a time"
SAMPLED = {"seed": 5, "temperature": 1.25, "repetition_penalty": 1.125}
ONE_CALL = {"tool_choice": "required", "parallel_tool_calls": False}
LOGPROBS = {"include": ["message.output_text.logprobs"], "top_logprobs": 2}
CHAT_LOGPROBS = {"logprobs": True, "top_logprobs": 2}
OFFER, CHAT_OFFER = {"tools": TOOLS}, {"tools": CHAT_TOOLS}
ALLOWED = {"type": "allowed_tools", "mode": "required", "tools": TOOLS[1:]}
CHAT_ALLOWED = {
    "type": "allowed_tools",
    "allowed_tools": {"mode": "required", "tools": CHAT_TOOLS[1:]},
}
NO_THINKING = {"thinking_token_budget": 0}

# The fields of a response, those of the same chat, those of both, and the types of the items.
CASES = {
    "cut": ({"max_output_tokens": 1}, {"max_tokens": 1}, saying(SAY), ["message"]),
    "no token": ({"max_output_tokens": 0}, {"max_tokens": 0}, {}, []),
    "stop string": (LOGPROBS, CHAT_LOGPROBS, saying(SAY) | {"stop": "look"}, ["message"]),
    "schema": (
        {"text": {"format": {"type": "json_schema"} | FORMAT}, "reasoning": {"effort": "none"}},
        {
            "response_format": {"type": "json_schema", "json_schema": FORMAT},
            "reasoning_effort": "none",
        },
        {},
        ["message"],
    ),
    "logprobs of bytes after reasoning": (
        LOGPROBS,
        CHAT_LOGPROBS,
        saying(*THINK) | {"structured_outputs": {"choice": ["是的"]}},
        ["reasoning", "message"],
    ),
    "every kind": (
        OFFER,
        CHAT_OFFER,
        saying(*THINK, SAY, *CALL),
        ["reasoning", "message", "function_call"],
    ),
    "hidden reasoning": (
        OFFER,
        CHAT_OFFER,
        saying(*THINK, SAY, *CALL) | {"include_reasoning": False},
        ["message", "function_call"],
    ),
    "named function": (
        OFFER | {"tool_choice": {"type": "function", "name": "weather"}},
        CHAT_OFFER | {"tool_choice": {"type": "function", "function": {"name": "weather"}}},
        NO_THINKING,
        ["function_call"],
    ),
    "allowed tools": (
        OFFER | {"tool_choice": ALLOWED},
        CHAT_OFFER | {"tool_choice": CHAT_ALLOWED},
        NO_THINKING | {"parallel_tool_calls": False},
        ["function_call"],
    ),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("scripted") / "model")


@pytest.fixture(scope="module")
def server(model):
    with serving.serve(*CONTEXT, model=model) as started:
        yield started


def stream(server, body):
    status, data = server.fetch(ROUTE, body | {"stream": True})
    assert status == 200, data
    return responses.events(data)


def timeless(reply):
    return reply | {"id": None, "created_at": None}


def text_of(reply, kind):
    items = [item for item in reply["output"] if item["type"] == kind]
    return "".join(part["text"] for item in items for part in item["content"])


def check_same(reply, chat):
    [choice] = chat["choices"]
    message, usage = choice["message"], reply["usage"]
    assert text_of(reply, "message") == (message["content"] or "")
    assert text_of(reply, "reasoning") == (message.get("reasoning") or "")
    calls = [item for item in reply["output"] if item["type"] == "function_call"]
    assert [(c["call_id"], c["name"], c["arguments"]) for c in calls] == [
        (c["id"], c["function"]["name"], c["function"]["arguments"])
        for c in message.get("tool_calls") or []
    ]
    assert usage["input_tokens"] == chat["usage"]["prompt_tokens"]
    assert usage["output_tokens"] == chat["usage"]["completion_tokens"]
    assert usage["total_tokens"] == chat["usage"]["total_tokens"]
    n_reasoning = chat["usage"].get("completion_tokens_details", {}).get("reasoning_tokens", 0)
    assert usage["output_tokens_details"] == {"reasoning_tokens": n_reasoning}
    if choice["logprobs"]:
        logprobs = reply["output"][-1]["content"][0]["logprobs"]
        assert logprobs == choice["logprobs"]["content"][-len(logprobs) :]
        spelt = b"".join(bytes(entry["bytes"]) for entry in logprobs).decode()
        assert spelt.lstrip().startswith(message["content"].lstrip())


def check_item_events(events, item):
    """The events of one item come in order, and add up to it."""
    is_call = item["type"] == "function_call"
    part = item if is_call else item["content"][0]
    subject, key = ("function_call_arguments", "arguments") if is_call else (part["type"], "text")
    added, *inner, done = events
    assert (added["type"], done["type"]) == tuple(
        f"response.output_item.{s}" for s in ("added", "done")
    )
    empty = {"arguments": ""} if is_call else {"content": []}
    assert added["item"] == item | empty | {"status": "in_progress"} and done["item"] == item
    assert {event["item_id"] for event in inner} == {item["id"]}
    if not is_call:
        opened, *inner, closed = inner
        assert (opened["type"], opened["part"]["text"]) == ("response.content_part.added", "")
        assert (closed["type"], closed["part"]) == ("response.content_part.done", part)
    *deltas, last = inner
    assert {event["type"] for event in deltas} <= {f"response.{subject}.delta"}
    assert last["type"] == f"response.{subject}.done"
    assert "".join(event["delta"] for event in deltas) == last[key] == part[key]
    assert [e for event in deltas for e in event.get("logprobs", [])] == part.get("logprobs", [])


def check_stream(server, body, reply):
    created, begun, *inner, last = stream(server, body)
    assert [created["type"], begun["type"]] == ["response.created", "response.in_progress"]
    assert (
        created["response"]["output"] == [] and created["response"]["id"] == last["response"]["id"]
    )
    assert last["type"] == f"response.{reply['status']}"
    assert timeless(last["response"]) == timeless(reply)
    places = [event["output_index"] for event in inner]
    assert places == sorted(places) and set(places) == set(range(len(reply["output"])))
    for i, item in enumerate(reply["output"]):
        check_item_events([event for event in inner if event["output_index"] == i], item)


@pytest.mark.parametrize("name", CASES)
def test_a_response_is_its_chat_and_its_stream_adds_up_to_it(server, name):
    fields, chat_fields, both, kinds = CASES[name]
    status = "incomplete" if "max_output_tokens" in fields else "completed"
    body = {"input": PROMPT} | SAMPLED | fields | both
    reply = server.ask(ROUTE, body)
    assert [item["type"] for item in reply["output"]] == kinds
    assert reply["status"] == status and reply["id"].startswith("resp_")
    assert len({item["id"] for item in reply["output"]}) == len(kinds)
    check_same(
        reply,
        server.ask(serving.CHAT, {"messages": serving.MESSAGES} | SAMPLED | chat_fields | both),
    )
    check_stream(server, body, reply)


def test_a_reply_that_is_cut_anywhere_marks_its_last_item(server):
    body = {"input": PROMPT, "tools": TOOLS} | ONE_CALL | saying(*THINK, *CALL)
    n_tokens, last_kinds = server.ask(ROUTE, body)["usage"]["output_tokens"], set()
    for n in range(1, n_tokens - 1):
        reply = server.ask(ROUTE, body | {"max_output_tokens": n})
        assert reply["incomplete_details"] == {"reason": "max_output_tokens"}
        statuses = [item["status"] for item in reply["output"]]
        assert statuses == ["completed"] * (len(statuses) - 1) + ["incomplete"] * bool(statuses)
        last_kinds |= {item["type"] for item in reply["output"][-1:]}
        check_stream(server, body | {"max_output_tokens": n}, reply)
    assert last_kinds >= {"reasoning", "function_call"}


def test_parallel_calls_have_their_own_ids(server):
    fields = SAMPLED | NO_THINKING | {"tool_choice": "required", "logit_bias": {"1": -100}}
    body = {"input": PROMPT, "tools": TOOLS, "max_output_tokens": 250} | fields
    reply = server.ask(ROUTE, body)
    assert len({item["call_id"] for item in reply["output"]}) == len(reply["output"]) > 1
    chat = {"messages": serving.MESSAGES, "tools": CHAT_TOOLS, "max_tokens": 250} | fields
    check_same(reply, server.ask(serving.CHAT, chat))
    check_stream(server, body, reply)


def test_items_make_the_conversation_that_a_chat_would_send(tmp_path):
    """The built-in model's logprobs tell prompts apart."""
    model = shutil.copytree(launch.ROOT / "model/builtin", tmp_path / "model")
    ids = "{% for m in messages %}{{ m.tool_call_id }}{% endfor %}"
    (model / "chat_template.jinja").write_text(ids + scripted.TEMPLATE)

    def parts(kind, *texts):
        return [{"type": kind, "text": text} for text in texts]

    functions = [{"name": name, "arguments": '{"city": "Paris"}'} for name in ("weather", "clock")]
    calls = list(zip("ab", functions, strict=True))
    items = [
        {"role": "developer", "content": "Be kind."},
        {"type": "message", "role": "user", "content": parts("input_text", "Sun?", 'A "b"\0')},
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [],
            "content": parts("reasoning_text", "Hm"),
        },
        {"role": "assistant", "status": "completed", "content": parts("output_text", "Wait.")},
        *({"type": "function_call", "call_id": i} | f for i, f in calls),
        {"type": "function_call_output", "call_id": "a", "output": ""},
        {"type": "function_call_output", "call_id": "b", "output": parts("input_text", "Noon")},
        {"type": "reasoning", "summary": parts("summary_text", "So"), "content": None},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"role": "user", "content": "Why?"},
        {"type": "reasoning", "summary": [], "encrypted_content": "gAAA"},
    ]
    tool_calls = [{"id": i, "type": "function", "function": f} for i, f in calls]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": "Be kind."},
        {"role": "user", "content": 'Sun?\nA "b"\0'},
        {"role": "assistant", "reasoning": "Hm", "content": "Wait.", "tool_calls": tool_calls},
        {"role": "tool", "tool_call_id": "a", "content": ""},
        {"role": "tool", "tool_call_id": "b", "content": "Noon"},
        {"role": "assistant", "reasoning": "So", "content": "No."},
        {"role": "user", "content": "Why?"},
    ]
    fields = SAMPLED | {"top_logprobs": 1, "ignore_eos": True}
    body = {"instructions": "Be brief.", "input": items, "max_output_tokens": 6} | fields
    chat = {"messages": messages, "max_tokens": 6, "logprobs": True} | fields
    with serving.serve(model=model) as server:
        check_same(server.ask(ROUTE, body), server.ask(serving.CHAT, chat))


def test_a_request_of_codex_has_its_namespaces_called_and_its_hosted_tools_left_out(server):
    space = {"type": "namespace", "name": "sky", "description": "Above.", "tools": TOOLS[:1]}
    hosted = [{"type": "web_search", "external_web_access": False}, {"type": "image_generation"}]
    body = {"input": [{"role": "user", "content": PROMPT}], "tools": [*hosted, space]} | ONE_CALL
    body |= {"store": False, "include": ["reasoning.encrypted_content"], "reasoning": None}
    body |= {"prompt_cache_key": "k", "client_metadata": {"a": "b"}, "text": {"verbosity": "low"}}
    reply = stream(server, body | SAMPLED | NO_THINKING)[-1]["response"]
    [call] = reply["output"]
    assert (call["namespace"], call["name"], reply["tools"]) == ("sky", "weather", [space])

    def follow(call, tool):
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Sun"}
        fields = {"input": [*body["input"], call, result], "tools": [tool], "tool_choice": "none"}
        return server.ask(ROUTE, fields | {"max_output_tokens": 0})["usage"]

    flat = {"name": "sky__weather"}
    assert follow(call, space) == follow(call | flat | {"namespace": None}, TOOLS[0] | flat)


IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,"}
REFUSALS = [
    ({"previous_response_id": "resp_1"}, "previous_response_id", "nothing is stored"),
    ({"conversation": {"id": "c"}}, "conversation", "nothing is stored"),
    ({"background": True}, "background", "nothing is stored"),
    ({"n": 2}, "n", "one choice"),
    ({"colour": "red"}, "colour", "not supported"),
    ({"messages": serving.MESSAGES}, "messages", '"messages" is for chats; a response has "input"'),
    ({"max_tokens": 3}, "max_tokens", '"max_tokens" is for chats'),
    ({"input": None}, "input", '"input" is missing'),
    ({"input": []}, "input", "a list of messages"),
    ({"input": [{"role": "user", "content": [IMAGE]}], "instructions": "a"}, "input", "item 0"),
    ({"input": [{"role": "user", "content": [IMAGE]}]}, "input", "input_image"),
    ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input", "item_reference"),
    ({"input": [{"type": "function_call_output", "output": "a"}]}, "input", '"call_id"'),
    ({"input": [{"role": "tool", "content": "a"}]}, "input", '"role"'),
    ({"input": "a b " * 5000, "truncation": "auto"}, "input", "maximum context length"),
    ({"max_output_tokens": 5000}, "max_output_tokens", 'lower "max_output_tokens" from 5000'),
    ({"max_output_tokens": "x"}, "max_output_tokens", '"max_output_tokens" is "x"'),
    ({"tools": CHAT_TOOLS}, "tools", "its name beside its type"),
    ({"tools": [{"type": "custom", "name": "patch"}]}, "tools", "custom"),
    ({"tool_choice": {"type": "web_search"}}, "tool_choice", "web_search"),
    ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice", "a call"),
    ({"tools": TOOLS} | LOGPROBS, "include", "logprobs"),
    ({"text": {"format": {"type": "yaml"}}}, "text.format", '"text.format"'),
    ({"text": {"format": {"type": "json_schema", "json_schema": FORMAT}}}, "text", '"schema"'),
    ({"reasoning": {"effort": 3}}, "reasoning.effort", '"reasoning.effort"'),
    ({"reasoning": {"mode": "pro"}}, "reasoning", '"mode"'),
    (
        {"text": {"format": {"type": "json_schema", "name": "a", "schema": {"not": {"const": 1}}}}},
        "text.format",
        "not",
    ),
]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(("fields", "param", "cause"), REFUSALS)
def test_a_refusal_has_its_status_and_names_the_field(server, fields, param, cause, streams):
    status, data = server.fetch(ROUTE, {"input": PROMPT, "stream": streams} | fields)
    error = serving.parse(data)["error"]
    assert (status, error["param"]) == (400, param) and cause in error["message"], error
    assert "response_format" not in error["message"]


def test_a_stream_that_fails_ends_with_an_error_event():
    body = {"input": PROMPT, "max_output_tokens": 190_000, "ignore_eos": True, "stream": True}
    with (
        serving.serve(*serving.LONG_CONTEXT) as server,
        contextlib.closing(server.connect()) as link,
    ):
        link.request("POST", ROUTE, json.dumps(body))
        reply = link.getresponse()
        os.kill(server.pid(), signal.SIGTERM)
        *_, last = responses.events(reply.read())
        assert server.wait() == 0
    assert last["type"] == "error" and "stopping" in last["message"] == last["error"]["message"]


def test_a_batch_on_two_ranks_gives_the_replies_of_the_server(server, model, tmp_path):
    bodies = {name: {"input": PROMPT} | SAMPLED | case[0] | case[2] for name, case in CASES.items()}
    bodies["bad"] = {"input": PROMPT} | REFUSALS[-1][0]
    lines = [{"custom_id": name, "url": ROUTE, "body": body} for name, body in bodies.items()]
    batch = batches.Batch(tmp_path, lines, model)
    assert batch.run(*CONTEXT, ranks=2)["completed"] == len(CASES)
    results = {line["custom_id"]: line["response"] for line in batches.read(batch.output)}
    bad = results.pop("bad")
    assert (bad["status_code"], bad["body"]["error"]["param"]) == (400, "text.format")
    assert "new output" not in bad["body"]["error"]["message"]
    for name, result in results.items():
        assert timeless(result["body"]) == timeless(server.ask(ROUTE, bodies[name]))
    assert batch.run(*CONTEXT)["resumed_from"] >= len(CASES)
