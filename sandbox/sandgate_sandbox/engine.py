"""Finds the Docker engine."""

import os
from pathlib import Path

import docker
from docker.errors import DockerException

from sandgate_sandbox.errors import PlatformFault


def private_folder() -> Path:
    """Where `sandgate setup` keeps an engine of our own, on hosts where none answers."""
    return Path(os.environ.get("SANDGATE_ENGINE_DIR") or "/var/lib/sandgate-engine")


def connect() -> docker.APIClient:
    """The engine that Docker's own settings name, else our private one."""
    try:
        return docker.from_env(timeout=60).api
    except DockerException as error:
        cause = error
    if not os.environ.get("DOCKER_HOST"):
        try:
            return docker.APIClient(f"unix://{private_folder() / 'docker.sock'}", timeout=60)
        except DockerException:
            pass
    raise PlatformFault(f"no Docker engine answers; run `sandgate setup` ({cause})")
