"""A Hugging Face hub on loopback, which answers as the real one does.

    with MockHub() as hub:
        hub.publish("org/name", folder)
        launch.run([program, "org/name"], env=hub.environment(cache_folder))

Large files redirect to a second server, the store, with X-Linked-Etag and X-Linked-Size. Small
files redirect to a relative address. Faults are switched on through the attributes.
"""

import contextlib
import hashlib
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit


@dataclass
class Request:
    method: str
    at_store: bool
    revision: str
    file: str
    headers: dict


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".onnx", ".model"))


def file_hash(name, data):
    if is_large(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class MockHub:
    def __init__(self, tls=None):
        """`tls` is a server-side ssl.SSLContext, for https."""
        self.requests = []
        self.refs = {}  # (repository, revision): commit
        self.commits = {}  # commit: {file name: bytes}

        self.token = None  # makes every model gated
        self.fault = lambda request: None  # or a status and headers, in place of the answer
        self.direct = False  # no redirects and bare 404s, as from a mirror
        self.ignores_range = False
        self.header_overrides = {}
        self.cuts = {}  # file name: how many bytes each of its next downloads gets
        self.stalls = False  # a cut download goes silent instead of closing
        self.damaged = set()  # names of files that are served with a wrong byte
        self.on_request = lambda request: None

        self.closing = threading.Event()
        self._servers = [self._serve(at_store, tls) for at_store in (False, True)]
        scheme = "https" if tls else "http"
        self.url, self.store_url = (f"{scheme}://127.0.0.1:{s.server_port}" for s in self._servers)

    def _serve(self, at_store, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.hub, server.at_store = self, at_store
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def publish(self, repository, files, revision="main"):
        """Makes a commit of a folder, or of a dict from names to bytes, and returns its hash."""
        if not isinstance(files, dict):
            paths = [path for path in Path(files).rglob("*") if path.is_file()]
            files = {str(path.relative_to(files)): path.read_bytes() for path in paths}
        commit = hashlib.sha1(b"commit %d" % len(self.commits)).hexdigest()
        self.commits[commit] = dict(files)
        self.refs[repository, revision] = self.refs[repository, commit] = commit
        return commit

    def environment(self, home):
        """The variables that send a client here, with its cache in the folder `home`."""
        online = {"HF_HUB_OFFLINE": None, "TRANSFORMERS_OFFLINE": None}
        return {"HF_ENDPOINT": self.url, "HF_HOME": home, **online}

    def downloads(self):
        """The name of a file for each time that a client asked the hub for its bytes."""
        return [r.file for r in self.requests if r.method == "GET" and r.revision != "redirected"]


class _Handler(BaseHTTPRequestHandler):
    """Serves /<org>/<name>/resolve/<revision>/<file>, and the same with "stored" for "resolve"."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server.hub
        parts = [unquote(part) for part in urlsplit(self.path).path.split("/", 5)]
        if len(parts) != 6 or parts[3] not in ("resolve", "stored"):
            return self.answer(404)
        _, org, name, route, revision, file = parts
        repository, redirected = f"{org}/{name}", route == "stored"
        shown = "redirected" if redirected else revision
        request = Request(self.command, self.server.at_store, shown, file, dict(self.headers))
        hub.requests.append(request)
        hub.on_request(request)

        commit = hub.refs.get((repository, revision))
        refusal = hub.fault(request) or self.refusal(repository, commit, file)
        if refusal:
            return self.answer(*refusal)
        data = hub.commits[commit][file]
        tag = f'"{file_hash(file, data)}"'
        if self.server.at_store:
            return self.send_file(file, data, {"ETag": '"the-stores-own-tag"'})
        if redirected or hub.direct:
            return self.send_file(file, data, {"ETag": f"W/{tag}", "X-Repo-Commit": commit})
        location = f"/{repository}/stored/{commit}/{quote(file)}?signature=1"
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": tag, "Location": location}
        if is_large(file):
            headers |= {"X-Linked-Size": len(data), "Location": hub.store_url + location}
        return self.answer(302 if is_large(file) else 307, headers, b"Redirecting")

    def refusal(self, repository, commit, file):
        hub = self.server.hub
        offered = self.headers.get("Authorization")
        if hub.token and not self.server.at_store and offered != f"Bearer {hub.token}":
            return 403 if offered else 401, {
                "X-Error-Code": "GatedRepo",
                "X-Error-Message": offered,
            }
        if commit and file in hub.commits[commit]:
            return None
        if hub.direct:
            return 404, {}
        if commit:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        if any(known == repository for known, _ in hub.refs):
            return 404, {"X-Error-Code": "RevisionNotFound"}
        return (404, {"X-Error-Code": "RepoNotFound"}) if offered else (401, {})

    def send_file(self, file, data, headers):
        hub = self.server.hub
        if file in hub.damaged:
            data = data[:-1] + bytes([data[-1] ^ 1])
        start, end = 0, len(data)
        if "Range" in self.headers and not hub.ignores_range:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start, end = int(first), min(int(last or end) + 1, end)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        cut = hub.cuts[file].pop(0) if self.command == "GET" and hub.cuts.get(file) else None
        self.answer(206 if "Content-Range" in headers else 200, headers, data[start:end], cut)

    def answer(self, status, headers=None, body=b"", cut=None):
        hub = self.server.hub
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, hub.header_overrides.get(name, value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])
        if cut is not None:
            self.close_connection = True
            if hub.stalls:
                hub.closing.wait()
