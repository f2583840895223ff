"""Tool calls and reasoning in chat replies, streamed and not."""

import json
import re

import pytest
from support import product, scripted, serving
from support.batches import Batch, chat
from support.formats import schema_format
from support.responses import CALL, SAY, THINK
from support.scripted import saying

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WRONG_CALL = [*CALL[:2], 'ments": {"town": "Os', *CALL[3:]]
MESSAGES = [{"role": "user", "content": "Is it cold?"}]


def tool(name="weather", **fields):
    return {"type": "function", "function": {"name": name, "parameters": CITY} | fields}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("scripted") / "model")


@pytest.fixture(scope="module")
def server(model):
    with serving.serve(model=model) as found:
        yield found


def join(deltas):
    """As clients do."""
    message = {"content": None}
    for delta in deltas:
        for piece in delta.pop("tool_calls", []):
            calls, index = message.setdefault("tool_calls", []), piece.pop("index")
            if index == len(calls):
                calls.append(piece)
            else:
                assert list(piece) == ["function"] and list(piece["function"]) == ["arguments"]
                calls[index]["function"]["arguments"] += piece["function"]["arguments"]
        for key, text in delta.items():
            if text is not None:
                message[key] = (message.get(key) or "") + text
    return message


def ask(server, **fields):
    """The message, the finish reason and the usage, which a stream must give alike."""
    body = {"messages": MESSAGES} | fields
    reply = server.ask(serving.CHAT, body)
    *chunks, last = server.stream(serving.CHAT, **body, stream_options={"include_usage": True})
    [choice] = reply["choices"]
    assert join(chunk["choices"][0]["delta"] for chunk in chunks) == choice["message"]
    assert chunks[-1]["choices"][0]["finish_reason"] == choice["finish_reason"]
    assert last["usage"] == reply["usage"]
    return choice["message"], choice["finish_reason"], reply["usage"]


