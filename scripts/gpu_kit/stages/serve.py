"""A load of streaming clients on loopback: no request fails, and none changes another."""

import http.client
import itertools
import json
import secrets
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from gpu_kit import models, product
from gpu_kit.errors import Failure, require
from gpu_kit.report import Json
from gpu_kit.stage import Case, Stage

LIMIT_S = 120

N_CHECKED = 4


@dataclass
class Reply:
    start_s: float
    arrivals_s: list[float] = field(default_factory=list)
    answer: list[object] = field(default_factory=list)


@dataclass(frozen=True)
class Client:
    url: str
    key: str

    def complete(self, body: Json) -> Reply:
        reply, ended = Reply(time.monotonic()), False
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc)
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.key}"}
        connection.request("POST", "/v1/completions", json.dumps(body), headers)
        with connection.getresponse() as response:
            if response.status != 200:
                raise Failure(f"a request got {response.status}: {response.read(300)!r}")
            for line in response:
                if line.startswith(b"data: [DONE]"):
                    ended = True
                elif line.startswith(b"data: "):
                    event = json.loads(line.removeprefix(b"data: "))
                    require("error" not in event, f"a stream failed: {event.get('error')}")
                    choice = event["choices"][0]
                    reply.arrivals_s += [time.monotonic()] * len(choice["token_ids"])
                    reply.answer.append((choice["token_ids"], choice.get("logprobs")))
        connection.close()
        n_tokens = len(reply.arrivals_s)
        require(ended and n_tokens == body["max_tokens"], f"a stream ended after {n_tokens} tokens")
        return reply


def record_speed(stage: Stage, replies: list[Reply], seconds: float, n_clients: int) -> None:
    rate = sum(len(reply.arrivals_s) for reply in replies) / seconds
    figures = {"clients": n_clients, "requests": len(replies), "output_tok_s": rate}
    stage.record(figures, f"{n_clients} clients: {rate:,.0f} output tok/s")
    waits = {
        "first_token": [reply.arrivals_s[0] - reply.start_s for reply in replies],
        "between_tokens": [b - a for r in replies for a, b in itertools.pairwise(r.arrivals_s)],
    }
    for name, values in waits.items():
        percentiles = statistics.quantiles(values, n=100, method="inclusive")
        median, p99 = 1000 * percentiles[49], 1000 * percentiles[98]
        headline = f"{name.replace('_', ' ')}: median {median:.1f} ms, P99 {p99:.1f} ms"
        stage.record({f"{name}_median_ms": median, f"{name}_p99_ms": p99}, headline)


def apply_load(stage: Stage, client: Client, shape: models.Shape, n_clients: int) -> None:
    """Every other request is sampled. A few are first sent alone, and have logprobs."""
    n_prompt, n_new = stage.size((256, 64), (3, 3))
    bodies: list[Json] = [
        {"prompt": shape.prompt(n_prompt + i % n_clients, seed=i), "max_tokens": n_new}
        | {"temperature": models.PEAKED_TEMPERATURE * (i % 2), "top_p": 0.9, "seed": i}
        | {"ignore_eos": True, "stream": True, "return_token_ids": True}
        for i in range(2 * n_clients)
    ]
    checked = range(n_clients - N_CHECKED // 2, n_clients + N_CHECKED // 2)
    for i in checked:
        bodies[i]["logprobs"] = 1
    alone = {i: client.complete(bodies[i]).answer for i in checked}
    start_s = time.monotonic()
    with ThreadPoolExecutor(n_clients) as pool:
        replies = list(pool.map(client.complete, bodies))
    record_speed(stage, replies, time.monotonic() - start_s, n_clients)
    changed = [i for i in checked if replies[i].answer != alone[i]]
    require(not changed, f"requests {changed} got other answers under load than alone")


def serve(case: Case) -> None:
    stage = case.stage
    shape, n_clients = stage.size((models.LLAMA_8B, 64), (models.TOY, 3))
    address, key = stage.scratch / "address", secrets.token_hex(16)
    words = ["serve", models.write(stage, shape), *product.DUMMY, "--address-file", address]
    words += ["--host", "127.0.0.1", "--port", 0, "--api-key", key, "--max-model-len", 512]
    # With prefix caching, the load would reuse what its requests computed alone.
    words += ["--max-num-seqs", n_clients, "--no-enable-prefix-caching", "--dp", 1]
    server = product.start(case, words, product.Launch(stage.machine.n_gpus))
    case.wait_until(address.exists, server, "it listened")
    with stage.case("load"):
        apply_load(stage, Client(address.read_text().strip(), key), shape, n_clients)
    server.send_signal(signal.SIGUSR1)
    case.check(case.wait(server, 30))


def run(stage: Stage) -> None:
    with stage.case("server", alone=True) as case:
        serve(case)
