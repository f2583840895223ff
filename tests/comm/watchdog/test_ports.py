"""The ranks of a job on one host listen on no port of MPI's, unless their user asks for TCP."""

from pathlib import Path

import pytest
from support import open_mpi, serving

LISTENING = {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}


def ports_of(pid):
    """From the kernel's tables of sockets."""
    process = Path(f"/proc/{pid}")
    files = {str(path.resolve()).rpartition("/")[2] for path in (process / "fd").iterdir()}
    tables = {name: process / "net" / name for name in LISTENING}
    return [
        int(row[1].split(":")[1], 16)
        for name, table in tables.items()
        if table.exists()
        for row in map(str.split, table.read_text().splitlines()[1:])
        if row[3] == LISTENING[name] and f"socket:[{row[9]}]" in files
    ]


def other_ports(home, version, ranks=2, **variables):
    """Each rank's, but for the server's own, once a request has passed through MPI."""
    env = open_mpi.environment(version) | {"HOME": home, "OMPI_MCA_pml": None} | variables
    with serving.serve("--transport", "mpi", "--dp", 1, ranks=ranks, env=env) as server:
        assert server.complete(prompt="Once", max_tokens=2)["usage"]["completion_tokens"] == 2
        found = [ports_of(server.pid(rank)) for rank in range(ranks or 1)]
    found[0].remove(server.port)
    return found


def write_user_file(home, text):
    (home / ".openmpi").mkdir()
    (home / ".openmpi" / "mca-params.conf").write_text(text)


@open_mpi.each_version
@pytest.mark.parametrize("ranks", [None, 1, 2])
def test_ranks_open_no_port(tmp_path, version, ranks):
    assert other_ports(tmp_path, version, ranks) == [[]] * (ranks or 1)


@open_mpi.each_version
def test_ruling_out_other_networks_does_not_ask_for_tcp(tmp_path, version):
    write_user_file(tmp_path, "# btl = self,tcp\nbtl = ^openib,ofi\nbtl_base_verbose = 0\n")
    assert other_ports(tmp_path, version, OMPI_MCA_pml="^ucx") == [[], []]


@open_mpi.each_version
@pytest.mark.parametrize("value", ["self,tcp", "^ofi,uct,vader"])
def test_the_user_s_variable_wins(tmp_path, version, value):
    assert all(other_ports(tmp_path, version, OMPI_MCA_btl=value))


@open_mpi.each_version
def test_the_user_s_file_wins(tmp_path, version):
    write_user_file(tmp_path, "mpi_yield_when_idle = 1\n  btl=self,tcp\n")
    assert all(other_ports(tmp_path, version))


def test_a_tuning_file_wins(tmp_path):
    """This variable is what Open MPI 4's `mpirun --tune` sets."""
    (tmp_path / "tune").write_text("--mca pml ob1 --mca btl self,tcp\n")
    tuned = {"OMPI_MCA_mca_base_envar_file_prefix": tmp_path / "tune"}
    assert all(other_ports(tmp_path, "system", **tuned))
