"""What each field of a request does, against generate's logits and a model's recorded scores."""

import json
import shutil

import numpy as np
import pytest
from support import product, reference_llama, serving, toy_llama
from support.chats import BUILTIN
from support.serving import CHAT, MESSAGES, STORY


@pytest.fixture(scope="module")
def server():
    with serving.serve("--served-model-name", "tiny") as running:
        yield running


def only(reply):
    (choice,) = reply["choices"]
    return choice


def logits_of(ids):
    return product.generate("builtin", ids)["logits"].astype("f8")


def test_a_completion_is_what_generate_gives(server):
    flags = ("--temperature", 1.5, "--top-k", 20, "--top-p", 0.99, "--seed", 2**62 + 1)
    want = product.result("generate", "builtin", "--prompt", "Once", "--max-tokens", 16, *flags)
    body = {"temperature": 1.5, "top_k": 20, "top_p": 0.99, "seed": 2**62 + 1, "logprobs": 0}
    reply = server.complete(prompt="Once", return_token_ids=True, **body)
    got = only(reply)
    assert (got["text"], got["token_ids"]) == (want["text"], want["ids"])
    assert got["logprobs"]["token_logprobs"] == want["logprobs"]
    assert (reply["model"], reply["object"]) == ("tiny", "text_completion")
    n = len(want["prompt_ids"])
    assert reply["usage"] == {"prompt_tokens": n, "completion_tokens": 16, "total_tokens": n + 16}


def test_echo_scores_the_prompt_before_temperature_and_bias(server):
    body = STORY | {"temperature": 3, "logit_bias": {"70": 9}, "return_token_ids": True}
    got = only(server.complete(**body, echo=True, logprobs=3, seed=1, ignore_eos=True))
    ids, found = got["prompt_token_ids"] + got["token_ids"], got["logprobs"]
    want = reference_llama.log_softmax(logits_of(ids[:-1]))
    assert found["token_logprobs"][0] is None and found["top_logprobs"][0] is None
    assert found["token_logprobs"][1:] == pytest.approx(want[range(len(want)), ids[1:]], abs=1e-5)
    for row, top in zip(want, found["top_logprobs"][1:], strict=True):
        assert sorted(top.values())[-3:] == pytest.approx(np.sort(row)[-3:], abs=1e-5)
    assert got["text"].startswith(STORY["prompt"])


def test_offsets_count_characters_of_the_text(server):
    got = only(server.complete(**STORY | {"prompt": "é Once upon"}, echo=True, logprobs=0))
    pairs = list(zip(got["logprobs"]["tokens"], got["logprobs"]["text_offset"], strict=True))
    assert [offset for _, offset in pairs[:4]] == [0, 0, 0, 1]
    assert all(got["text"].startswith(token, offset) for token, offset in pairs[3:])


def test_a_real_model_scores_its_recorded_text_twice_alike(test_data):
    folder = test_data / "checkpoints" / "stories260K"
    expected = json.loads((folder / "expected.json").read_text())
    body = {"prompt": [[1, *expected["greedy_ids"]]], "echo": True, "logprobs": 1}
    with serving.serve(model=folder) as real:
        first, again = (only(real.complete(**body, max_tokens=1, temperature=0)) for _ in range(2))
        assert real.metrics()["prefix_cache_hit_tokens_total"] == 192
        assert b"no chat template" in real.fetch(CHAT, {"messages": MESSAGES})[1]
    scores, tops = first["logprobs"]["token_logprobs"], first["logprobs"]["top_logprobs"]
    assert first == again and len(scores) == 202 and scores[0] is None
    assert scores[1:201] == pytest.approx(expected["token_logprobs"], abs=0.02)
    assert scores[1:] == [max(top.values()) for top in tops[1:]]


@pytest.mark.parametrize(
    "setting",
    [{"presence_penalty": 2}, {"frequency_penalty": 2}, {"repetition_penalty": 3}],
    ids=str,
)
def test_penalties_follow_their_formulas(server, setting):
    body = STORY | {"max_tokens": 80, "return_token_ids": True, "ignore_eos": True}
    got = only(server.complete(**body, **setting))
    prompt, output = got["prompt_token_ids"], got["token_ids"]
    assert output != only(server.complete(**body))["token_ids"]
    factor = setting.get("repetition_penalty", 1)
    for n, row in enumerate(logits_of(prompt + output[:-1])[len(prompt) - 1 :]):
        seen, counts = prompt + output[:n], np.bincount(output[:n], minlength=len(row))
        row[seen] = np.where(row[seen] > 0, row[seen] / factor, row[seen] * factor)
        row -= setting.get("presence_penalty", 0) * (counts > 0)
        assert (row - setting.get("frequency_penalty", 0) * counts).argmax() == output[n]


