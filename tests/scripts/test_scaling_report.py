"""scripts/scaling_report.py, on a little work."""

import sys

from support import launch, two_hosts


def test_the_report_has_each_setting_and_layout_beside_its_estimate():
    two_hosts.run_on_n1(["true"])  # skips where namespaces are not allowed
    work = ("--seqs", 2, "--prefill", 8, "--decode", 2, "--repeats", 1)
    script = launch.ROOT / "scripts" / "scaling_report.py"
    done = launch.run([sys.executable, script, "builtin", *work], timeout=1200)
    assert done.returncode == 0, done.stderr
    lines = [line for line in done.stdout.splitlines() if " node" in line]
    rows = [[cell.strip() for cell in line.replace(",", "").split("|")[1:-1]] for line in lines]
    assert [row[1] for row in rows] == ["1x1", "2x1", "1x2", "1x1x2"] * 6
    for row in rows:
        # Each figure is rounded, which counts for more the slower the machine is.
        rate, estimate, ratio = (float(row[column]) for column in (2, 5, 6))
        assert (ratio - 0.005) * max(rate - 0.5, 0) <= estimate + 0.5
        assert (ratio + 0.005) * (rate + 0.5) >= estimate - 0.5
    assert "All 12 rows have the logits" in done.stdout
