"""Errors, grouped by whose fault they are. A candidate's failure is a result, never an error."""


class SandgateError(Exception):
    """An error whose message is meant for the user."""

    exit_code = 2


class BadInput(SandgateError):
    """The caller's file, setting or request is wrong. The message names the cause."""


class PlatformFault(SandgateError):
    """The engine, queue, disk or host failed. It is retried, and never scored or cached."""

    exit_code = 3


class Cancelled(SandgateError):
    """The caller withdrew the work."""
