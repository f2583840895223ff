"""Keys, limits, and clients that are slow, hasty or gone."""

import contextlib
import select
import socket
import struct
import subprocess

import pytest
from support import launch, product, serving
from support.serving import ENDLESS, raw_post, read_reply

SHORT = {"prompt": "Once", "max_tokens": 2, "temperature": 0}
MIB = 1 << 20


@pytest.fixture(scope="module")
def server():
    limits = ("--max-body-mb", 1, "--max-num-seqs", 2, "--max-queue", 1)
    with serving.serve(*serving.LONG_CONTEXT, *limits) as running:
        yield running


@pytest.fixture(scope="module")
def impatient():
    with serving.serve(*serving.LONG_CONTEXT, "--client-timeout", 0.6) as running:
        yield running


def error_of(reply):
    status, data = reply
    error = serving.parse(data)["error"]
    assert error["code"] == status
    return status, error["message"]


def test_every_route_but_health_needs_the_key():
    with serving.serve("--api-key", "open-up", env={"TRELLIS_API_KEY": "outranked"}) as locked:
        assert locked.fetch("/health")[0] == 200
        for path, body in [
            ("/v1/completions", SHORT),
            ("/tokenizer_info", None),
            ("/metrics", None),
        ]:
            for sent in ["", "Bearer ", "Bearer outranked", "Bearer open-u", "open-up"]:
                assert error_of(locked.fetch(path, body, {"Authorization": sent}))[0] == 401
            assert locked.fetch(path, body, {"Authorization": "Bearer open-up"})[0] == 200
        assert "open-up" not in locked.log()


def test_an_open_network_without_a_key_is_warned_of(server):
    alone = ["unshare", "--user", "--map-root-user", "--net"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode != 0:
        pytest.skip("network namespaces are not allowed here")
    command = [*alone, product.BINARY, "serve", "no-such-model", "--host", "0.0.0.0"]
    assert "open to the network without a key" in launch.run(command).stderr
    assert "open to the network" not in launch.run([*command, "--api-key", "k"]).stderr
    assert "open to the network" not in server.log() and server.url.startswith("http://127.0.0.1:")


def test_bad_flags_are_refused_before_the_model_is_opened(server, tmp_path):
    serve = ("serve", "no-such-model", "--port")
    product.assert_names(product.refusal(*serve, server.port, ranks=2), server.port, "in use")
    assert "not empty" in product.refusal(*serve, 0, "--api-key", "")
    assert "cannot write" in product.refusal(*serve, 0, "--address-file", tmp_path / "no" / "url")
    sizes = ("--kv-cache-tokens", 64, "--max-model-len", 100)
    assert "cannot hold" in product.refusal("serve", "builtin", "--port", 0, *sizes)


def test_wrong_routes_and_broken_http_get_json(server):
    status, message = error_of(server.fetch("/v1/embeddings", SHORT))
    assert status == 404 and "/v1/completions" in message
    assert error_of(server.fetch("/v1/completions")) == (405, "/v1/completions takes POST")
    assert server.fetch("/health?x=1", method="HEAD") == (200, b"")
    long_head = b"GET /health HTTP/1.1\r\nA: " + b"a" * 70_000 + b"\r\n\r\n"
    for data in [b"nonsense\r\n\r\n", raw_post(b"", length=-5), long_head]:
        with server.send(data) as sock:
            assert error_of(read_reply(sock))[0] == 400


def test_a_large_body_gets_a_413_however_it_is_sent(server):
    fitting = b'{"prompt": "a"}'.ljust(MIB)
    assert server.fetch("/tokenize", fitting)[0] == 200
    head = b"POST /tokenize HTTP/1.1\r\n"
    for data in [
        raw_post(fitting + b" "),
        raw_post(fitting * 12),
        raw_post(b"", length=1 << 40),
        head + b"Expect: 100-continue\r\nContent-Length: 9999999\r\n\r\n",
        head + b"Transfer-Encoding: chunked\r\n\r\n" + (b"100000\r\n" + fitting + b"\r\n") * 2,
    ]:
        with server.send(data) as sock:
            status, message = error_of(read_reply(sock))
            assert status == 413 and "--max-body-mb" in message


def test_large_bodies_cannot_pile_up(server):
    with contextlib.ExitStack() as stack:
        unfinished = raw_post(b" " * (MIB - 1), length=MIB)
        socks = [stack.enter_context(server.send(unfinished)) for _ in range(40)]
        refused = select.select(socks, [], [], serving.PATIENCE_S)[0][0]
        assert error_of(read_reply(refused))[0] == 429
        assert server.complete(**SHORT)


def test_a_full_queue_gets_a_429_and_small_routes_still_answer(server):
    with server.send(raw_post(ENDLESS | {"n": 3})):
        server.wait_for(sequences_running=2, sequences_waiting=1)
        status, message = error_of(server.fetch("/v1/completions", SHORT))
        assert status == 429 and "--max-queue" in message
        assert server.ask("/health") and server.ask("/tokenize", {"prompt": "a"})
    server.wait_for(sequences_running=0, sequences_waiting=0, kv_pages_used=0)
    assert len(server.complete(**SHORT, n=9)["choices"]) == 9


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("resets", [False, True])
def test_a_hang_up_frees_the_pages(server, streams, resets):
    before = server.metrics()["requests_cancelled_total"]
    with server.send(raw_post(ENDLESS | {"stream": streams})) as sock:
        serving.wait_until(lambda: server.metrics()["kv_pages_used"] > 0)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
    server.wait_for(kv_pages_used=0, sequences_running=0, requests_cancelled_total=before + 1)


def test_requests_may_follow_each_other_without_waiting(server):
    last = b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"
    bodiless = b"POST /tokenize HTTP/1.1\r\n\r\n"
    data = raw_post(SHORT | {"stream": True}) + bodiless + raw_post(SHORT) + last
    with server.send(data) as sock, sock.makefile("rb") as replies:
        statuses = [part[:3] for part in replies.read().split(b"HTTP/1.1 ")[1:]]
    assert statuses == [b"200", b"400", b"200", b"200"]


def test_tokens_flow_while_a_long_text_is_encoded():
    long_text = {"prompt": "Once upon a time. " * 400_000}
    with serving.serve() as server, server.send(raw_post(long_text)) as slow:
        assert server.complete(**SHORT) and server.ask("/tokenize", {"prompt": "a"})
        assert not select.select([slow], [], [], 0)[0]
        assert "maximum context length" in error_of(read_reply(slow))[1]


def test_a_sender_who_drips_or_says_nothing_is_dropped(impatient):
    with impatient.send(b"") as silent, impatient.send(raw_post(b"", length=9999)) as dripping:
        while not select.select([dripping], [], [], 0.05)[0]:
            dripping.sendall(b" ")
        status, message = error_of(read_reply(dripping))
        assert status == 408 and "--client-timeout" in message
        assert silent.recv(1) == b""


def test_a_reader_who_stalls_is_dropped_but_one_who_waits_is_not(impatient):
    wordy = ENDLESS | {
        "stream": True,
        "logprobs": 20,
        "model": "m" * 4000,
        "n": 16,
        "max_tokens": 9000,
    }
    with impatient.send(raw_post(ENDLESS)) as waiting, impatient.send(raw_post(wordy)):
        impatient.wait_for(requests_cancelled_total=1, sequences_running=1)
        assert not select.select([waiting], [], [], 0.1)[0]