def test_a_models_own_penalty_is_the_default_here_and_in_generate(server, tmp_path):
    model = shutil.copytree(BUILTIN, tmp_path / "model")
    (model / "generation_config.json").write_text('{"repetition_penalty": 3, "eos_token_id": 1}')
    body = STORY | {"max_tokens": 80}
    want = only(server.complete(**body, repetition_penalty=3))["text"]
    flags = ("--prompt", STORY["prompt"], "--max-tokens", 80)
    assert product.result("generate", model, *flags)["text"] == want
    with serving.serve(model=model) as other:
        assert only(other.complete(**body))["text"] == want
        assert only(other.complete(**body, repetition_penalty=1))["text"] != want


def test_a_stream_has_one_chunk_a_token_and_adds_up_to_the_whole(server):
    text = only(server.complete(**STORY))["text"]
    stop = text[30:42]
    body = STORY | {"stop": ["never", stop], "echo": True, "logprobs": 2}
    whole = server.complete(**body)
    assert only(whole)["text"] == STORY["prompt"] + text[: text.index(stop)]
    *chunks, last = server.stream(**body, stream_options={"include_usage": True})
    parts = [only(chunk) for chunk in chunks]
    assert (last["choices"], last["usage"]) == ([], whole["usage"])
    assert len(parts) == whole["usage"]["completion_tokens"]
    assert "".join(part["text"] for part in parts) == only(whole)["text"]
    assert [part["finish_reason"] for part in parts] == [None] * (len(parts) - 1) + ["stop"]
    for key in ("tokens", "token_logprobs", "top_logprobs"):
        assert sum((part["logprobs"][key] for part in parts), []) == only(whole)["logprobs"][key]


def test_eos_ends_a_text_and_has_its_logprob(server):
    body = {"prompt": [0, 70], "logit_bias": {"1": 100}, "logprobs": 1, "max_tokens": 3}
    got = only(server.complete(**body))
    assert (got["text"], got["finish_reason"], got["logprobs"]["tokens"]) == ("", "stop", ["</s>"])
    got = only(server.complete(**body, ignore_eos=True, skip_special_tokens=False))
    assert (got["text"], got["finish_reason"]) == ("</s>" * 3, "length")
    assert only(server.complete(**body, ignore_eos=True, stop_token_ids=[1]))["text"] == ""


def test_no_tokens_may_be_asked_for(server):
    (chunk,) = server.stream(prompt="Once", max_tokens=0, echo=True)
    assert (only(chunk)["text"], only(chunk)["finish_reason"]) == ("Once", "length")


def test_a_character_is_never_sent_in_pieces(server):
    lead, trail = server.ids_of("é")
    # The penalty turns the choice from the first byte to the second, and back.
    bias = {"logit_bias": {str(lead): 100, str(trail): 75}, "repetition_penalty": 2}
    body = {"temperature": 0, "max_tokens": 3, **bias}
    parts = [only(chunk) for chunk in server.stream(**body, prompt=[0], logprobs=0)]
    assert [part["text"] for part in parts] == ["", "é", "\ufffd"]
    assert [part["logprobs"]["tokens"] for part in parts] == [
        [f"bytes:\\x{byte}"] for byte in ("c3", "a9", "c3")
    ]
    got = only(server.ask(CHAT, body | {"messages": MESSAGES, "logprobs": True}))
    assert [entry["bytes"] for entry in got["logprobs"]["content"]] == [[0xC3], [0xA9], [0xC3]]
    assert server.ask("/detokenize", {"tokens": [lead]}) == {"prompt": "\ufffd"}


def test_a_nul_stays_text(server):
    got = only(server.complete(prompt="a\0b", echo=True, logprobs=0, max_tokens=0))
    assert got["text"] == "a\0b" and list(got["logprobs"]["top_logprobs"][2]) == ["bytes:\\x00"]


def test_samples_differ_and_only_a_seed_repeats_them(server):
    def texts(prompt, **body):
        choices = server.complete(prompt=prompt, temperature=5, ignore_eos=True, **body)["choices"]
        assert [choice["index"] for choice in choices] == list(range(len(choices)))
        return [choice["text"] for choice in choices]

    six = texts(["One", "Two"], n=3, seed=-4)
    assert len(set(six)) == 6 and six[3:] == texts("Two", n=3, seed=-4)
    assert six[:1] == texts("One", seed=-4)
    assert texts("One") != texts("One")


