"""What the assembler made of the kernels, for every chip that the build has machine code for."""

import re
import shutil
import subprocess

import pytest
from support.launch import BUILD

KERNELS = BUILD / "kernels/cuda"
REPORTS = {"kernels.fatbin": "ptxas.txt", "hopper.fatbin": "hopper-ptxas.txt"}
INTEGERS = ("int8", "int4", "4bit")


@pytest.fixture(scope="module")
def report():
    return "".join((KERNELS / name).read_text() for name in REPORTS.values())


@pytest.fixture(scope="module")
def assembled(report):
    """(kernel, chip, stack bytes, spilled bytes, registers) for each kernel that ptxas compiled."""
    pattern = r"entry function '(\w+)' for '(sm_\w+)'.*?(\d+) bytes stack frame, "
    pattern += r"(\d+) bytes spill stores.*?Used (\d+) registers"
    found = re.findall(pattern, report, re.DOTALL)
    if not found:
        pytest.skip("the build has no machine code")
    return found


@pytest.fixture(scope="module")
def listings(assembled):
    """The machine code of each kernel and chip."""
    if not (shutil.which("cuobjdump") and shutil.which("nvdisasm")):
        pytest.skip("cuobjdump and nvdisasm are not on PATH")
    found = {}
    for name in REPORTS:
        listing = subprocess.check_output(["cuobjdump", "-sass", KERNELS / name], text=True)
        for chip, code in parts_after(r"code for (sm_\w+)", listing):
            found |= {
                (kernel, chip): body for kernel, body in parts_after(r"Function : (\w+)", code)
            }
    assert set(found) == {entry[:2] for entry in assembled}
    return found


@pytest.fixture(scope="module")
def wgmma_listings(listings):
    if not any(chip == "sm_90" for _, chip in listings):
        pytest.skip("the build has no machine code for sm_90")
    return {kernel: body for (kernel, chip), body in listings.items() if chip == "sm_90a"}


def parts_after(heading, text):
    return zip(*[iter(re.split(heading, text)[1:])] * 2, strict=True)


def test_no_kernel_spills_or_uses_a_stack(assembled):
    assert [entry for entry in assembled if entry[2:4] != ("0", "0")] == []


def wanted_instructions(kernel):
    if kernel.startswith("linear_prepare"):
        return [r"LDG\.E\.128"]
    if kernel.startswith("linear_wgmma"):
        product = r"IGMMA\.64x\d+x32" if kernel.endswith(("int8", "int4")) else r"HGMMA\.64x\d+x16"
        return [product, r"UBLKCP", r"LDGSTS\.E\.BYPASS(\.LTC128B)?\.128", r"LDS\.128"]
    if kernel.startswith("project"):
        return [r"LDGSTS\.E\.BYPASS(\.LTC128B)?\.128", r"LDS\.128"]
    if not kernel.startswith(("linear", "attend")) or kernel.startswith("attend_merge"):
        return []
    product = r"IMMA\.16832" if kernel.endswith(INTEGERS) else r"HMMA\.16816\.F32"
    return [product, r"LDGSTS\.E\.BYPASS(\.LTC128B)?\.128", r"LDSM\.16\.MT?88\.4"]


def test_products_use_tensor_cores_and_128_bit_loads(listings):
    for (kernel, chip), body in listings.items():
        for instruction in wanted_instructions(kernel):
            assert re.search(instruction, body), f"{kernel} for {chip} lacks {instruction}"


def test_from_hopper_on_every_kernel_awaits_the_one_before(listings):
    """ptxas may move a constant load above the wait. Sampling reads only the step with one."""
    for (kernel, chip), body in listings.items():
        if int(chip.strip("sm_a")) >= 90:
            assert "ACQBULK" in body and "PREEXIT" in body, f"{kernel} for {chip}"
            assert kernel == "sample_offer" or not re.search(r"LDG\S*\.CONSTANT", body), kernel


@pytest.mark.usefixtures("assembled")
def test_ptxas_neither_serialises_wgmma_nor_ignores_setmaxnreg(report):
    assert re.findall(r".*(?:Performance Loss|serialized|setmaxnreg|is injected).*", report) == []


def test_a_block_has_the_registers_that_its_warpgroups_divide(assembled, wgmma_listings):
    """With fewer, the warpgroups that take registers would wait for ever."""
    registers = {entry[0]: int(entry[4]) for entry in assembled if entry[1] == "sm_90a"}
    dividing = [kernel for kernel, body in wgmma_listings.items() if "USETMAXREG" in body]
    assert {"linear_wgmma192_bf16", "linear_wgmma128_int8"} <= set(dividing)
    for kernel in dividing:
        body = wgmma_listings[kernel]
        (given,) = re.findall(r"USETMAXREG\.DEALLOC\S* (0x\w+)", body)
        (taken,) = re.findall(r"USETMAXREG\.TRY_ALLOC\S* \w+, (0x\w+)", body)
        assert int(given, 16) + 2 * int(taken, 16) <= 3 * registers[kernel], kernel


