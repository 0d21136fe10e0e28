import sys

import pytest

from sandgate_sandbox.guest import agent


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(source="def act(x): return x", **config):
        (tmp_path / "ruled_agent.py").write_text(source)
        return agent.load(tmp_path, "ruled_agent", config)

    yield load
    sys.modules.pop("ruled_agent", None)


def above(path, value, **more):
    return [{"path": path, "op": ">", "value": value, **more}]


def test_configure_gets_what_it_names(load, tmp_path):
    source = "def configure(artifacts, params): got.extend([params, artifacts])\ngot = []\n"
    loaded = load(source + "def act(): return got", params={"k": 1}, artifacts={"w": "a/b"})
    assert loaded.act() == [{"k": 1}, {"w": tmp_path / "a/b"}]


def test_a_veto_repeats_the_last_action_and_starts_from_zeros(load):
    loaded = load(critic_rules={"r": {"when": above("action.0", 5, abs=True), "veto": True}})
    assert [loaded.act([x]) for x in (9, 2, -9)] == [[0], [2], [2]]


def test_a_recovery_takes_over_for_its_steps_until_a_reset(load):
    loaded = load(recovery_rules={"r": {"when": above("observation", 5), "action": -1, "steps": 2}})
    assert [loaded.act(x) for x in (1, 9, 1, 1, 9)] == [1, -1, -1, 1, -1]
    loaded.reset()
    assert loaded.act(1) == 1


def test_a_rule_that_reads_a_missing_path_fails_and_is_not_ignored(load):
    loaded = load(critic_rules={"r": {"when": above("observation.speed", 5), "replace": 0}})
    with pytest.raises(LookupError, match=r"observation\.speed"):
        loaded.act({"distance": 1})
