"""A file is absent only on the hub's word, and a run never mixes up commits."""

import json
import re

import pytest
from support import launch, product
from support.hub_client import BUSY, CONFIG, INDEX, MODEL, NAME, WEIGHTS, index_of

OFFLINE = {"HF_HUB_OFFLINE": 1}
TEMPLATE, TOOL_TEMPLATE = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"
OPTIONAL = [
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    TEMPLATE,
    TOOL_TEMPLATE,
]


def fill_cache(client, files, absent=(), tree=None):
    """Leaves what another client would: files, notes of absence, and a list of the commit."""
    commit = client.hub.commit
    entries = {"refs/main": commit.encode()}
    entries |= {f"snapshots/{commit}/{name}": data for name, data in files.items()}
    entries |= {f".no_exist/{commit}/{name}": b"" for name in absent}
    if tree:
        entries[f"trees/{commit}.json"] = json.dumps(tree).encode()
    for name, data in entries.items():
        (client.cache / name).parent.mkdir(parents=True, exist_ok=True)
        (client.cache / name).write_bytes(data)


def tree_of(files, version=1):
    listed = {name: {"size": len(data), "blob_id": "0" * 40} for name, data in files.items()}
    return {"format_version": version, "files": listed}


def without(files, *names):
    return {name: data for name, data in files.items() if name not in names}


def builtin_files():
    return {path.name: path.read_bytes() for path in (launch.ROOT / "model" / "builtin").iterdir()}


@pytest.mark.parametrize("update", [False, True], ids=["same commit", "newer commit"])
def test_pack_does_not_settle_for_an_older_template(hub, client, tmp_path, update):
    files = without(builtin_files(), TEMPLATE)
    settings = json.loads(files["tokenizer_config.json"]) | {"chat_template": "older"}
    files["tokenizer_config.json"] = json.dumps(settings).encode()
    env, pack = hub.environment(client.home), tmp_path / "pack"
    if update:
        older = hub.publish(NAME, files)
        client.fetch()
    hub.commit = hub.publish(NAME, {**files, TEMPLATE: b"newer"})
    if not update:
        fill_cache(client, files)

    hub.fault = lambda request: request.file == TEMPLATE and BUSY
    assert f"HTTP 503 for {TEMPLATE}" in (message := product.refusal("pack", NAME, pack, env=env))
    assert not pack.exists()
    if update:
        assert f"{NAME}@{older}" in message and client.fetch(f"{NAME}@{older}") == files
    hub.fault = lambda _: None
    product.run("pack", NAME, pack, env=env)
    assert (pack / TEMPLATE).read_bytes() == b"newer"


@pytest.mark.parametrize("name", OPTIONAL)
def test_offline_a_file_never_asked_for_is_not_absent(hub, client, name):
    whole = {**MODEL, **dict.fromkeys(OPTIONAL, b"{}")}
    hub.commit = hub.publish(NAME, whole)
    fill_cache(client, without(whole, name), absent=["chat_template.json"])
    message = client.refusal(**OFFLINE)
    assert f"whether the model has {name}," in message and "unset HF_HUB_OFFLINE" in message
    assert not hub.requests
    assert client.fetch() == client.fetch(**OFFLINE) == whole


@pytest.mark.parametrize(
    ("cached", "preferred"),
    [
        ({"pytorch_model.bin": b"a"}, WEIGHTS),
        ({INDEX: index_of("a.safetensors"), "a.safetensors": b"a"}, WEIGHTS),
        ({}, "tokenizer.json"),
    ],
)
def test_offline_a_stand_in_needs_the_word_on_what_it_stands_in_for(client, cached, preferred):
    fill_cache(client, without(MODEL, preferred) | cached, absent=OPTIONAL)
    assert f"whether the model has {preferred}," in client.refusal(**OFFLINE)


def test_offline_says_what_the_cache_lacks(hub, client):
    assert 'no revision "main"' in client.refusal(**OFFLINE)
    client.fetch(NAME, "c")
    hub.requests.clear()
    assert client.fetch(NAME, "c", HF_HUB_OFFLINE="TRUE") == CONFIG and client.log == ""
    assert "lacks tokenizer.json, model.safetensors" in client.refusal(**OFFLINE)
    assert "unset HF_HUB_OFFLINE" in client.log and not hub.requests


def test_a_list_of_the_commit_is_the_hubs_word(hub, client):
    fill_cache(client, MODEL, tree=tree_of(MODEL))
    assert client.fetch(**OFFLINE) == client.fetch(f"{NAME}@{hub.commit}") == MODEL
    assert client.log == "" and not hub.requests
    (client.folder / TEMPLATE).unlink()
    assert f"lacks {TEMPLATE}" in client.refusal(**OFFLINE)

    hub.fault = lambda request: request.file == TEMPLATE and (404, {})
    assert f"has {TEMPLATE}, but {hub.url} does not serve it" in client.refusal()


@pytest.mark.parametrize("tree", [tree_of(MODEL, version=2), {"format_version": 1}, [1]])
def test_a_list_that_we_cannot_read_is_no_word(client, tree):
    fill_cache(client, MODEL, tree=tree)
    assert "does not say whether" in client.refusal(**OFFLINE)
    assert client.fetch() == MODEL


