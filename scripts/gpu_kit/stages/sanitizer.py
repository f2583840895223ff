"""compute-sanitizer's memcheck and racecheck on some of the kernels."""

import re

from gpu_kit import gpu_check
from gpu_kit.errors import Skip, require
from gpu_kit.stage import Case, Stage

LIMIT_S = 120

# racecheck follows every access to shared memory, so it gets fewer and smaller workloads.
WORKLOADS = {
    "memcheck": "tp8/int8/,tp8/bf16/,tp8/fp8/,tp8/int4/decode1/,tp8-mixtral/int8/decode16/,"
    "tp8/fp8-block/decode1/,tp8/nvfp4/,tp8/int4-g128-zeros/decode64/,"
    "k64/fp8/decode1/,dit/bf16/prefill8192/cross",
    "racecheck": "tp8/int8/decode1/out,tp8/bf16/decode128/qkv,tp8/fp8/decode1/attend",
}
CLEAN = re.compile(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: .*\(0 errors")


def run(stage: Stage) -> None:
    sanitizer = stage.machine.cuda_tool("compute-sanitizer")
    if stage.machine.rehearse:
        raise Skip("compute-sanitizer needs a real GPU")

    def check(case: Case, workloads: str) -> None:
        tool = [sanitizer, "--tool", case.name]
        tool += ["--error-exitcode", "9", "--print-limit", "20"]
        status = gpu_check.attempt(case, ["--once", "--filter", workloads], under=tool)
        lines = case.lines()
        if any("Device not supported" in line for line in lines):
            raise Skip(f"compute-sanitizer cannot attach to this GPU: {case.cause()}")
        n_workloads = gpu_check.judge(case, status)
        summaries = [line for line in lines if "SUMMARY: " in line]
        is_clean = summaries and all(map(CLEAN.search, summaries))
        require(is_clean, f"gave no clean summary: {case.cause()}")
        headline = f"{case.name}: no error in {n_workloads} workloads"
        stage.record({f"{case.name}_workloads": n_workloads}, headline)

    stage.cases(check, WORKLOADS, at_once=2)
