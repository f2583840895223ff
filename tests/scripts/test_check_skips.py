"""scripts/check-skips, on logs that CTest itself writes."""

import pytest
from support.launch import ROOT, run

C_SKIP = "  Test: test_reads_a_sample ...skipped: TRELLIS_TEST_DATA is not set"
PYTEST_SKIP = "SKIPPED [3] text/test_real.py:9: TRELLIS_TEST_DATA is not set"
NAMESPACE_SKIP = "SKIPPED [1] comm/test_hosts.py:20: network namespaces are not allowed"
PACKAGE_SKIP = "SKIPPED [9] install/test_install.py:25: needs groff, so run scripts/setup package"


def check(folder, output, test_data):
    (folder / "CTestTestfile.cmake").write_text(f'add_test(planted/test echo "{output}")\n')
    assert run(["ctest"], cwd=folder).returncode == 0
    log = folder / "Testing/Temporary/LastTest.log"
    return run([ROOT / "scripts/check-skips", log], env={"TRELLIS_TEST_DATA": test_data})


@pytest.mark.parametrize("output", [C_SKIP, PYTEST_SKIP])
@pytest.mark.parametrize(("test_data", "status"), [("/data", 1), (None, 0)])
def test_a_skip_for_want_of_data_fails_only_when_the_data_is_given(
    tmp_path, output, test_data, status
):
    result = check(tmp_path, output, test_data)
    assert result.returncode == status
    assert result.stdout.startswith("planted/test: ")


def test_another_skip_is_reported_and_passes(tmp_path):
    result = check(tmp_path, NAMESPACE_SKIP, "/data")
    assert (result.returncode, result.stdout) == (0, f"planted/test: {NAMESPACE_SKIP}\n")


def test_a_skip_for_want_of_the_hub_fails(tmp_path):
    result = check(tmp_path, "SKIPPED [5] a.py:3: the hub is out of reach for a/b: refused", None)
    assert result.returncode == 1 and "the hub" in result.stderr


def test_a_skip_for_want_of_a_package_fails(tmp_path):
    result = check(tmp_path, PACKAGE_SKIP, None)
    assert result.returncode == 1 and "scripts/setup installs" in result.stderr
