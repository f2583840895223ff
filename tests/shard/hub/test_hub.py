"""Which files of a model are downloaded, from a mock hub on loopback."""

import json

import pytest
from support import launch, product
from support.hub_client import CONFIG, INDEX, MODEL, NAME, TOKENIZER, UNWANTED, WEIGHTS, index_of
from support.mock_hub import file_hash


@pytest.mark.parametrize("direct", [False, True])
def test_the_cache_has_the_standard_layout(hub, client, direct):
    hub.direct = direct
    assert client.fetch() == MODEL
    assert client.folder == client.cache / "snapshots" / hub.commit
    assert (client.cache / "refs" / "main").read_text() == hub.commit
    for name, data in MODEL.items():
        assert str((client.folder / name).readlink()) == f"../../blobs/{file_hash(name, data)}"
    absent = client.cache / ".no_exist" / hub.commit / "special_tokens_map.json"
    assert absent.exists() != direct


@pytest.mark.parametrize(
    ("needs", "files"),
    [
        ("c", CONFIG),
        ("t", {"config.json": CONFIG["config.json"], **TOKENIZER}),
        ("w", {**CONFIG, WEIGHTS: MODEL[WEIGHTS]}),
    ],
)
def test_only_what_is_needed_is_fetched(client, needs, files):
    assert client.fetch(NAME, needs) == files


def test_shards_come_from_the_index(hub, client):
    files = {"a.safetensors": b"a", "sub/b c.safetensors": b"b"}
    files[INDEX] = index_of(*files, "a.safetensors")
    hub.publish(NAME, {**CONFIG, **UNWANTED, **files})
    assert client.fetch_beyond_config(NAME, "w") == files
    assert sorted(hub.downloads()) == sorted([*CONFIG, *files])
    (client.folder / "a.safetensors").resolve().unlink()
    assert "lacks a.safetensors" in client.refusal(NAME, "w", HF_HUB_OFFLINE=1)
    assert client.fetch_beyond_config(NAME, "w") == files


@pytest.mark.parametrize(
    "files",
    [
        {"pytorch_model.bin": b"a"},
        {"pytorch_model.bin.index.json": index_of("a.bin", "b.bin"), "a.bin": b"a", "b.bin": b"b"},
    ],
)
def test_pytorch_weights_stand_in_for_safetensors(hub, client, files):
    hub.publish(NAME, {**CONFIG, **files, "training_args.bin": b"c"})
    assert client.fetch_beyond_config(NAME, "w") == files
    assert client.fetch_beyond_config(NAME, "w", HF_HUB_OFFLINE=1) == files


@pytest.mark.parametrize("direct", [False, True])
def test_a_sentencepiece_model_stands_in_for_tokenizer_json(hub, client, direct):
    hub.direct = direct
    files = {"tokenizer.model": b"a", "added_tokens.json": b"{}", "chat_template.json": b"[]"}
    files["additional_chat_templates/tool_use.jinja"] = b"t"
    hub.publish(NAME, {**CONFIG, **files})
    assert client.fetch_beyond_config(NAME, "t") == files
    hub.publish(NAME, CONFIG)
    assert "tokenizer." in client.refusal(NAME, "t")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"q4.gguf": b"GGUF"}, "such as GGUF, are not supported"),
        ({INDEX: index_of("gone.safetensors")}, "no gone.safetensors"),
        ({INDEX: index_of()}, "lists no tensors"),
        ({INDEX: b"{"}, "line 1"),
    ]
    + [
        ({INDEX: index_of(name)}, "file inside the model")
        for name in ["../a.safetensors", "/a.safetensors", "a\n.safetensors", "a.bin", 7]
    ],
)
def test_unusable_weights_are_named(hub, client, files, message):
    hub.publish(NAME, {**CONFIG, **files})
    assert message in client.refusal(NAME, "w")
    assert set(hub.downloads()) <= {INDEX, *CONFIG}


def test_a_second_fetch_asks_once_and_an_update_reuses_blobs(hub, client):
    client.fetch()
    hub.requests.clear()
    assert client.fetch() == MODEL
    assert [(r.method, r.revision) for r in hub.requests if r.revision != "redirected"] == [
        ("HEAD", "main")
    ]
    updated = {**MODEL, "config.json": b"{ }"}
    hub.publish(NAME, updated)
    assert client.fetch() == updated
    assert hub.downloads() == ["config.json"]


def test_all_files_come_from_one_commit(hub, client):
    def move_the_branch(request):
        if request.method == "GET":
            hub.publish(NAME, dict.fromkeys(MODEL, b"newer"))

    hub.on_request = move_the_branch
    assert client.fetch() == MODEL


def test_revisions(hub, client):
    hub.publish(NAME, {"config.json": b"[]"}, "refs/pr/1")
    assert client.fetch(f"{NAME}@refs/pr/1", "c") == {"config.json": b"[]"}
    assert client.fetch(f"{NAME}@refs/pr/1", "c", HF_HUB_OFFLINE=1) == {"config.json": b"[]"}
    assert client.fetch(f"{NAME}@{hub.commit}", "c") == CONFIG
    assert 'no revision "v9"' in client.refusal(f"{NAME}@v9")


