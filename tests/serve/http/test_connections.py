"""Limits, and clients that are slow, hasty or gone."""

import contextlib
import http.client
import select
import socket
import struct
import time
from urllib.parse import quote

import pytest
from support import product, serving
from support.serving import ENDLESS, error_of, raw_post, read_reply

SHORT = {"prompt": "Once", "max_tokens": 2, "temperature": 0}
MIB = 1 << 20

# A steady client acts forty times in one timeout, so that a busy machine cannot make it stall.
TIMEOUT_S, PAUSE_S = 2, 0.05


@pytest.fixture(scope="module")
def server():
    limits = ("--max-body-mb", 1, "--max-num-seqs", 2, "--max-queue", 1)
    with serving.serve(*serving.LONG_CONTEXT, *limits) as running:
        yield running


@pytest.fixture(scope="module")
def impatient():
    with serving.serve(*serving.LONG_CONTEXT, "--client-timeout", TIMEOUT_S) as running:
        yield running


def test_bad_flags_are_refused_before_the_model_is_opened(server, tmp_path):
    serve = ("serve", "no-such-model", "--port")
    product.assert_names(product.refusal(*serve, server.port, ranks=2), server.port, "in use")
    assert "cannot write" in product.refusal(*serve, 0, "--address-file", tmp_path / "no" / "url")
    sizes = ("--kv-cache-tokens", 64, "--max-model-len", 100)
    assert "cannot hold" in product.refusal("serve", "builtin", "--port", 0, *sizes)


def test_wrong_routes_get_json(server):
    status, message = error_of(server.fetch("/v1/embeddings", SHORT))
    assert status == 404 and "/v1/completions" in message
    assert error_of(server.fetch("/v1/completions")) == (405, "/v1/completions takes POST")
    assert server.fetch("/health?x=1", method="HEAD") == (200, b"")
    assert server.ask("/health#x")


def test_a_status_has_its_usual_phrase(server):
    for method, path in [
        ("GET", "/health"),
        ("GET", "/x"),
        ("PUT", "/health"),
        ("POST", "/tokenize"),
    ]:
        with contextlib.closing(server.connect()) as link:
            link.request(method, path)
            reply = link.getresponse()
            assert reply.reason == http.HTTPStatus(reply.status).phrase


@pytest.mark.parametrize("name", ["tiny", "my org/tiny+1:é", "/models/tiny"])
def test_a_model_is_found_by_its_name_however_that_is_quoted(name):
    with serving.serve("--served-model-name", name) as named:
        (listed,) = named.ask("/v1/models")["data"]
        for safe in ("", "/+:"):
            assert named.ask(f"/v1/models/{quote(name, safe)}") == listed
        status, data = named.fetch("/v1/models/tin")
        assert status == 404 and serving.parse(data)["error"]["code"] == "model_not_found"
        assert named.fetch("/v1/modelstiny")[0] == 404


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


def test_tokens_flow_while_a_long_text_is_encoded():
    """The long text takes a hundred times the work of the short requests."""
    long_text = {"prompt": "Once upon a time. " * 800_000}
    with serving.serve() as server, server.send(raw_post(long_text, "/tokenize")) as slow:
        assert server.complete(**SHORT) and server.ask("/tokenize", {"prompt": "a"})
        assert not select.select([slow], [], [], 0)[0]
        assert read_reply(slow)[0] == 200


def test_a_sender_who_drips_or_says_nothing_is_dropped(impatient):
    with impatient.send(b"") as silent, impatient.send(raw_post(b"", length=9999)) as dripping:
        while not select.select([dripping], [], [], 0.05)[0]:
            dripping.sendall(b" ")
        status, message = error_of(read_reply(dripping))
        assert status == 408 and "--client-timeout" in message
        assert silent.recv(1) == b""


def test_a_steady_sender_may_take_longer_than_the_timeout(impatient):
    n_pieces, piece = round(2 * TIMEOUT_S / PAUSE_S), b" " * 2000
    start = b'{"prompt": "a"}'
    with impatient.send(raw_post(start, "/tokenize", len(start) + n_pieces * len(piece))) as sock:
        for _ in range(n_pieces):
            time.sleep(PAUSE_S)
            sock.sendall(piece)
        assert read_reply(sock)[0] == 200


@pytest.mark.parametrize("streams", [False, True])
def test_a_steady_reader_may_take_longer_than_the_timeout(impatient, streams):
    """The reply outgrows the kernel's buffers, and is read too slowly to free much of them."""
    body = {"prompt": [0], "max_tokens": 200, "n": 128, "logprobs": 20, "ignore_eos": True}
    generated = impatient.metrics()["generation_tokens_total"] + 200 * 128
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
        sock.connect(("127.0.0.1", impatient.port))
        sock.sendall(raw_post(body | {"stream": streams}))
        reply, data, n_slow_reads = http.client.HTTPResponse(sock), b"", 2.5 * TIMEOUT_S / PAUSE_S
        reply.begin()
        while n_slow_reads > 0:
            data += reply.read(8 << 10)
            time.sleep(PAUSE_S)
            n_slow_reads -= impatient.metrics()["generation_tokens_total"] == generated
        data += reply.read()
    assert len(data) > 8 * MIB
    assert data.endswith(b"[DONE]\n\n") if streams else len(serving.parse(data)["choices"]) == 128


def test_replies_for_slow_readers_cannot_pile_up():
    scored = {"prompt": [[5] * 400] * 2, "max_tokens": 0, "n": 128, "logprobs": 20, "echo": True}
    with (
        serving.serve("--max-body-mb", 1, "--client-timeout", TIMEOUT_S) as server,
        socket.socket() as sock,
    ):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
        sock.connect(("127.0.0.1", server.port))
        sock.sendall(raw_post(scored))
        reply, data = http.client.HTTPResponse(sock), b""
        reply.begin()
        assert reply.length > 32 * MIB
        while (answer := server.fetch("/v1/completions", SHORT))[0] == 200:
            assert len(data) < 8 * MIB
            data += reply.read(8 << 10)
            time.sleep(PAUSE_S)
        status, message = error_of(answer)
        assert status == 429 and "slow readers" in message and server.ask("/health")
        assert len(serving.parse(data + reply.read())["choices"]) == 256
        serving.wait_until(lambda: server.fetch("/v1/completions", SHORT)[0] == 200)


def test_a_reader_who_stalls_is_dropped_but_one_who_waits_is_not():
    wordy = ENDLESS | {"stream": True, "logprobs": 20, "n": 16, "max_tokens": 9000}
    with (
        serving.serve(*serving.LONG_CONTEXT, "--client-timeout", TIMEOUT_S) as server,
        server.send(raw_post(ENDLESS)) as waiting,
        server.send(raw_post(wordy)),
    ):
        server.wait_for(requests_cancelled_total=1, sequences_running=1)
        assert not select.select([waiting], [], [], 0.1)[0]
