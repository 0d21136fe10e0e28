from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandgate.errors import Conflict, Forbidden
from sandgate.project.settings import Evolution
from sandgate.rules.approval import Change, check_approval, escalations

NAMES = st.lists(st.sampled_from(["agent.params.kp", "brakes", "brakes.py", "a/b.py"]), max_size=3)
RULES = st.builds(
    Evolution,
    auto_promote=st.booleans(),
    physical_deployment=st.booleans(),
    require_human_approval_for_critical=st.booleans(),
    critical_components=NAMES,
    min_confidence=st.floats(0, 1),
)
CHANGES = st.builds(
    Change,
    dotted=NAMES,
    files=NAMES,
    confirmed=st.booleans(),
    shares_process=st.booleans(),
    flagged_critical=st.booleans(),
    confidence=st.none() | st.floats(0, 1),
    models_disagree=st.booleans(),
)
AUTO = Evolution(auto_promote=True)
ROUTINE = Change(dotted=["agent.params.kp"], confirmed=True)


@given(CHANGES)
def test_by_default_every_promotion_needs_a_person(change):
    assert escalations(Evolution(), change)


@given(RULES, CHANGES)
def test_no_setting_removes_the_person_from_hardware_or_from_weak_evidence(rules, change):
    assert escalations(rules.model_copy(update={"physical_deployment": True}), change)
    assert escalations(rules, replace(change, confirmed=False))
    assert escalations(rules, replace(change, shares_process=True))


@given(RULES, CHANGES)
def test_what_a_candidate_says_of_itself_never_removes_a_reason(rules, change):
    silent = replace(change, flagged_critical=False, confidence=None, models_disagree=False)
    assert set(escalations(rules, silent)) <= set(escalations(rules, change))


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ({"flagged_critical": True}, "flagged as critical"),
        ({"confidence": 0.49}, "confidence, 0.49, is below 0.5"),
        ({"models_disagree": True}, "disagreed"),
        ({"confirmed": False, "tried": 7}, "unconfirmed, with 7 tried"),
    ],
)
def test_each_doubt_alone_stops_an_automatic_promotion(claim, reason):
    assert escalations(AUTO, replace(ROUTINE, confidence=0.5)) == []
    [found] = escalations(AUTO, replace(ROUTINE, **claim))
    assert reason in found


@pytest.mark.parametrize(
    "component",
    [
        *("agent.params.gains.kp", "params.gains", "gains", "agent.params.*", "AGENT.PARAMS"),
        *("motor.brakes", "motor", "agent.motor.brakes", "motor/brakes.py", "brakes.py"),
        *("motor/", "./motor/brakes.py", "agent/motor/brakes.py", "**/brakes.py", "Motor/*.py"),
    ],
)
def test_a_critical_component_is_not_missed_for_its_spelling(component):
    change = replace(
        ROUTINE, dotted=["agent.params.gains.kp", "motor.brakes"], files=["motor/brakes.py"]
    )
    rules = Evolution(auto_promote=True, critical_components=[component])
    [reason] = escalations(rules, change)
    assert f"{component} is critical" in reason
    switched_off = rules.model_copy(update={"require_human_approval_for_critical": False})
    assert escalations(switched_off, change) == []


@pytest.mark.parametrize("component", ["agent.params.k", "agent.params.kp2", "motors", "other.py"])
def test_a_similar_name_is_not_critical(component):
    change = replace(ROUTINE, dotted=["agent.params.kp", "motor"], files=["motor.py"])
    assert escalations(Evolution(auto_promote=True, critical_components=[component]), change) == []


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        ({"approver": "gen"}, Forbidden),
        ({"named_digest": ""}, Conflict),
        ({"active_id": "x"}, Conflict),
    ],
)
def test_an_approval_of_anything_but_what_was_reviewed_is_refused(wrong, error):
    right = {"approver": "ann", "submitter": "gen", "named_digest": "d", "digest": "d"}
    right |= {"parent_id": "p", "active_id": "p"}
    check_approval(**right)
    with pytest.raises(error):
        check_approval(**right | wrong)


@pytest.mark.parametrize("table", ["prompts", "artifacts", "critic_rules", "recovery_rules"])
def test_a_bare_name_is_critical_in_every_table(table):
    rules = Evolution(auto_promote=True, critical_components=["guard"])
    assert escalations(rules, replace(ROUTINE, dotted=[f"agent.{table}.guard"]))
