"""Starts projects as a new user would, with the real command."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from small_projects import write

TUTORIAL = Path(__file__).parents[3] / "docs/first-project.md"


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )


def test_tutorial_works_as_written(tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL))
    script = re.sub(r"(?m)^(.*?) +# exits with (\d)$", r"c=0; \1 || c=$?; test $c = \2", script)
    assert script.count("sandgate check") >= 5
    done = shell(script, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_step_that_init_suggests_passes(tmp_path, pytest_image):
    started = shell("sandgate init 'my projèct' --kind pytest --json", tmp_path)
    done = shell(json.loads(started.stdout)["next"][-1], tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_init_overwrites_nothing(tmp_path):
    write(tmp_path, {"agent/skill.py": "mine"})
    done = shell("sandgate init", tmp_path)
    assert done.returncode == 2 and "agent/skill.py already exists" in done.stderr
    assert [p.read_text() for p in tmp_path.rglob("*") if p.is_file()] == ["mine"]


def test_repository_is_adopted_without_running_its_code_on_the_host(tmp_path, pytest_image):
    mark = tmp_path / "ran"
    conftest = f"import contextlib\nwith contextlib.suppress(OSError): open({str(mark)!r}, 'w')"
    tests = "import pkg\ndef test_a(): pass"
    write(tmp_path, {"src/pkg.py": "", "tests/test_a.py": tests, "conftest.py": conftest})
    started = json.loads(shell("sandgate init --kind pytest --json", tmp_path).stdout)
    assert started["tests"] == {"sandgate-tests.jsonl": 1}
    assert "too small" in started["warnings"][0]
    assert not mark.exists()
