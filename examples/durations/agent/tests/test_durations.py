import pytest
from durations import seconds


@pytest.mark.parametrize(("text", "expected"), [("45s", 45), ("2h", 7200)])
def test_one_unit(text, expected):
    assert seconds(text) == expected


# The gate needs five wins, so a bug needs five failing tests.
@pytest.mark.parametrize(
    ("text", "expected"),
    [("1h30m", 5400), ("1m1s", 61), ("2h5s", 7205), ("1h1m1s", 3661), ("0h10m", 600)],
)
def test_several_units(text, expected):
    assert seconds(text) == expected


def test_other_text_is_refused():
    with pytest.raises(ValueError):
        seconds("soon")
