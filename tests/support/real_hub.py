"""Public models from the real hub, which the program caches under the build folder."""

import functools
import os
import subprocess
import sys

import pytest
from support import launch, product

LONGEST_ANSWER_S = 30
LONGEST_DOWNLOAD_S = 1800

# The user's way to the hub. Tests are collected before conftest.py hides these variables.
USERS_SETTINGS = {
    name: value
    for name, value in os.environ.items()
    if name in ("HF_ENDPOINT", "HF_HUB_OFFLINE", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
    or name.lower().endswith("_proxy")
}
ONLINE = {
    "HF_HUB_CACHE": launch.BUILD / "hub-cache",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1,
    "HF_HUB_OFFLINE": None,
    **USERS_SETTINGS,
}
OFFLINE = ONLINE | {"HF_HUB_OFFLINE": 1}

# It runs in a process of its own, since only that bounds the wait for a name server.
ASK_FOR_URL = """
import sys, urllib.request
try:
    urllib.request.urlopen(urllib.request.Request(sys.argv[1], method="HEAD"))
except OSError as error:
    sys.exit(str(error))
"""


def obstacle(name, env):
    """Why the hub does not give the model, or None. Python asks rather than the program, so that a
    fault in the program's client fails a test and does not skip it."""
    if str(env.get("HF_HUB_OFFLINE")).lower() in ("1", "true", "yes", "on"):
        return "HF_HUB_OFFLINE is set"
    endpoint = (env.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    patience_s = min(float(env.get("HF_HUB_ETAG_TIMEOUT") or 10), LONGEST_ANSWER_S)
    command = [sys.executable, "-I", "-c", ASK_FOR_URL]
    try:
        done = launch.run(
            [*command, f"{endpoint}/{name}/resolve/main/config.json"], env=env, timeout=patience_s
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {patience_s:g} s"
    return done.stderr.strip() if done.returncode != 0 else None


def download(name, env):
    """Leaves the model in the cache and returns None, or returns why that cannot be done."""
    words = ["generate", name, "--chat", "--prompt", "Hi", "--max-tokens", 1, "--threads", 1]
    if (reason := obstacle(name, env)) is None:
        product.run(*words, env=env, timeout=LONGEST_DOWNLOAD_S)
        return None
    cached = launch.run([product.BINARY, *product.words(words)], env=env | {"HF_HUB_OFFLINE": 1})
    assert cached.returncode in (0, 2), cached.stderr
    return None if cached.returncode == 0 else reason


@functools.cache
def _download_once(name):
    return download(name, ONLINE)


def require(name):
    """After this, the model opens by name with the variables of OFFLINE. Skips the test if neither
    the hub nor the cache has it."""
    if (reason := _download_once(name)) is not None:
        is_refused = reason.startswith(("HTTP Error 403", "HTTP Error 404"))  # as a mirror may
        cause = "does not offer" if is_refused else "is out of reach for"
        pytest.skip(f"the hub {cause} {name}: {reason}")
