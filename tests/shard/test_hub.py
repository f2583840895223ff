"""Downloads from a mock hub on loopback."""

import fcntl
import json
import random
import resource
import shutil
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import launch
from support.mock_hub import MockHub, file_hash

PROBE = launch.BUILD / "tests" / "shard_probe_hub"
NAME = "org/tiny"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
CONFIG = {"config.json": b'{"model_type": "llama"}', "generation_config.json": b"{}"}
TOKENIZER = {
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",  # one blob with generation_config.json
    "tokenizer.model": b"pieces",
    "chat_template.jinja": b"",
}
MODEL = {**CONFIG, **TOKENIZER, WEIGHTS: random.Random(1).randbytes(1_500_000)}
UNWANTED = {
    name: name.encode()
    for name in ["pytorch_model.bin", "onnx/a.onnx", "consolidated.safetensors", "original/a.model"]
}
WEIGHTS_HASH = file_hash(WEIGHTS, MODEL[WEIGHTS])
TOKEN = "hf_sesame"


class Client:
    def __init__(self, hub, home):
        self.hub, self.home = hub, home
        self.cache = home / "hub" / "models--org--tiny"
        self.blob = self.cache / "blobs" / WEIGHTS_HASH
        self.partial = self.blob.with_suffix(".incomplete")

    def run(self, name=NAME, needs="ctw", preexec_fn=None, **env):
        env = {**self.hub.environment(self.home), **env}
        run = launch.run([PROBE, name, needs], env=env, preexec_fn=preexec_fn, timeout=60)
        assert TOKEN not in run.stdout + run.stderr
        self.log = run.stderr
        return run

    def fetch(self, *arguments, **env):
        """The files of the snapshot, by name."""
        run = self.run(*arguments, **env)
        assert run.returncode == 0, run.stderr
        self.folder = Path(run.stdout.strip())
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in files}

    def refusal(self, *arguments, exit_code=2, **env):
        run = self.run(*arguments, **env)
        assert run.returncode == exit_code, run.stderr
        return run.stderr

    def leave_partial(self, data):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(data)

    def ranges(self):
        """The Range header of each download of the weights."""
        downloads = [r for r in self.hub.requests if r.at_store and r.file == WEIGHTS]
        return [request.headers.get("Range") for request in downloads]


@pytest.fixture
def hub():
    with MockHub() as hub:
        hub.commit = hub.publish(NAME, {**MODEL, **UNWANTED})
        yield hub


@pytest.fixture
def client(hub, tmp_path):
    return Client(hub, tmp_path / "home")


def index_of(*shards):
    return json.dumps({"weight_map": {f"t{i}": name for i, name in enumerate(shards)}}).encode()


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
    ("needs", "files"), [("c", CONFIG), ("t", TOKENIZER), ("w", {WEIGHTS: MODEL[WEIGHTS]})]
)
def test_only_what_is_needed_is_fetched(client, needs, files):
    assert client.fetch(NAME, needs) == files


def test_shards_come_from_the_index(hub, client):
    files = {"a.safetensors": b"a", "sub/b c.safetensors": b"b"}
    files[INDEX] = index_of(*files, "a.safetensors")
    hub.publish(NAME, {**CONFIG, **UNWANTED, **files})
    assert client.fetch(NAME, "w") == files
    assert sorted(hub.downloads()) == sorted(files)
    (client.folder / "a.safetensors").resolve().unlink()
    assert "lacks a.safetensors" in client.refusal(NAME, "w", HF_HUB_OFFLINE=1)
    assert client.fetch(NAME, "w") == files


@pytest.mark.parametrize(
    "files",
    [
        {"pytorch_model.bin": b"a"},
        {"pytorch_model.bin.index.json": index_of("a.bin", "b.bin"), "a.bin": b"a", "b.bin": b"b"},
    ],
)
def test_pytorch_weights_stand_in_for_safetensors(hub, client, files):
    hub.publish(NAME, {**CONFIG, **files, "training_args.bin": b"c"})
    assert client.fetch(NAME, "w") == files
    assert client.fetch(NAME, "w", HF_HUB_OFFLINE=1) == files


