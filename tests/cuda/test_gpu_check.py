"""gpu-check in the simulator: the conformance suite on each PTX, and the table's plumbing."""

import re
import subprocess

import pytest
from support.launch import BUILD, ROOT, run

GPU_CHECK = [ROOT / "scripts/with-gpusim", BUILD / "gpu-check"]


@pytest.mark.parametrize("arch", [80, 90])
def test_every_op_conforms_through_every_kernel(tmp_path, arch):
    settings = {"GPUSIM_ARCH": arch, "GPUSIM_REPORT": tmp_path / "report"}
    done = run([*GPU_CHECK, "--conformance"], env=settings, timeout=800)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"sm_{arch}" in done.stderr
    assert re.search(r"conformance: \d\d+ passed, 0 failed", done.stdout)

    embedded = (BUILD / "kernels/cuda/kernels.fatbin").read_bytes()
    kernels = {name.decode() for name in re.findall(rb"\.entry (\w+)", embedded)}
    ran = set(re.findall(r'"name":"(\w+)"', (tmp_path / "report").read_text()))
    assert kernels - ran == {"gather_pack", "gather_unpack"}  # which take several ranks


def test_the_table_has_a_row_for_a_workload_and_its_verdict():
    flags = ["--speed", "--no-cublas", "--runs", 1, "--working-set-mb", 4]
    done = run([*GPU_CHECK, *flags, "--filter", "tp8/int8/decode1/out"])
    assert done.returncode == 0, done.stderr
    assert re.search(r"^tp8/int8/decode1/out( +[\d.]+%?){4} +- +(met|missed)$", done.stdout, re.M)


def test_a_filter_that_matches_nothing_is_refused():
    for mode in ["--conformance", "--speed", "--once"]:
        done = run([*GPU_CHECK, mode, "--filter", "no-such"])
        assert done.returncode == 2
        assert '"no-such"' in done.stderr


def test_it_needs_only_the_c_library():
    dynamic = subprocess.check_output(["readelf", "-d", BUILD / "gpu-check"], text=True)
    needed = set(re.findall(r"NEEDED.*\[(\w+)\.so", dynamic)) - {"libasan", "libubsan"}
    assert needed <= {"libc", "libm", "libdl", "libpthread"}
