"""scripts/check-skips, on logs that CTest itself writes."""

import pytest
from support.launch import ROOT, run


def check(folder, output, test_data=None):
    (folder / "CTestTestfile.cmake").write_text(f'add_test(planted/test echo "{output}")\n')
    assert run(["ctest"], cwd=folder).returncode == 0
    log = folder / "Testing/Temporary/LastTest.log"
    return run([ROOT / "scripts/check-skips", log], env={"TRELLIS_TEST_DATA": test_data})


def skip(reason):
    return f"PASSED\t3\nSKIPPED\ttest_a[1]\t{reason}"


@pytest.mark.parametrize(("test_data", "status"), [("/data", 1), (None, 0)])
def test_a_skip_for_want_of_data_fails_only_when_the_data_is_given(tmp_path, test_data, status):
    assert check(tmp_path, skip("TRELLIS_TEST_DATA is not set"), test_data).returncode == status


def test_a_skip_that_the_host_forces_passes(tmp_path):
    assert check(tmp_path, skip("network namespaces are not allowed"), "/data").returncode == 0


@pytest.mark.parametrize(
    "reason",
    [
        "needs groff, so run scripts/setup package",
        "the hub is out of reach for a/b: refused",
        "gnuplot is not installed",
        "the openai package is not installed",
        "cuobjdump and nvdisasm are not on PATH",
    ],
)
def test_a_skip_for_want_of_what_ci_provides_fails_and_is_named(tmp_path, reason):
    result = check(tmp_path, skip(reason))
    assert result.returncode == 1 and f"planted/test: {reason}\n" in result.stderr


def test_a_log_in_another_form_does_not_pass(tmp_path):
    result = check(tmp_path, "skipped: run scripts/setup")
    assert result.returncode == 1 and "no case" in result.stderr
