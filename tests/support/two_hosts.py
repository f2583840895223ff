"""Runs a program under mpirun on two hosts, n1 and n2, which are namespaces made for that run.

The hosts are joined by a veth pair, eth1 and eth2, and have no route out. They share files, but
each has its own /dev/shm. One PID namespace holds everything, so nothing outlives the run.
"""

import functools
import os
import tempfile
from pathlib import Path

import pytest
from support import launch

SUBNET = "10.77.0.0/24"
HOSTS = "127.0.0.1 localhost\n10.77.0.1 n1\n10.77.0.2 n2\n"

# Where Open MPI 4 and 5 make their session folders.
SESSION_VARIABLES = ("OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base")

# Takes the place of ssh: the first argument is the host, and the rest is a shell command.
AGENT = """#!/bin/sh
shift
exec nsenter --target "$N2_PID" --net --uts --mount sh -c "$*"
"""

SET_UP = """
set -e
PATH=$PATH:/usr/sbin:/sbin
folder=$1
shift
mount --bind "$folder/hosts" /etc/hosts
mkfifo "$folder/ready"
unshare --net --uts --mount sh -c 'echo >"$0"; exec sleep infinity' "$folder/ready" &
export N2_PID=$!
read -r _ <"$folder/ready"
ip link add eth1 type veth peer name eth2 netns "$N2_PID"
[ -z "$SIDE_LINK" ] || ip link add side1 type veth peer name side2 netns "$N2_PID"
become_host='
    hostname n$0
    mount -t tmpfs -o size=64m none /dev/shm
    ip address add 10.77.0.$0/24 dev eth$0
    [ -z "$SIDE_LINK" ] || { ip address add 10.78.0.$0/24 dev side$0; ip link set side$0 up; }
    [ -z "$LINK_RATE" ] || tc qdisc add dev eth$0 root tbf rate "$LINK_RATE" burst 32kb latency 50ms
    ip link set lo up
    ip link set eth$0 up'
sh -ec "$become_host" 1
nsenter --target "$N2_PID" --net --uts --mount sh -ec "$become_host" 2
until ip link show eth1 | grep -q 'state UP'; do sleep 0.02; done
"$@"
"""


def _run_on_n1(command, folder, **options):
    (folder / "hosts").write_text(HOSTS)
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    unshare = ["unshare", *as_root, "--pid", "--kill-child", "--mount-proc", "--net", "--uts"]
    return launch.run([*unshare, "sh", "-c", SET_UP, "sh", folder, *command], **options)


@functools.cache
def _obstacle():
    """Why the hosts cannot be made here, or None."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            trial = _run_on_n1(["true"], Path(folder))
        except FileNotFoundError as missing:
            return str(missing)
    return trial.stderr.strip() if trial.returncode != 0 else None


def run_on_n1(command, env=None, rate=None, side_link=False, **options):
    """Like launch.run(), for a command that starts mpirun itself. Skips the test where namespaces
    are not allowed.

    `rate` limits the link each way, in the words of tc, such as "1gbit". `side_link` adds a second
    pair, side1 and side2, which MPI does not use.
    """
    if _obstacle() is not None:
        pytest.skip(f"cannot make two hosts: {_obstacle()}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        agent = folder / "agent"
        agent.write_text(AGENT)
        agent.chmod(0o755)
        settings = {
            "LINK_RATE": rate,
            "SIDE_LINK": side_link or None,
            "OMPI_MCA_plm_rsh_agent": agent,
            "PRTE_MCA_plm_ssh_agent": agent,
            "OMPI_MCA_oob_tcp_if_include": SUBNET,
            "OMPI_MCA_btl_tcp_if_include": SUBNET,
            # Session folders are named by process id, which is the same in every run.
            **dict.fromkeys(SESSION_VARIABLES, folder),
        }
        return _run_on_n1(command, folder, env={**settings, **(env or {})}, **options)


def command_line(arguments, ranks_per_host=(1, 1), round_robin=False):
    """Ranks fill n1 first, or alternate between the hosts when `round_robin` is set."""
    placement = ["--host", "n1:{},n2:{}".format(*ranks_per_host)]
    placement += ["--map-by", "node" if round_robin else "slot"]
    return launch.command_line([*placement, *arguments], sum(ranks_per_host))


def run(arguments, ranks_per_host=(1, 1), round_robin=False, **options):
    """Runs a program under mpirun, with the options of run_on_n1()."""
    return run_on_n1(command_line(arguments, ranks_per_host, round_robin), **options)
