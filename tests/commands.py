"""Runs the `sandgate` command as a user does."""

import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from sandgate import cli


def sandgate(*arguments, **options):
    command = [sys.executable, "-m", "sandgate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def shell(script, folder):
    """Stops at the first command that fails."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path}}
    return subprocess.run(["bash", "-ec", script], capture_output=True, text=True, **options)


def invoke(*arguments, **options):
    """The same in this process, which saves starting Python. Its errors are raised."""
    words = list(map(str, arguments))
    return CliRunner().invoke(cli.sandgate, words, catch_exceptions=False, **options)