@pytest.mark.parametrize("direct", [False, True])
def test_a_sentencepiece_model_stands_in_for_tokenizer_json(hub, client, direct):
    hub.direct = direct
    files = {"tokenizer.model": b"a", "added_tokens.json": b"{}", "chat_template.json": b"[]"}
    files["additional_chat_templates/tool_use.jinja"] = b"t"
    hub.publish(NAME, {**CONFIG, **files})
    assert client.fetch(NAME, "t") == files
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
        ({INDEX: index_of(name)}, "not a safetensors file inside the model")
        for name in ["../a.safetensors", "/a.safetensors", "a\n.safetensors", "a.bin", 7]
    ],
)
def test_unusable_weights_are_named(hub, client, files, message):
    hub.publish(NAME, {**CONFIG, **files})
    assert message in client.refusal(NAME, "w")
    assert set(hub.downloads()) <= {INDEX}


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


def test_cache_variables_in_order_of_precedence(client, tmp_path):
    env = {"HOME": tmp_path, "HF_HOME": None, "XDG_CACHE_HOME": None}
    for setting, root in [
        ({}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": tmp_path / "xdg"}, "xdg/huggingface/hub"),
        ({"HF_HOME": "~/hf"}, "hf/hub"),
        ({"HF_HUB_CACHE": tmp_path / "own"}, "own"),
    ]:
        env |= setting
        client.fetch(NAME, "c", **env)
        assert client.folder.parents[2] == tmp_path / root


def test_dropped_connections_resume(hub, client):
    hub.cuts[WEIGHTS] = [100_000, 0, 0] + [100_000] * 4
    assert client.fetch() == MODEL
    assert client.ranges() == [None] + [f"bytes={n}00000-" for n in [1, 1, 1, 2, 3, 4, 5]]


def test_a_stalled_download_resumes(hub, client):
    hub.cuts[WEIGHTS], hub.stalls = [10], True
    assert client.fetch(HF_HUB_DOWNLOAD_TIMEOUT=1) == MODEL
    assert client.ranges() == [None, "bytes=10-"]


def test_the_next_run_resumes_what_one_gave_up(hub, client):
    hub.cuts[WEIGHTS] = [5000, 0, 0, 0, 0]
    assert "the next run resumes it" in client.refusal()
    assert not client.blob.exists()
    assert client.fetch() == MODEL
    assert client.ranges()[-1] == "bytes=5000-"


@pytest.mark.parametrize(
    ("partial", "ignores_range", "ranges"),
    [
        (MODEL[WEIGHTS][:999], True, ["bytes=999-"]),
        (MODEL[WEIGHTS], False, []),
        (MODEL[WEIGHTS] + b"more", False, [None]),
        (b"wrong", False, ["bytes=5-", None]),
    ],
    ids=["range ignored", "whole", "too long", "damaged"],
)
def test_partial_files(hub, client, partial, ignores_range, ranges):
    hub.ignores_range = ignores_range
    client.leave_partial(partial)
    assert client.fetch() == MODEL
    assert client.ranges() == ranges
    assert not client.partial.exists()


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
def test_a_damaged_file_gets_no_name(hub, client, name):
    hub.damaged.add(name)
    assert f"{name} arrived twice without matching its hash" in client.refusal()
    assert not list(client.cache.rglob(name))
    assert not list(client.cache.rglob(file_hash(name, MODEL[name]) + "*"))


def test_concurrent_jobs_download_once(hub, client):
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(Client(hub, client.home).fetch) for _ in range(4)]
    assert [job.result() for job in jobs] == [MODEL] * 4
    assert hub.downloads().count(WEIGHTS) == 1


def test_a_lock_whose_holder_is_stuck_is_given_up(client):
    lock = client.home / "hub" / ".locks" / client.cache.name / f"{WEIGHTS_HASH}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert f"another job holds {lock}" in client.refusal(HF_HUB_DOWNLOAD_TIMEOUT=1)


@pytest.mark.parametrize("stored", [False, True])
def test_the_token_goes_to_the_hub_alone(hub, client, stored):
    hub.token = TOKEN
    client.home.mkdir()
    (client.home / "token").write_text(f"{TOKEN}\n" if stored else "outdated")
    assert client.fetch(HF_TOKEN=None if stored else TOKEN) == MODEL
    assert {(r.at_store, "Authorization" in r.headers) for r in hub.requests} == {
        (False, True),
        (True, False),
    }


def test_refusals_name_the_remedy(hub, client):
    for direct, token in [(False, None), (False, TOKEN), (True, None)]:
        hub.direct = direct
        message = client.refusal("org/tinny", HF_TOKEN=token)
        assert all(text in message for text in ["org/tinny", "no such local folder", "typo"])
    assert not client.home.exists()
    hub.token = "another"
    assert "gated (HTTP 401)" in client.refusal() and "set HF_TOKEN" in client.log
    assert "gated (HTTP 403)" in client.refusal(HF_TOKEN=TOKEN) and "terms" in client.log