def test_a_chat_is_a_completion_of_its_rendered_text(server):
    parts = [{"role": "user", "content": [{"type": "text", "text": STORY["prompt"]}]}]
    body = {"messages": parts, "temperature": 0, "max_completion_tokens": 24}
    want, reply = only(server.complete(**STORY))["text"], server.ask(CHAT, body)
    assert only(reply)["message"] == {"role": "assistant", "content": want}
    assert (reply["model"], reply["object"]) == ("tiny", "chat.completion")
    deltas = [only(chunk)["delta"] for chunk in server.stream(CHAT, **body)]
    assert len(deltas) == 24 and deltas[0]["role"] == "assistant"
    assert "".join(delta["content"] for delta in deltas) == want
    endless = server.ask(CHAT, {"messages": MESSAGES, "ignore_eos": True})
    assert endless["usage"]["total_tokens"] == 512


def test_the_tokenizer_and_the_model_are_described(server):
    want = product.result("tokenize", "builtin", "--prompt", "Once é")["ids"]
    assert server.ask("/tokenize", {"prompt": "Once é"})["tokens"] == want
    messages = [{"role": "user", "content": "Once é"}]
    assert server.ask("/tokenize", {"messages": messages})["tokens"] == want
    assert server.ask("/detokenize", {"tokens": want}) == {"prompt": "<s>Once é"}
    assert server.ids_of("</s>") == [1]
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": None}
    assert server.ask("/tokenizer_info") == tokens | {"chat_template": serving.TEMPLATE}
    (model,) = server.ask("/v1/models")["data"]
    assert (model["id"], model["root"], model["max_model_len"]) == ("tiny", "builtin", 512)


@pytest.mark.parametrize(
    "templates",
    [
        {"tool_use": "tools", "default": serving.TEMPLATE},
        [{"name": "default", "template": text} for text in ["earlier", serving.TEMPLATE]],
    ],
)
def test_tokenizer_info_gives_the_template_that_chats_use(tmp_path, templates):
    (tmp_path / "named.json").write_text(json.dumps({"chat_template": templates}))
    with serving.serve("--chat-template", tmp_path / "named.json", model=BUILTIN) as server:
        assert server.ask("/tokenizer_info")["chat_template"] == serving.TEMPLATE


def test_nulls_and_settings_that_are_off_change_nothing(server):
    idle = {"logprobs": None, "novel": None, "best_of": 1, "min_p": 0.0, "user": "a", "stop": []}
    idle |= {"response_format": {"type": "text"}, "repetition_penalty": 1.0}
    idle |= {"stream_options": {"continuous_usage_stats": False}, "prompt_cache_retention": "24h"}
    idle |= {"early_stopping": False, "return_tokens_as_token_ids": False}
    assert server.complete(**STORY, **idle)["choices"] == server.complete(**STORY)["choices"]
    idle = {"messages": MESSAGES, "continue_final_message": False, "return_token_strs": False}
    assert server.ask("/tokenize", idle) == server.ask("/tokenize", {"messages": MESSAGES})


def test_a_completion_takes_either_name_for_its_limit(server):
    reply = server.complete(prompt="Once", max_completion_tokens=3, ignore_eos=True)
    assert reply["usage"]["completion_tokens"] == 3


REFUSALS = [
    ({"best_of": 2}, "best_of"),
    ({"min_p": 1.1}, "min_p"),
    ({"suffix": "end"}, "suffix"),
    ({"stream_options": {"continuous_usage_stats": True}}, "continuous_usage_stats"),
    ({"temperature": -1}, "temperature"),
    ({"top_p": -0.1}, "top_p"),
    ({"seed": 1.5}, "seed"),
    ({"n": 129}, '"n"'),
    ({"n": 128, "prompt": ["a"] * 9}, "1024 choices"),
    ({"n": 128, "prompt": ["a"] * 8, "logprobs": 20, "max_tokens": 500}, "logprobs"),
    ({"logprobs": 21}, "logprobs"),
    ({"max_tokens": 512}, "maximum context length is 512"),
    ({"prompt": [[0], [0] * 513]}, "prompt[1]"),
    ({"prompt": [0, 512]}, "0 to 511"),
    ({"prompt": []}, "empty"),
    ({"prompt": None}, '"prompt" is missing'),
    ({"stop": [""]}, "stop"),
    ({"logit_bias": {"512": 1}}, "512"),
    ({"logit_bias": {"5": 101}}, "-100 to 100"),
    ({"messages": []}, "at least one"),
    ({"messages": MESSAGES, "echo": True}, "echo"),
    ({"messages": MESSAGES, "top_logprobs": 2}, '"logprobs": true'),
    ({"messages": MESSAGES, "tools": [{"type": "function"}]}, "tools"),
    ({"messages": MESSAGES, "tool_choice": "required"}, "tool_choice"),
    ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
    (b"", "not valid JSON"),
    (b"[1]", "must be a JSON object"),
    (b'{"prompt": "\xff"}', "not valid JSON"),
    (b'{"prompt": "\\ud800"}', "not valid JSON"),
    (b'{"prompt": "a", "prompt": "b"}', "duplicate"),
    (b'{"a' + "é".encode() * 200 + b'": 1}', "not supported"),
    (b"[" * 100_000, "depth"),
]


