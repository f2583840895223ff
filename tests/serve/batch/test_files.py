"""What `batch` makes of its input, and what it writes."""

import gzip
import hashlib
import json

import pytest
from support import batches, product
from support.batches import Batch, chat, request


def test_results_have_openais_form_and_the_answers_of_generate(tmp_path):
    (tmp_path / "template").write_text(batches.TEMPLATE)
    template = ("--chat-template", tmp_path / "template")
    odd_id = 'a "quoted"\n\0 ☃'
    requests = [request(odd_id, max_tokens=12, logprobs=0), chat("b", "Hi", temperature=0)]
    batch = Batch(tmp_path, requests)
    summary = batch.run(*template)
    lines = {line["custom_id"]: line for line in batches.read(batch.output)}
    for line in lines.values():
        assert list(line) == ["id", "custom_id", "response", "error"] and line["error"] is None
        assert list(line["response"]) == ["status_code", "request_id", "body"]
        assert line["response"]["status_code"] == 200
    plain, spoken = (lines[name]["response"]["body"] for name in (odd_id, "b"))

    want = product.result("generate", "builtin", "--prompt", "The model", "--max-tokens", 12)
    assert plain["choices"][0]["text"] == want["text"]
    assert plain["choices"][0]["logprobs"]["token_logprobs"] == pytest.approx(want["logprobs"])
    want = product.result("generate", "builtin", "--prompt", "Hi", "--max-tokens", 4, *template)
    assert spoken["choices"][0]["message"]["content"].strip() == want["text"].strip()
    for key in ("prompt_tokens", "completion_tokens"):
        assert summary[key] == plain["usage"][key] + spoken["usage"][key]
    assert summary["finished"] and summary["requests"] == summary["completed"] == 2


def test_a_request_without_a_seed_gets_one_from_its_id(tmp_path):
    seed = int.from_bytes(hashlib.sha256(b"a").digest()[8:16], "big") >> 11
    wild = {"temperature": 3, "max_tokens": 16, "ignore_eos": True}
    requests = [request("a", **wild), request("b", **wild), request("c", seed=seed, **wild)]
    batch = Batch(tmp_path, requests)
    batch.run()
    got = batch.answers()
    assert got["c"] == got["a"] != got["b"]


