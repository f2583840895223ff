"""Fixtures for the tests of the hub."""

import pytest
from support.hub_client import MODEL, NAME, UNWANTED, Client
from support.mock_hub import MockHub


@pytest.fixture
def hub():
    with MockHub() as hub:
        hub.commit = hub.publish(NAME, {**MODEL, **UNWANTED})
        yield hub


@pytest.fixture
def client(hub, tmp_path):
    return Client(hub, tmp_path / "home")
