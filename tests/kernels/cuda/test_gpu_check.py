"""gpu-check in the simulator: the conformance suite on each PTX, the other modes, and failures."""

import csv
import os
import re
import signal
import subprocess
from pathlib import Path
from subprocess import PIPE

import pytest
from support import launch, simulated
from support.launch import BUILD, ROOT, command_line, environment, run

GPU_CHECK = [simulated.WITH_GPUSIM, BUILD / "gpu-check"]
SMALL = "tp8/int8/decode1/out"
N_BUCKETS = 9
BRIEFLY = ["--runs", 1, "--working-set-mb", 1]


@pytest.mark.parametrize("arch", [80, 89, 90])
def test_every_op_conforms_through_every_kernel(tmp_path, arch):
    settings = {"GPUSIM_ARCH": arch, "GPUSIM_REPORT": tmp_path / "report"}
    done = run([*GPU_CHECK, "--conformance"], env=settings, timeout=800)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"sm_{arch}" in done.stderr
    assert re.search(r"conformance: \d\d+ passed, 0 failed", done.stdout)

    embedded = (BUILD / "kernels/cuda/kernels.fatbin").read_bytes()
    if arch == 90:
        embedded += (BUILD / "kernels/cuda/hopper.fatbin").read_bytes()
    kernels = {name.decode() for name in re.findall(rb"\.entry (\w+)", embedded)}
    ran = set(re.findall(r'"name":"(\w+)"', (tmp_path / "report").read_text()))
    # Gathers take several ranks.
    left = kernels - ran - {"gather_pack", "gather_push", "gather_unpack"}
    # An L40S has no room for the largest blocks, and runs smaller ones in their place.
    assert {name for name in left if arch != 89 or not re.match(r"linear_\d", name)} == set()


def test_the_table_has_a_row_for_a_workload_and_whether_it_met_its_target(tmp_path):
    flags = ["--speed", "--no-cublas", "--tsv", tmp_path / "rows", *BRIEFLY]
    done = run([*GPU_CHECK, *flags, "--filter", SMALL])
    assert done.returncode == 0, done.stderr
    assert re.search(rf"^{SMALL}( +[\d.]+%?){{4}} +- +(met|missed)$", done.stdout, re.M)
    (row,) = csv.DictReader((tmp_path / "rows").read_text().splitlines(), delimiter="\t")
    assert row["name"] == SMALL and float(row["us"]) > 0 and row["cublas_us"] == ""


STUB_CUBLAS = """
int cublasCreate_v2(void) { return 0; }
int cublasSetStream_v2(void) { return 0; }
int cublasSetWorkspace_v2(void) { return 0; }
int cublasGemmEx(void) { return 13; }
"""


def test_our_own_time_stands_when_cublas_fails(tmp_path):
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcublas.so.12"]
    subprocess.run(compiler, input=STUB_CUBLAS, text=True, check=True)
    (tmp_path / "libcublas.so.13").symlink_to("libcublas.so.12")
    command = [*GPU_CHECK, "--speed", *BRIEFLY, "--filter", SMALL]
    done = run(command, env={"LD_LIBRARY_PATH": tmp_path})
    row, failure, _ = done.stdout.splitlines()[2:]
    assert done.returncode == 1 and float(row.split()[1]) > 0
    assert failure == f"FAILED {SMALL}: cublasGemmEx failed with status 13"


