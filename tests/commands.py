"""Runs the `sandgate` command as a user does."""

import subprocess
import sys


def sandgate(*arguments, **options):
    command = [sys.executable, "-m", "sandgate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)
