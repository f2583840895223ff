"""The real openai package, against two ranks."""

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


def test_models_and_errors(client, openai):
    assert [model.id for model in client.models.list()] == ["builtin"]
    with pytest.raises(openai.BadRequestError, match="best_of"):
        client.completions.create(prompt=PROMPT, best_of=3, **SETTINGS)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key=KEY + "x").models.list()
