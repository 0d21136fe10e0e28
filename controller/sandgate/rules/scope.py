"""What a candidate may change.

1. Of the settings, only those under `agent`, and never where the agent's files come from.
2. No path at, under or above one that the project protects.
3. Of files, only plain relative paths inside the agent's folder, and none that is protected.
4. No hidden or compiled file, since those are not part of what a reviewer reads.

Protected names match in any letter case and Unicode form, as some file systems would have it.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from typing import Any, Protocol

from sandgate.rules.patches import ancestry, leaves

ALWAYS_PROTECTED = (
    *("safety", "benchmark", "trace", "scorers", "evolution", "schema_version", "env"),
    *("name", "model", "regressions", "agent.source", "agent.exclude"),
)
STRAY = (".*", "__pycache__", "*.pyc", "*.pyo", "node_modules")
_UNPORTABLE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]|^[A-Za-z]:")


class Change(Protocol):
    @property
    def patch(self) -> Mapping[str, Any]: ...
    @property
    def files(self) -> Mapping[str, str | None]: ...


def check_protected_scope(candidate: Change, protected: Iterable[str] = ()) -> list[str]:
    """Why a candidate is out of scope; empty if it is not.

    `protected` holds the project's own dotted paths and file patterns (`Project.protected`).
    """
    protected = tuple(protected)
    reasons = []
    for path, _ in leaves(candidate.patch):
        if hit := next((p for p in (*ALWAYS_PROTECTED, *protected) if overlaps(path, p)), None):
            reasons.append(f"{path} is out of reach, since {hit} is protected")
        elif not path.startswith("agent."):
            reasons.append(f"{path} is not under agent, the only table that may change")
    for path in candidate.files:
        if problem := path_problem(path):
            reasons.append(f"the file {path!r} {problem}")
        elif matching(path, STRAY):
            reasons.append(f"the file {path!r} is hidden or compiled")
        elif hit := matching(path, ("sandgate.toml", *protected)) or _shadowed(path, protected):
            reasons.append(f"the file {path!r} is out of reach, since {hit} is protected")
    return [f"protected scope: {reason}" for reason in reasons]


def overlaps(path: str, pattern: str) -> bool:
    """Whether a dotted path is at, under or above a dotted pattern."""
    return all(map(fnmatchcase, folded(path).split("."), folded(pattern).split(".")))


def matching(path: str, patterns: Iterable[str]) -> str | None:
    """The first pattern that covers a file or a folder above it.

    As in `.gitignore`, a pattern with no slash before its end matches a name at any depth.
    """
    patterns, path = tuple(patterns), folded(path)
    subjects = (path.split("/"), ancestry(path, "/"))
    for expression, some in zip(_compiled(patterns), subjects, strict=True):
        if found := next(filter(None, map(expression.fullmatch, some)), None):
            return patterns[int(str(found.lastgroup)[1:])]
    return None


def path_problem(path: str) -> str | None:
    """Why a path cannot name a file of a bundle."""
    parts = path.split("/")
    if ".." in parts or path.startswith("/"):
        return "leaves its folder"
    if _UNPORTABLE.search(path) or any(not p or p != p.strip().rstrip(".") for p in parts):
        return "is not a plain relative path such as pkg/module.py"
    if len(path) > 1024 or len(parts) > 64 or any(len(part.encode()) > 255 for part in parts):
        return "has too long a path"
    return None


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _shadowed(path: str, protected: Iterable[str]) -> str | None:
    # Python imports `limits/__init__.py` in preference to a protected `limits.py`.
    module = folded(path).removesuffix("/__init__.py")
    return matching(f"{module}.py", protected) if module != folded(path) else None


@lru_cache(maxsize=256)
def _compiled(patterns: tuple[str, ...]) -> tuple[re.Pattern[str], ...]:
    """One expression for the patterns that match a name, and one for those that match a path."""
    groups: tuple[list[str], list[str]] = (["(?!)"], ["(?!)"])
    for number, pattern in enumerate(patterns):
        glob = folded(pattern).rstrip("/")
        bare = glob.removeprefix("./").removeprefix("/")
        spellings = (re.escape(bare), translate(bare), translate(bare.replace("**/", "")))
        groups["/" in glob].append(f"(?P<p{number}>{'|'.join(spellings)})")
    return tuple(re.compile("|".join(group)) for group in groups)
