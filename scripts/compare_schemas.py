#!/usr/bin/env python3
"""Measures what JSON schemas cost `trellis-dist serve`, and compares llama-server programs.

Clients share a list of requests, each with a schema of its own that every server accepts. The
schemas get new titles in each round, so all are compiled again, and no prompt is cached. Without
schemas, our server gets the same prompts and writes as many tokens for each.
"""

import argparse
import contextlib
import itertools
import json
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import servers
from compare_throughput import Body, compare

SERIALS = itertools.count()


def count_tokens(port: int, body: Body) -> int:
    """The tokens of the reply, or 0 if the request is refused."""
    with contextlib.closing(servers.connect(port)) as link:
        headers = {"Content-Type": "application/json"}
        link.request("POST", "/v1/chat/completions", json.dumps(body), headers)
        reply = link.getresponse()
        data = reply.read()
    return int(json.loads(data)["usage"]["completion_tokens"]) if reply.status == 200 else 0


def make_body(max_tokens: int, schema: Body | None = None) -> Body:
    ask = "Write a detailed example in JSON."
    body: Body = {"messages": [{"role": "user", "content": ask}], "max_tokens": max_tokens}
    body |= {"temperature": 0.7, "top_p": 0.95, "top_k": 40, "min_p": 0, "seed": 1}
    body["cache_prompt"] = False
    if schema is None:
        return body | {"ignore_eos": True}
    named = {"name": "example", "schema": schema | {"title": f"t{next(SERIALS)}"}}
    return body | {"response_format": {"type": "json_schema", "json_schema": named}}


def time_bodies(port: int, n_clients: int, bodies: list[Body]) -> float:
    start_s = time.perf_counter()
    with ThreadPoolExecutor(n_clients) as pool:
        counts = list(pool.map(partial(count_tokens, port), bodies))
    if not all(counts):
        raise SystemExit("a server refused a request that it had accepted")
    return sum(counts) / (time.perf_counter() - start_s)


def time_schemas(port: int, args: argparse.Namespace, schemas: list[Body]) -> float:
    return time_bodies(port, args.clients, [make_body(args.max_tokens, s) for s in schemas])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="our model: a pack, or anything else that serve takes")
    parser.add_argument("schemas", type=Path, help='lines of JSON, each with a "schema"')
    parser.add_argument("--binary", default="build/trellis-dist", help="may follow mpirun -np N")
    parser.add_argument("--flags", default="", help="more flags for serve, in one argument")
    parser.add_argument("--peer", action="append", default=[], help="as for compare_serving.py")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--every", type=int, default=1, help="take only one schema in so many")
    parser.add_argument("--max-tokens", type=int, default=128)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    lines = args.schemas.read_text(encoding="utf-8").splitlines()[:: args.every]
    schemas = [json.loads(line)["schema"] for line in lines]
    command = [*shlex.split(args.binary), "serve", args.model, "--no-enable-prefix-caching"]
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(servers.running([*command, *shlex.split(args.flags)]))
        peers = {p: stack.enter_context(servers.running(shlex.split(p))) for p in args.peer}
        with ThreadPoolExecutor(args.clients) as pool:
            for port in [*peers.values(), ours]:
                bodies = [make_body(args.max_tokens, schema) for schema in schemas]
                counts = list(pool.map(partial(count_tokens, port), bodies))
                schemas = list(itertools.compress(schemas, counts))
        free = [make_body(count) for count in counts if count]
        print(f"{len(schemas)} of {len(lines)} schemas, for {sum(counts)} tokens of ours")
        timers = {"with schemas": partial(time_schemas, ours, args, schemas)}
        timers["without"] = partial(time_bodies, ours, args.clients, free)
        timers |= {name: partial(time_schemas, p, args, schemas) for name, p in peers.items()}
        compare(timers, args.rounds)


if __name__ == "__main__":
    main()
