"""Versions: which is active, which was at a given time, and how it came about."""

import sqlite3
from datetime import datetime
from functools import lru_cache
from itertools import takewhile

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
        self._lineage = lru_cache(32)(self._read_lineage)  # what led to a version never changes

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
            revision, digest = projects.revision_at(tx, head.name, time)
        lineage = self._lineage(head.name, version.id)
        manifest = Manifest(
            project=head.name,
            project_revision=revision,
            project_digest=digest,
            version_id=version.id,
            agent_digest=version.agent_digest,
            lineage=[each.id for each in lineage.versions],
            effective_patch=lineage.effective_patch,
            activated_at=entry.time,
            activated_by=entry.actor,
            ledger_seq=entry.seq,
        )
        return Active(version=version, manifest=manifest)

    def lineage(self, caller: Identity, project: str) -> Lineage:
        with self._context.db.read() as tx:
            head = projects.get(tx, project)
        lineage = self._lineage(head.name, head.active_id)
        if caller.role in access.REVIEWERS:
            return lineage
        hidden = [each.model_copy(update={"success": None}) for each in lineage.versions]
        return lineage.model_copy(update={"versions": hidden})

    def _read_lineage(self, project: str, version_id: str) -> Lineage:
        with self._context.db.read() as tx:
            descent = list(versions.descent(tx, version_id))
        ancestors, as_parent = [], None
        for version in descent:
            # A base version was never gated, and has a figure once a child was compared with it.
            success = as_parent if version.success is None else version.success
            ancestors.append(Ancestor.model_validate(vars(version) | {"success": success}))
            as_parent = version.parent_success
        since_base = [each.patch for each in takewhile(lambda v: v.kind != "base", descent)]
        patch = effective_patch(reversed(since_base))
        return Lineage(project=project, versions=ancestors[::-1], effective_patch=patch)


def _version(tx: sqlite3.Connection, project: str, version_id: str, contents: bool) -> Version:
    version = Version.model_validate(versions.document(tx, project, version_id))
    if contents:
        version.contents = dict(blobs.get_bundle(tx, version.files).files)
    return version
