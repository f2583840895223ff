"""The hub's variables, read as huggingface_hub reads them, and where the token may go."""

import os
import pwd
import shutil
import ssl
import subprocess
import time

import pytest
from support.hub_client import CONFIG, MODEL, NAME, TOKEN, Client
from support.mock_hub import MockHub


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
    ("variable", "value"),
    [("HF_TOKEN", f"{TOKEN}\r\nX: y"), ("HF_ENDPOINT", "file:///"), ("HF_HUB_ETAG_TIMEOUT", "1m")],
)
def test_bad_settings_make_no_request(hub, client, variable, value):
    assert variable in client.refusal(**{variable: value})
    assert not hub.requests


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxies(hub, client, variable):
    """The mock answers a proxy's kind of request too, and the endpoint itself knows no model."""
    with MockHub() as empty:
        env = {"HF_ENDPOINT": empty.url, variable: hub.url}
        assert client.fetch(NAME, "c", **env) == CONFIG
        assert not empty.requests
        client.fetch(NAME, "c", NO_PROXY="127.0.0.1", **env)
        assert empty.requests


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
        assert "REQUESTS_CA_BUNDLE" in Client(hub, tmp_path / "none").refusal(**unset)
        for variable, value in trust.items():
            assert Client(hub, tmp_path / variable).fetch(**{**unset, variable: value}) == MODEL
        hub.store_url = hub.store_url.replace("https", "http")
        assert "unsafe kind of address" in Client(hub, tmp_path / "plain").refusal(**trust)


@pytest.mark.parametrize("variable", ["HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"])
@pytest.mark.parametrize(
    "path", ["$SCRATCH/a", "${SCRATCH}x/$WHO.$WHO", "~", "~/$UNSET/${WHO/$/* $(b)/${}"]
)
def test_paths_are_expanded_as_python_does(client, tmp_path, monkeypatch, variable, path):
    monkeypatch.chdir(tmp_path)
    for name, value in {"SCRATCH": tmp_path / "big disk", "WHO": "$HOME", "HOME": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    client.fetch(NAME, "c", **{"HF_HOME": None, variable: path})
    below = {"HF_HOME": "/hub", "HF_HUB_CACHE": "", "XDG_CACHE_HOME": "/huggingface/hub"}
    want = os.path.expandvars(os.path.expanduser(path)) + below[variable]
    assert str(client.folder.parents[2]) == want


def test_a_named_users_home_is_expanded(client):
    user = pwd.getpwuid(os.getuid())
    message = client.refusal(HF_HUB_OFFLINE=1, HF_HUB_CACHE=f"~{user.pw_name}/no-such-cache")
    assert f"{user.pw_dir}/no-such-cache" in message


@pytest.mark.parametrize(
    ("own", "other", "offline"),
    [
        (None, "1", True),
        ("", "yes", True),
        ("0", "1", False),
        ("On", "0", True),
        (None, "0", False),
    ],
)
def test_offline_variables(hub, client, own, other, offline):
    run = client.run(NAME, "c", HF_HUB_OFFLINE=own, TRANSFORMERS_OFFLINE=other)
    assert (run.returncode, not hub.requests) == (2 * offline, offline)
    assert (f"unset {'HF_HUB' if own else 'TRANSFORMERS'}_OFFLINE" in run.stderr) == offline


@pytest.mark.parametrize("stored", [False, True])
def test_the_token_can_be_withheld(hub, client, stored):
    client.home.mkdir()
    (client.home / "token").write_text(TOKEN)
    env = {"HF_TOKEN": None if stored else TOKEN, "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1}
    assert client.fetch(NAME, "c", **env) == CONFIG
    hub.token = TOKEN
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in client.refusal(**env)
    assert not any("Authorization" in request.headers for request in hub.requests)
    assert client.fetch(**env | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": None}) == MODEL


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_as_editors_save_it(hub, client, tmp_path, encoding):
    hub.token = TOKEN
    (tmp_path / "key").write_bytes(f" {TOKEN}\r\n\r\n".encode(encoding))
    assert client.fetch(NAME, "c", HF_TOKEN=" ", HF_TOKEN_PATH="$KEYS/key", KEYS=tmp_path) == CONFIG


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (
            (401, {"X-Error-Message": "Invalid credentials in Authorization header"}),
            "rejects the token in HF_TOKEN",
        ),
        ((403, {"X-Error-Message": "Access to this resource is disabled."}), "disabled the model"),
        ((403, {"X-Error-Code": "EgressLimitReached"}), "limit on downloads"),
    ],
)
def test_the_hubs_reason_is_given(hub, client, answer, cause):
    hub.fault = lambda _: answer
    assert cause in client.refusal(HF_TOKEN=TOKEN) and "typo" not in client.log


def test_an_endpoint_that_only_redirects_keeps_the_token_and_says_so(hub, client):
    hub.token = TOKEN
    with MockHub() as front:
        front.fault = lambda r: (
            308,
            {"Location": f"{hub.url}/{NAME}/resolve/{r.revision}/{r.file}"},
        )
        assert "set HF_ENDPOINT to the hub" in client.refusal(HF_TOKEN=TOKEN, HF_ENDPOINT=front.url)
    assert hub.requests and not any("Authorization" in r.headers for r in hub.requests)


def test_a_proxys_password_is_not_shown(hub, client):
    client.fetch(NAME, "c")
    client.fetch(NAME, "c", http_proxy="http://me:swordfish@127.0.0.1:no-port")
    assert "cannot reach" in client.log and "swordfish" not in client.log


def test_a_timeout_of_zero_is_the_default(client):
    assert client.fetch(NAME, "c", HF_HUB_ETAG_TIMEOUT=0, HF_HUB_DOWNLOAD_TIMEOUT=" 60 ") == CONFIG


def test_the_download_timeout_does_not_cut_a_slow_description(hub, client):
    client.fetch(NAME, "c")
    hub.on_request = lambda request: request.revision == "main" and time.sleep(2.5)
    client.fetch(NAME, "c", HF_HUB_ETAG_TIMEOUT=100, HF_HUB_DOWNLOAD_TIMEOUT=1)
    assert client.log == ""


def test_symbolic_links_can_be_turned_off(hub, client):
    client.fetch(NAME, "c")
    first = client.folder
    hub.publish(NAME, MODEL)
    assert client.fetch(HF_HUB_DISABLE_SYMLINKS=1) == MODEL
    assert not any(path.is_symlink() for path in client.folder.iterdir())
    assert (first / "config.json").read_bytes() == CONFIG["config.json"]


@pytest.mark.parametrize("off", [0, 1])
def test_progress_can_be_turned_off(hub, client, off):
    client.fetch(NAME, "c")
    hub.on_request = lambda request: request.at_store and time.sleep(1.1)
    client.fetch(NAME, "w", HF_HUB_DISABLE_PROGRESS_BARS=off)
    assert ("%" in client.log) != off
