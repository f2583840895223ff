"""What clients and `generate` get when they ask for a format, rightly or wrongly."""

import json
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import formats, launch, product, serving
from support.formats import PERSON, schema_format

STORY = {"prompt": "Once upon a time", "temperature": 0, "max_tokens": 300}
UNIQUE = {"type": "array", "items": {"enum": [1, 2]}, "maxItems": 2, "uniqueItems": True}


@pytest.fixture(scope="module")
def server():
    with serving.serve() as found:
        yield found


def choice_of(server, **fields):
    return server.complete(**STORY | fields)["choices"][0]


def refusal(server, **fields):
    status, data = server.fetch("/v1/completions", STORY | fields)
    assert status == 400, data
    return serving.parse(data)["error"]


def test_every_spelling_of_a_schema_gives_one_reply(server):
    want = choice_of(server, response_format=schema_format(PERSON, strict=True))
    assert formats.is_person(want["text"]) and want["finish_reason"] == "stop"
    for fields in (
        {"response_format": {"type": "json_object", "schema": PERSON}},
        {"response_format": {"type": "text"}, "structured_outputs": {"json": json.dumps(PERSON)}},
        {"guided_json": PERSON, "guided_decoding_backend": "xgrammar"},
    ):
        assert choice_of(server, **fields) == want


def test_a_stream_and_a_chat_follow_the_schema(server):
    body = {"messages": serving.MESSAGES, "seed": 1, "response_format": schema_format(PERSON)}
    text = server.ask(serving.CHAT, body)["choices"][0]["message"]["content"]
    chunks = [chunk["choices"][0] for chunk in server.stream(serving.CHAT, **body)]
    assert formats.is_person(text) and chunks[-1]["finish_reason"] == "stop"
    assert "".join(chunk["delta"]["content"] for chunk in chunks) == text


def test_json_object_gives_an_object(server):
    closers = {str(server.ids_of(text)[0]): 30 for text in '"}'}
    got = choice_of(server, response_format={"type": "json_object"}, logit_bias=closers)
    assert isinstance(json.loads(got["text"]), dict)


@pytest.mark.parametrize("text", ['a"b\\', "/\n\t/", "<s>", "é中\0", '" | "x', ""])
def test_a_choice_or_a_regex_stays_text(server, text):
    assert choice_of(server, guided_choice=[text])["text"] == text
    assert choice_of(server, guided_regex=re.escape(text))["text"] == text


def test_a_verbose_regex_may_have_several_lines(server):
    regex = "(?x) a  # first, a/b\r\n\tb  # second\n"
    assert choice_of(server, guided_regex=regex)["text"] == "ab"
    assert choice_of(server, guided_regex="a\n\t\r\0b")["text"] == "a\n\t\r\0b"


def test_gbnf_is_read(server):
    grammar = 'root ::= name " and " name "."\nname ::= [A-Z] [a-z]{2,3}'
    text = choice_of(server, structured_outputs={"grammar": grammar})["text"]
    assert re.fullmatch(r"[A-Z][a-z]{2,3} and [A-Z][a-z]{2,3}\.", text)


def test_white_space_is_bounded_even_for_a_model_that_wants_nothing_else(server):
    blanks = {str(server.ids_of(text)[0]): 100 for text in " \n"}
    schema = {"enum": [[1]], "x-guidance": {"whitespace_pattern": "\\s+"}}
    got = choice_of(server, guided_json=schema, logit_bias=blanks)
    assert json.loads(got["text"]) == [1] and 3 < len(got["text"]) < 80
    compact = {"json": schema, "disable_any_whitespace": True}
    assert choice_of(server, structured_outputs=compact, logit_bias=blanks)["text"] == "[1]"


def test_a_reply_ends_only_where_the_grammar_may(server):
    stop = server.ids_of("b")[0]
    fields = {"guided_regex": "[ab]{5,}", "stop_token_ids": [stop], "logit_bias": {str(stop): 100}}
    got = choice_of(server, **fields)
    assert len(got["text"]) >= 5 and got["finish_reason"] == "stop"
    assert choice_of(server, guided_json=PERSON, max_tokens=3)["finish_reason"] == "length"
    assert choice_of(server, guided_regex="z", max_tokens=1)["finish_reason"] == "stop"
    assert choice_of(server, guided_regex="zq", ignore_eos=True)["text"] == "zq"


