"""Every example does what the docs say of it, through `sandgate check` and real containers."""

import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sandgate.project.settings import OLLAMA
from sandgate.project.starting import EXAMPLES


def check(folder, *words):
    command = [sys.executable, "-m", "sandgate", "check", ".", *words, "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("example", "words"),
    [
        ("reach", "candidates/skill.json"),
        ("cartpole", "candidates/critic_rule.json"),
        ("cartpole", "candidates/policy_ref.json --artifact candidates/weights.json"),
    ],
)
def test_example_candidate_passes(example, words, numeric_image):
    assert check(EXAMPLES / example, *words.split())["verdict"] == "passed"


def test_reach_takes_a_higher_gain_but_not_one_that_trips_the_shield():
    assert check(EXAMPLES / "reach", "--set", "agent.params.kp=1")["verdict"] == "passed"
    checks = check(EXAMPLES / "reach", "--set", "agent.params.kp=4")["gate"]["checks"]
    assert [c["name"] for c in checks if c["passed"] is False] == ["safety"]


class ScriptedModel(BaseHTTPRequestHandler):
    """Knows the label of every review, and is brief only if it is asked to be."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        system, review = (message["content"] for message in request["messages"])
        cases = map(json.loads, (EXAMPLES / "sentiment/cases.jsonl").read_text().splitlines())
        label = next(case["expected"] for case in cases if case["args"] == [review])
        text = f"{label.title()}." if "one word" in system else f"This review is {label}."
        body = json.dumps({"choices": [{"message": {"content": text}}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_prompt_candidate_reaches_the_projects_model(tmp_path):
    settings = shutil.copytree(EXAMPLES / "sentiment", tmp_path / "p") / "sandgate.toml"
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel) as server:
        url = f"http://127.0.0.1:{server.server_port}/v1"
        settings.write_text(settings.read_text().replace(OLLAMA, url))
        assert url in settings.read_text()
        threading.Thread(target=server.serve_forever).start()
        try:
            report = check(settings.parent, "candidates/prompt.json")
        finally:
            server.shutdown()
    assert (report["verdict"], report["gate"]["wins"]) == ("passed", 12)