def test_every_kind_of_workload_gives_the_cpus_result():
    names = [
        "tp1-small/bf16/decode1/",
        "tp1-small/int8/decode64/qkv",
        "tp1-qwen3moe/int4/decode1/down",
        "tp1-qwen3moe/nvfp4/decode1/down",
        "tp8/fp8-block/decode1/out",
        "tp8/int4-g128-zeros/decode1/out",
        "tp1-qwen3moe/f32/prefill",
        "tp8/fp8/decode1/attend",
        "tp8/bf16/prefill40/attend",
        "mimo/fp8/decode1/local",
        "mimo/bf16/prefill40/local",
        "gemma4/bf16/prefill40/global",
        "k64/f32/decode16",
        "k64v64/mixed/prefill40",
        "dit/f32",
        "dit/bf16/prefill160/self",
        "tp1-sample/f32/decode1/",
    ]
    flags = ["--real-sizes", "--prefill", 40, "--runs", 2, "--filter", ",".join(names)]
    done = run([*GPU_CHECK, *flags], timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("real-sizes: 29 passed, 0 failed\n")


def planted(folder, kernel, right, wrong):
    """A copy of gpu-check in whose PTX one kernel has another instruction."""
    path = folder / "gpu-check"
    path.write_bytes(simulated.plant_fault(BUILD / "gpu-check", kernel, re.escape(right), wrong))
    path.chmod(0o755)
    return [GPU_CHECK[0], path]


def test_a_wrong_kernel_fails_its_own_workloads_at_real_sizes(tmp_path):
    command = planted(tmp_path, "linear_prepare_bf16", b"cvt.rn.bf16x2", b"cvt.rz.bf16x2")
    names = "tp1-small/bf16/decode64/out,tp1-small/int8/decode64/out"
    done = run([*command, "--real-sizes", *BRIEFLY, "--filter", names])
    assert done.returncode == 1
    assert re.match(r"FAILED tp1-small/bf16/decode64/out: row 0 is \S+ of its length", done.stdout)
    assert done.stdout.endswith("real-sizes: 1 passed, 1 failed\n")


@pytest.mark.parametrize(
    "mode, names",
    [("--conformance", "/tokens=32/"), ("--speed", "small/int4/decode1/")],
)
def test_a_fault_on_the_gpu_cancels_no_other_case(mode, names):
    """The fault comes again in each new process, so several of the four cases may meet it."""
    command = [*GPU_CHECK, mode, "--no-cublas", *BRIEFLY, "--filter", names]
    done = run(command, env={"GPUSIM_FAULT": "kernel:5"})
    n_passed, n_failed = map(int, re.search(r"(\d+) passed, (\d+) failed\n$", done.stdout).groups())
    assert done.returncode == 1 and "CUDA_ERROR_ILLEGAL_ADDRESS" in done.stdout
    assert n_passed + n_failed == 4 and done.stdout.count("FAILED") == n_failed > 0


@pytest.mark.parametrize(
    "ending, message", [(signal.SIGSEGV, "Segmentation fault"), (None, "had not ended after 20 s")]
)
def test_a_crash_or_a_hang_cancels_no_other_case(ending, message):
    names = "tp1/bf16/prefill8192/attend,k64/f32/decode1/"
    flags = ["--speed", "--no-cublas", *BRIEFLY, "--prefill", 8192, "--filter", names]
    flags += ["--timeout", 200 if ending else 20]
    with subprocess.Popen(
        command_line([*GPU_CHECK, *flags]), env=environment(), stdout=PIPE, stderr=PIPE, text=True
    ) as parent:
        if ending:
            assert "Simulated" in parent.stderr.readline()
            child = int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text())
            launch.let_compute(child, 1)
            os.kill(child, ending)
        failure, other, summary = parent.communicate(timeout=launch.PATIENCE_S)[0].splitlines()[2:]
    assert failure.startswith("FAILED tp1/bf16/prefill8192/attend: ") and message in failure
    assert other.startswith("k64/f32/decode1/project ")
    assert (summary, parent.returncode) == ("speed: 1 passed, 1 failed", 1)


def sweep(command, folder):
    """The finished run, each variant's time, and the table's variants for the matrix."""
    flags = ["--sweep", "--table-out", folder / "table.inc", *BRIEFLY, "--filter", SMALL]
    done = run([*command, *flags])
    times = {name: float(us) for name, us in re.findall(r"(\w+/\d)=([\d.]+)", done.stdout)}
    (row,) = re.findall(r"DTYPE_INT8, +512, +4096, (.*)", (folder / "table.inc").read_text())
    return done, times, ["/".join(variant) for variant in re.findall(r"V\((\w+), (\d)\)", row)]


