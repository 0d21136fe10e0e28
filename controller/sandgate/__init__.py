"""Sandgate: the gate between programs that write changes and production."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sandgate.client import Client as Client
    from sandgate.deploy import load_active as load_active
    from sandgate.deploy import load_exported as load_exported
    from sandgate.project.candidate import Candidate as Candidate
    from sandgate.rules.scope import check_protected_scope as check_protected_scope
    from sandgate.sandbox import CallFailed as CallFailed
    from sandgate.sandbox import Sandbox as Sandbox
    from sandgate_sandbox.errors import BadInput as BadInput
    from sandgate_sandbox.errors import PlatformFault as PlatformFault
    from sandgate_sandbox.errors import SandgateError as SandgateError

# Name -> its module, imported at first use so that a command loads only what it needs.
_EXPORTS = {
    "BadInput": "sandgate_sandbox.errors",
    "CallFailed": "sandgate.sandbox",
    "Candidate": "sandgate.project.candidate",
    "Client": "sandgate.client",
    "PlatformFault": "sandgate_sandbox.errors",
    "Sandbox": "sandgate.sandbox",
    "SandgateError": "sandgate_sandbox.errors",
    "check_protected_scope": "sandgate.rules.scope",
    "load_active": "sandgate.deploy",
    "load_exported": "sandgate.deploy",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORTS})
