"""Runs a test under the system's Open MPI, and under the Open MPI 5 at $TRELLIS_TEST_OPEN_MPI_5.

Versions 4 and 5 have one ABI, so the same build serves both.
"""

import os
from pathlib import Path

import pytest

each_version = pytest.mark.parametrize("version", ["system", "5"])


def environment(version):
    """The variables that select its mpirun and its library."""
    if version == "system":
        return {}
    if not (prefix := os.environ.get("TRELLIS_TEST_OPEN_MPI_5")):
        pytest.skip("TRELLIS_TEST_OPEN_MPI_5 is not set")
    assert Path(prefix, "bin/prterun").exists(), f"{prefix} holds no Open MPI 5"
    libraries = [f"{prefix}/lib", *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": ":".join(libraries)}
