"""The real openai package, against two ranks."""

import json
import os
import signal
import typing

import pytest
from support import product, responses, scripted, serving
from support.responses import SAY, THINK, saying

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

KEY = "sk-test"
PROMPT = "Once upon a time"
MESSAGES = [{"role": "user", "content": PROMPT}]
SETTINGS = {"model": "m", "max_tokens": 20, "temperature": 1.25, "seed": 3}


@pytest.fixture(scope="module")
def openai():
    return pytest.importorskip("openai", reason="the openai package is not installed")


@pytest.fixture(scope="module")
def client(openai):
    with (
        serving.serve(ranks=2, env={"TRELLIS_API_KEY": KEY}) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0) as opened,
    ):
        yield opened


@pytest.fixture(scope="module")
def want():
    flags = ("--max-tokens", 20, "--temperature", 1.25, "--seed", 3)
    return product.result("generate", "builtin", "--prompt", PROMPT, *flags)


def test_a_completion(client, want):
    reply = client.completions.create(prompt=PROMPT, logprobs=2, **SETTINGS)
    type(reply).model_validate(reply.to_dict())
    assert reply.choices[0].text == want["text"]
    assert reply.choices[0].logprobs.token_logprobs == want["logprobs"]
    chunks = client.completions.create(prompt=PROMPT, stream=True, **SETTINGS)
    assert "".join(chunk.choices[0].text for chunk in chunks) == want["text"]


def test_a_chat(client, want):
    create = client.chat.completions.create
    reply = create(messages=MESSAGES, logprobs=True, top_logprobs=3, n=2, **SETTINGS)
    type(reply).model_validate(reply.to_dict())
    first = reply.choices[0]
    assert first.message.content == want["text"] and len(reply.choices) == 2
    assert [entry.logprob for entry in first.logprobs.content] == want["logprobs"]
    assert {len(entry.top_logprobs) for entry in first.logprobs.content} == {3}


def test_a_streamed_chat(client, want):
    usage = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(messages=MESSAGES, **usage, **SETTINGS)
    for chunk in [*chunks, last]:
        type(chunk).model_validate(chunk.to_dict())
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == want["text"]
    assert chunks[-1].choices[0].finish_reason == want["finish_reason"]
    assert last.usage.completion_tokens == len(want["ids"])


def strictly(kind, text):
    """The client itself builds its objects unchecked."""
    return kind.model_validate_json(text, strict=True)


def test_replies_and_chunks_validate_strictly(client, openai):
    chat, types = client.chat.completions.with_raw_response, openai.types
    settings = SETTINGS | {"n": 2, "stop": " the "}
    usage = {"stream": True, "stream_options": {"include_usage": True}}
    for scores in ({}, {"logprobs": True, "top_logprobs": 2}):
        strictly(
            types.chat.ChatCompletion, chat.create(messages=MESSAGES, **settings, **scores).text
        )
        raw = chat.create(messages=MESSAGES, **settings, **scores, **usage).http_response.read()
        for chunk in serving.events(raw)[:-1]:
            strictly(types.chat.ChatCompletionChunk, json.dumps(chunk))
    create = client.completions.with_raw_response.create
    for scores in ({}, {"logprobs": 2}):
        strictly(types.Completion, create(prompt=PROMPT, **settings, **scores).text)
        raw = create(prompt=PROMPT, **settings, **scores, **usage).http_response.read()
        for chunk in serving.events(raw)[:-1]:
            # The package has no type for a completion's chunk, whose reason is null until the end.
            for choice in chunk["choices"]:
                choice["finish_reason"] = choice["finish_reason"] or "stop"
            strictly(types.Completion, json.dumps(chunk))


