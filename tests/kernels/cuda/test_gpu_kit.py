"""The GPU kit, on simulated GPUs, in a root that has only glibc and a shell."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import bare_root, families, launch, product, quantized, real_hub, simulated

sys.path.insert(0, str(launch.ROOT / "scripts"))
from gpu_kit.stages import kernels, ncu, same_bits, sanitizer  # noqa: E402

KIT = "my kit/gpu-kit"
NEED_TOOLS = {"transformers", "pytorch", "sanitizer", "ncu"}
NEED_NOTHING = {"conformance", "real-sizes", "same-bits", "nccl", "kernels"}
NEED_NOTHING |= {"checkpoints", "bench", "serve", "dit", "sweep", "features"}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    if not shutil.which("patchelf"):
        pytest.skip("needs patchelf; run scripts/setup kit")
    path = tmp_path_factory.mktemp("archive") / "the kit.tar.xz"
    done = launch.run([launch.ROOT / "scripts/gpu-kit", path], timeout=600)
    assert done.returncode == 0, done.stderr
    return path


@pytest.fixture(scope="module")
def pristine_root(archive, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    bare_root.make(root)
    (root / KIT).parent.mkdir()
    subprocess.run(["tar", "-C", (root / KIT).parent, "-xf", archive], check=True)
    assert os.listdir((root / KIT).parent) == ["gpu-kit"]
    return root


@pytest.fixture
def root(pristine_root, tmp_path):
    """Its files are hard links, so a test must replace one, and not write to it."""
    return Path(shutil.copytree(pristine_root, tmp_path / "root", copy_function=os.link))


def replace_program(path, content):
    path.unlink(missing_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)


def precede_product(root, script):
    """Has the shell run `script` before each start of trellis-dist."""
    program = root / KIT / "bin/trellis-dist"
    program.rename(program.with_name("real"))
    replace_program(program, f'#!/bin/sh\n{script}\nexec "${{0%/*}}/real" "$@"\n'.encode())


def read_stages(out):
    return {s["name"]: s for s in json.loads((out / "report.json").read_text())["stages"]}


def with_status(stages, status):
    return {name for name, stage in stages.items() if stage["status"] == status}


def rehearse(root, words="", exit_code=0):
    done = bare_root.run(root, f"'/{KIT}/run' --rehearse 'my results' {words}")
    assert done.returncode == exit_code, done.stdout + done.stderr
    assert not os.listdir(root / "tmp")
    return done, read_stages(root / "my results")


def test_the_archive_is_under_30_mib(archive):
    assert archive.stat().st_size < 30 << 20


def test_the_kits_program_follows_a_grammar(root):
    if not (launch.BUILD / "private-lib/libllguidance.so").exists():
        pytest.skip("needs llguidance; run scripts/setup")
    words = """generate builtin --device cpu --prompt x --structured-outputs '{"regex":"ab"}'"""
    done = bare_root.run(root, f"'/{KIT}/bin/trellis-dist' {words}")
    assert done.stdout.strip() == "ab", done.stderr
    assert "MIT License" in (root / KIT / "share/llguidance-LICENSE").read_text()


def test_a_rehearsal_passes_and_reports(root):
    done, stages = rehearse(root)
    assert with_status(stages, "passed") == NEED_NOTHING
    assert with_status(stages, "skipped") == NEED_TOOLS
    assert "torch" in stages["pytorch"]["reason"] and "PATH" in stages["ncu"]["reason"]
    for name, stage in stages.items():
        assert re.search(rf"^{name} +{stage['status']} ", done.stdout, re.MULTILINE)

    report = json.loads((root / "my results/report.json").read_text())
    assert (report["version"], report["card"], report["gpus"]) == (1, "Simulated H100", 2)
    assert report["rehearsal"] and report["driver"].startswith("CUDA 1")
    assert stages["nccl"]["figures"]["runs_alike"] == 6
    assert stages["same-bits"]["figures"]["runs_alike"] == 14
    n_checkpoints = len(families.NAMES) + len(quantized.NAMES)
    assert stages["checkpoints"]["figures"] == {"checkpoints": n_checkpoints, "runs_alike": 2}
    features = stages["features"]["figures"]
    assert features["runs_alike"] == 8 and features["all_decode1_tok_s"] > 0
    assert (features["mixtures_alike"], features["dits_alike"]) == (2, 1)
    assert features["took_part"] == ["dependent launch", "peer stores", "wgmma"]
    recorded = re.findall(r"FEATURE_(\w+)", (root / "my results/sweep/table.inc").read_text())
    assert sorted(name.lower().replace("_", " ") for name in recorded) == features["proven"]
    for name in ("decode1", "sampled_decode3", "int8_prefill", "tp2_decode1"):
        assert stages["bench"]["figures"][f"{name}_tok_s"] > 0
    assert sum(path.stat().st_size for path in (root / "my results").rglob("*")) < 1 << 20

    options = {"device": "cuda", "runner": simulated.run}
    logits = product.generate("builtin", same_bits.BUILTIN_PROMPT, **options)["logits"]
    digest = hashlib.sha256(logits.tobytes()).hexdigest()
    assert stages["same-bits"]["figures"]["builtin_logits_sha256"] == digest


# It leaves a process in a session of its own, whose parent is gone.
HANG = """
"${0%/*}/../libexec/python3" -ISc 'import os, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        open(os.environ["ORPHAN"], "w").write(str(os.getpid()))
    else:
        os._exit(0)
