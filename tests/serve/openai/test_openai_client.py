"""The real openai package, against two ranks."""

import json
import typing

import pytest
from support import product, serving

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
REFUSED = {
    "suffix": "end",
    "audio": {"format": "wav", "voice": "alloy"},
    "modalities": ["text", "audio"],
    "functions": [FUNCTION],
    "function_call": {"name": "f"},
    "moderation": {"model": "m"},
    "reasoning_effort": "low",
    "response_format": {"type": "json_object"},
    "verbosity": "low",
    "web_search_options": {},
    "tools": [{"type": "function", "function": FUNCTION}],
    "tool_choice": "required",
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
