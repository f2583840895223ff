"""A cache that several jobs, users and clients share."""

import ctypes
import fcntl
import os
import resource
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

from support.hub_client import MODEL, NAME, WEIGHTS, WEIGHTS_HASH, Client


def test_concurrent_jobs_download_once(hub, client):
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(Client(hub, client.home).fetch) for _ in range(4)]
    assert [job.result() for job in jobs] == [MODEL] * 4
    assert hub.downloads().count(WEIGHTS) == 1


def test_a_lock_whose_holder_is_stuck_is_given_up(client):
    client.fetch(NAME, "ct")
    lock = client.home / "hub" / ".locks" / client.cache.name / f"{WEIGHTS_HASH}.lock"
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert f"another job holds {lock}" in client.refusal(HF_HUB_DOWNLOAD_TIMEOUT=1)


def test_a_failed_write_is_not_bad_input(client):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert f"cannot write {client.partial}" in client.refusal(exit_code=1, preexec_fn=limit_files)
    (client.cache / "plain file").touch()
    assert "set HF_HUB_CACHE" in client.refusal(exit_code=1, HF_HOME=client.cache / "plain file")


def test_locks_are_open_to_the_group_whatever_the_umask(client):
    client.fetch(preexec_fn=lambda: os.umask(0o022))
    assert {stat.S_IMODE(path.stat().st_mode) for path in client.home.rglob("*.lock")} == {0o664}


def obey_file_modes():
    """Takes CAP_DAC_OVERRIDE from a program that root starts. Other users never had it."""
    pr_capbset_drop, cap_dac_override = 24, 1
    ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0)


def test_another_users_lock_and_partial_file_are_no_obstacle(client):
    client.leave_partial(MODEL[WEIGHTS][:100])
    lock = client.home / "hub" / ".locks" / client.cache.name / f"{WEIGHTS_HASH}.lock"
    lock.parent.mkdir(parents=True)
    lock.touch(0o444)
    client.partial.chmod(0o444)
    assert client.fetch(preexec_fn=obey_file_modes) == MODEL