def test_allowed_ids_narrow_a_grammar_and_never_widen_it(server):
    ids = server.ids_of("z") + server.ids_of("q")
    assert choice_of(server, guided_regex="[a-z]z", allowed_token_ids=ids[:1])["text"] == "zz"
    error = refusal(server, guided_regex="za", allowed_token_ids=ids)
    product.assert_names(error["message"], "allowed_token_ids", "reached a point")


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        (UNIQUE, "uniqueItems"),
        ({"not": {"type": "null"}}, "not"),
        ({"type": "string", "format": "colour"}, "colour"),
        ({"oneOf": [{"type": "integer"}, {"minimum": 3}]}, "oneOf"),
        (UNIQUE | {"x-guidance": {"lenient": True}}, "uniqueItems"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_keyword_that_cannot_be_enforced_is_named(server, schema, keyword, stream):
    error = refusal(server, response_format=schema_format(schema), stream=stream, n=2)
    assert error["param"] == "response_format"
    product.assert_names(error["message"], keyword, '"strict": false')


def test_only_an_explicit_strict_false_passes_over_a_keyword(server):
    text = choice_of(server, response_format=schema_format(UNIQUE, strict=False))["text"]
    assert set(json.loads(text)) <= {1, 2}


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"response_format": "json"}, "must be an object"),
        ({"response_format": {"type": "yaml"}}, "yaml"),
        ({"response_format": {"type": "json_schema"}}, '"schema"'),
        ({"response_format": {"type": "json_schema", "json_schema": PERSON}}, '"schema"'),
        ({"response_format": {"type": "text", "schema": PERSON}}, '"type"'),
        ({"response_format": schema_format({"$ref": "#/$defs/lost"})}, "lost"),
        ({"response_format": schema_format(False)}, "atisfiable"),
        ({"structured_outputs": {}}, "exactly one"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "exactly one"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "structural_tag"),
        (
            {"structured_outputs": {"regex": "a"}, "response_format": {"type": "json_object"}},
            "keep",
        ),
        ({"structured_outputs": {"regex": "(a"}}, "unclosed"),
        ({"structured_outputs": {"regex": "a)|(b"}}, "regex"),
        ({"structured_outputs": {"regex": "a\\"}}, "cannot be enforced"),
        ({"structured_outputs": {"json": "{"}}, "line 1"),
        ({"guided_json": {"name": "x", "strict": True, "schema": PERSON}}, "wraps a schema"),
        ({"guided_regex": "[^\\s\\S]"}, "allows no token"),
        ({"guided_choice": []}, "at least one"),
        ({"guided_grammar": "start: lost"}, "lost"),
    ],
)
def test_a_wrong_format_is_refused_by_name(server, fields, word):
    error = refusal(server, **fields)
    assert word in error["message"] and error["param"] == next(iter(fields))


def chain(n):
    links = {f"d{i}": {"$ref": f"#/$defs/d{i + 1}"} for i in range(n)}
    return {"$defs": links | {f"d{n}": {"type": "null"}}, "$ref": "#/$defs/d0"}


SLOW = {"type": "object", "patternProperties": {f"^a{i}x.*$": {} for i in range(6000)}}
PAST_THE_LIMITS = {
    "bytes": ({"enum": [f"a{i}" for i in range(200_000)]}, "the limit is"),
    "nodes": ({"allOf": [{"enum": [f"a{i}" for i in range(8000)]}] * 2}, "too large|time"),
    "time": (SLOW, "processor time"),
    "memory": ({"type": "string", "pattern": "\\p{L}" * 90_000}, "MiB|time"),
    "stack": (chain(6000), "too deeply"),
}


