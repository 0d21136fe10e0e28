"""How two versions differ, and a candidate moved from one to the other."""

import difflib
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel

from sandgate.project.candidate import Candidate
from sandgate.project.state import AgentState, patched_config
from sandgate.rules.patches import ancestry, changes, patch_between, value_at

CONTEXT = 3
# `difflib` is slow on long inputs made to be so. Past this many pairs of lines, a stretch is
# shown as replaced whole: longer to read, but nothing is hidden.
MAX_LINE_PAIRS = 25_000_000


class ConfigChange(BaseModel):
    path: str
    before: Any  # None if absent
    after: Any


class FileChange(BaseModel):
    path: str
    status: Literal["added", "changed", "deleted"]
    diff: str  # unified; for a binary file, one line with its size and digest


class Diff(BaseModel):
    config: list[ConfigChange]
    files: list[FileChange]


@dataclass(frozen=True)
class Rebased:
    candidate: Candidate | None  # None if there are conflicts
    conflicts: list[str]


@dataclass(frozen=True, order=True)
class _Edit:
    """The old lines from `start` to before `end` become `lines`."""

    start: int
    end: int
    lines: tuple[str, ...]


def diff(before: AgentState, after: AgentState) -> Diff:
    old, new = before.bundle.files, after.bundle.files
    return Diff(
        config=[
            ConfigChange(path=path, before=was, after=now)
            for path, was, now in changes(dict(before.config), dict(after.config), "agent")
        ],
        files=[
            FileChange(
                path=path,
                status="added" if path not in old else "changed" if path in new else "deleted",
                diff=_unified(path, old.get(path), new.get(path)),
            )
            for path in sorted(old.keys() | new.keys())
            if old.get(path) != new.get(path)
        ],
    )


def rebase(candidate: Candidate, old: AgentState, new: AgentState, new_id: str) -> Rebased:
    """A candidate made for `old`, as one for `new`. Edits to different lines of a file merge."""
    base, wanted, active = (
        {"agent": dict(table)} for table in (old.config, patched_config(old, candidate), new.config)
    )
    patch = {
        path: value
        for path, value in patch_between(base, wanted).items()
        if any(changes(value_at(wanted, path), value_at(active, path)))
    }
    theirs = patch_between(base, active)
    above = {parent for path in theirs for parent in ancestry(path)}
    conflicts = [
        f"{path} was changed by both the candidate and the active version"
        for path in patch
        if path in above or any(parent in theirs for parent in ancestry(path))
    ]
    files: dict[str, str | None] = {}
    for path, text in candidate.files.items():
        was, now = old.bundle.files.get(path), new.bundle.files.get(path)
        if (None if text is None else text.encode()) in (was, now):
            continue
        if was == now:
            files[path] = text
        elif (merged := _merged(_text(was), text, _text(now))) is not None:
            files[path] = merged
        else:
            conflicts.append(f"{path} was changed in the same place by the active version")
    if conflicts:
        return Rebased(None, conflicts)
    moved = {"parent_id": new_id, "id": None, "patch": patch, "files": files}
    return Rebased(candidate.model_copy(update=moved), [])


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this ends a line only where git does."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _text(data: bytes | None) -> str | None:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return None


def _edits(old: list[str], new: list[str]) -> list[_Edit]:
    shared = min(len(old), len(new))
    head = next((i for i in range(shared) if old[i] != new[i]), shared)
    tail = next((i for i in range(shared - head) if old[~i] != new[~i]), shared - head)
    a, b = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(a) * len(b) > MAX_LINE_PAIRS:
        return [_Edit(head, head + len(a), tuple(b))]
    return [
        _Edit(head + start, head + end, tuple(b[first:last]))
        for tag, start, end, first, last in difflib.SequenceMatcher(None, a, b).get_opcodes()
        if tag != "equal"
    ]


def _merged(base: str | None, mine: str | None, theirs: str | None) -> str | None:
    if base is None or mine is None or theirs is None:
        return None
    lines = split_lines(base)
    edits = sorted({*_edits(lines, split_lines(mine)), *_edits(lines, split_lines(theirs))})
    if any(first.end >= second.start for first, second in pairwise(edits)):
        return None
    for edit in reversed(edits):
        lines[edit.start : edit.end] = edit.lines
    return "".join(lines)


def _unified(path: str, before: bytes | None, after: bytes | None) -> str:
    old, new = _text(before or b""), _text(after or b"")
    if old is None or new is None or path.startswith("."):
        data = after if after is not None else before or b""
        return f"binary, {len(data):,} bytes, sha256:{hashlib.sha256(data).hexdigest()}\n"
    source = "/dev/null" if before is None else f"a/{path}"
    target = "/dev/null" if after is None else f"b/{path}"
    lines = _hunks(split_lines(old), split_lines(new))
    ended = (s if s.endswith("\n") else f"{s}\n\\ No newline at end of file\n" for s in lines)
    return f"--- {source}\n+++ {target}\n" + "".join(ended)


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    groups: list[list[_Edit]] = []
    for edit in _edits(old, new):
        if not groups or edit.start - groups[-1][-1].end > 2 * CONTEXT:
            groups.append([])
        groups[-1].append(edit)
    shift = 0
    for group in groups:
        first = at = max(group[0].start - CONTEXT, 0)
        last = min(group[-1].end + CONTEXT, len(old))
        growth = sum(len(edit.lines) - (edit.end - edit.start) for edit in group)
        had, has = last - first, last - first + growth
        yield f"@@ -{first + bool(had)},{had} +{first + shift + bool(has)},{has} @@\n"
        for edit in (*group, _Edit(last, last, ())):
            yield from (f" {line}" for line in old[at : edit.start])
            yield from (f"-{line}" for line in old[edit.start : edit.end])
            yield from (f"+{line}" for line in edit.lines)
            at = edit.end
        shift += growth
