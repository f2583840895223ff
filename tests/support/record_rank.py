"""Usage: record_rank.py FOLDER PROGRAM [ARGUMENT...]

Runs one rank, with {rank} in its arguments replaced, and records in FOLDER how it ended. It exits
with 0 itself, because mpirun would kill the other ranks before they were recorded.
"""

import json
import os
import sys


def main(folder, *command):
    rank = os.environ.get("OMPI_COMM_WORLD_RANK", "0")
    words = [word.replace("{rank}", rank) for word in command]
    _, status, usage = os.wait4(os.posix_spawnp(words[0], words, os.environ), 0)
    # A process inherits the counts of the children that it has waited for.
    with open("/proc/self/io") as file:
        counts = dict(line.split(": ") for line in file)
    record = {
        "exit_code": os.waitstatus_to_exitcode(status),
        "peak_bytes": usage.ru_maxrss * 1024,
        "read_bytes": int(counts["rchar"]),
        "read_calls": int(counts["syscr"]),
    }
    with open(os.path.join(folder, f"{rank}.json"), "w") as file:
        json.dump(record, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