def instructions_of(body):
    return [(int(at, 16), text) for at, text in re.findall(r"/\*(\w{4,5})\*/ +(.*?) ?;", body)]


def slab_loops(body):
    """The instructions of each innermost loop that reads a slab of the input."""
    code = instructions_of(body)
    jumps = [(re.search(r"BRA.* (0x\w+)$", text), at) for at, text in code]
    ends = {(int(jump[1], 16), at) for jump, at in jumps if jump and int(jump[1], 16) < at}
    reads = [at for at, text in code if "LDSM" in text]
    loops = {
        min((loop for loop in ends if loop[0] <= at <= loop[1]), key=lambda e: e[1] - e[0])
        for at in reads
    }
    return [[text for at, text in code if begin <= at <= end] for begin, end in sorted(loops)]


# At its memory's full speed, an H100 can issue 276 instructions for each 1,000 bytes. The limits
# are for a kernel's shortest and longest loops, for each 1,000 bytes of codes. Of two loops, the
# longer takes the slabs that unrolling leaves over. The longest of stored_4bit serves several
# tokens, and has a scale and a zero point for every 16 columns.
@pytest.mark.parametrize(
    "name, slab_bytes, n_loops, shortest, longest",
    [
        ("int8", 1024, 2, 28, 48),
        ("int4", 512, 2, 78, 120),
        ("stored_fp8", 512, 2, 120, 205),
        ("stored_int8", 1024, 4, 48, 84),
        ("stored_4bit", 512, 12, 150, 330),
    ],
)
def test_decoding_takes_few_instructions_a_byte(
    listings, name, slab_bytes, n_loops, shortest, longest
):
    if (f"linear_few_{name}", "sm_90") not in listings:
        pytest.skip("the build has no machine code for sm_90")
    loops = slab_loops(listings[f"linear_few_{name}", "sm_90"])
    costs = sorted(1000 * len(loop) / slab_bytes / sum("LDSM" in t for t in loop) for loop in loops)
    print(f"linear_few_{name}: {[round(cost) for cost in costs]}")
    assert len(costs) == n_loops and costs[0] <= shortest and costs[-1] <= longest


def test_a_token_decodes_every_published_4_bit_format_within_what_memory_allows(listings):
    """A lone token's loops have two sums for each step, where the others have four. Only e2m1 looks
    its codes up, and no published integer format has steps of 16."""
    if ("linear_few_stored_4bit", "sm_90") not in listings:
        pytest.skip("the build has no machine code for sm_90")
    costs = {}
    for loop in slab_loops(listings["linear_few_stored_4bit", "sm_90"]):
        n_shuffles, n_sums, n_lookups = (
            sum(name in text for text in loop) for name in ("SHFL", "FFMA", "PRMT")
        )
        if n_sums == n_shuffles:
            costs["e2m1" if n_lookups >= 16 else "int4", 128 // n_shuffles] = 1000 * len(loop) / 512
    print(costs)
    limits = {("int4", 64): 150, ("int4", 32): 180, ("e2m1", 32): 165, ("e2m1", 16): 220}
    assert {key: costs[key] for key in limits if costs[key] > limits[key]} == {}


def innermost_product_loop(body):
    """The instructions of the shortest loop that holds all of a kernel's wgmma."""
    code = instructions_of(body)
    products = [at for at, text in code if "GMMA" in text]
    jumps = [(re.search(r"BRA.* (0x\w+)$", text), at) for at, text in code if at > products[-1]]
    loops = [(int(jump[1], 16), at) for jump, at in jumps if jump]
    begin, end = next(loop for loop in loops if loop[0] < products[0])
    return [text for at, text in code if begin <= at <= end]


# A 16-bit stage keeps a warp's tensor core busy for 384 cycles. An integer group has 64 sums, each
# of which takes three instructions to scale.
@pytest.mark.parametrize("name, limit", [("192_bf16", 80), ("128_int8", 260), ("128_int4", 290)])
def test_the_main_loops_are_short(wgmma_listings, name, limit):
    loop = innermost_product_loop(wgmma_listings[f"linear_wgmma{name}"])
    print(f"linear_wgmma{name}: {len(loop)} instructions")
    assert sum("GMMA" in text for text in loop) == 4 and len(loop) <= limit


def test_16_bit_products_stay_in_flight_from_stage_to_stage(wgmma_listings):
    for kernel, body in wgmma_listings.items():
        if kernel.endswith("f16"):
            waits = [text for text in innermost_product_loop(body) if "WARPGROUP.DEPBAR" in text]
            assert {text.split()[-1] for text in waits} == {"0x1"}, kernel
