"""Who may use a server, and what one client can learn of another or of its host."""

import contextlib
import http.client
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support import launch, product, serving
from support.serving import error_of, raw_post, read_reply

SHORT = {"prompt": "Once", "max_tokens": 2, "temperature": 0}
SECRET = {"prompt": [0, *range(100, 165)], "max_tokens": 1, "temperature": 0}
PAGE = "http://localhost:3000"
PREFLIGHT = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization,x-stainless-os",
}


@pytest.fixture(scope="module")
def keyless():
    with serving.serve() as running:
        yield running


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def call(server, method, headers, body=None, source="127.0.0.1"):
    """The status, headers and bytes of the reply from /v1/completions."""
    link = http.client.HTTPConnection("127.0.0.1", server.port, serving.PATIENCE_S, (source, 0))
    with contextlib.closing(link):
        link.request(method, "/v1/completions", body and json.dumps(body), headers)
        reply = link.getresponse()
        return reply.status, reply.headers, reply.read()


def cached_tokens(server, headers, source="127.0.0.1", **labels):
    """What a client finds in the cache for SECRET, by /metrics and by its usage alike."""
    before = server.metrics(headers)["prefix_cache_hit_tokens_total"]
    status, _, data = call(server, "POST", headers, SECRET | labels, source)
    n_hits = server.metrics(headers)["prefix_cache_hit_tokens_total"] - before
    details = serving.parse(data)["usage"].get("prompt_tokens_details", {})
    assert status == 200 and details.get("cached_tokens", n_hits) == n_hits
    return n_hits


def test_every_route_but_health_needs_the_key():
    with serving.serve("--api-key", "open-up", env={"TRELLIS_API_KEY": "outranked"}) as locked:
        assert locked.fetch("/health")[0] == 200
        gets = ["/tokenizer_info", "/metrics", "/v1/models", "/v1/models/builtin"]
        for path, body in [("/v1/completions", SHORT), *((path, None) for path in gets)]:
            for sent in ["", "Bearer ", "Bearer outranked", "Bearer open-u", "open-up"]:
                assert error_of(locked.fetch(path, body, {"Authorization": sent}))[0] == 401
            assert locked.fetch(path, body, bearer("open-up"))[0] == 200
        assert "open-up" not in locked.log()


def test_a_stranger_is_refused_before_its_body_takes_any_room():
    with serving.serve("--api-key", "k") as locked:
        for path in ["/v1/completions", "/health"]:
            with locked.send(raw_post(b"{", path, length=1 << 20)) as sock:
                sock.settimeout(30)
                assert read_reply(sock)[0] == 401


def test_no_rank_shows_the_key_among_its_arguments():
    with serving.serve("--api-key=open-up", ranks=2) as locked:
        assert locked.fetch("/metrics", None, bearer("open-up"))[0] == 200
        for rank in range(2):
            assert b"open-up" not in Path(f"/proc/{locked.pid(rank)}/cmdline").read_bytes()


@pytest.mark.parametrize(
    ("flags", "variable"), [(["--api-key", "a,1", "--api-key", "c b"], None), ([], "a,1\r\n b\r\n")]
)
def test_each_key_has_its_own_prefixes(flags, variable):
    with serving.serve(*flags, env={"TRELLIS_API_KEY": variable}) as server:
        assert [cached_tokens(server, bearer(key)) for key in ["a,1", "b"] * 2] == [0, 0, 64, 64]
        assert cached_tokens(server, bearer("b"), "127.0.0.2") == 64
        assert call(server, "POST", bearer("a"), SHORT)[0] == 401


@pytest.mark.parametrize(
    "clients",
    [
        [{"user": "a"}, {"user": "b"}],
        [{"cache_salt": "cd"}, {"cache_salt": "e"}],
        [{"user": "fg"}, {"cache_salt": "fg"}, {"user": "f", "cache_salt": "g"}],
    ],
)
def test_each_user_and_salt_has_its_own_prefixes(keyless, clients):
    assert not any([cached_tokens(keyless, {}, **labels) for labels in clients])
    assert all(cached_tokens(keyless, {}, **labels) == 64 for labels in clients)


