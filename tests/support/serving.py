"""Starts `trellis-dist serve` on a free loopback port, and talks to it."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from support import launch, product, simulated

PATIENCE_S = 120
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.content }}{% endfor %}"
CHAT = "/v1/chat/completions"
STORY = {"prompt": "Once upon a time", "temperature": 0, "max_tokens": 24}
MESSAGES = [{"role": "user", "content": "Once upon a time"}]

# With these flags, the request runs for longer than any test.
LONG_CONTEXT = ("--max-model-len", 200_000, "--kv-cache-tokens", 600_000)
ENDLESS = {"prompt": [0], "max_tokens": 190_000, "ignore_eos": True, "temperature": 0}


def wait_until(condition, patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.005)
    return found


def parse(data):
    """Strictly: valid UTF-8, with no NaN or Infinity."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(data.decode("utf-8"), parse_constant=refuse)


def events(data):
    *found, rest = data.split(b"\n\n")
    assert rest == b"" and all(event.startswith(b"data: ") for event in found)
    return ["DONE" if event == b"data: [DONE]" else parse(event[6:]) for event in found]


def raw_post(body, path="/v1/completions", length=None):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length or len(data)}\r\n\r\n"
    return head.encode() + data


def read_reply(sock):
    reply = http.client.HTTPResponse(sock)
    reply.begin()
    return reply.status, reply.read()


def error_of(reply):
    """The status and the message of a reply that must be an error object."""
    status, data = reply
    error = parse(data)["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return status, error["message"]


def cpu_seconds(task):
    """Of a process, or of one thread as PID/task/TID."""
    fields = Path(f"/proc/{task}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Server:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        address = folder / "address"
        wait_until(lambda: address.exists() or process.poll() is not None)
        assert address.exists(), self.log()
        self.url = address.read_text().removesuffix("\n")
        self.port = urlsplit(self.url).port

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def pid(self, rank=0):
        return int((self.folder / f"{rank}.pid").read_text())

    def resident_kib(self):
        return int(Path(f"/proc/{self.pid()}/statm").read_text().split()[1]) * 4

    def peak_kib(self):
        return int(Path(f"/proc/{self.pid()}/status").read_text().split("VmHWM:")[1].split()[0])

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)

    def send(self, data):
        """A socket down which these bytes have gone."""
        sock = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE_S)
        sock.sendall(data)
        return sock

    def fetch(self, path, body=None, headers=None, method=None):
        """The status and the bytes of the reply."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(self.connect()) as link:
            link.request(method or ("GET" if data is None else "POST"), path, data, headers or {})
            reply = link.getresponse()
            return reply.status, reply.read()

    def ask(self, path, body=None):
        status, data = self.fetch(path, body)
        assert status == 200, data
        return parse(data)

    def complete(self, **body):
        return self.ask("/v1/completions", body)

    def ids_of(self, text):
        return self.ask("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]

    def stream(self, path="/v1/completions", **body):
        status, data = self.fetch(path, body | {"stream": True})
        assert status == 200, data
        *chunks, last = events(data)
        assert last == "DONE"
        return chunks

    def metrics(self, headers=None):
        lines = self.fetch("/metrics", None, headers)[1].decode().splitlines()
        pairs = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
        return {name.removeprefix("trellis_"): float(value) for name, value in pairs}

    def wait_for(self, **wanted):
        wait_until(lambda: wanted.items() <= self.metrics().items())

    def wait(self):
        return self.process.wait(PATIENCE_S)


@contextlib.contextmanager
def serve(*flags, model="builtin", ranks=None, device="cpu", env=None):
    """Unless the test has ended the job itself, SIGTERM must end it with status 0."""
    with tempfile.TemporaryDirectory() as name, open(f"{name}/log", "w") as log:
        folder = Path(name)
        (folder / "chat.jinja").write_text(TEMPLATE)
        note_pid = ["sh", "-c", 'echo $$ >"$0/${OMPI_COMM_WORLD_RANK:-0}.pid"; exec "$@"', folder]
        words = [product.BINARY, "serve", model, "--device", device, "--threads", 1, "--port", 0]
        words += ["--address-file", folder / "address"]
        words += ["--chat-template", folder / "chat.jinja"] if model == "builtin" else []
        command = launch.command_line([*note_pid, *words, *flags], ranks)
        settings = {"TRELLIS_API_KEY": None, **(env or {})}
        if device == "cuda":
            command = [simulated.WITH_GPUSIM, *command]
            settings |= {"TRELLIS_BUILD_DIR": launch.BUILD, "CUDA_VISIBLE_DEVICES": None}
        process = subprocess.Popen(
            command,
            env=launch.environment(settings),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            server = Server(process, folder)
            yield server
            if process.returncode is None:
                os.kill(server.pid(), signal.SIGTERM)
                assert server.wait() == 0, server.log()
            assert "gpusim: " not in server.log()
        except BaseException:
            print((folder / "log").read_text(errors="replace"))
            raise
        finally:
            process.terminate()
            process.wait(PATIENCE_S)
