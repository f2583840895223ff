"""The build, installed and packaged, runs for an ordinary user who cannot see the checkout."""

import gzip
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from support import launch, product

NOBODY = 65534
LLGUIDANCE = launch.BUILD / "private-lib"
LLGUIDANCE_FILES = ("libllguidance.so", "llguidance-module.so", "LICENSE")
CHOOSE = ["generate", "builtin", "--device", "cpu", "--prompt", "x"]
CHOOSE += ["--structured-outputs", '{"choice":["a","b"]}']


def run(*command, **options):
    done = launch.run(command, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}; run scripts/setup package")


def need_llguidance():
    if not (LLGUIDANCE / "libllguidance.so").exists():
        pytest.skip("needs llguidance; run scripts/setup")


@pytest.fixture(scope="module")
def folder():
    """Unlike pytest's own, it is open to other users."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def prefix(folder):
    run("cmake", "--install", launch.BUILD, "--prefix", folder / "my prefix", umask=0o022)
    return folder / "my prefix"


@pytest.fixture(scope="module")
def deb(folder):
    need("dpkg-shlibdeps", "file")
    if "(RPATH)" in run("readelf", "--dynamic", product.BINARY):
        pytest.skip("a package needs a build against the system's libraries")
    run("cpack", "--config", launch.BUILD / "CPackConfig.cmake", "-B", folder / "cpack")
    [path] = (folder / "cpack").glob("trellis-dist_*.deb")
    return path


@pytest.fixture(scope="module")
def unpacked_deb(deb, folder):
    run("dpkg-deb", "--extract", deb, folder / "deb")
    return folder / "deb" / "usr"


def run_apart(command, bin_folder):
    """Runs as an ordinary user, with empty folders mounted over the checkout and the build."""
    if Path(shutil.which("mpirun")).is_relative_to(launch.ROOT):
        pytest.skip("MPI was unpacked inside the checkout")
    if os.geteuid() == 0:
        unshare = ["unshare", "--mount"]
        drop_root = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    else:
        unshare = ["unshare", "--user", "--map-root-user", "--mount"]
        drop_root = ["unshare", f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
    hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
    apart = [*unshare, "sh", "-c", hide, "sh", launch.BUILD.resolve(), launch.ROOT, *drop_root]
    if (trial := launch.run([*apart, "true"], cwd="/")).returncode != 0:
        pytest.skip(f"cannot hide the checkout: {trial.stderr.strip()}")
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        env = {"PATH": f"{bin_folder}:{os.environ['PATH']}", "HOME": home, "TMPDIR": home}
        env |= {"XDG_CACHE_HOME": None, "OMPI_ALLOW_RUN_AS_ROOT": None}
        return run(*apart, *command, env=env, cwd=home)


@pytest.mark.parametrize("kind", ["prefix", "unpacked_deb"])
def test_two_ranks_tell_the_story_that_the_build_tells(kind, request):
    words = ["trellis-dist", "--device", "cpu"]
    story = run(product.BINARY, *words[1:]).strip().splitlines()[-1]
    assert len(story.split()) > 5
    bin_folder = request.getfixturevalue(kind) / "bin"
    assert story in run_apart(launch.command_line(words, ranks=2), bin_folder)


@pytest.mark.parametrize("kind", ["prefix", "unpacked_deb"])
def test_the_grammar_engine_comes_along_with_its_notice(kind, request):
    need_llguidance()
    top = request.getfixturevalue(kind)
    assert run_apart(["trellis-dist", *CHOOSE], top / "bin").strip() in ("a", "b")
    assert "MIT License" in (top / "lib/trellis-dist/LICENSE").read_text()


def test_a_program_without_the_engine_names_the_remedy_and_takes_it_from_the_path(prefix, tmp_path):
    need_llguidance()
    (tmp_path / "bin").mkdir()
    program = shutil.copy(prefix / "bin/trellis-dist", tmp_path / "bin")
    done = launch.run([program, *CHOOSE])
    assert done.returncode != 0 and done.stdout == ""
    product.assert_names(done.stderr, "libllguidance.so", "scripts/setup")
    path = f"{LLGUIDANCE}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    assert run(program, *CHOOSE, env={"LD_LIBRARY_PATH": path}).strip() in ("a", "b")


@pytest.mark.parametrize("kind", ["prefix", "unpacked_deb"])
def test_the_files_are_the_programs_the_manual_and_the_scripts(kind, request):
    top = request.getfixturevalue(kind)
    found = {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()}
    pages = [path for path in launch.ROOT.glob("docs/**/*.*") if path.suffix != ".in"]
    docs = [*launch.ROOT.glob("*.md"), *pages]
    scripts = {f"share/trellis-dist/slurm/{path.name}" for path in launch.ROOT.glob("slurm/*")}
    assert {name.removesuffix(".gz") for name in found} == {
        "bin/trellis-dist",
        *(["bin/trellis-gpu-check"] if (launch.BUILD / "gpu-check").exists() else []),
        *(f"lib/trellis-dist/{name}" for name in LLGUIDANCE_FILES if (LLGUIDANCE / name).exists()),
        "share/man/man1/trellis-dist.1",
        *(f"share/doc/trellis-dist/{path.relative_to(launch.ROOT)}" for path in docs),
        *scripts,
    }
    assert scripts and all((top / name).stat().st_mode & 0o777 == 0o755 for name in scripts)


def test_the_package_depends_on_mpi_and_not_on_cuda(deb, unpacked_deb):
    depends = run("dpkg-deb", "--field", deb, "Depends")
    product.assert_names(depends, "openmpi-bin", "libopenmpi", "libjansson", "libc6")
    assert not re.search("cuda|nvidia|nccl|cublas", depends)
    dynamic = run("readelf", "--dynamic", unpacked_deb / "bin/trellis-dist")
    assert re.findall(r"PATH\).*\[(.*)\]", dynamic) == ["$ORIGIN/../lib/trellis-dist"]
    page = (unpacked_deb / "share/man/man1/trellis-dist.1.gz").read_bytes()
    assert gzip.decompress(page) == (launch.BUILD / "trellis-dist.1").read_bytes()


@pytest.mark.quick
def test_the_manual_page_has_each_line_of_each_commands_help(prefix):
    need("groff")
    page = prefix / "share/man/man1/trellis-dist.1"
    done = launch.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=300n", page])
    assert done.returncode == 0 and done.stderr == ""
    sections = {
        text.split()[0]: " ".join(text.split())
        for text in re.split(r"\n {3}(?=[a-z])", done.stdout)[1:]
    }
    commands = re.findall(r"^  ([a-z]+) ", run(product.BINARY, "--help"), re.MULTILINE)
    assert list(sections) == commands and "generate" in commands
    for command in commands:
        lines = re.findall(r"^  .*", run(product.BINARY, command, "--help"), re.MULTILINE)
        product.assert_names(sections[command], *(" ".join(line.split()) for line in lines))


def test_the_folder_of_a_modules_library_goes_into_the_rpath(tmp_path):
    """A module puts it on LIBRARY_PATH, and CMake then takes it for one of the system's."""
    lib = tmp_path / "module" / "lib"
    lib.mkdir(parents=True)
    system_lib = Path(run("pkg-config", "--variable=libdir", "jansson").strip())
    shutil.copy(system_lib / "libjansson.so", lib)
    (lib / "jansson.pc").write_text(
        f"Name: Jansson\nDescription: JSON\nVersion: 2.14\nLibs: -L{lib} -ljansson\n"
    )
    env = {
        name: f"{lib}:{os.environ.get(name, '')}".rstrip(":")
        for name in ("PKG_CONFIG_PATH", "LIBRARY_PATH")
    }
    options = ("-DTRELLIS_TESTS=OFF", "-DTRELLIS_CUDA=OFF")
    run("cmake", "-S", launch.ROOT, "-B", tmp_path / "build", *options, env=env)
    script = (tmp_path / "build" / "cmake_install.cmake").read_text()
    assert str(lib) in re.search(r'NEW_RPATH "(.*)"', script)[1].split(":")
