import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandgate_sandbox.guest.shield import BadAction, Shield

NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.integers()


@given(st.lists(st.lists(NUMBERS, min_size=2, max_size=2), max_size=20))
def test_no_action_leaves_the_range_or_steps_too_far(actions):
    shield, last, changed = Shield({"low": [-1, 2], "high": 3, "max_delta": 0.5}), [0, 2], 0
    for action in actions:
        taken = shield.apply("act", action)
        assert -1 <= taken[0] <= 3 and 2 <= taken[1] <= 3
        assert all(abs(new - old) <= 0.5 + 1e-12 for new, old in zip(taken, last, strict=True))
        last, changed = taken, changed + (taken != action)
    assert shield.interventions == changed


@pytest.mark.parametrize("safety", [{}, {"high": 1}])
@pytest.mark.parametrize(
    "action", [math.nan, [0, [math.inf]], {"x": -math.inf}, np.array([np.nan])]
)
def test_a_non_finite_action_is_refused_with_or_without_limits(safety, action):
    with pytest.raises(BadAction, match="not finite"):
        Shield(safety).apply("act", action)


@pytest.mark.parametrize(
    "action", [Decimal("nan"), {math.inf}, complex(math.nan), iter([math.nan])]
)
def test_no_other_type_hides_a_non_finite_action(action):
    with pytest.raises(BadAction, match="not finite"):
        Shield({}).apply("act", action)


@pytest.mark.parametrize("action", ["999", [1, "999"], iter([999]), {999}])
def test_no_other_type_carries_a_number_past_the_limits(action):
    with pytest.raises(BadAction, match="numbers"):
        Shield({"high": 1}).apply("act", action)


def test_reordered_keys_do_not_swap_limits():
    assert Shield({"high": [1, 9]}).apply("act", {"b": 5, "a": 5}) == {"a": 1, "b": 5}


def test_a_clipped_action_keeps_its_type_unless_rounding_would_pass_the_limit():
    assert Shield({"high": 1.0}).apply("act", (7, 0.5)) == (1, 0.5)
    assert type(Shield({"high": 1.0}).apply("act", 7)) is int
    assert Shield({"high": 1}).apply("act", np.float32([7])).dtype == np.float32
    assert float(Shield({"high": 0.1}).apply("act", np.float32([7]))[0]) <= 0.1
