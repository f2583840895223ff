"""What the assembler made of the kernels, for every chip that the build has machine code for."""

import re
import shutil
import subprocess

import pytest
from support.launch import BUILD

KERNELS = BUILD / "kernels/cuda"


@pytest.fixture(scope="module")
def assembled():
    """(kernel, chip, stack bytes, spilled bytes) for each kernel that ptxas compiled."""
    pattern = (
        r"entry function '(\w+)' for '(sm_\d+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    )
    found = re.findall(pattern, (KERNELS / "ptxas.txt").read_text(), re.DOTALL)
    if not found:
        pytest.skip("the build has no machine code")
    return found


def test_no_kernel_spills_or_uses_a_stack(assembled):
    assert [entry for entry in assembled if entry[2:] != ("0", "0")] == []


def wanted_instructions(kernel):
    if kernel.startswith("linear_prepare"):
        return [r"LDG\.E\.128"]
    if kernel.startswith("project"):
        return [r"LDGSTS\.E\.BYPASS(\.LTC128B)?\.128", r"LDS\.128"]
    if not kernel.startswith(("linear", "attend")):
        return []
    product = r"IMMA\.16832" if kernel.endswith(("int8", "int4")) else r"HMMA\.16816\.F32"
    return [product, r"LDGSTS\.E\.BYPASS(\.LTC128B)?\.128", r"LDSM\.16\.MT?88\.4"]


def test_products_use_tensor_cores_and_128_bit_loads(assembled):
    if not (shutil.which("cuobjdump") and shutil.which("nvdisasm")):
        pytest.skip("cuobjdump and nvdisasm are not on PATH")
    listing = subprocess.run(
        ["cuobjdump", "-sass", KERNELS / "kernels.fatbin"],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    checked = set()
    for chip, code in zip(*[iter(re.split(r"code for (sm_\d+)", listing)[1:])] * 2, strict=True):
        for kernel, body in zip(*[iter(re.split(r"Function : (\w+)", code)[1:])] * 2, strict=True):
            for instruction in wanted_instructions(kernel):
                assert re.search(instruction, body), f"{kernel} for {chip} lacks {instruction}"
            checked.add((kernel, chip))
    assert checked == {entry[:2] for entry in assembled}
