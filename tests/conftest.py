"""What every Python test shares: an isolated environment, the test data, and CTest's skip code."""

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


def pytest_sessionfinish(session, exitstatus):
    """A file in which nothing failed and something was skipped shows as skipped in CTest."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if exitstatus == 0 and reporter.stats.get("skipped"):
        session.exitstatus = CTEST_SKIP
