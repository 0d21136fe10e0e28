"""Applies the output of `git diff` or `diff -u` to an agent's files, in memory."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from posixpath import basename

from sandgate.project.diffs import split_lines
from sandgate_sandbox.errors import BadInput, near_miss

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_NOT_TEXT = re.compile(r"GIT binary patch|Binary files |(new file mode|index \S+) 1[26]0000")
# How far from its stated line a hunk is looked for, as the file may have moved on since.
MAX_DRIFT = 2_000


class AlreadyApplied(BadInput):
    """The files hold the diff's change, as a working tree holds what `git diff` prints."""

    def __init__(self, source: str, undone: dict[str, str | None]) -> None:
        super().__init__(f"{source}: the active version already has this change")
        self.undone = undone  # the files as they were before it


@dataclass
class _Hunk:
    old_start: int
    new_start: int
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)

    def reversed(self) -> "_Hunk":
        return _Hunk(self.new_start, self.old_start, self.new, self.old)


@dataclass
class _File:
    old: str | None  # None for a new file
    new: str | None  # None for a deleted one
    hunks: list[_Hunk] = field(default_factory=list)
    copied: bool = False

    def reversed(self) -> "_File":
        old = None if self.copied else self.old
        return _File(self.new, old, [hunk.reversed() for hunk in self.hunks])


def apply_diff(
    text: str, files: Mapping[str, bytes], folder: str | None, source: str
) -> dict[str, str | None]:
    """The new text of each file that a diff changes. `folder` is `agent.source`, if known."""
    entries = _parse(text, source)
    prefix = _prefix(entries, files, folder)
    try:
        return _applied(entries, files, prefix, source)
    except BadInput as misfit:
        try:
            undone = _applied([entry.reversed() for entry in entries[::-1]], files, prefix, source)
        except BadInput:
            raise misfit from None
        raise AlreadyApplied(source, undone) from None


def _applied(
    entries: list[_File], files: Mapping[str, bytes], prefix: str, source: str
) -> dict[str, str | None]:
    result: dict[str, str | None] = {}
    for entry in entries:
        old, new = (path and path.removeprefix(prefix) for path in (entry.old, entry.new))
        for path in filter(None, (entry.old, entry.new)):
            if not path.startswith(prefix) or (old and old not in files and old not in result):
                hint = near_miss(old or "", files) or "; `git diff -- FOLDER` leaves it out"
                raise BadInput(f"{source}: {path} is not a file of the agent{hint}")
        if new and new != old and result.get(new, files.get(new)) is not None:
            raise BadInput(f"{source}: adds {entry.new}, which the agent already has")
        try:
            before = (result[old] or "" if old in result else files[old].decode()) if old else ""
        except UnicodeDecodeError:
            raise BadInput(f"{source}: {entry.old} is not UTF-8 text") from None
        after = _patched(before, entry.hunks, f"{source}: {entry.old or entry.new}")
        if old and old != new and not entry.copied:
            result[old] = None
        if new:
            result[new] = after
    return result


def _prefix(entries: list[_File], files: Mapping[str, bytes], folder: str | None) -> str:
    """Where the agent's folder is in the diff's paths, which start at the repository's root."""
    paths = [path for entry in entries for path in (entry.old, entry.new) if path]
    cuts = [(p[: m.end()], p[m.end() :]) for p in paths for m in re.finditer("^|/", p)]
    named = [cut for cut in cuts if folder and f"/{cut[0]}".endswith(f"/{folder}/")]
    # A diff of new files alone has no path that the agent holds, but may have a folder.
    plausible = named or (cuts if folder in (None, ".") else [])
    held = (head for head, rest in plausible if rest in files)
    return next(held, named[0][0] if named else "")


