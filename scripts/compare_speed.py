#!/usr/bin/env python3
"""Compares `trellis-dist bench` with llama-bench programs, and two ranks with one.

Each round runs every contestant once, in an order that rotates, and a ratio is the median over the
rounds of that round's ratio. A slow spell of the machine then falls on both sides of a pair.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

PHASES = ("prefill", "decode")
Rates = dict[str, float]


@dataclass
class Contestant:
    name: str
    measure: Callable[[], Rates]
    rounds: list[Rates]


def run_json(command: list[str]) -> str:
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    done = subprocess.run(command, env=os.environ | as_root, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{shlex.join(command)} failed:\n{done.stderr}")
    return done.stdout


def measure_ours(args: argparse.Namespace, ranks: int) -> Rates:
    launcher = ["mpirun", "-np", str(ranks)] if ranks > 1 else []
    sizes = ["--prefill", args.prefill, "--decode", args.decode, "--repeats", args.repeats]
    command = [*launcher, args.binary, "bench", args.model, "--device", "cpu", "--json", *sizes]
    result = json.loads(run_json([*command, "--threads", args.threads, *shlex.split(args.flags)]))
    return {phase: result[f"{phase}_tok_s"] for phase in PHASES}


def measure_peer(args: argparse.Namespace, peer: str) -> Rates:
    sizes = ["-p", args.prefill, "-n", args.decode, "-r", args.repeats, "-t", args.threads]
    output = run_json([*shlex.split(peer), "-m", args.gguf, "-o", "json", *sizes])
    # Some builds log on standard output, before the array and between its entries.
    lines = [line for line in output.splitlines() if line.lstrip()[:1] in tuple('[]{}",')]
    return {
        "prefill" if test["n_prompt"] else "decode": statistics.median(test["samples_ts"])
        for test in json.loads("\n".join(lines))
    }


def print_ratio(top: Contestant, bottom: Contestant) -> None:
    for phase in PHASES:
        ratios = [a[phase] / b[phase] for a, b in zip(top.rounds, bottom.rounds, strict=True)]
        print(
            f"{phase:8}{statistics.median(ratios):5.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
            f"  {top.name} over {bottom.name}"
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="our model: a pack, or anything else that bench takes")
    parser.add_argument("--binary", default="build/trellis-dist")
    parser.add_argument("--flags", default="", help="more flags for bench, in one argument")
    parser.add_argument("--gguf", help="the peers' model, of the same shapes")
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        help="the path of a llama-bench, with its best flags, in one argument; may be repeated",
    )
    parser.add_argument("--ranks", type=int, default=1, help="also run this many of our ranks")
    parser.add_argument("--threads", default="1", help="for each process")
    parser.add_argument("--prefill", default="512")
    parser.add_argument("--decode", default="64")
    parser.add_argument("--repeats", default="3", help="timed runs in each process")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if args.peer and not args.gguf:
        parser.error("--peer needs --gguf")
    return args


def main() -> None:
    args = parse_arguments()
    ours = Contestant("trellis-dist", partial(measure_ours, args, 1), [])
    peers = [Contestant(peer, partial(measure_peer, args, peer), []) for peer in args.peer]
    spread = Contestant(f"{args.ranks} ranks", partial(measure_ours, args, args.ranks), [])
    everyone = [ours, *peers, *([spread] if args.ranks > 1 else [])]
    for index in range(args.rounds):
        first = index % len(everyone)
        for contestant in everyone[first:] + everyone[:first]:
            contestant.rounds.append(contestant.measure())

    print("Median tokens a second: prefill, decode")
    for contestant in everyone:
        medians = [statistics.median(r[phase] for r in contestant.rounds) for phase in PHASES]
        print(f"{medians[0]:9.1f}{medians[1]:9.1f}  {contestant.name}")
    print(f"\nMedian ratio of {args.rounds} rounds (least to most)")
    for peer in peers:
        print_ratio(ours, peer)
    if args.ranks > 1:
        print_ratio(spread, ours)


if __name__ == "__main__":
    main()
