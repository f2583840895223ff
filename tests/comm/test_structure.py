"""Which file of comm/ calls which, as the symbols of the built library tell."""

import re
import subprocess
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest
from support import launch

SOURCES = [path.relative_to(launch.ROOT / "comm") for path in launch.ROOT.glob("comm/**/*.c")]


@pytest.fixture(scope="module")
def callees():
    """For each source file, the others of which it uses a function or a variable."""
    source_of = {f"{source.name}.o": source for source in SOURCES}
    assert len(source_of) == len(SOURCES), "an archive cannot tell two files of one name apart"
    command = ["nm", "-A", "-P", "-g", launch.BUILD / "libtrellis_comm.a"]
    defined_in, used_by = {}, defaultdict(set)
    for line in subprocess.check_output(command, text=True).splitlines():
        place, _, entry = line.rpartition("]: ")
        source, (symbol, kind) = source_of[place.rpartition("[")[2]], entry.split()[:2]
        if kind == "U":
            used_by[source].add(symbol)
        else:
            defined_in[symbol] = source
    return {
        source: {defined_in[symbol] for symbol in symbols if symbol in defined_in}
        for source, symbols in used_by.items()
    }


def folders_called_from(callees, folder):
    callers = [source for source in callees if source.parent.name == folder]
    assert callers
    return {callee.parent.name for source in callers for callee in callees[source]} - {folder}


def test_no_files_call_each_other_in_a_cycle(callees):
    order = [str(source) for source in TopologicalSorter(callees).static_order()]
    assert order.index("watchdog/watchdog.c") < order.index("wait.c") < order.index("comm.c")


def test_the_watchdog_calls_only_the_workarounds(callees):
    assert folders_called_from(callees, "watchdog") == {"workarounds"}
    assert folders_called_from(callees, "workarounds") == set()


def test_the_watchdog_does_not_see_the_state_of_the_job():
    """It may include the public header, for the places of its peers."""
    text = "".join(path.read_text() for path in launch.ROOT.glob("comm/watchdog/*.[ch]"))
    assert set(re.findall(r'#include "comm/([\w.]+)', text)) == {
        "comm.h",
        "watchdog",
        "workarounds",
    }