FUNCTION = {"name": "f", "parameters": {"type": "object"}}
TAKEN = {"model": "m", "prompt": PROMPT, "messages": MESSAGES, "best_of": 1, "echo": True, "n": 2}
TAKEN |= {"frequency_penalty": -2, "presence_penalty": 2, "logit_bias": {"5": -100}, "seed": -1}
TAKEN |= {"logprobs": 0, "top_logprobs": 0, "max_tokens": 1, "max_completion_tokens": 1}
TAKEN |= {"stop": ["a"], "stream_options": {"include_obfuscation": False}, "temperature": 2}
TAKEN |= {"top_p": 0, "user": "u", "safety_identifier": "s", "prompt_cache_key": "k"}
TAKEN |= {"metadata": {"a": "b"}, "store": True, "service_tier": "auto", "stream": False}
TAKEN |= {"parallel_tool_calls": False, "prediction": {"type": "content", "content": "a"}}
TAKEN |= {"prompt_cache_options": {"ttl": "30m"}, "prompt_cache_retention": "24h"}
TAKEN |= {"reasoning_effort": "low", "response_format": {"type": "json_object"}}
TAKEN |= {"tools": [{"type": "function", "function": FUNCTION}], "tool_choice": "auto"}
REFUSED = {
    "suffix": "end",
    "audio": {"format": "wav", "voice": "alloy"},
    "modalities": ["text", "audio"],
    "functions": [FUNCTION],
    "function_call": {"name": "f"},
    "moderation": {"model": "m"},
    "verbosity": "low",
    "web_search_options": {},
}


@pytest.mark.parametrize("is_chat", [False, True])
def test_each_field_of_the_package_works_or_is_refused_with_a_remedy(client, openai, is_chat):
    types = openai.types.chat if is_chat else openai.types
    names = typing.get_type_hints(types.completion_create_params.CompletionCreateParamsNonStreaming)
    create = (client.chat if is_chat else client).completions.create
    taken = {name: TAKEN[name] for name in names.keys() - REFUSED.keys()}
    taken |= {"logprobs": True} if is_chat else {}
    assert len(create(**taken).choices) == 2
    for name in names.keys() & REFUSED.keys():
        with pytest.raises(openai.BadRequestError) as caught:
            create(**taken, **{name: REFUSED[name]})
        error = strictly(openai.types.ErrorObject, json.dumps(caught.value.body))
        assert error.param == name, error.message
        _, has_value, value = error.message.partition(", or give ")
        if has_value:
            assert len(create(**taken, **{name: json.loads(value)}).choices) == 2


def test_models_and_errors(client, openai):
    assert [model.id for model in client.models.list()] == ["builtin"]
    with pytest.raises(openai.BadRequestError, match="best_of"):
        client.completions.create(prompt=PROMPT, best_of=3, **SETTINGS)
    with pytest.raises(openai.AuthenticationError) as caught:
        client.with_options(api_key=KEY + "x").models.list()
    assert (
        strictly(openai.types.ErrorObject, json.dumps(caught.value.body)).code == "invalid_api_key"
    )


@pytest.fixture(scope="module")
def agent(openai, tmp_path_factory):
    """A client with the default settings, of a model whose template has tools and reasoning."""
    model = scripted.write(tmp_path_factory.mktemp("scripted") / "model")
    with (
        serving.serve("--max-model-len", 4096, model=model, ranks=2) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY) as opened,
    ):
        yield opened


@pytest.fixture(scope="module")
def trip(openai):
    import pydantic

    class Stop(pydantic.BaseModel, extra="forbid"):
        city: typing.Literal["Paris", "São Paulo"]
        nights: int = pydantic.Field(ge=1, le=9)

    class Trip(pydantic.BaseModel, extra="forbid"):
        """Books a trip."""

        stops: list[Stop] = pydantic.Field(min_length=1, max_length=2)
        is_return: bool | None

    return Trip


FORCED = {"tool_choice": "required", "parallel_tool_calls": False}
THINKING = {"extra_body": saying(*THINK)}
ANSWERING = {"extra_body": saying(SAY)}


def chat_parse(client, streams, **fields):
    if not streams:
        return client.chat.completions.parse(model="m", **fields).choices[0]
    with client.chat.completions.stream(model="m", **fields) as stream:
        return stream.get_final_completion().choices[0]


def response_parse(client, streams, **fields):
    if not streams:
        return client.responses.parse(model="m", **fields)
    with client.responses.stream(model="m", **fields) as stream:
        return stream.get_final_response()


@pytest.mark.parametrize("streams", [False, True])
def test_a_chat_and_a_response_parse_into_the_same_object(agent, trip, streams):
    choice = chat_parse(agent, streams, messages=MESSAGES, response_format=trip, **THINKING)
    assert isinstance(choice.message.parsed, trip) and choice.finish_reason == "stop"
    reply = response_parse(agent, streams, input=PROMPT, text_format=trip, **THINKING)
    assert reply.output_parsed == choice.message.parsed


