"""What every Python test shares: an isolated environment, the test data, and reports to CTest."""

import os
from pathlib import Path

import pytest

CTEST_SKIP = 77


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Keeps tests away from the user's caches, tokens and proxies, and from the real hub."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGING", "SLURM_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("TRELLIS_TEST_DATA")
    if not folder:
        pytest.skip("TRELLIS_TEST_DATA is not set")
    return Path(folder)


def pytest_terminal_summary(terminalreporter):
    """Prints the lines that register.cmake describes."""
    stats = terminalreporter.stats
    terminalreporter.line(f"PASSED\t{len(stats.get('passed', []))}")
    for outcome in ("skipped", "xfailed"):
        for report in stats.get(outcome, []):
            reason = report.wasxfail if outcome == "xfailed" else report.longrepr[2]
            reason = " ".join(reason.removeprefix("Skipped: ").removeprefix("reason: ").split())
            case = report.nodeid.partition("::")[2]
            terminalreporter.line(f"{outcome.upper()}\t{case}\t{reason}")


def pytest_sessionfinish(session, exitstatus):
    """CTest shows no pass if every case was skipped, or if one was an expected failure."""
    stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
    none_failed = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    if none_failed and (stats.get("xfailed") or (stats.get("skipped") and not stats.get("passed"))):
        session.exitstatus = CTEST_SKIP
