"""A model's generation_config.json is applied or refused, alike in generate, serve and batch."""

import json
import shutil

import numpy as np
import pytest
from support import batches, product, serving, toy_llama
from support.chats import BUILTIN

PROMPT = "Once upon a time"
EOS = 1
NONE = ("--generation-config", "none")


def model_with(folder, settings):
    model = shutil.copytree(BUILTIN, folder / "model", dirs_exist_ok=True)
    (model / "generation_config.json").write_text(json.dumps(settings))
    return model


def generate(model, *flags):
    return product.result("generate", model, "--prompt", PROMPT, *flags)


@pytest.fixture(scope="module")
def plain():
    return generate("builtin", "--max-tokens", 140, "--ignore-eos")


def everywhere(model, folder, *flags, **fields):
    """What generate gives with no flag of its own, which serve and batch must give too."""
    want = generate(model, *flags)
    body = {"prompt": PROMPT, "temperature": 0, "max_tokens": None, "return_token_ids": True}
    body |= fields
    with serving.serve(*flags, model=model) as server:
        found = [server.complete(**body)["choices"]]
    batch = batches.Batch(folder / "batch", [batches.request("a", **body)], model)
    batch.run(*flags)
    for (got,) in [*found, batch.answers()["a"]]:
        assert (got["token_ids"], got["text"]) == (want["ids"], want["text"])
        assert got["finish_reason"] == want["finish_reason"]
    return want


def rows_behind(result):
    """The logits that each token was chosen from."""
    ids = result["prompt_ids"] + result["ids"][:-1]
    return product.generate("builtin", ids)["logits"][-len(result["ids"]) :].astype("f8")


@pytest.mark.parametrize("n", [5, 135])
def test_max_new_tokens_is_the_default_limit(tmp_path, plain, n):
    model = model_with(tmp_path, {"max_new_tokens": n, "min_new_tokens": n, "max_length": 9})
    got = everywhere(model, tmp_path)
    assert len(got["ids"]) == n and got["ids"][:5] == plain["ids"][:5]
    assert len(generate(model, "--max-tokens", 128, "--ignore-eos")["ids"]) == 128


def test_max_length_limits_generate_and_cuts_no_request_short(tmp_path, plain):
    model = model_with(tmp_path, {"max_length": len(plain["prompt_ids"]) + 3})
    assert generate(model)["ids"] == plain["ids"][:3]
    assert len(generate(model, "--max-tokens", 9)["ids"]) == 9
    (tmp_path / "chat.jinja").write_text(serving.TEMPLATE)
    chat = {"messages": [{"role": "user", "content": PROMPT}], "ignore_eos": True}
    with serving.serve("--chat-template", tmp_path / "chat.jinja", model=model) as server:
        assert server.complete(prompt=PROMPT, ignore_eos=True)["usage"]["completion_tokens"] == 16
        assert server.ask("/v1/chat/completions", chat)["usage"]["total_tokens"] == 512


@pytest.mark.parametrize("key", ["suppress_tokens", "begin_suppress_tokens", "bad_words_ids"])
def test_suppressed_tokens_give_way_to_the_next_likeliest(tmp_path, plain, key):
    banned = plain["ids"][:6]
    given = [[i] for i in [*banned, EOS]] if key == "bad_words_ids" else [*banned, 9999]
    got = everywhere(model_with(tmp_path, {key: given, "max_new_tokens": 30}), tmp_path)
    rows = rows_behind(got)
    rows[: 1 if key.startswith("begin") else None, banned] = -np.inf
    assert got["ids"] == rows.argmax(axis=1).tolist()


def test_min_new_tokens_holds_off_the_end(tmp_path):
    with serving.serve(model=model_with(tmp_path, {"min_new_tokens": 4})) as server:
        reply = server.complete(prompt=PROMPT, logit_bias={EOS: 100}, return_token_ids=True)
    assert reply["choices"][0]["token_ids"][4:] == [EOS]


def test_stop_strings_end_the_text(tmp_path, plain):
    stop = plain["text"][14:21]
    model = model_with(tmp_path, {"stop_strings": ["never", stop], "max_new_tokens": 30})
    got = everywhere(model, tmp_path, stop="nor this")
    assert (got["text"], got["finish_reason"]) == (plain["text"].split(stop)[0], "stop")
    assert generate(model, "--ignore-eos")["ids"] == plain["ids"][:30]


def test_a_stop_string_may_be_a_special_token(tmp_path):
    with serving.serve(model=model_with(tmp_path, {"stop_strings": "<s>"})) as server:
        body = {"prompt": PROMPT, "logit_bias": {0: 100}}
        for more, n in [
            ({}, 1),
            ({"ignore_eos": True}, 16),
            ({"ignore_eos": True, "stop": "<s>"}, 1),
        ]:
            assert server.complete(**body, **more)["usage"]["completion_tokens"] == n