time.sleep(1000)'
"""


def test_a_wrong_kernel_a_hang_and_a_crash_fail_only_their_own_stages(root):
    check = root / KIT / "bin/gpu-check"
    subtracting = simulated.plant_fault(check, "norm_runs", rb"add((\.rn)?\.f32)", rb"sub\1")
    replace_program(check, subtracting)
    # The crash comes after the hang, and only if what hung is gone by then.
    crash = "read -r pid </orphan; kill -0 $pid 2>/dev/null || kill -SEGV $$"
    precede_product(
        root, f"case $1 in serve) export ORPHAN=/orphan; {HANG};; denoise) {crash}; esac"
    )
    words = "--time-limit 45 conformance real-sizes serve kernels dit sweep"
    _, stages = rehearse(root, words, exit_code=1)
    assert with_status(stages, "failed") == {"conformance", "serve", "dit"}
    assert with_status(stages, "passed") == {"real-sizes", "kernels", "sweep"}
    product.assert_names(stages["conformance"]["reason"], "cases failed", "FAILED", "norm")
    product.assert_names(stages["serve"]["reason"], "time limit of 45 s")
    product.assert_names(stages["dit"]["reason"], "one-rank: was killed by SIGSEGV")


def test_bits_that_depend_on_the_layout_fail_their_cases_alone(root):
    note_folder = '[ "$OMPI_COMM_WORLD_RANK" != 0 ] || echo "$TMPDIR" >>/folders'
    spoil = '[ "$OMPI_COMM_WORLD_SIZE" != 4 ] || set -- "$@" --kv-cache-dtype fp8'
    precede_product(root, f"{note_folder}\n{spoil}")
    _, stages = rehearse(root, "nccl", exit_code=1)
    blamed = re.findall(r"(\S+) against one-rank: \d+ of \d+ rows differ", stages["nccl"]["reason"])
    assert blamed == ["tp2pp2-graphs", "tp2pp2-eager"]
    assert stages["nccl"]["figures"]["runs_alike"] == 4

    folders = (root / "folders").read_text().splitlines()
    assert len(set(folders)) == len(folders) == 7, "each launcher needs its own temporary folder"


def test_a_signal_ends_what_the_stage_started_and_nothing_else(root, tmp_path):
    precede_product(root, f'[ "$1" != serve ] || {{ {HANG} }}')
    orphan, out = tmp_path / "orphan", tmp_path / "out"
    # The runner takes the shell's place, and so has a child that is not its own.
    script = 'sleep 600 >/dev/null 2>&1 & echo $!; exec "$0" --rehearse "$1" serve dit'
    command = ["sh", "-c", script, root / KIT / "run", out]
    env = launch.environment({"ORPHAN": orphan, "TMPDIR": root / "tmp"})
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as runner:
        bystander = int(runner.stdout.readline())
        while not (orphan.exists() and orphan.read_text()):
            assert runner.poll() is None
            time.sleep(0.05)
        second = launch.run([root / KIT / "run", "--rehearse", out, "ncu"])
        runner.send_signal(signal.SIGTERM)
        runner.communicate(timeout=60)
    bystander_state = Path(f"/proc/{bystander}/stat").read_text().split()[2]
    os.kill(bystander, signal.SIGKILL)
    assert bystander_state == "S" and not Path("/proc", orphan.read_text()).exists()
    assert second.returncode == 2 and "another run" in second.stderr
    assert runner.returncode == 130 and not os.listdir(root / "tmp")
    stages = read_stages(out)
    assert with_status(stages, "failed") == {"serve", "dit"}
    assert "signal" in stages["serve"]["reason"] and "before this stage" in stages["dit"]["reason"]


def test_a_second_run_keeps_the_earlier_results(root):
    released = launch.ROOT / "tests/fixtures/gpu-kit-report-v1"
    shutil.copytree(released, root / "my results")
    _, first = rehearse(root, "real-sizes")
    done, second = rehearse(root, "ncu")
    assert list(second) == ["ncu"] and "earlier-2" in done.stderr
    assert read_stages(root / "my results/earlier-1") == read_stages(released)
    assert read_stages(root / "my results/earlier-2") == first
    assert first["real-sizes"].keys() >= read_stages(released)["real-sizes"].keys()
    assert "1 passed" in (root / "my results/earlier-2/real-sizes/real-sizes.out").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--rehearse out bench bnech", "'bnech' is no stage"),
        ("--rehearse bench", "name a folder"),
        ("--rehearse --time-limit 0 out", "--time-limit is 0"),
        ("--rehearse /bin/sh", "cannot use /bin/sh"),
        ("--rehearse /mine", "/mine/report.json is not from this kit"),
        ("out", "no usable GPU: libcuda.so.1"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(root, words, cause):
    (root / "mine").mkdir()
    (root / "mine/report.json").write_text("{}")
    before = set(root.rglob("*"))
    done = bare_root.run(root, f"'/{KIT}/run' {words}")
    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr
    assert set(root.rglob("*")) == before and (root / "mine/report.json").read_text() == "{}"


PASSED = "echo 'once: 3 passed, 0 failed'"
COUNTERS = f"""echo '"ID","Kernel Name","{'","'.join(ncu.METRICS.values())}"
"","","ns","byte","byte","%"
"0","linear_few_bf16","21,000","50000000","0","9.5"'"""


