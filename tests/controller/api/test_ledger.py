import json

import pytest

from sandgate.client import every
from sandgate.errors import Forbidden


def test_pages_hold_what_the_file_holds_and_not_for_generators(idle_stack):
    idle_stack.add_project()
    idle_stack.add_project("other")
    lines = (idle_stack.home / "ledger.jsonl").read_text().splitlines()
    listed = [entry.model_dump() for entry in every(idle_stack.client.ledger, limit=2)]
    assert listed[::-1] == list(map(json.loads, lines))
    (entry,) = idle_stack.client.ledger("other", "promote").items
    assert entry.details["version_id"] == idle_stack.client.active("other").version.id
    with pytest.raises(Forbidden):
        idle_stack.client_as("generator").ledger()


def test_controller_notices_a_cut_tail_without_a_saved_head(idle_stack):
    idle_stack.add_project()
    assert idle_stack.client.verification().ok
    path = idle_stack.home / "ledger.jsonl"
    path.write_text(path.read_text().splitlines(keepends=True)[0])
    assert [(p.kind, p.seq) for p in idle_stack.client.verification().problems] == [("cut", 2)]
