"""Projects and their revisions. A revision is the whole set of a project's files."""

import json
import sqlite3
from dataclasses import dataclass

from sandgate.errors import NotFound
from sandgate.store import blobs
from sandgate.store.database import now
from sandgate_sandbox.work import Bundle


@dataclass(frozen=True)
class Head:
    """Where a project stands."""

    name: str
    revision: int
    active_id: str
    created_at: str


def find(tx: sqlite3.Connection, name: str) -> Head | None:
    row = tx.execute("SELECT * FROM projects WHERE name = ?", (name,)).fetchone()
    return Head(*row) if row else None


def get(tx: sqlite3.Connection, name: str) -> Head:
    if head := find(tx, name):
        return head
    names = ", ".join(head.name for head in heads(tx)[:20])
    hint = f"there are: {names}" if names else "add one with `sandgate project add FOLDER`"
    raise NotFound(f"no project is named {name[:100]!r}; {hint}")


def heads(tx: sqlite3.Connection) -> list[Head]:
    return [Head(*row) for row in tx.execute("SELECT * FROM projects ORDER BY name")]


def add_revision(tx: sqlite3.Connection, name: str, files: Bundle) -> Head:
    """The first revision makes the project, whose base version must be activated next."""
    head = Head(
        *tx.execute(
            "INSERT INTO projects VALUES (?, 1, '', ?)"
            " ON CONFLICT DO UPDATE SET revision = revision + 1 RETURNING *",
            (name, now()),
        ).fetchone()
    )
    tx.execute(
        "INSERT INTO project_revisions VALUES (?, ?, ?, ?, ?)",
        (head.name, head.revision, files.digest, now(), json.dumps(blobs.put_bundle(tx, files))),
    )
    return head


def files(tx: sqlite3.Connection, name: str, revision: int, only: str | None = None) -> Bundle:
    (digests,) = tx.execute(
        "SELECT files FROM project_revisions WHERE name = ? AND revision = ?", (name, revision)
    ).fetchone()
    by_path = json.loads(digests)
    return blobs.get_bundle(tx, {only: by_path[only]} if only else by_path)


def revision_at(tx: sqlite3.Connection, name: str, time: str | None) -> tuple[int, str]:
    """The number and digest of the revision in force at `time`, or now."""
    revision, digest = tx.execute(
        "SELECT revision, digest FROM project_revisions"
        " WHERE name = ? AND (time <= ? OR revision = 1) ORDER BY revision DESC LIMIT 1",
        (name, time or "~"),
    ).fetchone()
    return revision, digest


def set_active(tx: sqlite3.Connection, name: str, version_id: str) -> None:
    tx.execute("UPDATE projects SET active_id = ? WHERE name = ?", (version_id, name))