@pytest.mark.parametrize(
    ("stage", "script", "status", "text"),
    [
        ("sanitizer", f"{PASSED}; echo '== ERROR SUMMARY: 0 errors'", "passed", "in 3 workloads"),
        ("sanitizer", PASSED, "failed", "no clean summary"),
        ("sanitizer", f"echo '== Invalid __global__ read'; {PASSED}; exit 9", "failed", "Invalid"),
        ("sanitizer", "echo '== Error: Device not supported.'; exit 9", "skipped", "attach"),
        ("ncu", f"{PASSED}; {COUNTERS}", "passed", "linear_few_bf16: 21 us, 50 + 0 MB"),
        ("ncu", PASSED, "failed", "profiled no kernel"),
        ("ncu", "echo '==ERROR== ERR_NVGPUCTRPERM'; exit 1", "skipped", "ERR_NVGPUCTRPERM"),
    ],
)
def test_the_verdicts_of_nvidias_tools_are_read(root, stage, script, status, text):
    """The tools need a real GPU, so scripts stand in for them."""
    for tool in ("compute-sanitizer", "ncu"):
        replace_program(root / "bin" / tool, f"#!/bin/sh\n{script}\n".encode())
    done = bare_root.run(
        root, f"PATH=/bin LD_LIBRARY_PATH='/{KIT}/gpusim' '/{KIT}/run' out {stage}"
    )
    assert read_stages(root / "out")[stage]["status"] == status and text in done.stdout


def test_every_workload_that_a_stage_names_exists():
    """The rehearsal leaves them out. Without memory, each fails at once under its name."""
    wanted = [
        *ncu.WORKLOADS,
        *kernels.HEADLINES,
        *",".join(sanitizer.WORKLOADS.values()).split(","),
    ]
    command = [launch.BUILD / "gpu-check", "--once", "--filter", ",".join(wanted)]
    done = simulated.run(command, env={"GPUSIM_MEMORY_MB": 1})
    product.assert_names(done.stdout, *wanted)


def test_two_ranks_continue_a_prompt_with_a_trained_model(root):
    """Each expected token leads by far more than int8 and fp8 can move a logit."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    real_hub.require(name)
    program = [root / KIT / "bin/trellis-dist"]
    product.run("pack", name, root / "smol", program=program, env=real_hub.ONLINE, timeout=600)

    def generate(device, n_tokens):
        script = f"""PATH='/{KIT}/bin' LD_LIBRARY_PATH='/{KIT}/gpusim' \\
            mpirun -np 2 trellis-dist generate /smol --kv-cache-dtype fp8 --device {device} \\
            --prompt '1, 2, 3, 4,' --max-tokens {n_tokens} --temperature 0 --json"""
        done = bare_root.run(root, script)
        assert done.returncode == 0 and "gpusim: " not in done.stderr, done.stderr
        assert "int8 weights, fp8 KV cache" in done.stderr
        found = json.loads(done.stdout)
        return found["text"], [rank["device"] for rank in found["ranks"]]

    text, devices = generate("cpu", 8)
    assert text.startswith(" 5, 6") and len(devices) == 2
    assert ("portable" in devices[0]) == ("avx2" not in Path("/proc/cpuinfo").read_text())
    text, devices = generate("cuda", 2)
    assert text == " 5" and [device[:6] for device in devices] == ["cuda:0", "cuda:1"]