def test_a_cache_that_the_first_release_filled_serves_offline(client):
    absent = ["special_tokens_map.json", "added_tokens.json", "chat_template.json", TOOL_TEMPLATE]
    fill_cache(client, MODEL, absent)
    assert client.fetch(**OFFLINE) == MODEL and client.log == ""


@pytest.mark.parametrize("absent", [[], [TEMPLATE]], ids=["with a template file", "without"])
def test_a_cache_that_transformers_filled_serves_offline(client, absent):
    """transformers asks for neither chat_template.json nor, by name, the template for tools."""
    files = without(MODEL, "tokenizer.model", *absent)
    fill_cache(client, files, absent=["special_tokens_map.json", "added_tokens.json", *absent])
    assert client.fetch(**OFFLINE) == files and client.log == ""


@pytest.mark.parametrize("name", ["chat_template.json", TEMPLATE, TOOL_TEMPLATE])
def test_our_own_broken_download_does_not_pass_for_that_of_transformers(hub, client, name):
    hub.commit = hub.publish(NAME, without(MODEL, TEMPLATE) | {name: b"{}"})
    client.fetch(NAME, "cw")
    hub.fault = lambda request: request.file == name and BUSY
    assert name in client.refusal()
    assert "does not say whether" in client.refusal(**OFFLINE)


def test_plain_text_needs_no_word_on_files_that_the_tokenizer_does_not_read(client):
    """Other clients note nothing when a mirror answers."""
    files = without(MODEL, TEMPLATE)
    fill_cache(client, files)
    assert "special_tokens_map.json, added_tokens.json," in client.refusal(NAME, "cvw", **OFFLINE)
    files["tokenizer_config.json"] = b'{"added_tokens_decoder": {}}'
    fill_cache(client, files)
    assert client.fetch(NAME, "cvw", **OFFLINE) == files and client.log == ""
    assert f"has special_tokens_map.json, {TEMPLATE}," in client.refusal(**OFFLINE)


def test_only_a_chat_needs_the_word_on_templates(hub, client):
    command = ["generate", "--max-tokens", 2]
    absent = without(dict.fromkeys(OPTIONAL), TOOL_TEMPLATE, *builtin_files())
    fill_cache(client, builtin_files(), absent=[*absent, "chat_template.json"])
    env = hub.environment(client.home) | OFFLINE
    found = product.result(*command, NAME, "--prompt", "a", env=env)
    assert found["ids"] == product.result(*command, "builtin", "--prompt", "a")["ids"]
    assert TOOL_TEMPLATE in product.refusal(*command, NAME, "--prompt", "a", "--chat", env=env)


def test_a_batch_with_its_own_template_needs_no_word_on_the_models(hub, client, tmp_path):
    files = builtin_files()
    fill_cache(client, files, absent=[*without(dict.fromkeys(OPTIONAL), TEMPLATE, *files)])
    (client.cache / "snapshots" / hub.commit / TEMPLATE).unlink(missing_ok=True)
    body = {"messages": [{"role": "user", "content": "a day"}], "max_tokens": 1}
    request = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
    (tmp_path / "in").write_text(json.dumps(request))
    (tmp_path / TEMPLATE).write_text("{{ messages[0].content }}")
    command = ["batch", NAME, "-i", tmp_path / "in", "-o", tmp_path / "out"]
    env = hub.environment(client.home) | OFFLINE
    assert TEMPLATE in product.refusal(*command, env=env)
    product.run(*command, "--chat-template", tmp_path / TEMPLATE, env=env)
    assert json.loads((tmp_path / "out").read_text())["response"]["status_code"] == 200


def test_the_folder_that_the_error_names_runs(hub, client):
    fill_cache(client, builtin_files())
    env = hub.environment(client.home) | OFFLINE
    message = product.refusal("tokenize", NAME, "--prompt", "a day", env=env)
    folder = re.search("give (.*) as the model", message)[1]
    found, want = (product.result("tokenize", m, "--prompt", "a day") for m in [folder, "builtin"])
    assert found["ids"] == want["ids"]


def test_a_mirrors_word_counts_offline_and_is_asked_for_again_online(hub, client):
    hub.direct = True
    assert client.fetch() == client.fetch(**OFFLINE) == MODEL
    assert not (client.cache / ".no_exist").exists()

    hub.commits[hub.commit]["added_tokens.json"] = b"[ ]"
    hub.fault = lambda request: request.method == "GET" and BUSY
    assert "added_tokens.json" in client.refusal()
    assert "added_tokens.json" in client.refusal(**OFFLINE)
    hub.fault = lambda _: None
    assert client.fetch()["added_tokens.json"] == b"[ ]"


@pytest.mark.parametrize("fault", ["lost behind a redirect", "another commit", "forbidden"])
def test_other_refusals_are_not_absence(hub, client, fault):
    client.fetch(NAME, "c")
    answers = {
        "lost behind a redirect": lambda request: request.revision == "redirected" and (404, {}),
        "another commit": lambda _: (
            404,
            {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": "e" * 40},
        ),
        "forbidden": lambda _: (403, {}),
    }
    hub.fault = lambda request: request.file == TEMPLATE and answers[fault](request)
    assert TEMPLATE in client.refusal()
    hub.fault = lambda _: None
    assert client.fetch() == MODEL
