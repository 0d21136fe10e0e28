import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandgate.rules.patches import apply_patch, changes, effective_patch, flatten, patch_between
from sandgate_sandbox.errors import BadInput

keys = st.sampled_from(["a", "b", "a-b"])
values = st.integers(0, 3) | st.booleans() | st.lists(st.integers(), max_size=2)
tables = st.dictionaries(
    keys, st.recursive(values, lambda v: st.dictionaries(keys, v, min_size=1), max_leaves=5)
)
paths = st.lists(keys, min_size=1, max_size=3).map(".".join)
patches = st.dictionaries(paths, values | st.none() | st.just({}), max_size=4)


def spelled(table):
    return json.dumps(table, sort_keys=True)


@given(tables, st.lists(patches, max_size=6))
def test_effective_patch_never_differs_from_applying_each_in_turn(base, proposed):
    config, applied = base, []
    for patch in proposed:
        with suppress(BadInput):
            config = apply_patch(config, patch)
            applied.append(patch)
    assert apply_patch(base, effective_patch(applied)) == config


@given(patches)
def test_order_of_keys_never_matters(patch):
    assert list(flatten(patch).items()) == list(flatten(dict(reversed(patch.items()))).items())


@given(tables, patches)
def test_applying_leaves_its_inputs_alone(base, patch):
    before = copy.deepcopy((base, patch))
    with suppress(BadInput):
        apply_patch(base, patch)
    assert (base, patch) == before


@given(tables, tables)
def test_no_difference_is_missed(before, after):
    assert any(changes(before, after)) == (spelled(before) != spelled(after))
    assert spelled(apply_patch(before, patch_between(before, after))) == spelled(after)


def test_newest_patch_wins():
    assert effective_patch([{"a.kp": 1, "a.kd": 1}, {"a": {"kp": 2}}]) == {"a.kd": 1, "a.kp": 2}


def test_nested_object_keeps_its_siblings():
    assert apply_patch({"a": {"x": 1, "y": 2}}, {"a": {"x": 3}}) == {"a": {"x": 3, "y": 2}}


def test_true_is_not_taken_for_one():
    assert list(changes({"a": 1}, {"a": True})) == [("a", 1, True)]


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ({"a.b": 1, "a": {"b": 2}}, "set twice"),
        ({"a..b": 1}, "empty"),
        ({"a. b": 1}, "padded"),
        ({"a": {"0.5": 1}}, "holds a dot"),
        ({"list.0": 1}, "set whole"),
    ],
)
def test_ambiguous_patch_is_not_guessed_at(patch, cause):
    with pytest.raises(BadInput, match=cause):
        apply_patch({"list": [0]}, patch)
