"""The engine passes a stop string before it hears of it, and nothing that it makes later shows."""

import collections
import contextlib
import fcntl
from pathlib import Path

import pytest
from support import batches, overflow, serving
from support.serving import ENDLESS, LONG_CONTEXT, raw_post, read_reply

STOP = "."
SAMPLES = {"prompt": "Once upon a time", "n": 3, "seed": 4, "temperature": 1.2}
SAMPLES |= {"max_tokens": 300, "ignore_eos": True, "logprobs": 2, "return_token_ids": True}

# Once its prompt is cached, this takes the engine a step, and the output thread many steps.
BURDEN = {"prompt": [*range(100, 500)], "max_tokens": 1, "n": 8, "stream": True}
BURDEN |= {"echo": True, "logprobs": 20}


@pytest.fixture(scope="module", params=[None, "--pp", "--dp"])
def server(request):
    layout, ranks = ((request.param, 2), 2) if request.param else ((), None)
    with serving.serve(*LONG_CONTEXT, *layout, ranks=ranks) as running:
        running.stream(**BURDEN)
        yield running


@contextlib.contextmanager
def burdened(server):
    with server.send(raw_post(BURDEN)) as sock:
        yield
        assert read_reply(sock)[0] == 200


def cut(choice):
    """What STOP should leave of a choice that ran on without it."""
    logprobs, text = choice["logprobs"], choice["text"].partition(STOP)[0]
    n = next(i for i, token in enumerate(logprobs["tokens"], 1) if STOP in token)
    assert n < 100
    return choice | {
        "text": text,
        "finish_reason": "stop",
        "token_ids": choice["token_ids"][:n],
        "logprobs": {name: values[:n] for name, values in logprobs.items()},
    }


def count_tokens(choices):
    return sum(len(choice["token_ids"]) for choice in choices)


@pytest.fixture(scope="module")
def wanted():
    with serving.serve() as alone:
        return [cut(choice) for choice in alone.complete(**SAMPLES)["choices"]]


def test_a_reply_its_usage_and_the_metrics_end_at_the_stop(server, wanted):
    before = server.metrics()
    with burdened(server):
        reply = server.complete(**SAMPLES, stop=STOP)
    assert reply["choices"] == wanted
    assert reply["usage"]["completion_tokens"] == count_tokens(wanted)
    gain = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert gain["generation_tokens_total"] == count_tokens(wanted) + BURDEN["n"]
    assert gain["requests_cancelled_total"] == gain["kv_pages_used"] == 0


def test_a_stream_has_one_event_for_each_token_up_to_the_stop(server, wanted):
    with burdened(server):
        *chunks, last = server.stream(**SAMPLES, stop=STOP, stream_options={"include_usage": True})
    assert last["usage"]["completion_tokens"] == len(chunks) == count_tokens(wanted)
    for whole in wanted:
        parts = [c["choices"][0] for c in chunks if c["choices"][0]["index"] == whole["index"]]
        assert [part["token_ids"] for part in parts] == [[token] for token in whole["token_ids"]]
        assert [part["finish_reason"] for part in parts] == [None] * (len(parts) - 1) + ["stop"]
        assert "".join(part["text"] for part in parts) == whole["text"]
        for name, values in whole["logprobs"].items():
            assert [value for part in parts for value in part["logprobs"][name]] == values


def test_a_stop_ends_a_request_that_the_engine_would_never_end(server):
    with burdened(server):
        reply = server.complete(**ENDLESS, stop=STOP)
    assert reply["choices"][0]["finish_reason"] == "stop"
    assert server.metrics()["sequences_running"] == 0


def test_clients_who_hang_up_around_their_stops_leave_nothing_behind(server, wanted):
    """They leave after more and more events, so some of their choices have stopped."""
    body = SAMPLES | {"stop": STOP, "stream": True, "max_tokens": 100_000}
    with burdened(server):
        for n_events in range(0, count_tokens(wanted), 4):
            with server.send(raw_post(body)) as sock, sock.makefile("rb") as lines:
                for _ in range(n_events):
                    next(line for line in lines if line.startswith(b"data: "))
    assert server.complete(**SAMPLES, stop=STOP)["choices"] == wanted
    server.wait_for(sequences_running=0, sequences_waiting=0, kv_pages_used=0)


def test_nan_after_the_stop_fails_nothing(tmp_path):
    """The bad token is the stop string, and the next step feeds it to the model."""
    toy = overflow.write_toy(tmp_path / "toy", "v", 2.0**127)
    body = {"prompt": overflow.HEALTHY, "max_tokens": 8, "logit_bias": {overflow.BAD_TOKEN: 100}}
    with serving.serve("--max-model-len", 96, model=toy.folder) as toy_server:
        assert toy_server.fetch("/v1/completions", body)[0] == 500
        stop = toy_server.ask("/detokenize", {"tokens": [overflow.BAD_TOKEN]})["prompt"]
        reply = toy_server.complete(**body, stop=stop, n=2)
    assert [(c["text"], c["finish_reason"]) for c in reply["choices"]] == [("", "stop")] * 2
    assert reply["usage"]["completion_tokens"] == 2


def wait_for_rest(pid):
    """Until the process's main thread, which runs the engine, has ended or stays asleep."""
    states = collections.deque("R", maxlen=20)

    def rests():
        states.append(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0])
        return set(states) <= {"S", "Z"}

    serving.wait_until(rests)


def test_a_batch_that_cannot_write_runs_far_past_its_stops_unseen(tmp_path, wanted):
    """The test takes the turn to write, until the engine has nothing left that it may do."""
    lines = [batches.request(i, **SAMPLES, stop=STOP) for i in range(200)]
    batch = batches.Batch(tmp_path, lines)
    with batch.started("--part", "1/2", "--max-num-seqs", 6, "--timeout", 600) as job:
        batch.wait_for_lines(1, job)
        with batch.output.open("ab") as file:
            fcntl.lockf(file, fcntl.LOCK_EX, 1, 2**62)
            wait_for_rest(job.pid)
        summary = serving.parse(job.communicate(timeout=batches.PATIENCE_S)[0].encode())
    assert list(batch.answers().values()) == [wanted] * summary["requests"]
    assert summary["completion_tokens"] == summary["requests"] * count_tokens(wanted)
