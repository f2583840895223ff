#!/usr/bin/env python3
"""Measures what sampling costs, and what replicas and speculation gain, in interleaved rounds."""

import argparse
import contextlib
import json
import random
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import servers
from compare_serving import make_text, post
from rounds import interleave, ratios, run, spread

Body = dict[str, Any]
Timer = Callable[[], float]  # gives tokens a second

SAMPLING: dict[str, Body] = {
    "greedy": {"temperature": 0},
    "temperature": {},
    "top-k 20": {"top_k": 20},
    "top-k 5000": {"top_k": 5000},
    "top-p 0.95": {"top_p": 0.95},
    "top-p 0.5": {"top_p": 0.5},
    "min-p 0.05": {"min_p": 0.05},
    "top-k 20, top-p 0.95": {"top_k": 20, "top_p": 0.95},
    "penalties": {"repetition_penalty": 1.1, "frequency_penalty": 0.5},
    "top-p 0.95, penalties": {"top_p": 0.95, "repetition_penalty": 1.1, "frequency_penalty": 0.5},
    "logprobs": {"logprobs": 1},
    "top-p 0.95, penalties, 20 logprobs": {"top_p": 0.95, "frequency_penalty": 0.5, "logprobs": 20},
}

CODE = """def read_orders(path):
    orders = []
    with open(path) as file:
        for line in file:
            name, count, price = line.strip().split(",")
            orders.append({"name": name, "count": int(count), "price": float(price)})
    return orders


def total_price(orders, discount=0.0):
    total = 0.0
    for order in orders:
        total += order["count"] * order["price"]
    return round(total * (1 - discount), 2)


def largest_order(orders):
    best = None
    for order in orders:
        if best is None or order["count"] > best["count"]:
            best = order
    return best


def print_report(path):
    orders = read_orders(path)
    print("orders:", len(orders))
    print("total:", total_price(orders))
    print("largest:", largest_order(orders)["name"])
"""
ASK = "Rename the function total_price to order_total, and show the whole file."
EDIT = f"{ASK}\n```python\n{CODE}```"
TOPICS = "rivers chess bread sleep volcanoes jazz bees bridges".split()  # noqa: SIM905
QUESTIONS = [
    f"{ask} {topic}."
    for ask in ("Tell me about", "Write a short story about", "Explain to a child the point of",
                "Give advice to someone new to", "Write a poem on", "Tell the history of",
                "List some myths about", "Write a letter to a friend about")
    for topic in TOPICS
]  # fmt: skip


def as_chat(text: str) -> str:
    """In the form of SmolLM2's template, so that every program gets the same tokens."""
    return f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"


def compare(timers: Mapping[str, Timer], n_rounds: int) -> None:
    """Prints each rate, and its ratio to the first. One more round warms up."""
    rates = {name: found[1:] for name, found in interleave(timers, n_rounds + 1).items()}
    first = next(iter(rates.values()))
    for name, own in rates.items():
        print(f"{statistics.median(own):9.1f} tokens/s  {spread(ratios(own, first))}  {name}")
    print(flush=True)


def time_request(port: int, body: Body) -> float:
    start_s = time.perf_counter()
    with contextlib.closing(servers.connect(port)) as link:
        data = post(link, body).read()
    seconds = time.perf_counter() - start_s
    return float(json.loads(data)["usage"]["completion_tokens"] / seconds)


def serve(args: argparse.Namespace, *flags: str) -> contextlib.AbstractContextManager[int]:
    words = [args.binary, "serve", args.model, *args.flags.split(), "--generation-config", "none"]
    return servers.running([*words, *flags])


def compare_sampling(args: argparse.Namespace) -> None:
    """Each prompt is one token, so all the time is decoding."""
    body: Body = {"prompt": [[100 + i] for i in range(32)], "max_tokens": 8, "ignore_eos": True}
    body |= {"temperature": 0.8, "seed": 1}
    with serve(args, "--speculate", "off", "--max-model-len", "64") as port:
        timers = {name: partial(time_request, port, body | own) for name, own in SAMPLING.items()}
        compare(timers, args.rounds)


