"""What is timed, and how trellis-dist runs it."""

import itertools
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from rounds import run

from speed.models import Model

# Tokens a second under "prefill" and "decode", and starts a second under "start".
Rates = dict[str, float]

LIMITS = ("bandwidth", "arithmetic")


@dataclass(frozen=True)
class Workload:
    bits: int = 8
    threads: int = 1
    prefill: int = 512
    decode: int = 32
    seqs: int = 1
    depth: int = 0  # where decoding starts
    small_cache: bool = False  # fp8, or the peers' q8_0
    ranks: int = 1
    avx2: bool = False
    only_starts: bool = False

    @property
    def phases(self) -> list[str]:
        if self.only_starts:
            return ["start"]
        return [phase for phase in ("prefill", "decode") if getattr(self, phase)]

    def only(self, phase: str) -> "Workload":
        """Without the other phase, unless that is what fills a peer's cache."""
        if self.depth or self.only_starts:
            return self
        return replace(self, decode=0) if phase == "prefill" else replace(self, prefill=0)

    def repeats(self, model: Model) -> int:
        return 1 if self.prefill > 512 else model.repeats


def seconds_of(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def start_rate(command: list[object], model: Model) -> Rates:
    """Of the second of two runs, since the system may have dropped the file from its cache."""
    run(command, cwd=model.work)
    return {"start": 1 / seconds_of(lambda: run(command, cwd=model.work))}


def bench_command(model: Model, w: Workload, repeats: int) -> list[object]:
    launcher = ["mpirun", "-np", w.ranks] if w.ranks > 1 else []
    flags: list[object] = ["--device", "cpu", "--threads", w.threads, "--repeats", repeats]
    flags += ["--prefill", w.prefill, "--decode", w.decode, "--seqs", w.seqs, "--depth", w.depth]
    flags += ["--warm-up", 1] if model.is_large else []
    flags += ["--kv-cache-dtype", "fp8"] if w.small_cache else []
    flags += ["--cpu-isa", "avx2"] if w.avx2 else []
    return [*launcher, model.binary, "bench", *model.source(w.bits), *flags, "--json"]


def measure(model: Model, w: Workload) -> Rates:
    """Besides the rates, gives each phase's share of the limits that this same run measured."""
    if w.only_starts:
        command = [model.binary, "generate", model.pack(w.bits), "--prompt", "Hello"]
        flags = ["--max-tokens", 1, "--device", "cpu", "--threads", w.threads]
        return start_rate([*command, *flags], model)
    # As for the peers, filling the cache is then the prefill.
    asked = replace(w, prefill=0) if w.depth else w
    result = json.loads(run([*bench_command(model, asked, w.repeats(model)), "--profile"]))
    rates = {phase: result[f"{phase}_tok_s"] or result["fill_tok_s"] for phase in w.phases}
    for phase, limit in itertools.product(w.phases, LIMITS):
        rates[f"{phase} {limit}"] = result["profile"][phase][f"{limit}_share"]
    return rates
