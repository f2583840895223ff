"""Starts a job, harms it, and records what its user would see.

run() does so on this host, or on n1 of two, where this file runs as a program: the link, the
server's port and the leftovers are then within its reach.
"""

import contextlib
import glob
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from support import launch, product, serving, two_hosts
from support.serving import wait_until

NOTE_PID = ["sh", "-c", 'echo $$ >"$0/$OMPI_COMM_WORLD_RANK.pid"; exec "$@"']


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def shared_files(pid):
    """The files that a process maps for sharing and writing, as it names them."""
    rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    return {row[5] for row in rows if row[1] == "rw-s" and len(row) == 6}


def harm(fault, pid):
    if fault == "cut":
        subprocess.run("PATH=$PATH:/usr/sbin:/sbin ip link set eth1 down", shell=True, check=True)
    else:
        os.kill(pid, {"kill": signal.SIGKILL, "stop": signal.SIGSTOP}[fault])


def first_bad_health(server):
    try:
        status, body = server.fetch("/health")
    except ConnectionError:
        return "closed"
    return status != 200 and serving.parse(body)["error"]["message"]


def watch_clients(server, cause_fault):
    with (
        server.send(serving.raw_post(serving.ENDLESS)) as whole,
        server.send(serving.raw_post(serving.ENDLESS | {"stream": True})) as streamed,
    ):
        server.wait_for(time_to_first_token_seconds_count=2)
        cause_fault()
        health = wait_until(lambda: first_bad_health(server))
        last_event = serving.events(serving.read_reply(streamed)[1])[-1]
        return {
            "health": health,
            "status": serving.read_reply(whole)[0],
            "stream_error": last_event["error"]["type"],
        }


def conduct(folder, line, fault, victim, awaited):
    """`awaited` is a file that the job writes once it is under way, or "address" for a server."""
    folder = Path(folder)
    seen, pids, files = {}, [], set()

    def cause_fault():
        pids.extend(int(path.read_text()) for path in sorted(folder.glob("*.pid")))
        files.update(*map(shared_files, pids))
        harm(fault, pids[victim])

    with open(folder / "log", "w") as log, open(folder / "stdout", "w") as out:
        job = subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=out, stderr=log)
    try:
        if awaited == "address":
            seen |= watch_clients(serving.Server(job, folder), cause_fault)
        else:
            sign = folder / awaited
            wait_until(lambda: job.poll() is not None or (sign.exists() and sign.stat().st_size))
            cause_fault()
        seen["exit_code"] = job.wait(serving.PATIENCE_S)
    except BaseException:
        print((folder / "log").read_text(), file=sys.stderr)
        job.terminate()
        raise

    roots = ["/"]
    if "N2_PID" in os.environ:
        roots.append(f"/proc/{os.environ['N2_PID']}/root")

    def leftovers():
        candidates = set(pids)
        if len(roots) > 1:
            everyone = {int(name) for name in os.listdir("/proc") if name.isdigit()}
            candidates = everyone - {1, os.getpid(), int(os.environ["N2_PID"])}
        paths = [root + name for root in roots for name in files]
        # Unlike Path.glob(), this passes over a folder that is removed meanwhile.
        top = glob.escape(str(folder / "sessions"))
        sessions = [*glob.glob(f"{top}/*/pid.*"), *glob.glob(f"{top}/*.[0-9]*/[01]")]
        return [
            *filter(is_running, candidates),
            *filter(os.path.exists, paths),
            *sessions,
        ]

    with contextlib.suppress(AssertionError):
        wait_until(lambda: not leftovers())
    return seen | {"leftovers": leftovers(), "log": (folder / "log").read_text()}


def run(folder, words, fault, victim, awaited, ranks=None, ranks_per_host=None, **options):
    """Give `ranks` for one host, or `ranks_per_host` and the options of two_hosts.run_on_n1()."""
    arguments = [*NOTE_PID, folder, product.BINARY, *words]
    if ranks:
        line, runner = launch.command_line(arguments, ranks), launch.run
    else:
        line, runner = two_hosts.command_line(arguments, ranks_per_host), two_hosts.run_on_n1
    # With mpirun's own pause before it kills, the ranks have the time that they have for users.
    env = {"OMPI_MCA_odls_base_sigkill_timeout": None, "PYTHONPATH": Path(__file__).parents[1]}
    (folder / "sessions").mkdir()
    env |= dict.fromkeys(two_hosts.SESSION_VARIABLES, folder / "sessions")
    plan = json.dumps([str(folder), line, fault, victim, awaited])
    done = runner(
        [sys.executable, "-B", "-m", __name__, plan],
        env=env | options.pop("env", {}),
        timeout=3 * launch.PATIENCE_S,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


if __name__ == "__main__":
    print(json.dumps(conduct(*json.loads(sys.argv[1]))))
