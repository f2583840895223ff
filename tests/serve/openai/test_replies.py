"""What a reply holds, and what it costs."""

import json

import numpy as np
import pytest
from support import batches, product, reference_llama, serving, toy_llama
from support.chats import BUILTIN
from support.serving import CHAT, MESSAGES, STORY


@pytest.fixture(scope="module")
def server():
    with serving.serve("--served-model-name", 'ti"ny') as running:
        yield running


def test_a_reply_names_the_model_that_made_it(server, tmp_path):
    body = STORY | {"model": "my-lora", "stream_options": {"include_usage": True}}
    replies = [server.complete(**body), *server.stream(**body)]
    replies.append(server.ask(CHAT, {"messages": MESSAGES, "model": "my-lora", "max_tokens": 1}))
    assert {reply["model"] for reply in replies} == {'ti"ny'}
    batch = batches.Batch(tmp_path, [batches.request("a", model="my-lora")])
    batch.run()
    assert batches.read(batch.output)[0]["response"]["body"]["model"] == "builtin"


def test_top_logprobs_has_every_token_however_it_is_spelt(tmp_path):
    """Fragments, a NUL, two tokens for " the" and three ids with no token are the likeliest."""
    toy = toy_llama.write(tmp_path, vocab_size=516)
    tokenizer = json.loads((BUILTIN / "tokenizer.json").read_text())
    twin = {"id": 512, "content": " the", "special": False}
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | twin)
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    vocab = tokenizer["model"]["vocab"]
    keys = {vocab["Ġthe"]: "bytes:\\x20\\x74\\x68\\x65", 512: " the", vocab["Ā"]: "bytes:\\x00"}
    keys |= {vocab[chr(byte)]: f"bytes:\\x{byte:02x}" for byte in range(0xE0, 0xEE)}
    keys |= {513: "", 514: "bytes:", 515: "token_id:515"}
    head = toy.tensors["lm_head.weight"]
    hidden = toy.tensors["model.norm.weight"]
    toy.tensors["model.embed_tokens.weight"][:, 0], hidden[0], hidden[1:], head[:] = 64, 1, 0, 0
    head[list(keys), 0] = 1 - np.arange(20) / 32
    toy_llama.write_safetensors(tmp_path / "model.safetensors", toy.tensors, "bfloat16")

    want = reference_llama.log_softmax(reference_llama.logits(toy.config, toy.tensors, [5]))[0]
    with serving.serve(model=toy) as server:
        body = {"prompt": [5, 512], "echo": True, "max_tokens": 0, "logprobs": 20}
        got = server.complete(**body)["choices"][0]["logprobs"]
    assert got["top_logprobs"][1] == pytest.approx({keys[i]: want[i] for i in keys}, abs=0.02)
    assert got["top_logprobs"][1][got["tokens"][1]] == got["token_logprobs"][1]


def test_a_stream_has_the_offsets_of_the_whole_wherever_it_stops(server):
    body = STORY | {"logprobs": 1, "return_token_ids": True}
    free = server.complete(**body)["choices"][0]
    text, offsets = free["text"], free["logprobs"]["text_offset"]
    for begin in range(12):
        stops = [text[begin : begin + 14], text[:3] + "#"][: 1 + begin % 2]
        for given in (stops, [stops[0] + "#"]):
            (whole,) = server.complete(**body, stop=given)["choices"]
            parts = [chunk["choices"][0] for chunk in server.stream(**body, stop=given)]
            for key, want in whole["logprobs"].items():
                assert sum((part["logprobs"][key] for part in parts), []) == want
            assert sum((part["token_ids"] for part in parts), []) == whole["token_ids"]
            kept = offsets[: len(whole["token_ids"])]
            assert whole["logprobs"]["text_offset"] == [min(i, len(whole["text"])) for i in kept]


