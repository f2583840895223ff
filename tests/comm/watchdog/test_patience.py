"""A rank that is only slow may keep the others waiting for longer than --timeout."""

import time

import pytest
from support import launch, product, two_hosts
from support.mock_hub import MockHub

TIMEOUT_S = 3
FLAGS = ["--threads", 1, "--timeout", TIMEOUT_S]
BEATS_OVER_MPI = {"TRELLIS_HEARTBEAT_PORT": "none"}
AWAIT_LOAD = 'until grep -q -e "rank 1 on" -e error "$0"; do sleep 0.1; done'


def test_a_slow_load(tmp_path):
    """Rank 0 downloads the weights from a hub that takes its time."""

    def hesitate(request):
        if request.at_store and request.method == "GET":
            time.sleep(1.1 * TIMEOUT_S)

    with MockHub() as hub:
        hub.publish("org/slow", launch.ROOT / "model" / "builtin")
        hub.on_request = hesitate
        found = product.generate("org/slow", [0, 5], *FLAGS, ranks=2, env=hub.environment(tmp_path))
    assert any(request.at_store and request.method == "GET" for request in hub.requests)
    product.assert_same_bits(found["logits"], product.generate("builtin", [0, 5])["logits"])


@pytest.mark.parametrize("env", [{}, BEATS_OVER_MPI], ids=["sockets", "mpi"])
def test_a_long_prefill(tmp_path, env):
    """The step takes minutes. One stage computes it, and the other waits past the timeout."""
    n_tokens = 200_000
    (tmp_path / "prompt").write_text("a " * (n_tokens // 2))
    sizes = ["--max-model-len", n_tokens + 9, "--max-num-batched-tokens", n_tokens + 9]
    words = ["generate", "builtin", "--prompt-file", tmp_path / "prompt", "--pp", 2, *sizes, *FLAGS]
    line = two_hosts.command_line([product.BINARY, *product.words(words)])
    script = f'"$@" 2>"$0" & {AWAIT_LOAD}; sleep {2 * TIMEOUT_S}; cat "$0"; kill -0 $!'
    done = two_hosts.run_on_n1(["sh", "-c", script, tmp_path / "log", *line], env=env)
    assert done.returncode == 0 and "error" not in done.stdout, done.stdout


def test_an_idle_server_whose_heartbeats_go_through_mpi(tmp_path):
    script = f'"$@" & until [ -e "$0" ]; do sleep 0.1; done; sleep {2 * TIMEOUT_S}'
    address = tmp_path / "address"
    words = ["serve", "builtin", "--port", 0, "--address-file", address, "--pp", 2, *FLAGS]
    line = two_hosts.command_line([product.BINARY, *words])
    command = ["sh", "-c", f"{script}; kill -USR1 $!; wait $!", address, *line]
    done = two_hosts.run_on_n1(command, env=BEATS_OVER_MPI)
    assert done.returncode == 0 and "stopping" in done.stderr, done.stderr
    assert "heartbeats" not in done.stderr