@pytest.mark.parametrize("streams", [False, True])
def test_a_tool_loop_of_chats(agent, openai, trip, streams):
    tools = [openai.pydantic_function_tool(trip)]
    first = chat_parse(agent, streams, messages=MESSAGES, tools=tools, **FORCED, **THINKING)
    [call] = first.message.tool_calls
    assert (first.finish_reason, call.function.name) == ("tool_calls", "Trip")
    assert isinstance(call.function.parsed_arguments, trip)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Booked"}
    messages = [*MESSAGES, first.message, result]
    last = chat_parse(agent, streams, messages=messages, tools=tools, **ANSWERING)
    assert (last.finish_reason, last.message.content) == ("stop", SAY)


@pytest.mark.parametrize("streams", [False, True])
def test_a_tool_loop_of_responses(agent, openai, trip, streams):
    tools = [openai.pydantic_function_tool(trip)]
    first = response_parse(agent, streams, input=MESSAGES, tools=tools, **FORCED, **THINKING)
    reasoning, call = first.output
    assert reasoning.content[0].text == "Let me ponder."
    assert isinstance(call.parsed_arguments, trip)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Booked"}
    items = [*MESSAGES, *first.output, result]
    last = response_parse(agent, streams, input=items, tools=tools, **ANSWERING)
    assert (len(last.output), last.output_text) == (1, SAY)
    assert last.usage.input_tokens > first.usage.total_tokens


def test_responses_and_their_events_validate_strictly(agent, openai, trip):
    types = openai.types.responses
    union = typing.get_args(typing.get_args(types.ResponseStreamEvent)[0])
    kinds = {typing.get_args(kind.model_fields["type"].annotation)[0]: kind for kind in union}
    create = agent.responses.with_raw_response.create
    schema = trip.model_json_schema()
    call = {"tools": [{"type": "function", "name": "book", "parameters": schema}]} | FORCED
    text = {"text": {"format": {"type": "json_schema", "name": "trip", "schema": schema}}}
    text |= {"top_logprobs": 2, "instructions": "Plan.", "metadata": {"a": "b"}}
    seen = set()
    for fields in (call, text, text | {"max_output_tokens": 20}):
        fields = fields | THINKING | {"model": "m", "input": PROMPT}
        strictly(types.Response, create(**fields).text)
        for event in responses.events(create(**fields, stream=True).http_response.read()):
            seen.add(strictly(kinds[event["type"]], json.dumps(event)).type)
    assert len(seen) == 14, seen


def test_a_stream_of_responses_that_fails_raises(openai):
    with (
        serving.serve(*serving.LONG_CONTEXT) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY) as opened,
    ):
        endless = {"max_output_tokens": 190_000, "extra_body": {"ignore_eos": True}}
        stream = opened.responses.create(model="m", input=PROMPT, stream=True, **endless)
        os.kill(server.pid(), signal.SIGTERM)
        with pytest.raises(openai.APIError, match="stopping"):
            list(stream)
        assert server.wait() == 0


RESPONSE_TAKEN = {"input": PROMPT, "instructions": "Tell a story.", "max_output_tokens": 1}
RESPONSE_TAKEN |= {"include": ["reasoning.encrypted_content"], "max_tool_calls": 1, "tools": []}
RESPONSE_TAKEN |= {"reasoning": {"summary": "auto"}, "text": {"verbosity": "low"}}
RESPONSE_TAKEN |= {"truncation": "auto", "tool_choice": "auto", "storage_routing": {}}
RESPONSE_REFUSED = {"previous_response_id": "resp_1", "conversation": "c", "prompt": {"id": "p"}}
RESPONSE_REFUSED |= {"background": True, "background_options": {}, "access_programs": {}}
RESPONSE_REFUSED |= {"context_management": [{"type": "compaction"}], "moderation": {}, "image": {}}


def test_each_field_of_a_response_works_or_is_refused_by_name(client, openai):
    params = openai.types.responses.response_create_params.ResponseCreateParamsNonStreaming
    names = params.__annotations__.keys() - RESPONSE_REFUSED.keys()
    taken = {name: (TAKEN | RESPONSE_TAKEN)[name] for name in names}
    assert client.responses.create(**taken).usage.output_tokens == 1
    for name, value in RESPONSE_REFUSED.items():
        with pytest.raises(openai.BadRequestError) as caught:
            client.responses.create(**taken, **{name: value})
        assert caught.value.param == name
