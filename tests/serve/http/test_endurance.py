"""Memory stays flat: through 10,000 requests, many of them bad, and through a long scoring."""

import collections
import os
import random
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

from support import launch, serving, toy_llama
from support.serving import raw_post, read_reply

N_CLIENTS, N_WARMING, N_REQUESTS = 64, 2560, 10_240
PROMPTS = [[0, *range(100 + i % 3, 118), 200 + i] for i in range(12)]
GOOD = [
    {"prompt": prompt, "max_tokens": 2, "seed": i, "logprobs": 1, "echo": i % 2 == 0}
    for i, prompt in enumerate(PROMPTS)
]
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "stream": True}
LONG = {"prompt": PROMPTS[:2], "max_tokens": 200, "ignore_eos": True, "logprobs": 1}

# The bytes of each kind of request, and its status; None for a client who leaves without it.
OTHERS = [
    (raw_post(CHAT, "/v1/chat/completions"), 200),
    (raw_post({"prompt": "Once upon a time"}, "/tokenize"), 200),
    (raw_post({"tokens": [3, 999]}, "/detokenize"), 400),
    (raw_post(b'{"prompt": [1, 2'), 400),
    (raw_post({"prompt": ["a", [9999]], "stop": ["x"], "logit_bias": {"1": 1}}), 400),
    (raw_post(CHAT | {"messages": [{"role": 1}]}, "/v1/chat/completions"), 400),
    (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
    (raw_post(b" " * 20_000, length=1 << 30), 413),
    (raw_post(LONG), None),
    (raw_post(LONG | {"stream": True}), None),
    (raw_post(LONG)[:-9], None),
]


def run_client(server, wanted, seed, n_requests):
    rng, sock, statuses = random.Random(seed), server.send(b""), collections.Counter()
    for _ in range(n_requests):
        index = rng.randrange(len(GOOD)) if rng.random() < 0.4 else None
        data, status = rng.choice(OTHERS) if index is None else (raw_post(GOOD[index]), 200)
        sock.sendall(data)
        if status:
            got, reply = read_reply(sock)
            assert got == status, reply
            assert index is None or serving.parse(reply)["choices"] == wanted[index]
        elif b'"stream": true' in data and data.endswith(b"}") and rng.random() < 0.2:
            assert sock.recv(12) == b"HTTP/1.1 200"
        if status in (None, 413) or not data.startswith(b"POST"):
            sock.close()
            sock = server.send(b"")
        statuses[status] += 1
    sock.close()
    return statuses


def run_clients(server, wanted, n_requests):
    def client(index):
        return run_client(server, wanted, n_requests + index, n_requests // N_CLIENTS)

    with ThreadPoolExecutor(N_CLIENTS) as clients:
        statuses = sum(clients.map(client, range(N_CLIENTS)), collections.Counter())
    server.wait_for(sequences_running=0, sequences_waiting=0, kv_pages_used=0)
    return statuses


def test_no_page_descriptor_or_memory_is_leaked():
    """A sanitized build also reports, through its exit status, every block that was lost."""
    env = {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    with serving.serve("--kv-cache-tokens", 512, env=env) as server:
        wanted = [server.complete(**body)["choices"] for body in GOOD]
        descriptors = f"/proc/{server.pid()}/fd"
        n_open = len(os.listdir(descriptors))
        statuses = run_clients(server, wanted, N_WARMING)
        warm_kib = server.resident_kib()
        statuses += run_clients(server, wanted, N_REQUESTS - N_WARMING)

        serving.wait_until(lambda: len(os.listdir(descriptors)) <= n_open)
        print(f"resident: {warm_kib} KiB, then {server.resident_kib()} KiB")
        assert server.resident_kib() < 1.15 * warm_kib
        metrics = server.metrics()
        assert statuses.total() == N_REQUESTS and metrics["requests_cancelled_total"] > 0
        assert all(
            metrics[f'http_replies_total{{status="{s}"}}'] == statuses[s] for s in (400, 413)
        )
        assert server.ask("/health") == {"status": "ok"}
        assert [server.complete(**body)["choices"] for body in GOOD] == wanted


def test_the_bodies_of_clients_who_hang_up_do_not_pile_up():
    """Live requests keep the encoder busy, so that the abandoned ones have to wait for it."""
    n_abandoned, large = 300, raw_post({"prompt": "Once upon a time " * 60_000}, "/tokenize")
    with serving.serve("--max-body-mb", 1, env={"ASAN_OPTIONS": "quarantine_size_mb=1"}) as server:
        live = [server.send(large) for _ in range(10)]
        assert read_reply(live[0])[0] == 200
        before_kib = server.peak_kib()
        for _ in range(n_abandoned):
            with server.send(large) as sock:
                sock.shutdown(socket.SHUT_WR)
                sock.recv(1)
        assert [read_reply(sock)[0] for sock in live[1:]] == [200] * 9
        for sock in live:
            sock.close()
        assert (server.peak_kib() - before_kib) * 1024 < 64 * len(large)


def test_scoring_a_long_prompt_keeps_few_logits(tmp_path):
    n_tokens, vocab_size = 1000, 128_256
    toy = toy_llama.write(tmp_path, vocab_size=vocab_size, hidden_size=16, num_hidden_layers=1)
    shutil.copy(launch.ROOT / "model" / "builtin" / "tokenizer.json", toy.folder)
    with serving.serve(model=toy.folder) as wide:
        reply = wide.complete(prompt=toy.prompt(n_tokens), echo=True, logprobs=1, max_tokens=0)
        peak_kib = wide.peak_kib()
    assert len(reply["choices"][0]["logprobs"]["token_logprobs"]) == n_tokens
    assert peak_kib * 1024 < n_tokens * vocab_size * 4 / 2
