"""Keeps TFDS's tests on this machine and out of the user's own TFDS folder."""

import socket

import pytest


@pytest.fixture
def tfds_home(tmp_path, monkeypatch):
    """An empty TFDS folder, with every host but the loopback address refused."""
    refused, look_up = [], socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            refused.append(host)
            raise OSError(f"Tests do not reach {host}.")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    yield tmp_path / "tfds"
    assert not refused
