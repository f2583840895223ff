"""What a stage works with: its cases, their commands and logs, and its entry in the report."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from gpu_kit import processes
from gpu_kit.errors import Failure, Skip, require
from gpu_kit.machine import Machine
from gpu_kit.report import Json, Report

T = TypeVar("T")
R = TypeVar("R")
Process = subprocess.Popen[bytes]

NAMES_A_CAUSE = re.compile(r"gpusim: |FAILED|[Ee]rror: |Signal: |==ERROR==|^=+ (Invalid|Warning)")


class Stage:
    def __init__(
        self, name: str, limit_s: float, machine: Machine, report: Report, scratch: Path
    ) -> None:
        self.limit_s, self.machine, self.report = limit_s, machine, report
        self.scratch = scratch  # removed when the stage ends
        self.folder = report.out / name  # kept
        self.entry = report.entry(name)
        self.lock = threading.RLock()
        self.failures: list[str] = []
        self.open_cases: list[str] = []
        self.skip_reason = ""
        self.start_s = time.monotonic()

    def size(self, real: T, rehearsal: T) -> T:
        return rehearsal if self.machine.rehearse else real

    def record(self, figures: Json, headline: str = "") -> None:
        with self.lock:
            self.entry["figures"] |= figures
            self.entry["headlines"] += [headline] if headline else []
            self.publish()

    def publish(self, finished: bool = False) -> None:
        with self.lock:
            reasons = self.failures + ([] if finished else ["the stage has not finished"])
            self.entry.update(
                status="failed" if reasons else "skipped" if self.skip_reason else "passed",
                seconds=round(time.monotonic() - self.start_s, 1),
                reason="; ".join(reasons) or self.skip_reason,
            )
            self.report.save()

    def fail(self, lead: str, error: Exception) -> None:
        text = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
        with self.lock:
            if not isinstance(error, Failure):
                traceback.print_exception(error)
            self.failures.append(lead + text)
            self.publish()

    def perform(self, body: Callable[["Stage"], None]) -> None:
        try:
            self.folder.mkdir()
            self.publish()
            body(self)
        except Skip as skip:
            self.skip_reason = str(skip)
        except Exception as error:
            self.fail("", error)

    @contextlib.contextmanager
    def case(self, name: str, alone: bool = False) -> Iterator["Case"]:
        """A failure in the block fails the stage, which goes on after the block. Unless the case
        is alone, a command gets half of the stage's time, so that a hang leaves some for others."""
        self.open_cases.append(name)
        try:
            yield Case(self, name, None if alone else self.limit_s / 2)
        except Skip:
            raise
        except Exception as error:
            self.fail("" if alone else f"{name}: ", error)
        finally:
            with self.lock:
                self.open_cases.remove(name)

    def cases(
        self, check: Callable[["Case", T], R], inputs: Mapping[str, T], at_once: int = 1
    ) -> dict[str, R]:
        """Runs a case for each input, and returns the results of those that did not fail."""
        results: dict[str, R] = {}

        def run_one(name: str) -> None:
            with self.case(name) as case:
                results[name] = check(case, inputs[name])

        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(run_one, inputs))
        return {name: results[name] for name in inputs if name in results}

    def require_alike(self, results: dict[str, R], compare: Callable[[R, R], None]) -> int:
        """Compares each result with the first, and returns how many of the others match it."""
        n_alike, names = 0, list(results)
        for name in names[1:]:
            with self.case(f"{name} against {names[0]}"):
                compare(results[name], results[names[0]])
                n_alike += 1
        return n_alike


class Case:
    """Runs one command, in the stage's folder. NAME.log gets the command line and its standard
    error, and NAME.out its standard output."""

    def __init__(self, stage: Stage, name: str, limit_s: float | None) -> None:
        self.stage, self.name, self.limit_s = stage, name, limit_s
        self.log, self.out = stage.folder / f"{name}.log", stage.folder / f"{name}.out"

    def start(self, command: Sequence[object], variables: Mapping[str, str]) -> Process:
        words = [str(word) for word in command]
        settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        self.log.write_bytes(os.fsencode(" ".join(["$", *settings, shlex.join(words)]) + "\n"))
        # Two mpiruns that start at once in one TMPDIR race to make their session folder.
        temporary = tempfile.mkdtemp(prefix="", dir=self.stage.scratch)
        with self.stage.lock, self.log.open("ab") as log, self.out.open("wb") as out:
            return subprocess.Popen(
                words,
                cwd=self.stage.folder,
                env={**os.environ, "TMPDIR": temporary, **variables},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
                start_new_session=True,
            )

    def wait(self, process: Process, limit_s: float | None = None) -> int:
        limit_s = limit_s or self.limit_s
        try:
            return process.wait(limit_s)
        except subprocess.TimeoutExpired:
            processes.kill([process.pid, *processes.descendants(process.pid)])
            raise Failure(f"did not end in {limit_s:g} s: {self.cause()}") from None

    def wait_until(self, is_ready: Callable[[], object], process: Process, what: str) -> None:
        while not is_ready():
            require(process.poll() is None, f"ended before {what}: {self.cause()}")
            time.sleep(0.02)

    def check(self, status: int) -> None:
        if status < 0:
            raise Failure(f"was killed by {signal.Signals(-status).name}: {self.cause()}")
        require(status == 0, f"exited with {status}: {self.cause()}")

    def run(self, command: Sequence[object], variables: Mapping[str, str]) -> str:
        """Returns the standard output of a command that succeeds."""
        self.check(self.wait(self.start(command, variables)))
        return self.output()

    def output(self) -> str:
        return self.out.read_text(errors="replace")

    def lines(self) -> list[str]:
        """All that the command wrote."""
        logged = self.log.read_text(errors="replace").splitlines()[1:]
        return [line.strip() for line in self.output().splitlines() + logged if line.strip(" -")]

    def cause(self) -> str:
        lines = self.lines() or ["it wrote nothing"]
        line = next(filter(NAMES_A_CAUSE.search, lines), lines[-1])
        return f"{line[:300]} (see {self.stage.folder.name}/{self.name}.*)"
