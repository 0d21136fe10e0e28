import os

import pytest

from sandgate.host import system
from sandgate_sandbox.errors import PlatformFault


def test_without_root_the_exact_command_is_given(monkeypatch, tmp_path):
    (tmp_path / "apt-get").touch(0o755)
    monkeypatch.setattr(system, "search_path", lambda: str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(PlatformFault) as refusal:
        system.install("dockerd", "apt-get", "redis-server")
    assert str(refusal.value).endswith(
        "apt-get update && apt-get install -y --no-install-recommends docker.io redis-server"
    )


def test_without_apt_the_packages_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr(system, "search_path", lambda: str(tmp_path))
    with pytest.raises(PlatformFault, match="package manager: redis-server"):
        system.install("redis-server")
