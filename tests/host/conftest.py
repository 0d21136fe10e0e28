import json
import os
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def command():
    """Runs the real `sandgate ... --json`, and gives its exit code and document."""

    def run(*arguments, program=(sys.executable, "-m", "sandgate"), cwd=None, **variables):
        environment = {**os.environ, **variables}
        done = subprocess.run(
            [*program, *map(str, arguments), "--json"],
            env={name: str(value) for name, value in environment.items() if value is not None},
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    return run
