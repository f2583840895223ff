"""With allowed_token_ids, a request chooses only among the ids that it lists."""

import json
import shutil

import numpy as np
import pytest
from support import batches, product, serving
from support.chats import BUILTIN

PROMPT, ALLOWED = [0, 70, 71], [*range(500, 40, -7), 300, 300]
BODY = {"prompt": PROMPT, "max_tokens": 24, "return_token_ids": True, "logprobs": 0}
BODY |= {"allowed_token_ids": ALLOWED}


@pytest.fixture(scope="module")
def server():
    with serving.serve(ranks=2) as running:
        yield running


def test_greedy_takes_the_likeliest_allowed_id_and_gives_its_unmasked_logprob(server, tmp_path):
    [choice] = server.complete(**BODY, temperature=0)["choices"]
    ids = choice["token_ids"]
    rows = product.generate("builtin", PROMPT + ids[:-1])["logits"][-len(ids) :].astype("f8")
    assert ids == [ALLOWED[i] for i in rows[:, ALLOWED].argmax(axis=1)]
    assert ids != rows.argmax(axis=1).tolist()
    logprobs = rows[range(len(ids)), ids] - np.logaddexp.reduce(rows, axis=1)
    # The logits are the same, so only the sum of 512 exponentials in f32 may differ.
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(logprobs, abs=1e-4)

    batch = batches.Batch(tmp_path, [batches.request("a", **BODY)])
    batch.run()
    assert batch.answers() == {"a": [choice]}


def test_neither_heat_nor_a_bias_leaves_the_list(server):
    body = {"messages": serving.MESSAGES, "max_tokens": 40, "return_token_ids": True, "seed": 1}
    body |= {"temperature": 2, "top_k": 20, "n": 4, "logit_bias": {"41": 100}}
    choices = server.ask(serving.CHAT, body | {"allowed_token_ids": ALLOWED})["choices"]
    drawn = {token for choice in choices for token in choice["token_ids"]}
    assert len(drawn) > 5 and drawn <= set(ALLOWED)


@pytest.mark.parametrize(
    ("given", "cause"),
    [([], "is empty"), ([5, 512], "0 to 511"), ([-1], "-1"), (["a"], '"a"'), (5, "a list")],
)
def test_a_bad_list_is_refused(server, given, cause):
    status, data = server.fetch("/v1/completions", BODY | {"allowed_token_ids": given})
    error = serving.parse(data)["error"]
    assert (status, error["param"]) == (400, "allowed_token_ids") and cause in error["message"]


def test_the_models_bans_hold_and_must_leave_an_id(tmp_path):
    model = shutil.copytree(BUILTIN, tmp_path / "model")
    (model / "generation_config.json").write_text(json.dumps({"suppress_tokens": [70]}))
    lists = [[70], [70, 9]]
    lines = [batches.request(len(ids), **BODY | {"allowed_token_ids": ids}) for ids in lists]
    batch = batches.Batch(tmp_path, lines, model)
    batch.run()
    assert "ban" in batch.answers()[1]["message"]
    assert batch.answers()[2][0]["token_ids"] == [9] * BODY["max_tokens"]