def _parse(text: str, source: str) -> list[_File]:
    if text.startswith("\x1b["):
        raise BadInput(f"{source}: holds colour codes; use git diff --no-color")
    # A diff saved on Windows has CRLF on its own lines too, and those are no part of the change.
    if re.search(r"^(@@ .* @@|diff --git .*)\r$", text, re.MULTILINE):
        text = text.replace("\r\n", "\n")
    lines = split_lines(text if text.endswith("\n") else f"{text}\n")
    entries: list[_File] = []
    at = 0
    while at < len(lines):
        line, at = lines[at].rstrip("\r\n"), at + 1
        if line.startswith("diff --git "):
            names = line.removeprefix("diff --git ")  # the same name twice, unless renamed below
            name = _path(names[: len(names) // 2])
            entries.append(_File(name, name))
        elif line.startswith("--- ") and at < len(lines) and lines[at].startswith("+++ "):
            if not entries or entries[-1].hunks:
                entries.append(_plain_file(line[4:], lines[at][4:].rstrip("\r\n")))
            at += 1
        elif _NOT_TEXT.match(line):
            raise BadInput(f"{source}, line {at}: a candidate holds text, not binaries or links")
        elif line.startswith("Only in "):
            raise BadInput(f"{source}, line {at}: this file's text is left out; use diff -ruN")
        elif not entries:
            continue
        elif header := _HUNK.match(line):
            at = _read_hunk(header, lines, at, entries[-1], source)
        elif line.startswith("new file mode"):
            entries[-1].old = None
        elif line.startswith("deleted file mode"):
            entries[-1].new = None
        elif moved := re.fullmatch(r"(rename|copy) (from|to) (.+)", line):
            setattr(entries[-1], "old" if moved[2] == "from" else "new", _unquoted(moved[3]))
            entries[-1].copied = moved[1] == "copy"
        elif entries[-1].hunks and lines[at - 2].strip() and re.match(r"\+|-(?!-? ?$)", line):
            raise BadInput(f"{source}, line {at}: the hunk is longer than its @@ line says")
        elif line.startswith("From "):  # the next message of `git format-patch`
            entries.append(_File(None, None))
    if not entries:
        raise BadInput(f"{source}: neither a JSON candidate nor a diff that changes a file")
    return entries


def _plain_file(*headers: str) -> _File:
    """`diff -u` compares `agent/x.py` with `copy/x.py`, or `x.py.orig` with `x.py`."""
    old, new = map(_path, headers)
    name = old if old and new and basename(old) == basename(new) else new or old
    # With -N, it dates a missing file at the start of 1970.
    absent = (re.search(r"^/dev/null|\t(1970-01-01|1969-12-31) ", header) for header in headers)
    before, after = (None if missing else name for missing in absent)
    return _File(before, after)


def _read_hunk(header: re.Match[str], lines: list[str], at: int, entry: _File, source: str) -> int:
    had, has = int(header[2] or 1), int(header[4] or 1)
    hunk = _Hunk(int(header[1]) - bool(had), int(header[3]) - bool(has))
    while (len(hunk.old), len(hunk.new)) != (had, has):
        # Editors strip the space from an empty line of context.
        line = "" if at == len(lines) else " \n" if lines[at] == "\n" else lines[at]
        sides = {" ": (hunk.old, hunk.new), "-": (hunk.old,), "+": (hunk.new,)}.get(line[:1])
        if not sides:
            raise BadInput(f"{source}, line {at + 1}: the hunk is shorter than its @@ line says")
        at += 1
        if at < len(lines) and lines[at].startswith("\\"):  # \ No newline at end of file
            line, at = line.removesuffix("\n"), at + 1
        for side in sides:
            side.append(line[1:])
    entry.hunks.append(hunk)
    return at


def _patched(text: str, hunks: list[_Hunk], source: str) -> str:
    lines = split_lines(text)
    bare = [line.rstrip("\r\n").removeprefix("\ufeff") for line in lines]
    crlf = bool(lines) and all(line.endswith("\r\n") for line in lines[:-1] or lines)
    out: list[str] = []
    done = 0
    for hunk in hunks:
        wanted = [line.rstrip("\r\n").removeprefix("\ufeff") for line in hunk.old]
        places = [hunk.old_start + sign * drift for drift in range(MAX_DRIFT) for sign in (1, -1)]
        if hunk.old[:1] == hunk.new[:1] and hunk.old[-1:] != hunk.new[-1:]:
            places = [len(lines) - len(wanted)]  # only at a file's end does no context follow
        at = next((p for p in places if p >= done and bare[p : p + len(wanted)] == wanted), None)
        if at is None:
            line = hunk.old_start + 1
            raise BadInput(f"{source}: the hunk at line {line} does not fit the active version")
        out += lines[done:at]
        out += [re.sub(r"\r?\n", "\r\n", line) for line in hunk.new] if crlf else hunk.new
        done = at + len(wanted)
    return "".join(out + lines[done:])


def _path(text: str) -> str | None:
    name = _unquoted(text.partition("\t")[0].rstrip())
    return None if name == "/dev/null" else re.sub(r"^([abciwo12]|\.)/", "", name)


def _unquoted(name: str) -> str:
    """Git writes a name that is not ASCII as a C string of its UTF-8 bytes."""
    if not re.fullmatch(r'"([^\\"]|\\[0-3][0-7]{2}|\\["\\])*"', name):
        return name
    spelled = codecs.decode(name[1:-1].encode(), "unicode_escape")
    return spelled.encode("latin-1").decode(errors="replace")
