"""The windows of scripts/compare_transformers.py, which define the perplexity being compared."""

import runpy

import pytest
from support.launch import ROOT

cut_windows = runpy.run_path(str(ROOT / "scripts/compare_transformers.py"))["cut_windows"]


@pytest.mark.parametrize(
    ("n_ids", "bos", "max_windows", "expected"),
    [
        (8, [], 9, [[1, 2, 3], [4, 5, 6], [7, 8]]),
        (7, [], 9, [[1, 2, 3], [4, 5, 6]]),
        (8, [], 1, [[1, 2, 3]]),
        (5, [0], 9, [[0, 1, 2], [0, 3, 4], [0, 5]]),
        (0, [0], 9, []),
    ],
)
def test_windows_are_consecutive_and_each_scores_a_token(n_ids, bos, max_windows, expected):
    assert cut_windows(list(range(1, n_ids + 1)), bos, 3, max_windows) == expected