@pytest.mark.parametrize(("body", "named"), REFUSALS, ids=[named for _, named in REFUSALS])
def test_a_bad_body_gets_a_400_that_names_the_cause(server, body, named):
    is_chat = isinstance(body, dict) and "messages" in body
    if isinstance(body, dict) and not is_chat:
        body = {"prompt": "a"} | body
    status, data = server.fetch(CHAT if is_chat else "/v1/completions", body)
    error = serving.parse(data)["error"]
    assert (status, error["type"]) == (400, "invalid_request_error")
    assert named in error["message"]
    assert error["code"] in (None, "context_length_exceeded")


@pytest.mark.parametrize(
    "fault",
    [
        {"n": 0},
        {"stop": 5},
        {"prompt": None},
        {"prompt": []},
        {"novel": 1},
        {"logit_bias": {"a": 1}},
    ]
    + [{"stream_options": {"include_usage": 1}}, {"max_tokens": -1}, {"model": 1}],
    ids=str,
)
def test_an_error_names_its_field(server, fault):
    error = serving.parse(server.fetch("/v1/completions", STORY | fault)[1])["error"]
    assert ([error["param"]], error["code"]) == (list(fault), None)


@pytest.mark.parametrize(
    ("fault", "param", "opening"),
    [
        ({"tools": 1, "tool_choice": "none"}, "tools", '"tools" is 1'),
        ({"messages": [{"role": "user", "content": 1}]}, "messages", '"messages": messages[0]'),
        ({"chat_template_kwargs": {"add_generation_prompt": 1}}, None, '"add_generation_prompt"'),
        ({'a"b': 1, "a": None}, 'a"b', '"a"b" is not supported'),
    ],
)
def test_the_param_of_a_chat_error_is_a_field_of_the_body(server, fault, param, opening):
    error = serving.parse(server.fetch(CHAT, {"messages": MESSAGES} | fault)[1])["error"]
    assert error["param"] == param and error["message"].startswith(opening)


def test_logits_that_are_not_finite_fail_only_their_request(tmp_path):
    toy = toy_llama.write(tmp_path)
    # Only token 7 has this dimension, and its values overflow an f16 cache.
    toy.tensors["model.embed_tokens.weight"][:, 0] = np.arange(toy.config["vocab_size"]) == 7
    toy.tensors["model.layers.0.self_attn.v_proj.weight"][:, 0] = 2.0**20
    toy_llama.write_safetensors(toy.folder / "model.safetensors", toy.tensors, "bfloat16")
    shutil.copy(BUILTIN / "tokenizer.json", toy.folder)
    body = {"logit_bias": {"5": 100}, "max_tokens": 95}
    flags = ("--kv-cache-dtype", "f16", "--max-num-seqs", 2, "--kv-cache-tokens", 96)
    with serving.serve(*flags, model=toy.folder) as damaged:
        want = damaged.complete(prompt=[3], logprobs=0, **body)["choices"]
        mixed = body | {"prompt": [[3], [7] * 40, [4]], "max_tokens": 20}
        status, data = damaged.fetch("/v1/completions", mixed)
        assert status == 500 and b"NaN" in data
        late = {"prompt": [3], "logit_bias": {"7": 100}, "stream": True}
        first, last = serving.events(damaged.fetch("/v1/completions", late)[1])
        assert first["choices"] and last["error"]["type"] == "server_error"
        # This takes every page, with the damaged ones.
        assert damaged.complete(prompt=[3], logprobs=0, **body)["choices"] == want
        assert damaged.metrics()["kv_pages_used"] == 0
