"""A hub that is busy, slow, cut off or wrong."""

import os
import time

import pytest
from support.hub_client import BUSY, CONFIG, MODEL, NAME, WEIGHTS
from support.mock_hub import file_hash


def test_dropped_connections_resume(hub, client):
    hub.cuts[WEIGHTS] = [100_000, 0, 0] + [100_000] * 4
    assert client.fetch() == MODEL
    assert client.ranges() == [None] + [f"bytes={n}00000-" for n in [1, 1, 1, 2, 3, 4, 5]]


def test_the_next_run_resumes_what_one_gave_up(hub, client):
    hub.cuts[WEIGHTS] = [5000]
    hub.fault = lambda request: "Range" in request.headers and BUSY
    assert "the next run resumes it" in client.refusal()
    assert not client.blob.exists()
    hub.fault = lambda _: None
    assert client.fetch() == MODEL
    assert client.ranges()[-1] == "bytes=5000-"


@pytest.mark.parametrize(
    ("partial", "ignores_range", "ranges"),
    [
        (MODEL[WEIGHTS][:999], True, ["bytes=999-"]),
        (MODEL[WEIGHTS], False, []),
        (MODEL[WEIGHTS] + b"more", False, [None]),
        (b"wrong", False, ["bytes=5-", None]),
    ],
    ids=["range ignored", "whole", "too long", "damaged"],
)
def test_partial_files(hub, client, partial, ignores_range, ranges):
    hub.ignores_range = ignores_range
    client.leave_partial(partial)
    assert client.fetch() == MODEL
    assert client.ranges() == ranges
    assert not client.partial.exists()


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
def test_a_damaged_file_gets_no_name(hub, client, name):
    hub.damaged.add(name)
    assert f"{name} arrived twice without matching its hash" in client.refusal()
    assert not list(client.cache.rglob(name))
    assert not list(client.cache.rglob(file_hash(name, MODEL[name]) + "*"))


@pytest.mark.parametrize(
    ("header", "value", "message"),
    [
        ("X-Repo-Commit", "../../../x", "no valid commit, hash and size"),
        ("X-Linked-Etag", '"../../../x"', "no valid commit, hash and size"),
        ("X-Linked-Size", "-1", "no valid commit, hash and size"),
        ("X-Linked-Size", "10", "do not fit"),
        ("Location", "file:///dev/null", "unsafe kind of address"),
        ("Location", f"/{NAME}/resolve/main/config.json", "in a circle"),
    ],
)
def test_bad_answers_are_refused(hub, client, header, value, message):
    hub.header_overrides[header] = value
    assert message in client.refusal(NAME, "w")
    kept = {path.read_bytes() for path in client.home.parent.rglob("*") if path.is_file()}
    assert kept <= {b"", *CONFIG.values()}


def test_an_unreachable_hub_and_an_empty_cache(hub, client):
    hub.close()
    assert f"cannot reach {hub.url}" in client.refusal()


def test_a_stalled_download_resumes(hub, client):
    hub.cuts[WEIGHTS], hub.stalls = [10], True
    assert client.fetch_beyond_config(NAME, "w", HF_HUB_DOWNLOAD_TIMEOUT=1) == {
        WEIGHTS: MODEL[WEIGHTS]
    }
    assert "bytes=10-" in client.ranges()


def test_five_failures_in_a_row_are_survived(hub, client):
    answers = [(status, BUSY[1]) for status in [408, 429, 500, 502, 504]]
    hub.fault = lambda _: answers and answers.pop()
    assert client.fetch(NAME, "c") == CONFIG and not answers


@pytest.mark.parametrize(
    ("method", "status", "headers"),
    [
        ("HEAD", 429, {"RateLimit": '"api";r=9;t=999, "resolvers";r=0;t=1', "Retry-After": 999}),
        ("HEAD", 503, {"Retry-After": 1}),
        ("GET", 429, {"RateLimit": '"resolvers";r=3;t=999', "Retry-After": 1}),
    ],
)
def test_the_wait_that_the_hub_asks_for_is_kept(hub, client, method, status, headers):
    """The hub rounds down, so 1 may mean nearly 2. A slow machine only makes the wait longer."""
    times = []

    def limit_once(request):
        if request.method == method:
            times.append(time.monotonic())
            return len(times) == 1 and (status, headers)
        return None

    hub.fault = limit_once
    assert client.fetch(NAME, "c") == CONFIG
    assert times[1] - times[0] >= 1.99 and f"HTTP {status}" in client.log


def test_a_wait_of_hours_is_refused_at_once(hub, client):
    hub.fault = lambda _: (429, {"Retry-After": 7199})
    assert "try again in 7200 s" in client.refusal()
    assert len(hub.requests) == 1


def test_a_slow_description_gets_longer_on_a_retry(hub, client):
    hub.on_request = lambda request: request.revision == "main" and time.sleep(1.2)
    assert client.fetch(NAME, "c", HF_HUB_ETAG_TIMEOUT=1) == CONFIG


@pytest.mark.parametrize(
    "fault", ["closed", "busy", "limited", "silent", "gated", "private", "portal"]
)
def test_the_cache_serves_when_the_hub_does_not(hub, client, fault):
    client.fetch()
    hub.requests.clear()
    answers = {
        "busy": (503, {}),
        "limited": (429, {"Retry-After": 300}),
        "private": (401, {}),
        "portal": (200, {}),
    }
    hub.fault = lambda _: answers.get(fault)
    if fault == "closed":
        hub.close()
    elif fault == "gated":
        hub.token = "another"
    elif fault == "silent":
        hub.on_request = lambda _: hub.closing.wait()
    assert client.fetch(HF_HUB_ETAG_TIMEOUT=1) == MODEL
    assert f"warning: using the cached copy of org/tiny (commit {hub.commit[:12]})" in client.log
    assert len(hub.requests) <= 1


def test_a_cache_that_would_not_serve_does_not_stop_the_retries(hub, client):
    client.fetch(NAME, "c")
    answers = [BUSY]
    hub.fault = lambda _: answers and answers.pop()
    assert client.fetch() == MODEL


def test_a_deleted_branch_is_not_served_from_the_cache(hub, client):
    client.fetch()
    del hub.refs[NAME, "main"]
    assert 'no revision "main"' in client.refusal() and f"{NAME}@{hub.commit}" in client.log
    assert client.fetch(f"{NAME}@{hub.commit}") == MODEL


def test_a_store_that_refuses_is_named(hub, client):
    hub.fault = lambda request: request.at_store and (403, {})
    assert hub.store_url in client.refusal() and "typo" not in client.log


def test_a_job_that_waits_for_the_hub_shows_that_it_is_alive(hub, client):
    """Those who wait for its lock watch the partial file."""
    stamps = []

    def limit_once(request):
        if not request.at_store or request.file != WEIGHTS:
            return None
        stamps.append(client.partial.stat().st_mtime)
        os.utime(client.partial, (0, 0))
        return len(stamps) == 1 and (429, {"Retry-After": 1})

    hub.fault = limit_once
    assert client.fetch() == MODEL and stamps[1] > 0
