"""Reading and verifying the ledger. Its entries hold validation figures, so no generator may."""

import threading
import time

from sandgate.service import access
from sandgate.service.context import Context
from sandgate.store import ledger, projects
from sandgate.store.database import faults, now
from sandgate.store.tokens import Identity
from sandgate.verify import verify
from sandgate.views import Page, page_of
from sandgate.views.ledger import Checked, Entry

_SLOW_SECONDS = 1.0
_REST_FACTOR = 20


class Ledger:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._verifying = threading.Lock()
        self._kept: tuple[Checked, float] | None = None

    def page(
        self,
        caller: Identity,
        *,
        project: str | None = None,
        event: str | None = None,
        cursor: int | None = None,
        limit: int = 50,
    ) -> Page[Entry]:
        access.allow(caller, access.REVIEWERS)
        with self._context.db.read() as tx:
            name = projects.get(tx, project).name if project else None
            found = ledger.page(
                tx, project=name, event=event or None, before=cursor, limit=limit + 1
            )
        return page_of(found, limit, lambda entry: entry.seq)

    def verification(self, caller: Identity) -> Checked:
        """A check that was slow is kept a while, so that asking again cannot occupy a core."""
        access.allow(caller, access.REVIEWERS)
        context = self._context
        with self._verifying:
            if self._kept and time.monotonic() < self._kept[1]:
                return self._kept[0]
            with context.db.read() as tx:
                head = ledger.head(tx)
            context.publisher.catch_up()
            checked_at, started = now(), time.thread_time()
            with faults(context.home, OSError):
                checked = Checked(**vars(verify(context.home, head=head)), checked_at=checked_at)
            if (took := time.thread_time() - started) > _SLOW_SECONDS:
                self._kept = checked, time.monotonic() + _REST_FACTOR * took
            return checked
