"""What a request costs when many others run or wait beside it."""

import contextlib
import resource

import pytest
from support import serving
from support.serving import cpu_seconds, raw_post

N_WAITING = 10_000


def test_prompts_that_share_most_of_the_cache_run_together():
    """Two prompts would not fit unshared. Together they take 70 pages and 3 more each, of 128."""
    prompts = [[0, *(3 + i % 200 for i in range(1119)), 300 + k] for k in range(16)]
    body = {"max_tokens": 40, "ignore_eos": True, "temperature": 0}
    with serving.serve("--max-model-len", 2048, "--kv-cache-tokens", 2048) as server:
        choices = [chunk["choices"][0] for chunk in server.stream(prompt=prompts, **body)]
        assert {choice["index"] for choice in choices[: 3 * 16]} == set(range(16))
        assert server.metrics()["preemptions_total"] == 0
        alone = server.complete(prompt=prompts[9], **body)["choices"][0]["text"]
    assert "".join(choice["text"] for choice in choices if choice["index"] == 9) == alone


def engine_seconds_a_token(server):
    """The CPU time of the engine's thread, over at least 0.3 s of it."""
    thread = f"{server.pid()}/task/{server.pid()}"
    n_before, start_s = server.metrics()["generation_tokens_total"], cpu_seconds(thread)
    serving.wait_until(lambda: cpu_seconds(thread) > start_s + 0.3)
    spent_s = cpu_seconds(thread) - start_s
    return spent_s / (server.metrics()["generation_tokens_total"] - n_before)


def test_a_step_costs_no_more_when_thousands_wait():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < N_WAITING + 1000:
        pytest.skip("too few files may be open")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    body = {"prompt": [0], "max_tokens": 300, "ignore_eos": True, "temperature": 0}
    lasting = raw_post(body | {"prompt": [[0]] * 8, "n": 128})
    with serving.serve("--max-num-seqs", 1, "--max-queue", 2 * N_WAITING) as server:
        with contextlib.ExitStack() as stack:
            for _ in range(4):
                stack.enter_context(server.send(lasting))
            serving.wait_until(lambda: server.metrics()["prompt_tokens_total"] == 4096)
            few_s = engine_seconds_a_token(server)
            for _ in range(N_WAITING):
                stack.enter_context(server.send(raw_post(body)))
            server.wait_for(prompt_tokens_total=4096 + N_WAITING)
            many_s = engine_seconds_a_token(server)
            assert server.metrics()["sequences_waiting"] > N_WAITING
        server.wait_for(sequences_waiting=0, sequences_running=0, kv_pages_used=0)
    print(f"a step takes {few_s * 1e6:.0f} us, and then {many_s * 1e6:.0f} us")
    assert many_s < 3 * few_s
