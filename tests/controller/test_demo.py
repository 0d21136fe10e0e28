import json
import os
from pathlib import Path

from commands import sandgate
from sandgate.client import Client
from sandgate.host import stack


def test_demo_goes_from_diagnosis_to_rollback_and_runs_again(tmp_path):
    settings = {"HOME": str(tmp_path), "PORT": "0", "MAX_CPU_BEFORE_SIA": "100"}
    environment = os.environ | {f"SANDGATE_{name}": value for name, value in settings.items()}
    try:
        first, second = (sandgate("demo", *words, env=environment) for words in (["--json"], []))
        assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
        with Client(home=tmp_path) as client:
            newer, older = client.candidates(state="waiting").items
            assert f"{client.url}/console/candidates/{newer.id}" in second.stdout
    finally:
        stack.down(tmp_path)
    run = json.loads(first.stdout)
    assert "protected scope: safety.max_delta" in run["refused"]["summary"]
    assert [bucket["name"] for bucket in run["diagnosis"]["buckets"]] == [
        "timeout_far",
        "timeout_near",
    ]
    gated = {each["candidate"]["patch"]["agent.params.kp"]: each for each in run["gated"]}
    assert [(kp, each["state"]) for kp, each in gated.items()] == [
        (1, "archived"),
        (2, "waiting"),
        (4, "rejected"),
    ]
    assert gated[2]["report"]["held_out"]["used_for_selection"] is False
    assert run["promoted"]["effective_patch"] == {"agent.params.kp": 2}
    assert run["rolled_back_to"]["effective_patch"] == {}
    assert (run["waiting"]["id"], run["waiting"]["kind"]) == (older.id, "skill")
    assert [entry["event"] for entry in run["ledger"]][-3:] == ["promote", "rollback", "register"]
    assert Path(run["token_file"]) == tmp_path / "tokens" / "operator"