@pytest.mark.parametrize(
    "name",
    ["tiny", "./tiny", "../tiny", "a/b/c", "a/b--c", "a/", "a/b\r\nX: y", "a/b@", "a/b@../../x"],
)
def test_bad_names_make_no_request(hub, client, name):
    assert "not a hub name" in client.refusal(name)
    assert not hub.requests


@pytest.mark.parametrize("direct", [False, True])
def test_a_vocabulary_and_merges_are_the_last_resort(hub, client, direct):
    hub.direct = direct
    files = {"vocab.json": b'{"a": 0}', "merges.txt": b"a a"}
    hub.publish(NAME, files)
    assert client.fetch(NAME, "t") == client.fetch(NAME, "t", HF_HUB_OFFLINE=1) == files
    hub.publish(NAME, {**files, **TOKENIZER})
    assert client.fetch(NAME, "t") == TOKENIZER


@pytest.mark.parametrize(
    "files",
    [
        {"other/tuned.safetensors": b"a"},
        {"v2.safetensors.index.json": index_of("v2-1.safetensors"), "v2-1.safetensors": b"b"},
    ],
)
def test_the_config_may_name_the_weights(hub, client, files):
    config = json.dumps({"transformers_weights": next(iter(files))}).encode()
    hub.publish(NAME, {**MODEL, "config.json": config, **files})
    assert client.fetch_beyond_config(NAME, "w") == files
    assert client.fetch_beyond_config(NAME, "w", HF_HUB_OFFLINE=1) == files


@pytest.mark.parametrize("named", ["../../a.safetensors", "a.gguf", 7, "gone.safetensors"])
def test_named_weights_have_no_stand_in(hub, client, named):
    hub.publish(
        NAME, {**MODEL, "config.json": json.dumps({"transformers_weights": named}).encode()}
    )
    assert str(named) in client.refusal(NAME, "w")
    assert WEIGHTS not in hub.downloads()


@pytest.mark.parametrize("beside", [{}, MODEL], ids=["alone", "beside weights"])
def test_an_adapter_is_refused_before_the_weights(hub, client, beside):
    hub.publish(NAME, {"adapter_config.json": b"{}", "adapter_model.safetensors": b"a", **beside})
    assert "merge_and_unload()" in client.refusal()
    assert set(hub.downloads()) <= {"config.json", "adapter_config.json"}


def test_a_commit_may_be_a_sha256(hub, client):
    commit = "5c" * 32
    hub.commits[commit] = CONFIG
    hub.refs[NAME, "main"] = hub.refs[NAME, commit] = commit
    assert client.fetch(NAME, "c") == client.fetch(NAME, "c", HF_HUB_OFFLINE=1) == CONFIG
    assert client.folder.name == commit


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "mamba"),
        ({"quantization_config": {"quant_method": "hqq", "bits": 4}}, "hqq"),
    ],
)
@pytest.mark.parametrize("command", ["generate", "pack", "bench"])
def test_an_unsupported_config_is_refused_before_the_weights(hub, tmp_path, command, change, cause):
    files = {path.name: path.read_bytes() for path in (launch.ROOT / "model" / "builtin").iterdir()}
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | change).encode()
    hub.publish(NAME, files)
    flags = {"generate": ["--prompt", "a"], "pack": [tmp_path / "pack"], "bench": []}
    message = product.refusal(command, NAME, *flags[command], env=hub.environment(tmp_path))
    assert cause in message.lower()
    assert set(hub.downloads()) <= set(CONFIG)


@pytest.mark.parametrize(
    ("name", "change", "remedy"),
    [
        ("generation_config.json", {"num_beams": 4}, "--generation-config none"),
        ("tokenizer_config.json", {"split_special_tokens": True}, "--ignore-unsupported-keys"),
        ("config.json", {"attention_chunk_size": 4}, "--ignore-unsupported-keys"),
    ],
)
def test_a_small_file_is_refused_before_the_weights(hub, tmp_path, name, change, remedy):
    files = {path.name: path.read_bytes() for path in (launch.ROOT / "model" / "builtin").iterdir()}
    files[name] = json.dumps(json.loads(files[name]) | change).encode()
    hub.publish(NAME, files)
    words, env = ("generate", NAME, "--prompt", "Once"), hub.environment(tmp_path)
    product.assert_names(product.refusal(*words, env=env), *change, remedy)
    assert "model.safetensors" not in hub.downloads()
    assert product.run(*words, *remedy.split(), env=env).stdout.strip()


def test_a_first_download_gives_a_tokenizers_warning_once(hub, tmp_path):
    files = {path.name: path.read_bytes() for path in (launch.ROOT / "model" / "builtin").iterdir()}
    config = json.loads(files["tokenizer_config.json"]) | {"add_eos_token": True}
    hub.publish(NAME, files | {"tokenizer_config.json": json.dumps(config).encode()})
    done = product.run("generate", NAME, "--prompt", "Once", env=hub.environment(tmp_path))
    assert done.stderr.count('"add_eos_token"') == 1