def children_of(server):
    tasks = Path(f"/proc/{server.pid()}/task").iterdir()
    pids = [int(pid) for task in tasks for pid in (task / "children").read_text().split()]
    return [pid for pid in pids if b"--try-grammars" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def seconds_with_ended_children(server):
    fields = Path(f"/proc/{server.pid()}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("kind", PAST_THE_LIMITS)
def test_a_schema_past_the_limits_is_refused_in_little_time_and_memory(kind):
    """AddressSanitizer keeps freed memory, and so may reach that limit before any other."""
    schema, words = PAST_THE_LIMITS[kind]
    words += "|MiB" if launch.is_sanitized() else ""
    with serving.serve(env={"ASAN_OPTIONS": "abort_on_error=1"}) as server:
        before_s, before_kib = seconds_with_ended_children(server), server.peak_kib()
        assert re.search(words, refusal(server, guided_json=schema)["message"])
        seconds = seconds_with_ended_children(server) - before_s
        assert seconds < 1 or launch.is_sanitized()
        assert server.peak_kib() - before_kib < 100 << 10 or launch.is_sanitized()
        assert formats.is_person(choice_of(server, guided_json=PERSON)["text"])


def test_a_grammar_that_is_still_compiling_holds_up_no_other_request():
    """The process that would try it is stopped, for as long as the others take."""
    with serving.serve() as server, ThreadPoolExecutor() as pool:
        choice_of(server, guided_regex="a")
        [pid] = children_of(server)
        os.kill(pid, signal.SIGSTOP)
        try:
            held = pool.submit(choice_of, server, guided_regex="b")
            server.wait_for(sequences_waiting=1)
            assert choice_of(server, max_tokens=4)["text"]
            assert choice_of(server, guided_regex="c")["text"] == "c"
            assert not held.done()
        finally:
            os.kill(pid, signal.SIGCONT)
        assert held.result()["text"] == "b"


def test_a_trial_process_that_was_killed_while_idle_fails_no_request():
    with serving.serve() as server:
        choice_of(server, guided_regex="a")
        [pid] = children_of(server)
        os.kill(pid, signal.SIGKILL)
        serving.wait_until(lambda: ") Z" in Path(f"/proc/{pid}/stat").read_text())
        assert choice_of(server, guided_regex="b")["text"] == "b"


def test_generate_takes_a_schema_in_each_form(tmp_path, server):
    want = choice_of(server, guided_json=PERSON)["text"]
    (tmp_path / "schema.json").write_text(json.dumps(PERSON, indent=2), encoding="utf-8-sig")
    words = ("generate", "builtin", "--prompt", STORY["prompt"], "--max-tokens", 300)
    for flags in (
        ("--json-schema", tmp_path / "schema.json"),
        ("--json-schema", json.dumps(PERSON)),
        ("--response-format", json.dumps(schema_format(PERSON))),
    ):
        assert product.run(*words, *flags).stdout == want + "\n"
    got = product.result(*words, "--structured-outputs", json.dumps({"json": PERSON}), ranks=2)
    assert (got["text"], got["finish_reason"]) == (want, "stop")
    message = product.refusal(*words, "--json-schema", json.dumps(UNIQUE), ranks=2)
    product.assert_names(message, "--json-schema", "uniqueItems")


def test_generate_keeps_the_text_that_might_have_begun_a_stop_string(server):
    """The grammar could go on, but only with a token that no model has."""
    size = json.loads((launch.ROOT / "model/builtin/config.json").read_text())["vocab_size"]
    asked = {"grammar": f'start: "ab" <[{size}]>?'}
    words = ("generate", "builtin", "--prompt", "Tom", "--ignore-eos", "--stop", "bz")
    assert product.run(*words, "--structured-outputs", json.dumps(asked)).stdout == "ab\n"
    assert choice_of(server, structured_outputs=asked, ignore_eos=True, stop="bz")["text"] == "ab"


def test_a_first_space_stays_where_sentencepiece_would_strip_it(test_data):
    model, regex = test_data / "checkpoints" / "stories260K", {"regex": " the"}
    flags = ("--prompt", "", "--structured-outputs", json.dumps(regex))
    assert product.result("generate", model, *flags)["text"] == " the"
    with serving.serve(model=model) as server:
        assert (
            choice_of(server, prompt="", structured_outputs=regex, max_tokens=9)["text"] == " the"
        )


def test_without_the_library_only_a_grammar_is_refused(tmp_path):
    """The program looks for it by a path from its own folder."""
    words = [shutil.copy(product.BINARY, tmp_path), "generate", "builtin", "--prompt", "Tom"]
    words += ["--device", "cpu", "--max-tokens", 2]
    assert launch.run(words).returncode == 0
    done = launch.run([*words, "--json-schema", "{}"])
    assert done.returncode == 2 and done.stdout == ""
    product.assert_names(done.stderr, "libllguidance.so", "scripts/setup")