def test_without_keys_each_address_has_its_own_prefixes(keyless):
    sources = ["127.0.0.2", "127.0.0.3"]
    assert [cached_tokens(keyless, {}, source) for source in sources * 2] == [0, 0, 64, 64]


def test_a_server_with_a_name_shows_no_path(tmp_path):
    folder = shutil.copytree(launch.ROOT / "model" / "builtin", tmp_path / "private")
    with serving.serve("--served-model-name", "tiny", model=folder) as named:
        (model,) = named.ask("/v1/models")["data"]
    assert model["id"] == model["root"] == "tiny"


def test_an_open_network_without_a_key_is_warned_of(keyless):
    alone = ["unshare", "--user", "--map-root-user", "--net"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode != 0:
        pytest.skip("network namespaces are not allowed here")
    command = [*alone, product.BINARY, "serve", "no-such-model", "--host", "0.0.0.0"]
    assert "open to the network without a key" in launch.run(command).stderr
    assert "open to the network" not in launch.run([*command, "--api-key", "k"]).stderr
    assert "open to the" not in keyless.log() and keyless.url.startswith("http://127.0.0.1:")


def test_by_default_no_web_page_may_use_the_server(keyless):
    for origin in [PAGE, "null"]:
        for method, headers, body in [("OPTIONS", PREFLIGHT, None), ("POST", {}, SHORT)]:
            status, answer, data = call(keyless, method, headers | {"Origin": origin}, body)
            assert "--allowed-origins" in error_of((status, data))[1] and status == 403
            assert not any(name.startswith("Access-Control") for name in answer)
    assert call(keyless, "POST", {"Origin": "chrome-extension://abc"}, SHORT)[0] == 200


@pytest.mark.parametrize(
    "origins",
    [f'["https://a.example", "{PAGE}"]', "HTTPS://A.example:443/, http://localhost:3000/", '["*"]'],
)
def test_an_allowed_page_passes_its_preflight_and_reads_every_reply(origins):
    with serving.serve("--allowed-origins", origins, "--api-key", "k") as server:
        for origin in [PAGE, "https://a.example"]:
            status, answer, _ = call(server, "OPTIONS", PREFLIGHT | {"Origin": origin})
            assert (status, answer["Access-Control-Allow-Origin"]) == (204, origin)
            assert "POST" in answer["Access-Control-Allow-Methods"] and answer["Vary"] == "Origin"
            assert answer["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
        for wanted, headers, body in [
            (200, bearer("k"), SHORT),
            (200, bearer("k"), SHORT | {"stream": True}),
            (401, {}, SHORT),
            (413, bearer("k") | {"Content-Length": 1 << 30}, None),
        ]:
            status, answer, _ = call(server, "POST", headers | {"Origin": PAGE}, body)
            assert (status, answer["Access-Control-Allow-Origin"]) == (wanted, PAGE)
        other, is_allowed = {"Origin": PAGE + "0"}, "*" in origins
        assert call(server, "OPTIONS", PREFLIGHT | other)[0] == (204 if is_allowed else 403)
        status, answer, _ = call(server, "POST", bearer("k") | other, SHORT)
        assert status == 200 and ("Access-Control-Allow-Origin" in answer) == is_allowed


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--api-key", "", "not empty"),
        ("--api-key", " ", "is empty"),
        ("--api-key", "clé", "ASCII"),
        ("--allowed-origins", "localhost:3000", "not an origin"),
        ("--allowed-origins", f"{PAGE}/chat", "not an origin"),
        ("--allowed-origins", f"[{PAGE}]", "quote it"),
    ],
)
def test_a_bad_key_or_origin_is_refused_before_the_model_is_opened(flag, value, cause):
    assert cause in product.refusal("serve", "no-such-model", "--port", 0, flag, value)
