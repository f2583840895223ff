#!/usr/bin/env python3
"""Prints the speed tables of docs/benchmarks.md: trellis-dist against llama.cpp and its forks,
and the formats of published checkpoints against our own.

Each peer's settings are first tried on each workload, and the fastest then meets trellis-dist
in interleaved rounds. The work folder keeps the models and those trials for later runs.

Needs numpy and gguf, and PyTorch for the DiT's row.
"""

import argparse
import re
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rounds import interleave, ratios, run
from speed import workloads
from speed.formats import FORMAT_ROWS, FormatRow
from speed.gpt_oss import GptOss
from speed.models import DummyModel, Model
from speed.peers import Peer
from speed.trials import Trials
from speed.workloads import Rates, Workload, seconds_of

PLAIN = Workload()
LONG = Workload(threads=2, prefill=4096, depth=4096, small_cache=True)
MANY = Workload(threads=2, prefill=0, seqs=16, depth=16)
TWO_RANKS, TWO_THREADS = Workload(ranks=2), Workload(threads=2)
AVX2, BF16 = Workload(prefill=256, decode=16, avx2=True), Workload(16, prefill=256, decode=16)


@dataclass(frozen=True)
class Row:
    label: str
    workload: Workload
    phase: str
    targets: tuple[float, float]  # for the small model and the large one; 0 leaves it out
    rival: Workload | None = None  # ours, in place of the peers

    def target(self, model: Model) -> float:
        return self.targets[model.is_large]


ROWS = [
    Row("Prefill 512, int8, 1 thread", PLAIN, "prefill", (2.1, 1.7)),
    Row("Prefill 4,096, fp8 KV, 2 threads", LONG, "prefill", (1.6, 1.4)),
    Row("Decode, int8, 1 thread", PLAIN, "decode", (1.3, 1.1)),
    Row("Decode, int4, 1 thread", Workload(bits=4, prefill=0), "decode", (1.4, 1.1)),
    Row("Decode at depth 4,096, fp8 KV, 2 threads", LONG, "decode", (1.4, 1.0)),
    Row("Decode of 16 sequences, 2 threads", MANY, "decode", (2.3, 2.0)),
    Row("Two ranks against RPC, prefill", TWO_RANKS, "prefill", (3.5, 3.0)),
    Row("Two ranks against RPC, decode", TWO_RANKS, "decode", (1.5, 1.4)),
    Row("Two ranks against two threads, prefill", TWO_RANKS, "prefill", (0.9, 0.9), TWO_THREADS),
    Row("Two ranks against two threads, decode", TWO_RANKS, "decode", (0.9, 0.9), TWO_THREADS),
    Row("AVX2 on both sides, prefill 256", AVX2, "prefill", (1.0, 1.0)),
    Row("AVX2 on both sides, decode", AVX2, "decode", (1.0, 1.0)),
    Row("bf16 weights, prefill 256", BF16, "prefill", (1.0, 1.0)),
    Row("bf16 weights, decode", BF16, "decode", (1.0, 1.0)),
    Row("Start to first token", Workload(threads=2, only_starts=True), "start", (0, 1.0)),
]

GPT_OSS_ROWS = [
    Row("gpt-oss, prefill 512, 2 threads", Workload(4, threads=2, decode=0), "prefill", (0, 1.3)),
    Row("gpt-oss, decode, 2 threads", Workload(4, threads=2, prefill=0), "decode", (0, 1.0)),
]

BANDWIDTH_TARGET, DIT_TARGET = 0.88, 2.8

Contestant = Workload | tuple[Workload, Peer, str]


def figure(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}"


def verdict(values: list[float], target: float) -> list[str]:
    median = statistics.median(values)
    judged = f"**{median:.2f}**" + ("" if median >= target else ", missed")
    return [f"{target or ''}", judged, f"{min(values):.2f} to {max(values):.2f}"]


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_headings(*headings: str) -> None:
    print()
    print_cells(*headings)
    print_cells(*["---"] * len(headings))


def print_row(row: Row, target: float, ours: list[Rates], theirs: list[Rates], who: str) -> None:
    sides = [[rates[row.phase] for rates in side] for side in (ours, theirs)]
    medians = [statistics.median(side) for side in sides]
    if row.phase == "start":
        rates, shares = [f"{1 / rate:.2f} s" for rate in medians], ""
    else:
        rates = [figure(rate) for rate in medians]
        keys = [f"{row.phase} {limit}" for limit in workloads.LIMITS]
        shares = "; ".join(f"{statistics.median(r[key] for r in ours):.0%}" for key in keys)
    print_cells(row.label, *verdict(ratios(*sides), target), *rates, shares, who)


def whole_process_rate(command: Callable[[int], list[object]], w: Workload, model: Model) -> float:
    """From the time that more repeats add to a process, so that no program's own clock counts.
    The first run only warms the file and the memory."""
    n_more = 2 if model.is_large and w.prefill else 4 * model.repeats
    _, short, long = (
        seconds_of(partial(run, command(n), cwd=model.work)) for n in (1, 1, 1 + n_more)
    )
    return n_more * (w.prefill + w.decode) / (long - short)


def print_cross_check(model: Model, row: Row, trials: Trials) -> None:
    w = row.workload.only(row.phase)
    peer, setting = trials.fastest(model, row.workload, row.phase)
    ours = whole_process_rate(partial(workloads.bench_command, model, w), w, model)
    theirs = whole_process_rate(partial(peer.bench_command, model, w, setting), w, model)
    label = f"{row.label}, by whole-process time"
    print_cells(
        label, "", f"{ours / theirs:.2f}", "once", figure(ours), figure(theirs), "", peer.name
    )


