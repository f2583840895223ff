"""A server that idles, is suspended, or is told to stop."""

import os
import signal
import time

import pytest
from support import serving
from support.serving import ENDLESS, LONG_CONTEXT, cpu_seconds, raw_post, read_reply

# No rank of a healthy job is silent for so long, even on a busy machine.
TIMEOUT_S = 6
TP = ("--tp", 2)


def test_idle_ranks_sleep_and_outlive_the_timeout():
    with serving.serve("--timeout", TIMEOUT_S, *TP, ranks=2) as server:
        before = [cpu_seconds(server.pid(rank)) for rank in range(2)]
        time.sleep(TIMEOUT_S + 1)
        assert all(cpu_seconds(server.pid(rank)) - before[rank] < 1 for rank in range(2))
        assert server.complete(prompt="Once", temperature=0)["usage"]["completion_tokens"] == 16
        assert server.metrics()["generation_tokens_total"] == 16


@pytest.mark.parametrize(("number", "rank"), [(signal.SIGTERM, 1), (signal.SIGINT, 0)])
def test_a_signal_to_any_rank_gives_clients_an_error_and_ends_the_job(number, rank):
    with (
        serving.serve(*LONG_CONTEXT, *TP, ranks=2) as server,
        server.send(raw_post(ENDLESS)) as whole,
        server.send(raw_post(ENDLESS | {"stream": True})) as streamed,
    ):
        server.wait_for(time_to_first_token_seconds_count=2)
        os.kill(server.pid(rank), number)
        assert read_reply(whole)[0] == 503
        assert serving.events(read_reply(streamed)[1])[-1]["error"]["type"] == "server_error"
        assert server.wait() == 0


def test_sigusr1_refuses_new_requests_and_finishes_the_others():
    with (
        serving.serve(*LONG_CONTEXT, "--max-num-seqs", 1) as server,
        server.send(raw_post(ENDLESS)) as ahead,
    ):
        server.wait_for(sequences_running=1)
        with server.send(raw_post(ENDLESS | {"max_tokens": 30})) as behind:
            server.wait_for(sequences_waiting=1)
            os.kill(server.pid(), signal.SIGUSR1)
            serving.wait_until(lambda: server.fetch("/health")[0] == 503)
            assert server.fetch("/v1/completions", {"prompt": "a"})[0] == 503
            ahead.close()
            assert serving.parse(read_reply(behind)[1])["usage"]["completion_tokens"] == 30
        assert server.wait() == 0


def test_health_follows_a_rank_that_falls_silent_and_comes_back():
    with serving.serve("--timeout", 300, *TP, ranks=2) as server:
        os.kill(server.pid(1), signal.SIGSTOP)
        serving.wait_until(lambda: server.fetch("/health")[0] == 503)
        os.kill(server.pid(1), signal.SIGCONT)
        serving.wait_until(lambda: server.fetch("/health")[0] == 200)
        assert server.complete(prompt="Once", max_tokens=2)["usage"]["completion_tokens"] > 0


def test_a_job_that_is_suspended_as_a_whole_goes_on():
    with (
        serving.serve(*LONG_CONTEXT, "--timeout", TIMEOUT_S, *TP, ranks=2) as server,
        server.send(raw_post(ENDLESS)),
    ):
        server.wait_for(sequences_running=1)
        pids = [server.pid(rank) for rank in range(2)]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(TIMEOUT_S + 0.5)
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
        assert server.complete(prompt="Once", temperature=0)["usage"]["completion_tokens"] == 16


@pytest.mark.parametrize("is_replaced", [False, True])
def test_the_address_file_goes_with_its_server_and_no_other(is_replaced):
    with serving.serve() as server:
        address = server.folder / "address"
        if is_replaced:
            address.unlink()
            address.write_text("http://127.0.0.1:1\n")
        os.kill(server.pid(), signal.SIGTERM)
        assert server.wait() == 0 and address.exists() == is_replaced