SAVED_FORMS = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf and blanks": lambda text: text.replace("\n", " \r\n\t\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "joined files": lambda text: text.replace("\n{", "\n\ufeff{").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32 unmarked": lambda text: text.encode("utf-32-be"),
    "utf-32": lambda text: text.encode("utf-32"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_gives_the_same_results_however_it_was_saved(tmp_path, form):
    """In UTF-16, Ċ and ਅ each hold the byte of a line end. One line is longer than a read."""
    requests = [request("Ċ😀", "café ਅ"), request("long", user="x" * 300_000), request("z", "A")]
    clean, saved = Batch(tmp_path / "clean", requests), Batch(tmp_path / "saved", requests)
    saved.input.write_bytes(SAVED_FORMS[form](clean.input.read_text()))
    assert clean.run()["completed"] == saved.run()["completed"] == 3
    assert saved.answers() == clean.answers()
    saved.output = clean.output
    assert saved.run()["resumed_from"] == 3


BAD_LINES = [
    ('{"custom_id": "cut", "url"', "cut", "invalid JSON"),
    ("oops", None, "invalid JSON"),
    ("oops", None, "invalid JSON"),
    ("[1]", None, "not a JSON object"),
    ('{"custom_id": "caf\udce9"}', None, "UTF-8"),
    (request(7.0), None, '"custom_id" is the real number 7'),
    (request("huge", "x" * 2**24), "huge", "limit of 16"),
    (request("first", "Another prompt"), None, '"first" is repeated from line 1'),
    (request("first"), None, '"first" is repeated from line 1'),
    (request("url") | {"url": "/v1/embeddings"}, "url", "/v1/embeddings"),
    (request("get") | {"method": "GET"}, "get", "POST"),
    (request("body") | {"body": "x"}, "body", '"body"'),
    (request("stream", stream=True), "stream", "cannot stream"),
    (request("field", colour=0.5), "field", "colour"),
    (request("long", [5] * 600), "long", "512"),
    (chat("chat", "Hi"), "chat", "template"),
]


def test_a_bad_line_fails_alone_and_once(tmp_path):
    lines = [request("first"), "", *(line for line, _, _ in BAD_LINES), request("last")]
    batch = Batch(tmp_path, lines)
    batch.input.write_bytes(batch.input.read_bytes().replace(b"\n", b"\r\n"))
    summary = batch.run()
    assert (summary["completed"], summary["failed"]) == (2, len(BAD_LINES))
    failures = [line for line in batches.read(batch.output) if line["error"]]
    assert len({line["id"] for line in failures}) == len(BAD_LINES)
    for number, line in enumerate(failures, start=3):
        _, custom_id, cause = BAD_LINES[number - 3]
        assert line["custom_id"] == custom_id
        assert line["response"]["status_code"] == 400
        product.assert_names(line["error"]["message"], f"line {number}: ", cause)
    assert batch.answers()["first"] == batch.answers()["last"]

    batch.write([request("new"), *lines])
    summary = batch.run()
    assert (summary["completed"], summary["failed"]) == (3, len(BAD_LINES))
    assert batch.count_lines() == 3 + len(BAD_LINES) and summary["resumed_from"] == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_crlf_counts_once_wherever_a_read_ends(tmp_path, encoding):
    """Lines of three characters put the end of some read between a CR and its LF."""
    batch = Batch(tmp_path, [request("a")])
    text = batch.input.read_text() + " \r\n" * 100_000 + '{"custom_id": "cut",'
    batch.input.write_bytes(text.encode(encoding))
    assert batch.run()["completed"] == 1
    assert "line 100002: invalid JSON" in batch.answers()["cut"]["message"]


def test_a_line_of_broken_utf_16_fails_alone(tmp_path):
    batch = Batch(tmp_path, [request("a"), request("cut", "?"), request("b")])
    text = batch.input.read_text().replace("?", "\ud800")
    batch.input.write_bytes(text.encode("utf-16", errors="surrogatepass"))
    assert batch.run()["completed"] == 2
    assert "line 2: broken UTF-16" in batch.answers()["cut"]["message"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no requests"),
        (b"\n \n", "no requests"),
        (b'{"prompt": "a"}\n', '"custom_id" is missing'),
        (gzip.compress(b"{}", mtime=0), "compressed"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_file_that_is_no_batch_is_refused(tmp_path, content, cause):
    batch = Batch(tmp_path, [])
    batch.input.write_bytes(content)
    product.assert_names(batch.refusal(), batch.input, cause)


def test_bad_arguments_are_refused(tmp_path):
    batch = Batch(tmp_path, [request("a")])
    for part in ["3/2", "1/0", "1", "/2", "-1/2", "1/2x", ""]:
        assert "K/N" in batch.refusal("--part", part)
    assert "-o FILE" in product.refusal("batch", "builtin", "-i", batch.input)
    for output, cause in [
        (batch.input, "replace the input"),
        (tmp_path, "regular file"),
        (tmp_path / "absent" / "out", "writable folder"),
    ]:
        batch.output = output
        assert cause in batch.refusal()
    batch.input = "/dev/stdin"
    assert "save the requests to a file" in batch.refusal()


def test_memory_grows_only_by_the_ids(tmp_path):
    """One line in 50 runs, and the rest fail at once. Lines and results exceed the allowance."""

    def peak_bytes(n):
        fields = {"max_tokens": 1, "user": "x" * 200}
        lines = [request(f"id-{i}", [5 + i % 400], stream=i % 50 > 0, **fields) for i in range(n)]
        batch = Batch(tmp_path / str(n), lines)
        words = batch.words("--kv-cache-tokens", 512, "--json")
        no_quarantine = {"ASAN_OPTIONS": "quarantine_size_mb=0"}
        runs = [product.run_recorded(*words, env=no_quarantine) for _ in ("first", "again")]
        assert batch.count_lines() == n
        assert json.loads(runs[0][0].stdout)["completed"] == n // 50
        return max(records[0]["peak_bytes"] for _, records in runs)

    assert peak_bytes(100_000) - peak_bytes(4_000) < 150 * 100_000
