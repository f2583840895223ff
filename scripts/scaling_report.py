#!/usr/bin/env python3
"""Prints the scaling report of docs/benchmarks.md, measured on this machine, as Markdown.

It runs `bench --scaling` on two ranks of one thread: on one node, and on two nodes that are network
namespaces, over an unlimited and a 1 Gbit link. Beside each figure stands the estimate of `plan`,
from what `doctor` measured in the same setting. The nodes are those of the tests, so it needs a
Python that has pytest, and the right to make namespaces.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
launch = importlib.import_module("support.launch")
two_hosts = importlib.import_module("support.two_hosts")

PHASES = ("prefill", "decode")
TIMEOUT_S = 3600
Json = dict[str, Any]
Runner = Callable[..., subprocess.CompletedProcess[str]]

SETTINGS: dict[str, Runner] = {
    "One node": partial(launch.run, ranks=2),
    "Two nodes, unlimited": two_hosts.run,
    "Two nodes, 1 Gbit": partial(two_hosts.run, rate="1gbit"),
}


@dataclass
class Row:
    setting: str
    measured: Json
    estimated: Json

    def ratio(self, phase: str) -> float:
        return float(self.estimated[f"{phase}_tok_s"] / self.measured[f"{phase}_tok_s"])


def run(runner: Runner, *words: object) -> Json:
    done = runner([launch.BUILD / "trellis-dist", *words, "--json"], timeout=TIMEOUT_S)
    if done.returncode != 0:
        raise SystemExit(f"{words[0]} failed:\n{done.stderr}")
    result: Json = json.loads(done.stdout)
    return result


def estimate(model: str, work: list[object], descriptions: list[Path], row: Json) -> Json:
    layout = ("--dp", row["dp"], "--tp", row["tp"], "--pp", row["pp"])
    entries = []
    for hardware in descriptions:
        plan = run(launch.run, "plan", model, *layout, *work, "--hardware", hardware)
        listed = plan["estimates"]["layouts"] + plan["estimates"]["replica_layouts"]
        entries += [e for e in listed if (e["dp"], e["tp"]) == (row["dp"], row["tp"])]
    keys = [f"{phase}_tok_s" for phase in PHASES]
    return {key: statistics.median(entry[key] for entry in entries) for key in keys}


def measure(setting: str, args: argparse.Namespace, plot: Path | None) -> list[Row]:
    """`doctor` runs before and after the sweep, so that both see the machine's slow spells."""
    print(f"measuring: {setting}", file=sys.stderr)
    ranks = ("--device", "cpu", "--threads", 1)
    work = ["--prefill", args.prefill, "--decode", args.decode, "--seqs", args.seqs]
    sweep = ["--scaling", "--repeats", args.repeats, *(["--plot", plot] if plot else [])]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / f"hardware-{i}.json" for i in range(args.repeats)]
        describe = partial(run, SETTINGS[setting], "doctor", *ranks, "--hardware-out")
        for hardware in files[: len(files) // 2]:
            describe(hardware)
        rows = run(SETTINGS[setting], "bench", args.model, *ranks, *work, *sweep)["rows"]
        for hardware in files[len(files) // 2 :]:
            describe(hardware)
        for row in rows:
            if not row["fits"]:
                raise SystemExit(f"layout {row['layout']} does not fit: {row['reason']}")
        return [Row(setting, row, estimate(args.model, work, files, row)) for row in rows]


def table(rows: list[Row], phase: str) -> str:
    lines = [
        f"| {phase.capitalize()} | TP x PP x DP | Tokens/s | Over one rank | In communication "
        "| Estimate | Estimate / measured |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for row in rows:
        rate, speedup, share = (
            row.measured[f"{phase}_{key}"] for key in ("tok_s", "speedup", "communication_share")
        )
        lines.append(
            f"| {row.setting} | {row.measured['layout']} | {rate:,.0f} | {speedup:.2f} "
            f"| {share:.0%} | {row.estimated[f'{phase}_tok_s']:,.0f} | {row.ratio(phase):.2f} |"
        )
    return "\n".join(lines)


def summary(rows: list[Row]) -> str:
    hashes = {row.measured["logits_sha256"] for row in rows}
    if len(hashes) > 1:
        raise SystemExit(f"the settings gave different logits: {', '.join(sorted(hashes))}")
    memory = {row.measured["layout"]: row.measured["memory_bytes"] / 2**20 for row in rows}
    ratios = [row.ratio(phase) for row in rows for phase in PHASES]
    return (
        f"All {len(rows)} rows have the logits `{hashes.pop()[:16]}`. The estimates are "
        f"{min(ratios):.2f} to {max(ratios):.2f} times the measurements.\nThe largest rank holds "
        + ", ".join(f"{mib:.0f} MiB in {layout}" for layout, mib in memory.items())
        + "."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--seqs", type=int, default=16)
    parser.add_argument("--prefill", type=int, default=512)
    parser.add_argument("--decode", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="draw the 1 Gbit sweep, as .png or .svg")
    args = parser.parse_args()
    if min(args.prefill, args.decode) < 1:
        parser.error("the report needs both --prefill and --decode")
    try:
        two_hosts.run_on_n1(["true"])
    except two_hosts.pytest.skip.Exception as obstacle:
        raise SystemExit(obstacle.msg) from None
    *_, slowest = SETTINGS
    rows = [
        row
        for setting in SETTINGS
        for row in measure(setting, args, args.plot if setting == slowest else None)
    ]
    print(*(table(rows, phase) for phase in PHASES), sep="\n\n", end="\n\n")
    print(summary(rows))


if __name__ == "__main__":
    main()