def calls_of(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_reasoning_text_and_a_call_come_apart(server):
    message, finish, usage = ask(server, tools=[tool()], **saying(*THINK, SAY, *CALL))
    assert message["reasoning"] == message["reasoning_content"] == "Let me ponder."
    assert (message["content"], finish) == ("I will look.", "tool_calls")
    assert calls_of(message) == [("weather", {"city": "Oslo"})]
    assert 2 <= usage["completion_tokens_details"]["reasoning_tokens"] <= len(THINK)


def test_a_reply_goes_back_in_as_it_came_and_ids_are_reproducible(server):
    first = ask(server, tools=[tool()], **saying(*THINK, *CALL))[0]
    [call] = first["tool_calls"]
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Cold."}
    second = ask(server, tools=[tool()], messages=[*MESSAGES, first, result], **saying(*CALL))[0]
    assert first["content"] is None and re.fullmatch("[A-Za-z0-9]{9}", call["id"])
    assert calls_of(second) == calls_of(first) and second["tool_calls"][0]["id"] != call["id"]


def test_a_call_that_is_broken_unknown_or_not_wanted_is_text(server):
    for fields in (
        {"tools": [tool()], **saying(*CALL[:3], CALL[4])},
        {"tools": [tool("clock")], **saying(*CALL)},
        {"tools": [tool()], "tool_choice": "none", **saying(*CALL)},
    ):
        message, finish, _ = ask(server, **fields)
        assert '"city": "Os' in message["content"] and (calls_of(message), finish) == ([], "stop")


def test_only_strict_holds_a_chosen_call_to_its_schema(server):
    loose = ask(server, tools=[tool()], **saying(SAY, *WRONG_CALL))[0]
    held = ask(server, tools=[tool(strict=True)], **saying(SAY, *WRONG_CALL))[0]
    assert calls_of(loose) == [("weather", {"town": "Oslo"})]
    assert calls_of(held) == [("weather", {"city": "Oslo"})] and held["content"] == loose["content"]
    assert ask(server, tools=[tool(strict=True)], **saying(SAY))[0]["content"] == SAY


@pytest.mark.parametrize(
    ("choice", "finish"),
    [
        ({"type": "function", "function": {"name": "clock"}}, "stop"),
        (
            {
                "type": "allowed_tools",
                "allowed_tools": {"mode": "required", "tools": [tool("clock")]},
            },
            "tool_calls",
        ),
    ],
)
def test_a_named_function_is_called_after_the_reasoning(server, choice, finish):
    fields = {"tools": [tool(), tool("clock", parameters=None)], "tool_choice": choice}
    message, found, _ = ask(server, **fields, **saying(*THINK, SAY, *CALL))
    assert (calls_of(message), found) == ([("clock", {})], finish)
    assert (message["reasoning"], message["content"]) == ("Let me ponder.", None)


@pytest.mark.parametrize(("more", "key"), [({}, "city"), ({"additionalProperties": True}, "town")])
def test_a_forced_call_has_other_arguments_only_if_its_schema_asks(server, more, key):
    parameters = {"properties": {"city": {"type": "string"}}} | more
    fields = saying(*CALL[:2], WRONG_CALL[2], *CALL[2:]) | {"parallel_tool_calls": False}
    message = ask(server, tools=[tool(parameters=parameters)], tool_choice="required", **fields)[0]
    assert calls_of(message)[0][1].keys() == {key}


def test_a_function_that_is_not_strict_stays_free_beside_a_grammar(server):
    odd = tool(parameters={"properties": {"city": {"type": "str"}}})
    for fields in (
        {"tools": [odd], "thinking_token_budget": 9},
        {"tools": [odd, tool("clock", strict=True)]},
    ):
        message = ask(server, **fields, **saying(*WRONG_CALL))[0]
        assert calls_of(message) == [("weather", {"town": "Oslo"})]


@pytest.mark.parametrize(
    ("member", "needs_leniency"),
    [
        ({"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, True),
        ({"type": "object", "propertyNames": {"type": "string"}}, False),
    ],
)
def test_what_pydantic_and_zod_write_is_answered(server, member, needs_leniency):
    more = {"propertyNames": {"type": "string"}, "pattern": {"const": {"pattern": "(?!"}}}
    schema = CITY | {"$defs": {"M": member}, "required": ["city", *more]}
    schema["properties"] = CITY["properties"] | more | {"m": {"$ref": "#/$defs/M"}}
    sampling = saying(*CALL) | {"presence_penalty": 0, "parallel_tool_calls": False}
    sampling["logit_bias"] = {str(server.ids_of(text)[-1]): 5 - i for i, text in enumerate('"}')}
    for strict in (True, False):
        named = {"name": "x", "schema": schema, "strict": strict}
        for fields in (
            {"response_format": {"type": "json_schema", "json_schema": named}},
            {"tools": [tool(parameters=schema, strict=strict)], "tool_choice": "required"},
        ):
            body = {"messages": MESSAGES, "reasoning_effort": "none"} | sampling | fields
            if strict and needs_leniency:
                status, error = serving.error_of(server.fetch(serving.CHAT, body))
                assert status == 400 and "look-around" in error and '"strict": false' in error
                continue
            message = ask(server, **body)[0]
            found = calls_of(message)[0][1] if "tools" in fields else json.loads(message["content"])
            assert found.pop("city") in ("Oslo", "Rome")
            assert found == {"propertyNames": "", "pattern": {"pattern": "(?!"}}


def test_calls_are_required_and_may_be_limited_to_one(server):
    fields = {"tools": [tool()], "tool_choice": "required", "temperature": 0, "max_tokens": 22}
    fields["logit_bias"] = {str(scripted.IDS[piece]): 9 for piece in CALL}
    message, finish, _ = ask(server, **fields)
    assert finish == "length" and len({call["id"] for call in message["tool_calls"]}) >= 3
    for choice in ("required", "auto"):
        one = fields | saying(*CALL, SAY) | {"tool_choice": choice, "parallel_tool_calls": False}
        message, finish, usage = ask(server, **one)
        assert (len(calls_of(message)), message["content"], finish) == (1, None, "tool_calls")
        assert usage["completion_tokens"] <= len(CALL)


def test_a_call_that_a_stop_string_cuts_is_not_offered_to_be_run(server):
    fields = {"tool_choice": "required", "stop": "slo", **saying(*CALL)}
    message, finish, _ = ask(server, tools=[tool()], **fields)
    assert (message["tool_calls"][0]["function"]["arguments"], finish) == ('{"city": "O', "stop")
    del fields["max_tokens"]
    flat = {"type": "function"} | tool()["function"]
    [item] = server.ask("/v1/responses", {"input": "Hi", "tools": [flat]} | fields)["output"]
    assert (item["arguments"], item["status"]) == ('{"city": "O', "incomplete")


def test_a_format_starts_after_the_reasoning(server, model):
    fields = {"response_format": schema_format(CITY), **saying(*THINK, SAY)}
    message, finish, _ = ask(server, **fields)
    assert (message["reasoning"], finish) == ("Let me ponder.", "stop")
    assert json.loads(message["content"]) == {"city": "Oslo"}
    hidden = ask(server, **fields, include_reasoning=False)[0]
    assert hidden == {"role": "assistant", "content": message["content"]}
    assert "reasoning" not in ask(server, **fields, reasoning_effort="none")[0]

    body = {"messages": MESSAGES, "thinking_token_budget": 3, "guided_choice": ["cold"]}
    words = ("generate", model, "--messages", "-", "--temperature", 1)
    results = [product.result(*words, "--seed", i, stdin=json.dumps(body)) for i in range(12)]
    assert {result["text"] for result in results} == {"cold"}
    assert any(result.get("reasoning") for result in results)


def test_a_message_that_is_continued_may_be_in_its_reasoning(server):
    messages = [*MESSAGES, {"role": "assistant", "content": "<think>\n" + "So. " * 30}]
    fields = {"messages": messages, "continue_final_message": True, **saying(*THINK[2:], SAY)}
    message = ask(server, **fields)[0]
    assert (message["reasoning"], message["content"]) == (" ponder.", "I will look.")


@pytest.mark.parametrize(("budget", "want"), [(0, None), (1, "Let me"), (50, "Let me ponder.")])
def test_a_budget_ends_the_reasoning(server, budget, want):
    message = ask(server, thinking_token_budget=budget, **saying(*THINK))[0]
    assert message.get("reasoning") == want


def test_flags_turn_the_parsers_off_and_a_batch_keeps_to_its_parsers(tmp_path, model):
    off = ("--reasoning-parser", "none", "--tool-call-parser", "none", "--enable-auto-tool-choice")
    batch = Batch(
        tmp_path, [chat("a", "Hi", **saying(*THINK)), chat("b", "Hi", tools=[tool()])], model
    )
    batch.run(*off)
    assert batch.answers()["a"][0]["message"]["content"] == "".join(THINK)
    assert "--tool-call-parser" in batch.answers()["b"]["message"]
    assert "--reasoning-parser (was none" in batch.refusal()
    assert "hermes" in batch.refusal("--tool-call-parser", "hermits")


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"tool_choice": "required"}, '"tools"'),
        ({"tool_choice": "always", "tools": [tool()]}, "always"),
        ({"tool_choice": tool("clock"), "tools": [tool()]}, "clock"),
        ({"tools": [tool(), tool()]}, "earlier"),
        ({"tools": [tool('a"b')]}, "quotes"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"tools": [tool(parameters={"type": "array"})]}, "object"),
        ({"tools": [tool(parameters=CITY | {"not": {}}, strict=True)]}, "not"),
        ({"thinking_token_budget": -2}, "-2"),
        ({"reasoning_effort": "much"}, "much"),
    ],
)
def test_a_wrong_request_is_refused_by_name(server, fields, word):
    status, data = server.fetch(serving.CHAT, {"messages": MESSAGES, "max_tokens": 1} | fields)
    error = serving.parse(data)["error"]
    assert status == 400 and word in error["message"] and error["param"] == next(iter(fields))