def time_batch(
    args: argparse.Namespace, requests: Path, n_replicas: int, part: str = "1/1"
) -> float:
    binding = args.bind_to if part == "1/1" else "none"  # separate jobs would take the same core
    with tempfile.TemporaryDirectory() as folder:
        words = ["mpirun", "-np", n_replicas, "--oversubscribe", "--bind-to", binding, args.binary]
        words += [
            "batch",
            args.model,
            *args.flags.split(),
            "--dp",
            n_replicas,
            "--threads",
            1,
            "--part",
            part,
        ]
        summary = json.loads(run([*words, "-i", requests, "-o", Path(folder) / "out", "--json"]))
    return float(summary["completion_tokens"] / summary["seconds"])


def time_two_jobs(args: argparse.Namespace, requests: Path) -> float:
    """The most that the machine allows: two jobs side by side that never talk, each on a half."""
    with ThreadPoolExecutor(2) as jobs:
        return sum(jobs.map(partial(time_batch, args, requests, 1), ["1/2", "2/2"]))


def compare_replicas(args: argparse.Namespace) -> None:
    rng = random.Random(0)
    with tempfile.NamedTemporaryFile("w") as file:
        for index in range(256):
            body = {"prompt": make_text(rng, 32), "max_tokens": rng.randint(16, 48)}
            body |= {"temperature": 0.8, "ignore_eos": True}
            line = {
                "custom_id": str(index),
                "url": "/v1/completions",
                "method": "POST",
                "body": body,
            }
            print(json.dumps(line), file=file, flush=True)
        timers = {f"--dp {n}": partial(time_batch, args, Path(file.name), n) for n in (1, 2)}
        compare(timers | {"two jobs": partial(time_two_jobs, args, Path(file.name))}, args.rounds)


def time_each(port: int, bodies: list[Body]) -> float:
    return statistics.harmonic_mean([time_request(port, body) for body in bodies])


def time_lookup(args: argparse.Namespace, prompt: str, n_drafts: int) -> float:
    """llama-lookup's own figure, which leaves out the prompt."""
    words = [
        *args.lookup.split(),
        "-p",
        prompt,
        "-n",
        256,
        "--temp",
        0,
        "--spec-draft-n-max",
        n_drafts,
    ]
    found = re.search(r"decoded .* speed: *([\d.]+)", run(words, with_log=True))
    if not found:
        raise SystemExit("llama-lookup printed no speed")
    return float(found[1])


def compare_speculation(args: argparse.Namespace) -> None:
    """The prefix cache has each prompt after the first round, so the time is decoding."""
    chat: Body = {"max_tokens": 96, "temperature": 0.7, "seed": 1}
    some = QUESTIONS[:: len(TOPICS) + 1][:4]
    workloads: dict[str, list[Body]] = {
        "a code edit": [{"prompt": as_chat(EDIT), "max_tokens": 256, "temperature": 0}],
        "open-ended chat": [chat | {"prompt": as_chat(text)} for text in some],
        "64 sequences": [
            chat | {"prompt": [as_chat(text) for text in QUESTIONS], "max_tokens": 48}
        ],
    }
    kinds = {"off": ["--speculate", "off"], "n-grams": ["--speculate", "ngram"]}
    if args.draft_model:
        kinds["draft model"] = ["--speculate", "off", "--draft-model", args.draft_model]
    with contextlib.ExitStack() as stack:
        ports = {name: stack.enter_context(serve(args, *flags)) for name, flags in kinds.items()}
        for title, bodies in workloads.items():
            if args.only not in title:
                continue
            print(title)
            compare(
                {name: partial(time_each, port, bodies) for name, port in ports.items()},
                args.rounds,
            )
    for title, text in (
        {"a code edit": EDIT, "open-ended chat": some[1]}.items() if args.lookup else []
    ):
        print(f"llama-lookup, {title}")
        compare(
            {f"{n} drafts": partial(time_lookup, args, as_chat(text), n) for n in (0, 3, 8, 15)},
            min(args.rounds, 3),
        )


def main() -> None:
    parts = {
        "sampling": compare_sampling,
        "replicas": compare_replicas,
        "speculation": compare_speculation,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("model", help="a pack, or anything else that serve takes")
    parser.add_argument("--binary", default="build/trellis-dist")
    parser.add_argument("--flags", default="", help="more flags for each job, in one argument")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", default="", help="speculate on the workloads that have this word")
    parser.add_argument("--bind-to", default="core", help="for mpirun, with replicas")
    parser.add_argument("--draft-model", help="also speculate with this model")
    parser.add_argument("--lookup", help="a llama-lookup command with its model, in one argument")
    args = parser.parse_args()
    parts[args.part](args)


if __name__ == "__main__":
    main()