@pytest.mark.parametrize(
    "name",
    ["tiny", "./tiny", "../tiny", "a/b/c", "a/b--c", "a/", "a/b\r\nX: y", "a/b@", "a/b@../../x"],
)
def test_bad_names_make_no_request(hub, client, name):
    assert "not a hub name" in client.refusal(name)
    assert not hub.requests


@pytest.mark.parametrize(
    ("variable", "value"),
    [("HF_TOKEN", f"{TOKEN}\r\nX: y"), ("HF_ENDPOINT", "file:///"), ("HF_HUB_ETAG_TIMEOUT", "1m")],
)
def test_bad_settings_make_no_request(hub, client, variable, value):
    assert variable in client.refusal(**{variable: value})
    assert not hub.requests


@pytest.mark.parametrize(
    ("header", "value", "message"),
    [
        ("X-Repo-Commit", "../../../x", "no valid commit, hash and size"),
        ("X-Linked-Etag", '"../../../x"', "no valid commit, hash and size"),
        ("X-Linked-Size", "-1", "no valid commit, hash and size"),
        ("X-Linked-Size", "10", "do not fit"),
        ("Location", "file:///dev/null", "unsafe kind of address"),
        ("Location", f"/{NAME}/resolve/main/config.json", "in a circle"),
    ],
)
def test_bad_answers_are_refused(hub, client, header, value, message):
    hub.header_overrides[header] = value
    assert message in client.refusal(NAME, "w")
    assert all(path.suffix == ".lock" for path in client.home.parent.rglob("*") if path.is_file())


def test_offline_uses_the_cache_and_says_what_it_lacks(hub, client):
    assert 'no revision "main"' in client.refusal(HF_HUB_OFFLINE=1)
    client.fetch(NAME, "t")
    hub.requests.clear()
    assert client.fetch(NAME, "t", HF_HUB_OFFLINE="TRUE") == TOKENIZER and client.log == ""
    assert "lacks config.json, model.safetensors" in client.refusal(HF_HUB_OFFLINE=1)
    assert "HF_HUB_OFFLINE" in client.log
    (client.folder / "tokenizer_config.json").unlink()
    client.fetch(NAME, "t", HF_HUB_OFFLINE=1)
    assert "warning: going without tokenizer_config.json" in client.log
    assert not hub.requests


@pytest.mark.parametrize("fault", ["closed", "busy", "silent"])
def test_an_unreachable_hub_falls_back_with_a_warning(hub, client, fault):
    client.fetch()
    if fault == "closed":
        hub.close()
    elif fault == "busy":
        hub.status = 503
    else:
        hub.on_request = lambda _: hub.closing.wait()
    assert client.fetch(HF_HUB_ETAG_TIMEOUT=1) == MODEL
    assert "warning: using the cached copy of org/tiny" in client.log


def test_an_unreachable_hub_and_an_empty_cache(hub, client):
    hub.close()
    assert f"cannot reach {hub.url}" in client.refusal()


def test_a_failed_write_is_not_bad_input(client):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert f"cannot write {client.partial}" in client.refusal(exit_code=1, preexec_fn=limit_files)
    (client.cache / "plain file").touch()
    assert "set HF_HOME" in client.refusal(exit_code=1, HF_HOME=client.cache / "plain file")


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxies(hub, client, variable):
    """The mock answers a proxy's kind of request too, and the endpoint itself knows no model."""
    with MockHub() as empty:
        env = {"HF_ENDPOINT": empty.url, variable: hub.url}
        assert client.fetch(NAME, "c", **env) == CONFIG
        assert "HF_HUB_OFFLINE=1 uses" in client.refusal(NAME, "c", NO_PROXY="127.0.0.1", **env)


@pytest.mark.skipif(not shutil.which("openssl"), reason="the openssl program is missing")
def test_certificates(tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "trusted" / "hub.pem"
    certificate.parent.mkdir()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    subject = "-subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *subject.split(), *files], check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", certificate.parent], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    trust = dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"], certificate)
    trust["SSL_CERT_DIR"] = certificate.parent
    unset = dict.fromkeys(trust)

    with MockHub(tls) as hub:
        hub.publish(NAME, MODEL)
        assert "SSL_CERT_FILE" in Client(hub, tmp_path / "none").refusal(**unset)
        for variable, value in trust.items():
            assert Client(hub, tmp_path / variable).fetch(**{**unset, variable: value}) == MODEL
        hub.store_url = hub.store_url.replace("https", "http")
        assert "unsafe kind of address" in Client(hub, tmp_path / "plain").refusal(**trust)
