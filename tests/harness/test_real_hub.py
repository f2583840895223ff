"""support/real_hub.py tells a hub that is out of reach from one that works, on loopback."""

import socket

import pytest
from support import chats, real_hub
from support.mock_hub import MockHub

NAME = "org/stories"


@pytest.fixture
def hub():
    files = {path.name: path.read_bytes() for path in chats.BUILTIN.iterdir()}
    with MockHub() as hub:
        hub.publish(NAME, files | {"chat_template.jinja": b"{{ messages[0].content }}"})
        yield hub


def test_a_model_that_was_downloaded_needs_no_hub(hub, tmp_path):
    assert real_hub.download(NAME, hub.environment(tmp_path)) is None
    assert "config.json" in hub.downloads()
    hub.close()
    assert real_hub.download(NAME, hub.environment(tmp_path)) is None
    assert "refused" in real_hub.download(NAME, hub.environment(tmp_path / "empty"))


def test_a_model_that_the_hub_lacks_is_out_of_reach(hub, tmp_path):
    assert "HTTP Error 40" in real_hub.download("org/other", hub.environment(tmp_path))


def test_an_offline_user_sends_nothing(hub, tmp_path):
    env = hub.environment(tmp_path) | {"HF_HUB_OFFLINE": "1"}
    assert real_hub.download(NAME, env) == "HF_HUB_OFFLINE is set"
    assert hub.requests == []


def test_a_silent_hub_is_not_waited_for(hub, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = hub.environment(tmp_path) | {"HF_ENDPOINT": url, "HF_HUB_ETAG_TIMEOUT": "1"}
        assert real_hub.download(NAME, env) == "no answer in 1 s"


def test_a_download_that_the_program_fails_is_no_reason_to_skip(hub, tmp_path):
    hub.damaged.add("config.json")
    with pytest.raises(AssertionError, match=r"config\.json"):
        real_hub.download(NAME, hub.environment(tmp_path))
