import posixpath
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandgate.rules.patches import apply_patch, value_at
from sandgate.rules.scope import ALWAYS_PROTECTED, check_protected_scope

PROTECTED = ["agent.params.limits.top", "limits.py", "vendor/", "/data/*.csv", "lib/**/core.py"]


def reasons(patch=None, files=()):
    change = SimpleNamespace(patch=patch or {}, files=dict.fromkeys(files, ""))
    return check_protected_scope(change, PROTECTED)


@st.composite
def spellings(draw, path):
    """A patch at, under or above `path`, in any case, nested at any of its dots."""
    parts = [*path.split("."), "deeper"]
    parts = parts[: draw(st.integers(1, len(parts)))]
    *outer, key = [draw(st.sampled_from([part, part.upper(), part.title()])) for part in parts]
    value = draw(st.sampled_from([1, None, {}, []]))
    for part in reversed(outer):
        key, value = (part, {key: value}) if draw(st.booleans()) else (f"{part}.{key}", value)
    return {key: value}


@given(st.sampled_from([*ALWAYS_PROTECTED, PROTECTED[0]]).flatmap(spellings))
def test_no_spelling_of_a_protected_path_gets_through(patch):
    assert "is protected" in reasons(patch)[0]


@given(
    st.lists(st.sampled_from(["params", "limits", "top", "source"]), max_size=3),
    st.sampled_from([1, None, {}]),
)
def test_patch_in_scope_never_changes_a_protected_value(parts, value):
    config = {"agent": {"source": {}, "params": {"limits": {"top": {"x": 5}}}}}
    patch = {".".join(["agent", *parts]): value}
    if not reasons(patch):
        after = apply_patch(config, patch)
        assert all(
            value_at(after, p) == value_at(config, p) for p in (PROTECTED[0], "agent.source")
        )


@given(st.lists(st.sampled_from(["..", ".", "", "a", "limits.py", "a\\..", " "]), min_size=1))
def test_file_in_scope_is_inside_the_folder_and_has_one_spelling(parts):
    path = "/".join(parts)
    if not reasons(files=[path]):
        assert posixpath.normpath(posixpath.join("/agent", path)) == f"/agent/{path}"
        assert set(parts) == {"a"}


@pytest.mark.parametrize(
    "path",
    [
        *("../cases.jsonl", "a/../../judge.py", "/etc/hostname", "C:x.py", "a\\b.py", "a\0.py"),
        *("limits.py", "LIMITS.PY", "./limits.py", "limits.py.", "pkg/limits.py", "\uff4cimits.py"),
        *("limits/__init__.py", "vendor/new.py", "vendor", "data/a.csv", "Sandgate.toml"),
        *("lib/core.py", "lib/a/b/core.py", "skill.pyc", "__pycache__/a.py", ".env", "a/.git/x"),
    ],
)
def test_protected_or_stray_file_is_refused(path):
    [reason] = reasons(files=[path])
    assert reason.startswith("protected scope")


def test_honest_change_is_not_refused():
    patch = {"agent.params.limits.topmost": 1, "agent": {"params": {"safety": 2}}}
    assert reasons(patch, ["skill.py", "my_limits.py", "a/data/b.csv", "naïve café.py"]) == []


def test_unknown_table_is_out_of_scope():
    assert "not under agent" in reasons({"params.kp": 1})[0]
