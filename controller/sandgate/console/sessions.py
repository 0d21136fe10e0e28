"""Who is signed in. Kept in memory, so a restart signs everyone out.

The cookie holds a random id and never the token: a browser sends a host's cookies to all its ports.
"""

import secrets
import threading
import time
from dataclasses import dataclass, field

LIFETIME_SECONDS = 12 * 3600
MAX_PER_TOKEN = 20


@dataclass
class Session:
    token: str = field(repr=False)  # authenticated again on every request
    ends: float
    id: str = field(default_factory=secrets.token_urlsafe, repr=False)
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)
    # Each is shown once, on the page that follows a form.
    notice: str = ""
    issued: str = field(default="", repr=False)


class Sessions:
    def __init__(self) -> None:
        self._open: dict[str, Session] = {}
        self._lock = threading.Lock()

    def begin(self, token: str) -> Session:
        now = time.time()
        session = Session(token, now + LIFETIME_SECONDS)
        with self._lock:
            self._open = {key: each for key, each in self._open.items() if each.ends > now}
            own = [key for key, each in self._open.items() if each.token == token]
            if len(own) >= MAX_PER_TOKEN:
                del self._open[own[0]]
            self._open[session.id] = session
        return session

    def find(self, session_id: str) -> Session | None:
        session = self._open.get(session_id)
        return session if session and session.ends > time.time() else None

    def end(self, session_id: str) -> None:
        with self._lock:
            self._open.pop(session_id, None)
