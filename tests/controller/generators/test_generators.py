"""The real packages drive these, with a generator's token, against a scripted model."""

import os
import subprocess
import sys

import gepa
import httpx
import pytest

from model_server import model_server
from sandgate import BadInput
from sandgate.generators.gepa import Adapter
from small_projects import RIGHT, adder, write

EVALUATOR = """
from sandgate.generators.openevolve import Evaluator

evaluate = Evaluator("evolved", "skill.py")
"""
EVOLVE = """
import sys
from openevolve import run_evolution
from openevolve.config import Config, LLMModelConfig
from evaluator import evaluate

if __name__ == "__main__":
    config = Config(diff_based_evolution=False)
    model = LLMModelConfig(name="scripted", api_base=sys.argv[1], api_key="none")
    config.llm.models = [model]
    config.llm.update_model_params({"timeout": 60, "retries": 0, "temperature": 0})
    open("initial.py", "w").write(evaluate.initial_program)
    best = run_evolution("initial.py", "evaluator.py", config, iterations=3)
    print("\\n", best.best_score, evaluate.submit(best.best_code).state)
"""


def add(stack, folder, name):
    stack.client.add_project(write(folder, adder(name=name, train=4, validation=12, heldout=2)))


def told(server):
    text = str([request.body for request in server.requests])
    assert "7001" not in text and "9001" not in text  # validation's and held-out's arguments
    return text


def test_openevolve_scores_in_the_sandbox_and_its_best_passes_the_gate(shared_stack, tmp_path):
    add(shared_stack, tmp_path / "project", "evolved")
    write(tmp_path, {"evaluator.py": EVALUATOR, "evolve.py": EVOLVE})
    canary = tmp_path / "ran on the host"
    programs = iter(["def add(a, b:", f"open({str(canary)!r}, 'w')\n{RIGHT}", RIGHT])
    access = {"SANDGATE_URL": shared_stack.url, "SANDGATE_TOKEN": shared_stack.token("generator")}
    with model_server(lambda _: f"```python\n{next(programs)}\n```") as server:
        done = subprocess.run(
            [sys.executable, "evolve.py", server.url],
            cwd=tmp_path,
            env=os.environ | access | {"NO_PROXY": "127.0.0.1"},
            capture_output=True,
            text=True,
        )
    assert done.stdout.split()[-2:] == ["1.0", "waiting"], done.stderr[-3000:]
    assert "a + b - a % 2" in told(server)
    assert not canary.exists()


def test_gepa_reflects_on_train_alone_and_its_best_passes_the_gate(shared_stack, tmp_path):
    add(shared_stack, tmp_path, "reflected")
    adapter = Adapter("reflected", "skill.py", client=shared_stack.client_as("generator"))
    programs = iter(["def add(a, b:", RIGHT])

    def reflect(prompt):
        body = {"messages": [{"role": "user", "content": prompt}]}
        answer = httpx.post(f"{server.url}/chat/completions", json=body, trust_env=False)
        return answer.json()["choices"][0]["message"]["content"]

    with model_server(lambda _: f"```\n{next(programs, RIGHT)}\n```") as server:
        found = gepa.optimize(
            adapter.seed,
            adapter.trainset(),
            adapter=adapter,
            reflection_lm=reflect,
            max_metric_calls=24,
        )
    assert adapter.trainset() == [f"train-{n}" for n in range(4)]
    assert "expected 2, got 1" in told(server) and '"args": [1, 1]' in told(server)
    assert adapter.submit(found.best_candidate).state == "waiting"
    with pytest.raises(BadInput, match=r"did you mean 'skill\.py'"):
        Adapter("reflected", "skil.py", client=adapter.client)
