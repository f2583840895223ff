"""Nsight Compute's counters for the main kernels, with the clocks left alone."""

import csv
import re

from gpu_kit import gpu_check
from gpu_kit.errors import Skip, require
from gpu_kit.stage import Case, Stage

LIMIT_S = 120

WORKLOADS = (
    "tp1/bf16/decode1/qkv",
    "tp1/bf16/decode128/down",
    "tp1/bf16/prefill2048/gate_up",
    "tp1/int8/prefill2048/gate_up",
    "tp1/mxfp4/decode1/gate_up",
    "tp1/fp8/decode16/attend",
)
SECTIONS = (
    "SpeedOfLight",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "SchedulerStats",
    "WarpStateStats",
    "LaunchStats",
    "Occupancy",
)
METRICS = {
    "ns": "gpu__time_duration.sum",
    "dram_read_bytes": "dram__bytes_read.sum",
    "dram_written_bytes": "dram__bytes_write.sum",
    "sm_percent": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
}
NO_COUNTERS = re.compile("ERR_NVGPUCTRPERM|Failed to initialize the profiler|is not supported on")
PROFILE = "profile.ncu-rep"


def profile(case: Case, ncu: str) -> None:
    tool = [ncu, "--clock-control", "none", "--export", PROFILE]
    tool += ["--kernel-name", "regex:^(linear|attend)", "--metrics", ",".join(METRICS.values())]
    tool += [word for section in SECTIONS for word in ("--section", section)]
    status = gpu_check.attempt(case, ["--once", "--filter", ",".join(WORKLOADS)], under=tool)
    if refusal := next(filter(NO_COUNTERS.search, case.lines()), None):
        raise Skip(f"ncu cannot read this GPU's counters: {refusal}")
    gpu_check.judge(case, status)


def record_counters(case: Case, ncu: str) -> None:
    text = case.run([ncu, "--import", PROFILE, "--page", "raw", "--csv", "--print-units=base"], {})
    # The row after the names holds the units, and has no id.
    table = csv.DictReader(line for line in text.splitlines() if line.startswith('"'))
    rows = [row for row in table if row["ID"]]
    require(rows, "ncu profiled no kernel")
    for row in rows:
        name = f"{row['ID']} {row['Kernel Name']}"
        figures = {key: float(row[metric].replace(",", "")) for key, metric in METRICS.items()}
        read, written = figures["dram_read_bytes"] / 1e6, figures["dram_written_bytes"] / 1e6
        headline = f"{name}: {figures['ns'] / 1000:.0f} us, {read:.0f} + {written:.0f} MB of DRAM"
        case.stage.record({name: figures}, headline)


def run(stage: Stage) -> None:
    ncu = stage.machine.cuda_tool("ncu")
    if stage.machine.rehearse:
        raise Skip("ncu needs a real GPU")
    with stage.case("profile", alone=True) as case:
        profile(case, ncu)
    if (stage.folder / PROFILE).exists() or not stage.failures:
        with stage.case("details") as case:
            case.run([ncu, "--import", PROFILE, "--page", "details", "--print-details=all"], {})
        with stage.case("counters") as case:
            record_counters(case, ncu)
