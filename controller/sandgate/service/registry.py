"""Versions: which is active, which was at a given time, and how it came about."""

import sqlite3
from collections.abc import Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any

from sandgate.errors import NotFound
from sandgate.rules.patches import effective_patch
from sandgate.service import access
from sandgate.service.context import Context
from sandgate.store import blobs, ledger, projects, versions
from sandgate.store.database import timestamp
from sandgate.store.tokens import Identity
from sandgate.views.projects import Active, Ancestor, Lineage, Manifest, Version


class Registry:
    def __init__(self, context: Context) -> None:
        self._context = context

    def version(
        self, caller: Identity, project: str, version_id: str, *, contents: bool = False
    ) -> Version:
        with self._context.db.read() as tx:
            name = projects.get(tx, project).name
            return _version(tx, name, versions.get(tx, name, version_id).id, contents)

    def active(
        self, caller: Identity, project: str, at: datetime | None = None, *, contents: bool = False
    ) -> Active:
        time = timestamp(at) if at else None
        with self._context.db.read() as tx:
            head = projects.get(tx, project)
            if (entry := ledger.active_at(tx, head.name, time)) is None:
                raise NotFound(f"nothing was active at {time}; {head.name} began {head.created_at}")
            version = _version(tx, head.name, entry.details["version_id"], contents)
            descent = list(versions.descent(tx, version.id))
            revision, digest = projects.revision_at(tx, head.name, time)
        manifest = Manifest(
            project=head.name,
            project_revision=revision,
            project_digest=digest,
            version_id=version.id,
            agent_digest=version.agent_digest,
            lineage=[each.id for each in reversed(descent)],
            effective_patch=_since_base(descent),
            activated_at=entry.time,
            activated_by=entry.actor,
            ledger_seq=entry.seq,
        )
        return Active(version=version, manifest=manifest)

    def lineage(self, caller: Identity, project: str) -> Lineage:
        with self._context.db.read() as tx:
            head = projects.get(tx, project)
            descent = list(versions.descent(tx, head.active_id))
        ancestors, as_parent = [], None
        for version in descent:
            # A base version was never gated, and has a figure once a child was compared with it.
            success = as_parent if version.success is None else version.success
            shown = {"success": success if caller.role in access.REVIEWERS else None}
            ancestors.append(Ancestor.model_validate(vars(version) | shown))
            as_parent = version.parent_success
        patch = _since_base(descent)
        return Lineage(project=head.name, versions=ancestors[::-1], effective_patch=patch)


def _version(tx: sqlite3.Connection, project: str, version_id: str, contents: bool) -> Version:
    version = Version.model_validate(versions.document(tx, project, version_id))
    if contents:
        version.contents = dict(blobs.get_bundle(tx, version.files).files)
    return version


def _since_base(descent: Sequence[versions.Version]) -> dict[str, Any]:
    changes = list(takewhile(lambda version: version.kind != "base", descent))
    return effective_patch(version.patch for version in reversed(changes))
