"""scripts/test on a small project of planted tests: its tiers, CTest's statuses and the summary."""

import re
import shutil
import sys

import pytest
from support.launch import BUILD, ROOT, run

PROBE = BUILD.resolve() / "tests" / "harness_probe_outcomes"

PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(planted NONE)
enable_testing()
add_subdirectory(tests)
"""
PASSES = "def test_passes(): pass\n"
SKIPS = "def test_skips(): pytest.skip('a planted\\nreason')\n"
FAILS = "def test_fails(): assert False\n"
XFAILS = "def test_misses(): pytest.xfail('a known miss')\n"


def marked(mark, case):
    return f"@pytest.mark.{mark}\n{case}"


def run_tests(tree, *flags, python=None, c=None, cmake=""):
    """`python` has each file's cases, and `c` the arguments of each run of the probe."""
    for name in ("scripts/test", "scripts/summarize-tests", "scripts/lib", "pyproject.toml"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tree / name)
    (tree / "scripts/setup").symlink_to(shutil.which("true"))
    lines = [f'include("{ROOT}/tests/register.cmake")', cmake]
    (tree / "tests").mkdir()
    shutil.copy(ROOT / "tests/conftest.py", tree / "tests")
    for name, cases in (python or {}).items():
        (tree / "tests" / name).parent.mkdir(exist_ok=True)
        (tree / f"tests/{name}.py").write_text("import pytest\n" + cases)
        lines.append(f'add_python_test({name} "{sys.executable}")')
    for name, cases in (c or {}).items():
        lines.append(f'add_labelled_test({name} quick "{PROBE}" {cases})')
    (tree / "tests/CMakeLists.txt").write_text("\n".join(lines))
    (tree / "CMakeLists.txt").write_text(PROJECT)
    return run([tree / "scripts/test", *flags], env={"TRELLIS_TEST_DATA": None})


def statuses(done):
    return dict(re.findall(r"Test +#\d+: (\S+) \.+[ *]+(\w+)", done.stdout))


def summary(done):
    return done.stdout[done.stdout.rindex("Cases: ") :].splitlines()


def test_only_a_file_in_which_nothing_ran_is_shown_as_skipped(tmp_path):
    python = {
        "a/test_some": PASSES + SKIPS,
        "a/test_none": SKIPS,
        "a/test_import": "pytest.importorskip('absent_module', reason='no module')\n" + PASSES,
    }
    c = {"c/some": "needs_data passes", "c/none": "needs_data", "c/part": "skips_a_part"}
    done = run_tests(tmp_path, "--all", python=python, c=c, cmake='add_skipped_test(d/e "no GPU")')
    assert done.returncode == 0, done.stdout + done.stderr
    assert statuses(done) == {
        **dict.fromkeys(["a/test_some", "c/some", "c/part"], "Passed"),
        **dict.fromkeys(["a/test_none", "a/test_import", "c/none", "d/e"], "Skipped"),
    }
    assert summary(done) == [
        "Cases: 3 passed, 7 skipped, 0 failed as expected.",
        "Skipped: no module",
        "  a/test_import (every case)",
        "Skipped: a planted reason",
        "  a/test_none test_skips",
        "  a/test_some test_skips",
        "Skipped: TRELLIS_TEST_DATA is not set",
        "  c/none needs_data",
        "  c/some needs_data",
        "Skipped: no such part",
        "  c/part a_part",
        "Skipped: no GPU",
        "  d/e (every case)",
    ]


def test_an_expected_failure_is_never_shown_as_a_pass(tmp_path):
    python = {
        "a/test_marked": PASSES + marked("may_xfail", XFAILS),
        "a/test_unmarked": PASSES + marked("xfail(reason='a known miss')", FAILS),
    }
    done = run_tests(tmp_path, "--all", python=python)
    assert done.returncode == 0, done.stdout + done.stderr
    assert statuses(done) == {
        "a/test_marked": "Passed",
        "a/test_marked:may_xfail": "Skipped",
        "a/test_unmarked": "Skipped",
    }
    assert summary(done) == [
        "Cases: 2 passed, 0 skipped, 2 failed as expected.",
        "Expected failure: a known miss",
        "  a/test_marked:may_xfail test_misses",
        "  a/test_unmarked test_fails",
    ]


def test_no_skip_or_expected_failure_hides_a_failure(tmp_path):
    python = {"a/test_mixed": SKIPS + XFAILS + FAILS, "a/test_empty": ""}
    c = {
        "c/a": "fails needs_data",
        "c/b": "fails_and_skips passes",
        "c/c": "ends_by_failing passes",
    }
    done = run_tests(tmp_path, "--all", python=python, c=c)
    assert done.returncode != 0
    assert statuses(done) == dict.fromkeys([*python, *c], "Failed")
    assert re.search(r"probe_outcomes\.c:\d+: a planted failure", done.stdout)
    assert summary(done)[0].startswith("Cases: 2 passed") and "FAILED" in summary(done)[-1]


@pytest.mark.parametrize(
    ("flags", "long_tests", "n_passed"), [((), [], 2), (("--all",), ["a/test_b", "a/test_c"], 4)]
)
def test_each_case_runs_once_in_its_tier(tmp_path, flags, long_tests, n_passed):
    sample = marked("quick", "def test_sample(): pass\n")
    python = {"a/test_a": PASSES, "a/test_b": PASSES, "a/test_c": PASSES + sample}
    done = run_tests(tmp_path, *flags, python=python, cmake="label_tests(long a/test_b a/test_c)")
    assert statuses(done) == dict.fromkeys(["a/test_a", "a/test_c:quick", *long_tests], "Passed")
    assert summary(done)[0].startswith(f"Cases: {n_passed} passed, 0 skipped")
    assert ("--all" in summary(done)[-1]) == (not flags)


def test_a_label_for_no_test_is_an_error(tmp_path):
    done = run_tests(tmp_path, python={"a/test_a": PASSES}, cmake="label_tests(long a/test_gone)")
    assert done.returncode != 0 and "a/test_gone" in done.stderr and statuses(done) == {}


@pytest.mark.parametrize("slurm_runs", [False, True])
def test_the_summary_says_when_two_hosts_or_slurm_went_untested(tmp_path, slurm_runs):
    hosts = marked("parametrize('n', range(5))", "def test_a(n): two_hosts.run(['true'])\n")
    imports = f"import sys\nsys.path.append('{ROOT}/tests')\nfrom support import two_hosts\n"
    imports += "two_hosts._obstacle = lambda: 'not allowed'\n"
    python = {"comm/test_a": imports + hosts, "slurm/test_b": SKIPS + PASSES * slurm_runs}
    lines = summary(run_tests(tmp_path, "--all", python=python))
    assert "  comm/test_a test_a[0] test_a[1] test_a[2] and 2 more" in lines
    assert "Jobs across two hosts were NOT tested." in lines
    assert ("The Slurm scripts were NOT tested." in lines) == (not slurm_runs)
