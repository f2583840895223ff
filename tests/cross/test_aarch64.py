"""The portable kernels, built for aarch64 and emulated, pass the op cases with this host's bits."""

import json
import platform
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import launch

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
NATIVE_PROBE = launch.BUILD / "tests" / "cross_probe_bits"

SOURCES = re.compile(
    r"/(trellis_backends|isa_portable|conformance|cross_probe_bits)\.dir/(?!cuda/)"
)


def run(*command, **options):
    done = launch.run(command, timeout=800, **options)
    failures = [line for line in done.stdout.splitlines() if not line.startswith(("ok", "bits"))]
    assert done.returncode == 0, "\n".join([*failures, done.stderr])
    return done.stdout


def base_files_behind(objects):
    """Those that define what the objects need. The others would need libraries for aarch64."""
    listing = run("nm", "--print-file-name", "--defined-only", launch.BUILD / "libtrellis_base.a")
    homes = {symbol: name for name, symbol in re.findall(r":(\w+\.c)\.o:\w+ [A-Z] (\w+)", listing)}
    needed = re.findall(r" U (\w+)", run("aarch64-linux-gnu-nm", *objects))
    names = {homes[symbol] for symbol in needed if symbol in homes}
    return {str(path) for path in (launch.ROOT / "base").rglob("*.c") if path.name in names}


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    """Compiles each file as this build did, but with the cross compiler."""
    if platform.machine() != "x86_64":
        pytest.skip("this host is not x86-64")
    if not shutil.which(COMPILER) or not shutil.which(EMULATOR):
        pytest.skip(f"needs {COMPILER} and {EMULATOR}; run scripts/setup cross")
    folder, flags, wanted, objects = tmp_path_factory.mktemp("aarch64"), {}, set(), {}
    for entry in json.loads((launch.BUILD / "compile_commands.json").read_text()):
        words, source = shlex.split(entry["command"]), str(Path(entry["file"]).resolve())
        output = words.index("-o")
        if SOURCES.search(words[output + 1]):
            wanted.add(source)
        elif "/trellis_base.dir/" not in words[output + 1]:
            continue
        flags[source] = [word for word in words[1:output] if not word.startswith("-m")]
    while wanted:
        for source in sorted(wanted):
            objects[source] = folder / f"{len(objects)}-{Path(source).stem}.o"
            run(COMPILER, *flags[source], "-c", source, "-o", objects[source])
        wanted = base_files_behind(objects.values()) - set(objects)
    run(COMPILER, "-static", *objects.values(), "-pthread", "-lm", "-o", folder / "probe")
    return folder / "probe"


def digests_by_case(log):
    cases = re.findall(r"^((?:bits \w+\n)+)ok +(.*?) +worst error", log, re.MULTILINE)
    assert len(cases) == log.count("worst error") > 0
    return [(name, digests) for digests, name in cases]


def test_every_op_is_near_its_formula_and_has_the_native_bits(probe):
    emulated = digests_by_case(run(EMULATOR, probe, 2))
    native = digests_by_case(run(NATIVE_PROBE, 1))
    assert len({digests for _, digests in native}) > len(native) / 2
    assert [ours[0] for ours, theirs in zip(emulated, native, strict=True) if ours != theirs] == []
