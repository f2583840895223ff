"""The conformance test on emulated x86 processors that lack some of the instruction sets."""

import platform
import re
import shutil

import pytest
from support import launch

EMULATOR = "qemu-x86_64"
AVX512 = {"avx512-bw", "avx512", "avx512-bf16"}


@pytest.mark.parametrize(("cpu", "lacking"), [("Haswell", AVX512), ("Nehalem", AVX512 | {"avx2"})])
def test_each_instruction_set_that_the_processor_lacks_is_a_skip(cpu, lacking):
    if platform.machine() != "x86_64":
        pytest.skip("this host is not x86-64")
    if not shutil.which(EMULATOR):
        pytest.skip(f"needs {EMULATOR}; run scripts/setup cross")
    command = [EMULATOR, "-cpu", cpu, launch.BUILD / "tests" / "kernels_test_conformance"]
    done = launch.run(command, env={"TRELLIS_CASES": "linear/bf16/tokens=6/"})
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"^SKIPPED\t(\S+)\t", done.stdout, re.MULTILINE)) == lacking
