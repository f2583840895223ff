"""scripts/setup makes a loadable library of a pinned wheel, on a system that is not Debian.

The wheel is a small one of the test's own, with undefined Python symbols like llguidance's."""

import hashlib
import os
import platform
import shutil
import sys
import zipfile

import pytest
from support import launch, product

MODULE = """
extern char PyBool_Type, _Py_NoneStruct;
void Py_IncRef(void *);
const char *llg_get_version(void) { return "the test's"; }
void use_python(void) { Py_IncRef(&PyBool_Type); Py_IncRef(&_Py_NoneStruct); }
"""
USER = """
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv)
{
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    return !library || puts(((const char *(*)(void))dlsym(library, argv[2]))()) < 0;
}
"""
TOOLS = "bash dirname realpath cmp mkdir mktemp chown chmod cp mv rm cat sed uname nm cc as ld"


def compile_c(source, out, *options):
    done = launch.run(["cc", "-x", "c", "-", "-o", out, *options], stdin=source)
    assert done.returncode == 0, done.stderr


class Checkout:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "my checkout, 2"
        self.library = self.root / "build/llguidance/libllguidance.so"
        self.wheel = folder / f"llguidance-1.9.1-cp39-abi3-manylinux_2_31_{platform.machine()}.whl"
        shutil.copytree(launch.ROOT / "scripts/lib", self.root / "scripts/lib")
        shutil.copy(launch.ROOT / "scripts/setup", self.root / "scripts")
        (folder / "bin").mkdir()
        (folder / "bin/python3").symlink_to(sys.executable)
        for tool in TOOLS.split():
            (folder / "bin" / tool).symlink_to(shutil.which(tool))

    def publish(self, source):
        """Makes a wheel, and pins it."""
        compile_c(source, self.folder / "module", "-shared", "-fPIC", "-Wl,-z,now")
        with zipfile.ZipFile(self.wheel, "w") as wheel:
            wheel.write(self.folder / "module", "llguidance/_lib.abi3.so")
            for name, text in {
                "METADATA": "Metadata-Version: 2.1\nName: llguidance\nVersion: 1.9.1\n",
                "WHEEL": "Wheel-Version: 1.0\n",
                "licenses/LICENSE": "The notice",
            }.items():
                wheel.writestr(f"llguidance-1.9.1.dist-info/{name}", text)
        digest = hashlib.sha256(self.wheel.read_bytes()).hexdigest()
        pins = self.root / "scripts/llguidance-requirements.txt"
        pins.write_text(f"llguidance==1.9.1 --hash=sha256:{digest}\n")

    def set_up(self):
        env = {"PATH": self.folder / "bin", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": self.folder}
        env |= {"TRELLIS_PACKAGES": self.folder / "packages", "CC": None}
        done = launch.run([self.root / "scripts/setup"], env=env)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def call(self, function):
        compile_c(USER, self.folder / "user", "-ldl")
        return launch.run([self.folder / "user", self.library, function])


@pytest.fixture
def checkout(tmp_path):
    if launch.run([sys.executable, "-m", "pip", "--version"]).returncode != 0:
        pytest.skip("needs pip; run scripts/setup test")
    checkout = Checkout(tmp_path)
    checkout.publish(MODULE)
    return checkout


def test_the_library_loads_without_python_and_a_second_run_needs_no_wheel(checkout):
    assert "going on without" not in checkout.set_up()
    assert checkout.call("llg_get_version").stdout == "the test's\n"
    trapped = checkout.call("use_python")
    assert trapped.returncode != 0 and "Py_IncRef" in trapped.stderr
    assert checkout.library.with_name("LICENSE").read_text() == "The notice"

    checkout.wheel.unlink()
    before = checkout.library.stat()
    assert "llguidance" not in checkout.set_up()
    assert checkout.library.stat() == before


def test_new_pins_replace_the_library(checkout):
    checkout.set_up()
    checkout.publish(MODULE.replace("the test's", "newer"))
    checkout.set_up()
    assert checkout.call("llg_get_version").stdout == "newer\n"


def assert_goes_on_without(checkout, reason):
    product.assert_names(checkout.set_up(), reason, "going on without llguidance", "install.md")
    assert os.listdir(checkout.root / "build") == []


def test_a_wheel_with_another_hash_is_not_used(checkout):
    with zipfile.ZipFile(checkout.wheel, "a") as wheel:
        wheel.writestr("llguidance/extra.py", "")
    assert_goes_on_without(checkout, "HASHES")


def test_set_up_goes_on_without_the_wheel(checkout):
    checkout.wheel.unlink()
    assert_goes_on_without(checkout, "llguidance==1.9.1")


def test_a_module_that_does_not_load_is_not_used(checkout):
    checkout.publish(MODULE + "void from_newer_glibc(void); void f(void) { from_newer_glibc(); }")
    assert_goes_on_without(checkout, "from_newer_glibc")