def compete(model: Model, rows: list[Row], trials: Trials, n_rounds: int) -> None:
    """Rows that share a workload of ours share its runs."""
    rivals: dict[Row, Contestant] = {
        row: row.rival
        or (row.workload.only(row.phase), *trials.fastest(model, row.workload, row.phase))
        for row in rows
    }

    def measure(who: Contestant) -> Rates:
        if isinstance(who, Workload):
            return workloads.measure(model, who)
        return who[1].measure(model, who[0], who[2])

    results: dict[Contestant, list[Rates]] = {}
    for row in rows:
        if row.workload not in results:
            everyone = [row.workload, *(rivals[r] for r in rows if r.workload == row.workload)]
            results |= interleave({who: partial(measure, who) for who in everyone}, n_rounds)
        rival = rivals[row]
        who = "trellis-dist" if isinstance(rival, Workload) else f"{rival[1].name}, `{rival[2]}`"
        print_row(row, row.target(model), results[row.workload], results[rival], who)
    if model.is_large and TWO_THREADS in results:
        shares = [rates["decode bandwidth"] for rates in results[TWO_THREADS]]
        label = "Decode, 2 threads, against the bandwidth"
        print_cells(label, *verdict(shares, BANDWIDTH_TARGET), "", "", "", "the limit")
    for row in rows:
        if row.workload == PLAIN:
            print_cross_check(model, row, trials)


def compare_formats(plain: Model, rows: list[FormatRow], n_rounds: int) -> None:
    """Rows that meet the same format of ours share its runs."""
    print_headings(plain.name, "Target", "Ratio", "Rounds", "Its rate", "Our format's")
    for w in dict.fromkeys(row.workload for row in rows):
        sharers = [row for row in rows if row.workload == w]
        models = [plain, *(row.model(plain, i) for i, row in enumerate(sharers))]
        results = interleave({m: partial(workloads.measure, m, w) for m in models}, n_rounds)
        ours, *others = ([rates[w.phases[0]] for rates in results[m]] for m in models)
        for row, rates in zip(sharers, others, strict=True):
            medians = [figure(statistics.median(side)) for side in (rates, ours)]
            print_cells(row.label, *verdict(ratios(rates, ours), row.target), *medians)


def compare_dit(binary: Path, n_rounds: int) -> None:
    print(f"\nOne DiT block on two threads, with a target of {DIT_TARGET}\n")
    flags = ["--binary", binary, "--threads", 2, "--ranks", 1, "--torch", "bf16"]
    script = Path(__file__).with_name("compare_dit.py")
    print(run([sys.executable, script, *flags, "--rounds", n_rounds]), end="")


def parse_peer(text: str) -> Peer:
    name, _, folder = text.partition("=")
    if not (Path(folder) / "llama-bench").is_file():
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=FOLDER, with llama-bench in FOLDER")
    return Peer(name, Path(folder).resolve())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", type=Path, help="a folder with room for 10 GB")
    add("--small", type=Path, help="a folder with SmolLM2-135M's config.json and tokenizer.json")
    add("--large", type=Path, help="likewise for Llama-3.2-1B")
    add("--gpt-oss", type=Path, help="a folder with gpt-oss-20b's config.json")
    add("--gpt-oss-layers", type=int, default=6, help="how many of its layers to run")
    add("--formats", type=Path, help="a folder with the config.json in which to compare formats")
    add_peers = partial(add, action="append", default=[], type=parse_peer, metavar="NAME=FOLDER")
    add_peers("--peer", help="a native build's programs, named with its version")
    add_peers("--avx2-peer", help="likewise, built for AVX2 only")
    add("--binary", type=Path, default=Path("build/trellis-dist"))
    add("--only", type=re.compile, default="", help="a pattern for the rows' labels")
    add("--rounds", type=int, default=7)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.work.mkdir(parents=True, exist_ok=True)
    work = args.work.resolve()
    binary = args.binary.resolve()
    small = args.small and Model("SmolLM2-135M", args.small, work, binary, is_large=False)
    large = args.large and Model("Llama-3.2-1B", args.large, work, binary, is_large=True)
    trials = Trials(work / "trials.json", args.peer, args.avx2_peer, small)
    contests = [(model, ROWS) for model in (small, large) if model]
    if args.gpt_oss:
        whole = Model("gpt-oss-20b", args.gpt_oss, work, binary, is_large=True)
        contests.append((GptOss.cut_from(whole, args.gpt_oss_layers), GPT_OSS_ROWS))
    for model, all_rows in contests:
        rows = [row for row in all_rows if row.target(model) and args.only.search(row.label)]
        print_headings(
            model.name, "Target", "Ratio", "Rounds", "Ours", "Rival's", "Of limits", "Rival"
        )
        compete(model, rows, trials, args.rounds)
    if args.formats:
        plain = DummyModel(args.formats.name, args.formats.resolve(), work, binary, is_large=True)
        chosen = [row for row in FORMAT_ROWS if args.only.search(row.label)]
        compare_formats(plain, chosen, args.rounds)
    if args.only.search("DiT") and (small or large or args.only.pattern):
        compare_dit(args.binary, args.rounds)


if __name__ == "__main__":
    main()
