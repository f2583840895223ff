"""llama.cpp and ik_llama.cpp, and the settings that are tried on each."""

import contextlib
import re
import socket
import statistics
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import servers
from rounds import RunFailed, run

from speed.models import Model
from speed.workloads import Rates, Workload, start_rate

# Flags of llama-bench. Repacking and huge pages cost start-up time, so ik_llama.cpp also runs bare.
IK_FAST = "-rtr 1 -thp 1"
Q8_CACHE = "-ctk q8_0 -ctv q8_0"
IK_EXTRAS = ["-fa 1", "-mqkv 1", "-ub 128", "-fa 0", Q8_CACHE]
IK_SETTINGS = [*(f"{IK_FAST} {extra}" for extra in IK_EXTRAS), "-fa 1"]
IK_EXPERT_SETTINGS = [f"{IK_FAST} -fa 1", f"{IK_FAST} -muge 1 -mqkv 1", "-fa 1", "-thp 1 -muge 1"]
MAINLINE_SETTINGS = ["-fa on", "-fa off"]

# The long workload takes minutes, so it has a shorter list.
IK_LONG_SETTINGS = [f"{IK_FAST} -fa 1", f"{IK_FAST} {Q8_CACHE}", f"-fa 1 {Q8_CACHE}"]
MAINLINE_LONG_SETTINGS = ["-fa on", f"-fa on {Q8_CACHE}"]

# Two processes compute: the client and a server with half the layers each, or two servers.
RPC_SETTINGS = ["one server", "two servers"]


def accepts(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((servers.HOST, port), timeout=1):
        return True
    return False


@dataclass(frozen=True)
class Peer:
    name: str
    folder: Path  # with llama-bench, llama-batched-bench and the RPC server

    @cached_property
    def is_ik(self) -> bool:
        return "--run-time-repack" in run([self.folder / "llama-bench", "--help"], with_log=True)

    def settings(self, model: Model, w: Workload, phase: str) -> list[str]:
        """Decoding from our fp8 cache is compared with a cache of the same size."""
        if w.ranks > 1:
            return RPC_SETTINGS
        if model.has_experts and self.is_ik:
            return IK_EXPERT_SETTINGS
        if not w.small_cache:
            return IK_SETTINGS if self.is_ik else MAINLINE_SETTINGS
        settings = IK_LONG_SETTINGS if self.is_ik else MAINLINE_LONG_SETTINGS
        return [setting for setting in settings if phase == "prefill" or Q8_CACHE in setting]

    def bench_command(self, model: Model, w: Workload, setting: str, repeats: int) -> list[object]:
        sizes = ["-p", w.prefill, "-n", w.decode, "-r", repeats, "-t", w.threads, "-o", "json"]
        return [self.folder / "llama-bench", "-m", model.gguf(w.bits), *sizes, *setting.split()]

    def measure(self, model: Model, w: Workload, setting: str) -> Rates:
        if w.only_starts:
            return self.measure_start(model, w, setting)
        if w.ranks > 1:
            return self.measure_rpc(model, w, setting)
        if w.depth:
            return self.measure_batched(model, w, setting)
        # ik_llama.cpp warms a prefill up with one token, as we do only for the large model.
        n_counted = w.repeats(model)
        n_runs = n_counted + (self.is_ik and w.prefill > 0 and not model.is_large)
        try:
            output = run(self.bench_command(model, w, setting, n_runs), cwd=model.work)
        except RunFailed as failure:
            # An RPC client of ik_llama.cpp aborts as it cleans up, with its result printed.
            output = failure.output
            if output.count('"samples_ts"') < len(w.phases):
                raise
        tests = re.findall(r'"samples_ts": \[(.*?)\]', output)
        counted = [samples.split(",")[-n_counted:] for samples in tests]
        medians = [statistics.median(map(float, samples)) for samples in counted]
        return dict(zip(w.phases, medians, strict=True))

    def measure_start(self, model: Model, w: Workload, setting: str) -> Rates:
        cold = "-w 0" if self.is_ik else "--no-warmup"
        command = self.bench_command(model, replace(w, prefill=0, decode=1), f"{setting} {cold}", 1)
        return start_rate(command, model)

    def measure_batched(self, model: Model, w: Workload, setting: str) -> Rates:
        """One run fills the cache, which is the prefill, and then decodes."""
        sizes = ["-npp", w.depth, "-ntg", w.decode, "-npl", w.seqs, "-t", w.threads]
        context = ["-c", w.seqs * -(-(w.depth + w.decode) // 256) * 256]
        # Here a switch takes no value, and -fa takes a word.
        flags = setting.replace("-fa 0", "-fa off").replace("-fa 1", "-fa on").split()
        command = [self.folder / "llama-batched-bench", "-m", model.gguf(w.bits), *sizes]
        command += [*context, *(flag for flag in flags if flag != "1")]
        output = run(command, with_log=True, cwd=model.work)
        row = re.search(rf"^\| *{w.depth} \|.*", output, re.MULTILINE)
        if not row:
            raise RunFailed(f"{command[0]} printed no result:\n{output[-2000:]}")
        cells = row[0].split("|")
        return {"prefill": float(cells[6]), "decode": float(cells[8])}

    def measure_rpc(self, model: Model, w: Workload, setting: str) -> Rates:
        """For one phase, since a client does not always survive a second test."""
        server = [str(next(self.folder.glob("*rpc-server"))), "-t", str(w.threads)]
        n_servers = 1 + RPC_SETTINGS.index(setting)
        with contextlib.ExitStack() as stack:
            ports = [
                stack.enter_context(servers.running(server, accepts)) for _ in range(n_servers)
            ]
            addresses = ",".join(f"{servers.HOST}:{port}" for port in ports)
            flags = f"-rpc {addresses} -ngl {model.n_layers // 2 if n_servers == 1 else 999}"
            flags += f" {IK_FAST}" if self.is_ik and n_servers == 1 else ""
            return self.measure(model, replace(w, ranks=1), flags)