def test_the_sweep_writes_its_winner_into_a_table_that_builds(tmp_path):
    done, times, row = sweep(GPU_CHECK, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {"few/4", "32x8/3", "128x32/3", "wgmma16/1", "wgmma16/4"} <= set(times)
    plain, with_wgmma = row[0], row[N_BUCKETS]
    assert times[plain] == min(us for name, us in times.items() if "wgmma" not in name)
    assert times[with_wgmma] == min(times.values())
    assert ("FEATURE_WGMMA" in (tmp_path / "table.inc").read_text()) == ("wgmma" in with_wgmma)

    (tmp_path / "table.inc").rename(tmp_path / "tuning_tables.inc")
    compiler = ["cc", "-Werror", "-fsyntax-only", f"-I{ROOT}", f"-I{tmp_path}"]
    subprocess.run([*compiler, ROOT / "kernels/cuda/tuning.c"], check=True)


def test_the_sweep_gives_weights_that_run_as_stored_a_row_of_their_own(tmp_path):
    flags = ["--sweep", "--table-out", tmp_path / "table.inc", *BRIEFLY]
    done = run([*GPU_CHECK, *flags, "--filter", "tp8/mxfp4/decode1/out"])
    assert done.returncode == 0, done.stdout + done.stderr
    times = {name: float(us) for name, us in re.findall(r"(\w+/\d)=([\d.]+)", done.stdout)}
    assert {name.split("/")[0] for name in times} == {"few", "32x16", "128x16", "64x32"}
    table = (tmp_path / "table.inc").read_text()
    (winner,) = re.findall(r"DTYPE_FP4, +512, +4096, {V\((\w+), (\d)\)", table)
    assert times["/".join(winner)] == min(times.values())


@pytest.mark.parametrize("kernel", ["32x16", "wgmma16"])
def test_the_sweep_rejects_a_variant_whose_bits_differ(tmp_path, kernel):
    command = planted(tmp_path, f"linear_{kernel}_int8", b"fma.rn.f32", b"fma.rz.f32")
    done, times, row = sweep(command, tmp_path)
    assert done.returncode == 1
    rejected = re.search(r"rejected for other bits: (.*)", done.stdout)[1].split()
    assert {name.split("/")[0] for name in rejected} == {kernel}
    assert row[0] in times and not set(rejected) & {*times, row[0], row[N_BUCKETS]}
    assert kernel != "wgmma16" or "FEATURE_WGMMA" not in (tmp_path / "table.inc").read_text()


def sweep_a_chain(folder, **options):
    """The finished run, and the table's features."""
    flags = ["--sweep", "--table-out", folder / "table.inc", *BRIEFLY]
    done = run([*GPU_CHECK, *flags, "--filter", "chain/toy/int8/decode1"], **options)
    return done, re.search(r"\.features = (.*)},", (folder / "table.inc").read_text())[1]


def test_the_sweep_records_dependent_launch_if_it_is_faster(tmp_path):
    done, features = sweep_a_chain(tmp_path, env={"GPUSIM_REPORT": tmp_path / "report"})
    assert done.returncode == 0, done.stdout + done.stderr
    ordinary, dependent = re.search(r"ordinary=(\S+) dependent=(\S+)", done.stdout).groups()
    is_faster = float(dependent) < 0.99 * float(ordinary)
    assert features == ("FEATURE_DEPENDENT_LAUNCH" if is_faster else "0")
    assert (tmp_path / "report").read_text().count('"is_dependent":true') > 100


def test_the_sweep_leaves_out_dependent_launch_if_a_chain_fails(tmp_path):
    done, features = sweep_a_chain(tmp_path, env={"GPUSIM_FAULT": "kernel:100"})
    assert done.returncode == 1 and "FAILED chain/toy/int8/decode1" in done.stdout
    assert features == "0"


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--conformance", "--filter", "no-such"], '"no-such"'),
        (["--real-sizes", "--filter", "no-such"], '"no-such"'),
        (["--once", "--filter", "no-such,"], '"no-such,"'),
        (["--sweep"], "--table-out"),
        (["--gpu-kernels", "some"], '"some"'),
        (["--sweep", "--table-out", "/no/such/table.inc"], "/no/such"),
        (["--speed", "--tsv", "/no/such/rows"], "/no/such/rows"),
    ],
)
def test_bad_flags_are_refused(flags, cause):
    done = run([*GPU_CHECK, *flags])
    assert done.returncode == 2
    assert cause in done.stderr


def test_it_needs_only_the_c_library():
    dynamic = subprocess.check_output(["readelf", "-d", BUILD / "gpu-check"], text=True)
    needed = set(re.findall(r"NEEDED.*\[(\w+)\.so", dynamic)) - {"libasan", "libubsan"}
    assert needed <= {"libc", "libm", "libdl", "libpthread"}
