import pytest

from sandgate.errors import Conflict, NotFound
from sandgate.project.state import AgentState
from sandgate.store import ledger
from sandgate_sandbox.errors import BadInput
from sandgate_sandbox.work import Bundle
from stack import SKILL, reach, write_project


def test_adding_twice_changes_nothing_and_never_replaces_a_project(idle_stack, tmp_path):
    client = idle_stack.client
    added = client.add_project(write_project(tmp_path / "a"))
    assert client.add_project(tmp_path / "a") == added
    for other in (write_project(tmp_path / "b", cases=9), write_project(tmp_path / "c", "Doubler")):
        with pytest.raises(Conflict, match="project update"):
            client.add_project(other)
    with pytest.raises(BadInput, match="no policy is named"):
        client.add_project(write_project(tmp_path / "d", "d", 'policy = "lax"'))
    with pytest.raises(NotFound, match="there are: doubler"):
        client.project("dubler")
    version = client.active("doubler", contents=True).version
    assert AgentState(version.config, Bundle(version.contents)).digest == version.agent_digest


def test_an_update_is_on_record_and_outdates_the_evidence(shared_stack, own_project, tmp_path):
    name, client = own_project(), shared_stack.client
    waiting = shared_stack.gate(reach(8), project=name)
    assert client.update_project(write_project(tmp_path, name)).revision == 1
    assert client.status(waiting.id).state == "waiting"

    updated = client.update_project(write_project(tmp_path, name, cases=4))
    assert (updated.revision, updated.active_id) == (2, waiting.parent_id)
    assert client.status(waiting.id).state == "stale"
    with shared_stack.service.context.db.read() as tx:
        [entry] = ledger.page(tx, project=name, event="project_update")
    assert (entry.actor, entry.details["changed"]) == ("admin", ["cases.jsonl"])
    [again] = client.reevaluate(waiting.id).candidates
    assert client.wait(again.id).state == "rejected"  # four cases are too few to pass


def test_an_update_replaces_the_active_agent_only_when_told_to(idle_stack, tmp_path):
    client, folder = idle_stack.client, write_project(tmp_path / "a")
    base = client.add_project(folder).active_id
    (folder / "agent/skill.py").write_text(f"{SKILL}# edited\n")
    kept = client.update_project(folder)
    assert kept.active_id == base
    assert "--replace-agent" in kept.warnings[-1]
    replaced = client.update_project(folder, replace_agent=True)
    assert client.active("doubler").manifest.lineage == [base, replaced.active_id]
    assert client.rollback("doubler", "undo").version_id == base


def test_no_update_unmarks_a_physical_deployment(idle_stack, tmp_path):
    idle_stack.add_project(evolution="physical_deployment = true")
    with pytest.raises(Conflict, match="physical deployment"):
        idle_stack.client.update_project(write_project(tmp_path / "a"))