def test_an_echo_counts_no_token_that_was_put_after_the_prompt(tmp_path):
    toy = toy_llama.write(tmp_path, vocab_size=512)
    tokenizer = json.loads((BUILTIN / "tokenizer.json").read_text())
    processor = tokenizer["post_processor"]
    processor["single"].append({"SpecialToken": {"id": "</s>", "type_id": 0}})
    processor["special_tokens"]["</s>"] = {"id": "</s>", "ids": [1], "tokens": ["</s>"]}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    with serving.serve(model=toy) as server:
        reply = server.complete(prompt="of the a", echo=True, max_tokens=0, logprobs=0)
    got = reply["choices"][0]["logprobs"]
    inner = got["tokens"][1:-1]
    assert got["text_offset"] == [0] + [len("".join(inner[:i])) for i in range(len(inner) + 1)]


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"prompt": [5] * 513}, "prompt"),
        ({"prompt": [[5], [5] * 500], "max_tokens": 13}, "max_tokens"),
        ({"messages": MESSAGES * 200}, "messages"),
        ({"messages": MESSAGES, "max_completion_tokens": 512}, "max_completion_tokens"),
    ],
)
def test_an_overlong_prompt_is_known_to_clients(server, body, param):
    path = CHAT if "messages" in body else "/v1/completions"
    status, data = server.fetch(path, body)
    error = serving.parse(data)["error"]
    assert (status, error["code"], error["param"]) == (400, "context_length_exceeded", param)
    assert "This model's maximum context length is 512 tokens" in error["message"]
    assert (f'lower "{param}"' in error["message"]) == param.startswith("max")
    if param.startswith("max"):
        server.ask(path, body | {param: int(error["message"].split()[-1])})


def test_top_p_of_0_keeps_the_likeliest_token(server):
    got = server.complete(**STORY | {"temperature": 9, "top_p": 0})
    assert got["choices"] == server.complete(**STORY)["choices"]


def test_best_of_may_equal_n(server):
    body = STORY | {"temperature": 3, "seed": 1, "n": 3}
    assert server.complete(**body, best_of=3)["choices"] == server.complete(**body)["choices"]


def test_each_label_of_a_user_keeps_prefixes_apart(server):
    def hits(labels):
        before = server.metrics()["prefix_cache_hit_tokens_total"]
        server.complete(prompt=[7] * 40, max_tokens=1, **labels)
        return server.metrics()["prefix_cache_hit_tokens_total"] - before

    names = ["user", "safety_identifier", "prompt_cache_key", "cache_salt"]
    askers = [{}, *({name: "ab"} for name in names), {"user": "a", "cache_salt": "b"}]
    askers += [{"user": "a\0b"}, {"user": "a\0c"}, {"user": ""}, {"user": "null"}]
    assert [hits(labels) for labels in askers] == [0] * len(askers)
    assert [hits(labels) for labels in askers] == [32] * len(askers)


def test_stop_strings_that_nearly_match_cost_no_more_than_others(server):
    """A search that starts again at each held byte takes over ten times as long as the model."""
    (the,) = server.ids_of(" the")
    body = {"prompt": [0], "logit_bias": {the: 100}, "max_tokens": 500, "n": 8, "temperature": 0}

    def cost(stops):
        before = serving.cpu_seconds(server.pid())
        assert server.complete(**body, stop=stops)["choices"][0]["text"] == " the" * 500
        return serving.cpu_seconds(server.pid()) - before

    far, near = ([lead * 250 + f"#{i}" for i in range(64)] for lead in ("four", " the"))
    assert cost(near) < 3 * cost(far) + 0.2


# Each body gives over 7 MB. The same request without logprobs sets the peak to compare with.
MANY = {"n": 48, "max_tokens": 280, "ignore_eos": True, "temperature": 0}
NO_QUARANTINE = {"ASAN_OPTIONS": "quarantine_size_mb=0"}


@pytest.mark.parametrize(
    ("path", "body", "scores"),
    [
        ("/v1/completions", {"prompt": "Once"}, {"logprobs": 20}),
        (CHAT, {"messages": MESSAGES}, {"logprobs": True, "top_logprobs": 20}),
    ],
    ids=["completion", "chat"],
)
def test_a_large_reply_takes_at_most_three_times_its_size(path, body, scores):
    with serving.serve(env=NO_QUARANTINE) as server:
        server.ask(path, MANY | body)
        before = server.peak_kib()
        status, data = server.fetch(path, MANY | body | scores)
        assert status == 200 and len(data) > 7e6
        assert (server.peak_kib() - before) * 1024 < 3 * len(data)


def test_a_large_result_of_a_batch_does_too(tmp_path):
    def peak(name, **fields):
        batch = batches.Batch(tmp_path / name, [batches.request("a", **MANY, **fields)])
        _, (record,) = product.run_recorded(*batch.words(), env=NO_QUARANTINE)
        return record["peak_bytes"], batch.output.stat().st_size

    (before, _), (after, size) = peak("plain"), peak("scored", logprobs=20)
    assert size > 7e6 and after - before < 3 * size
