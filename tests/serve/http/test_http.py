"""Requests as RFC 9112 lets clients frame them, and ones that it does not."""

import http.client
import json
import shutil
import socket
import subprocess

import pytest
from support import serving
from support.serving import error_of, raw_post, read_reply

# This prompt looks like framing, and must arrive as it is.
TEXT = "5;a=b \r\n0\r\n\r\n"
BODY = json.dumps({"prompt": TEXT}).encode()
SHORT = {"prompt": "Once", "max_tokens": 2, "temperature": 0}
POST = b"POST /tokenize HTTP/1.1\r\nHost: x\r\n"
SIZED = b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
LAST = b"GET /health HTTP/1.1\r\nConnection: TE, Close\r\n\r\n"


def chunks(extension=b"", trailer=b""):
    parts = [b"%04X%s\r\n%s\r\n" % (len(p), extension, p) for p in (BODY[:13], BODY[13:])]
    return b"".join(parts) + b"0%s\r\n%s\r\n" % (extension, trailer)


FRAMINGS = {
    "chunks": POST + CHUNKED + chunks(),
    "chunk extensions": POST + CHUNKED + chunks(b';part=2 ; note="a;b\\""'),
    "a blank before an extension": POST + CHUNKED + chunks(b"\t;flag"),
    "a trailer": POST + CHUNKED + chunks(trailer=b"Digest: x\r\nConnection: close\r\n"),
    "empty lines first": b"\r\n\n" + POST + SIZED,
    "a spare CRLF after": POST + SIZED + b"\r\n",
    "bare line feeds": (POST + SIZED).replace(b"\r\n", b"\n"),
    "a whole URL": POST.replace(b"/tokenize", b"http://x:1/tokenize?v=1") + SIZED,
    "any case and blanks": POST + b"transfer-encoding:\tChunked \r\n\r\n" + chunks(),
    "a folded line": POST + b"Note: a\r\n Content-Length: 1\r\n" + SIZED,
    "one length twice": POST + b"Content-Length: %d\r\n" % len(BODY) + SIZED,
    "an offer of HTTP/2": POST + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n" + SIZED,
    "HTTP/1.0 kept alive": POST.replace(b"1.1", b"1.0") + b"Connection: Keep-Alive\r\n" + SIZED,
}

BROKEN = [
    (b"nonsense\r\n\r\n", 400, "not an HTTP request"),
    (b"GET /v1/models/a b HTTP/1.1\r\n\r\n", 400, "%20"),
    (b"GET /health%00x HTTP/1.1\r\n\r\n", 400, "not an HTTP request"),
    (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, "use HTTP/1.1"),
    (POST + b"A: " + b"a" * 70_000, 400, "64.0 KiB"),
    (POST + b"A: a\r\n" * 12_000 + SIZED, 400, "64.0 KiB"),
    (POST + b"A: a\rB: b\r\n" + SIZED, 400, "lone CR"),
    (POST + b"Content-Length : 2\r\n\r\n{}", 400, "Name: value"),
    (POST + b"Content-Length: -5\r\n\r\n", 400, "Content-Length"),
    (POST + b"Content-Length: 2\r\n" + SIZED, 400, "Content-Length"),
    (POST + b"Content-Length: %d\r\n\r\n" % (2**64 + 2), 413, "--max-body-mb"),
    (POST + b"Content-Encoding: gzip\r\n" + SIZED, 415, "uncompressed"),
    (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n" + chunks(), 501, "must be chunked"),
    (POST + CHUNKED + b"0x2\r\n{}\r\n0\r\n\r\n", 400, "size in hex"),
    (POST + CHUNKED + b"1\r\n{}\r\n0\r\n\r\n", 400, "longer than its size"),
    (POST + CHUNKED + b"1\r\n{\r\n" + b"f" * 16 + b"\r\n", 413, "--max-body-mb"),
]


@pytest.fixture(scope="module")
def server():
    with serving.serve() as running:
        yield running


def replies_until_close(sock):
    """Every reply on a socket, as Python's own client frames them."""
    with sock.makefile("rb") as stream:
        stream.close, sock_like = lambda: None, type("Socket", (), {"makefile": lambda *_: stream})
        found = []
        while stream.peek(1):
            found.append(read_reply(sock_like()))
    return found


@pytest.mark.parametrize("name", FRAMINGS)
def test_each_framing_gives_the_plain_reply_and_keeps_the_connection(server, name):
    wanted, data = server.fetch("/tokenize", BODY), FRAMINGS[name]
    with server.send(data) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in data:
            sock.send(bytes([byte]))
        sock.sendall(LAST)
        assert replies_until_close(sock) == [wanted, wanted, (200, b'{"status":"ok"}')]


@pytest.mark.parametrize(("data", "status", "cause"), BROKEN, ids=range(len(BROKEN)))
def test_broken_http_gets_json_with_the_cause_and_a_close(server, data, status, cause):
    with server.send(data + LAST) as sock:
        (reply,) = replies_until_close(sock)
    assert error_of(reply)[0] == status and cause in error_of(reply)[1]


def test_nothing_is_read_after_a_request_with_both_a_length_and_chunks(server):
    with server.send(POST + b"Content-Length: 3\r\n" + CHUNKED + chunks() + LAST) as sock:
        assert replies_until_close(sock) == [server.fetch("/tokenize", BODY)]


def test_requests_may_follow_each_other_without_waiting(server):
    many = b"GET /health HTTP/1.1\r\nPadding: " + b"a" * 1000 + b"\r\n\r\n"
    data = raw_post(SHORT | {"stream": True}) + POST + b"\r\n" + raw_post(SHORT) + many * 90 + LAST
    with server.send(data) as sock:
        assert [status for status, _ in replies_until_close(sock)] == [200, 400] + [200] * 92


def test_a_client_that_expects_it_is_told_to_continue(server):
    head, body = SIZED.split(b"\r\n\r\n")
    with server.send(POST + b"Expect: 100-Continue\r\n" + head + b"\r\n\r\n") as sock:
        assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(body)
        assert read_reply(sock) == server.fetch("/tokenize", BODY)


def test_head_gives_the_length_of_the_body_and_no_body(server):
    with server.send(b"HEAD /health HTTP/1.1\r\n\r\n" + LAST) as sock, sock.makefile("rb") as rest:
        assert rest.readline() == b"HTTP/1.1 200 OK\r\n"
        headers = http.client.parse_headers(rest)
        assert headers["Content-Length"] == "15" and headers["Date"].endswith(" GMT")
        assert rest.readline() == b"HTTP/1.1 200 OK\r\n"


def test_a_close_ends_a_stream_over_http_1_0(server):
    data = raw_post(SHORT | {"stream": True}).replace(b"1.1", b"1.0\r\nConnection: keep-alive", 1)
    with server.send(data) as sock, sock.makefile("rb") as reply:
        assert serving.events(reply.read().split(b"\r\n\r\n")[1])[2:] == ["DONE"]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("flags", [["--http2"], ["--http1.0"], ["-T", "-", "-X", "POST"]])
def test_curl_gets_the_plain_reply(server, flags):
    body = [] if "-T" in flags else ["--data-binary", "@-"]
    command = ["curl", "-qsS", "--noproxy", "*", *flags, *body, f"{server.url}/tokenize"]
    done = subprocess.run(command, input=BODY.ljust(2 << 20), capture_output=True, check=True)
    assert done.stdout == server.fetch("/tokenize", BODY)[1]
