"""What people type before they have read anything."""

import json

import pytest

from commands import invoke
from sandgate_sandbox.errors import BadInput


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("chekc", 2, "Did you mean 'check'?"),
        ("stop", 2, "Did you mean 'down'?"),
        ("help", 0, "Without a server"),
        ("help token create", 0, "--expires"),
        ("policy list", 0, "sandgate/numeric"),
        ("run - --stdin -", 2, "not both"),
    ],
)
def test_a_guess_leads_to_the_right_command(words, code, said):
    done = invoke(*words.split())
    assert (done.exit_code, said in done.output) == (code, True), done.output


def test_a_usage_error_is_still_one_json_document(monkeypatch):
    monkeypatch.setattr("sys.argv", ["sandgate", "check", "--json"])
    done = invoke("check", "--json")
    assert json.loads(done.stdout)["error"]["exit_code"] == done.exit_code == 2


def test_a_candidate_named_before_its_project_is_told_the_order(tmp_path):
    (candidate := tmp_path / "c.json").write_text("{}")
    with pytest.raises(BadInput, match=r"sandgate check PROJECT_DIR .*c\.json"):
        invoke("check", candidate, ".")