def test_min_p_cuts_the_unlikely(tmp_path):
    def least_share(result):
        rows = rows_behind(result) / 6
        rows[:, EOS] = -np.inf
        return np.exp(rows[range(len(rows)), result["ids"]] - rows.max(axis=1)).min()

    settings = {"do_sample": True, "temperature": 6, "min_p": 0.3, "max_new_tokens": 100}
    model = model_with(tmp_path, settings | {"min_new_tokens": 100})
    got = everywhere(model, tmp_path, temperature=None, seed=0)
    assert 0.2999 < least_share(got) < 0.4
    assert least_share(generate(model, "--min-p", 0)) < 0.2


def test_min_p_is_a_field_too():
    want = generate("builtin", "--temperature", 6, "--min-p", 0.3, "--max-tokens", 16)["text"]
    with serving.serve() as server:
        cut, whole = (
            server.complete(prompt=PROMPT, temperature=6, seed=0, min_p=p)["choices"][0]["text"]
            for p in (0.3, 0)
        )
    assert cut == want != whole


REFUSED = {
    "epsilon_cutoff": 3e-4,
    "eta_cutoff": 3e-4,
    "top_h": 0.4,
    "typical_p": 0.9,
    "forced_eos_token_id": 0,
    "forced_bos_token_id": 0,
    "guidance_scale": 1.5,
    "num_beams": 4,
    "num_return_sequences": 2,
    "no_repeat_ngram_size": 3,
    "encoder_no_repeat_ngram_size": 3,
    "encoder_repetition_penalty": 1.2,
    "min_length": 30,
    "max_time": 2,
    "bad_words_ids": [[5, 6]],
    "sequence_bias": [[[5], -3.0]],
    "force_words_ids": [[5]],
    "exponential_decay_length_penalty": [5, 1.5],
    "dola_layers": "high",
    "token_healing": True,
    "watermarking_config": {"bias": 2.0},
    "suppress_tokens": "5",
    "min_p": 2,
}


@pytest.mark.parametrize("key", REFUSED)
def test_any_other_setting_is_refused_by_name(tmp_path, key):
    model = model_with(tmp_path, {"do_sample": True, key: REFUSED[key]})
    message = product.refusal("generate", model, "--prompt", PROMPT)
    product.assert_names(message, "generation_config.json", f'"{key}"', " ".join(NONE))


def test_the_remedy_runs_with_none_of_the_settings_but_the_stop_tokens(tmp_path, plain):
    settings = {"penalty_alpha": 0.6, "num_beams": 2, "suppress_tokens": plain["ids"][:1]}
    model = model_with(tmp_path, settings | {"eos_token_id": plain["ids"][7]})
    batch = batches.Batch(tmp_path / "refused", [batches.request("a")], model)
    served = product.refusal("serve", model, "--port", 0, "--device", "cpu", timeout=60)
    for message in (batch.refusal(), served):
        product.assert_names(message, "penalty_alpha", "num_beams", " ".join(NONE))
    ids = everywhere(model, tmp_path, *NONE)["ids"]
    assert ids == plain["ids"][: plain["ids"].index(plain["ids"][7]) + 1]


# What published models carry, and the defaults that transformers 4 wrote out in full.
IDLE = {"max_length": 4096, "pad_token_id": 0, "use_cache": False, "_from_model_config": True}
IDLE |= {"chat_format": "chatml", "cache_implementation": "hybrid", "transformers_version": "4.40"}
DEFAULTS = {"max_length": 20, "min_length": 0, "do_sample": False, "num_beams": 1, "top_k": 50}
DEFAULTS |= {"typical_p": 1.0, "length_penalty": 1.0, "no_repeat_ngram_size": 0, "eta_cutoff": 0.0}
DEFAULTS |= {"bad_words_ids": None, "forced_eos_token_id": None, "token_healing": False}
DEFAULTS |= {"num_return_sequences": 1, "encoder_repetition_penalty": 1.0, "suppress_tokens": []}
FOR_SAMPLING = {"temperature": 9, "min_p": 0.1, "top_h": 0.4, "typical_p": 0.5}


@pytest.mark.parametrize("settings", [IDLE, DEFAULTS, FOR_SAMPLING])
def test_settings_that_change_nothing_run_in_silence(tmp_path, plain, settings):
    flags = ("--prompt", PROMPT, "--ignore-eos", "--json")
    done = product.run("generate", model_with(tmp_path, settings), *flags)
    assert json.loads(done.stdout)["ids"] == plain["ids"][:128] and "warning" not in done.stderr


def test_config_json_counts_only_where_the_file_is_absent(tmp_path):
    toy = toy_llama.write(tmp_path, max_new_tokens=3)
    words = ("generate", toy, "--prompt-ids", 5, "--ignore-eos")
    assert len(product.result(*words)["ids"]) == 3
    (tmp_path / "generation_config.json").write_text("{}")
    assert len(product.result(*words)["ids"]) == 128
    (tmp_path / "generation_config.json").write_text('{"stop_strings": ["a"]}')
    product.assert_names(product.refusal(*words), "stop_strings", "tokenizer")
