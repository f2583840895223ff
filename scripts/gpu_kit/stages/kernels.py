"""The time of each kernel, beside a device copy and cuBLAS."""

import csv

from gpu_kit import gpu_check
from gpu_kit.stage import Case, Stage

LIMIT_S = 150

TABLE = "kernels.tsv"
HEADLINES = (
    "tp1/bf16/decode1/gate_up",
    "tp1/bf16/decode128/down",
    "tp1/bf16/prefill2048/gate_up",
    "tp1/int8/prefill2048/gate_up",
    "tp1/fp8-block/decode1/gate_up",
    "tp1/fp8-block/prefill2048/gate_up",
    "tp1-gptoss/mxfp4/decode1/gate_up",
    "tp1/bf16/decode16/attend",
    "tp8/int8/decode1/out",
)


def record_headlines(case: Case) -> None:
    copy = gpu_check.copy_gb_s(case)
    case.stage.record({"copy_gb_s": copy}, f"copy {copy:,.0f} GB/s")
    if lack := next((line for line in case.lines() if "cuBLAS is left out" in line), None):
        case.stage.record({}, lack)
    for row in csv.DictReader((case.stage.folder / TABLE).read_text().splitlines(), delimiter="\t"):
        name = row.pop("name")
        if name in HEADLINES:
            figures = {key: float(value) for key, value in row.items() if value}
            headline = f"{name}: {figures['us']:.0f} us, {figures['of_copy']:.0%} of copy"
            if "cublas_us" in figures:
                headline += f", {figures['cublas_us'] / figures['us']:.0%} of cuBLAS"
            case.stage.record({name: figures}, headline)


def run(stage: Stage) -> None:
    with stage.case("kernels", alone=True) as case:
        flags = stage.size((), (*gpu_check.CHEAPEST, "--no-cublas"))
        gpu_check.run_mode(case, "--speed", "--tsv", TABLE, *flags)
    if gpu_check.tally(case):
        record_headlines(case)
