"""A model that writes gpt-oss's channels, in generate, the server and a batch."""

import itertools
import json

import pytest
from support import chats, drafting, product, serving, toy_llama
from support.batches import Batch, chat

TEMPLATE = """\
{%- if tools %}<|start|>developer<|message|>{{ tools | tojson }}<|end|>{% endif %}
{%- for m in messages %}
  {%- if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>
  {%- endif %}
  {%- if m.tool_calls %}{% set f = m.tool_calls[0].function %}
    {{- '<|start|>assistant to=functions.' + f.name + '<|channel|>commentary json<|message|>' }}
    {{- f.arguments | tojson }}<|call|>
  {%- elif m.role == 'assistant' %}
    {{- '<|start|>assistant<|channel|>final<|message|>' + m.content }}<|end|>
  {%- else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|start|>assistant{% endif %}"""
OPENING = ["<|channel|>", "analysis", "<|message|>", "Ponder.", "<|end|>", "<|start|>", "assistant"]
ANSWER = [*OPENING, "<|channel|>", "final", "<|message|>", "Cold.", "<|return|>"]
CALL = [*OPENING, "<|channel|>", "commentary to=functions.weather ", "<|constrain|>", "json"]
CALL += ["<|message|>", '{"city":"Oslo"}', "<|call|>"]
ASK = [chats.say("user", "Is it cold?")]
TOOLS = [{"type": "function", "function": {"name": "weather"}}]


def write(folder, turn):
    """A token's logits name the tokens that follow it in the turn, and a repetition penalty passes
    over those already written. It babbles on if the turn's last token does not stop it. As in many
    copies of gpt-oss, the stop tokens lack <|call|>."""
    script = ["assistant", *turn, "Babble.", "Babble."]
    pieces = sorted({*script, "<|return|>", "<|call|>"})
    ids = {piece: chats.FIRST_ADDED + i for i, piece in enumerate(pieces)}
    toy = drafting.write_toy(
        folder, vocab_size=chats.FIRST_ADDED + len(pieces), eos_token_id=ids["<|return|>"]
    )
    for name, values in toy.tensors.items():
        values[...] = "norm" in name
    for column, piece in enumerate(pieces):
        toy.tensors["model.embed_tokens.weight"][ids[piece], column] = 1
        for place, after in enumerate(b for a, b in itertools.pairwise(script) if a == piece):
            toy.tensors["lm_head.weight"][ids[after], column] = 1 - place / 8
    toy_llama.write_safetensors(folder / "model.safetensors", toy.tensors, "bfloat16")
    (folder / "generation_config.json").write_text('{"repetition_penalty": 1.5}')
    tokens = [chats.added(piece, special=piece.startswith("<|")) for piece in pieces]
    return chats.make_model(folder, TEMPLATE, tokens, {"eos_token": "<|return|>"})


@pytest.fixture(scope="module", params=[ANSWER, CALL], ids=["answer", "call"])
def turn(request):
    return request.param


@pytest.fixture(scope="module")
def model(tmp_path_factory, turn):
    return write(tmp_path_factory.mktemp("harmony") / "model", turn)


def assert_is_the_turn(choice, turn):
    message = choice["message"]
    calls = [call["function"] for call in message.get("tool_calls", [])]
    got = [(call["name"], json.loads(call["arguments"])) for call in calls]
    assert message["reasoning"] == "Ponder."
    assert (message["content"], got, choice["finish_reason"]) == (
        ("Cold.", [], "stop")
        if turn is ANSWER
        else (None, [("weather", {"city": "Oslo"})], "tool_calls")
    )


def test_generate_shows_the_channels_and_stops_with_the_turn(model, turn):
    talk = json.dumps({"messages": ASK, "tools": TOOLS})
    found = product.result("generate", model, "--messages", "-", "--max-tokens", 30, stdin=talk)
    assert (found["text"], found["finish_reason"]) == ("".join(turn[:-1]), "stop")


def test_the_server_divides_the_channels(model, turn):
    body = {"temperature": 0, "tools": TOOLS, "messages": ASK, "max_tokens": 30}
    with serving.serve(model=model) as server:
        reply = server.ask(serving.CHAT, body)
        endless = server.ask(serving.CHAT, body | {"ignore_eos": True})
        tools = [{"type": "function", "name": "weather", "strict": False}]
        body = {"temperature": 0, "tools": tools, "input": ASK, "max_output_tokens": 30}
        response = server.ask("/v1/responses", body)
    assert_is_the_turn(reply["choices"][0], turn)
    assert [r["usage"]["completion_tokens"] for r in (reply, endless)] == [len(turn), 30]
    kinds = [item["type"] for item in response["output"]]
    assert kinds == ["reasoning", "message" if turn is ANSWER else "function_call"]


def test_a_batch_divides_the_channels(model, turn, tmp_path):
    line = chat("a", "Is it cold?", tools=TOOLS, temperature=0, max_tokens=30)
    batch = Batch(tmp_path, [line], model)
    batch.run()
    assert_is_the_turn(batch.answers()["a"][0], turn)
