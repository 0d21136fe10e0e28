"""Sends the outbox by webhook and e-mail."""

TIMEOUT_SECONDS = 10


class Undelivered(Exception):
    """`refused` means that the receiver works and objects to this one message."""

    def __init__(self, reason: str, *, refused: bool = False) -> None:
        super().__init__(reason)
        self.refused = refused
