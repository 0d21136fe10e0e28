import pytest

from sandgate.errors import Busy
from sandgate.service import backlog


def test_a_generator_cannot_fill_the_backlog_against_others(idle_stack, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_OPEN_ITEMS", 1)
    name, generator = idle_stack.add_project().name, idle_stack.client_as("generator")
    generator.suggest(name, "one")
    with pytest.raises(Busy):
        generator.suggest(name, "two")
    assert idle_stack.client_as("operator").suggest(name, "urgent").status == "PENDING"
