"""A typed client for all that the API does. It imports none of the server."""

from sandgate.client.backlog import BacklogCalls
from sandgate.client.candidates import CandidateCalls
from sandgate.client.choices import ChoiceCalls
from sandgate.client.connection import every
from sandgate.client.cycles import CycleCalls
from sandgate.client.evidence import EvidenceCalls
from sandgate.client.fleet import FleetCalls
from sandgate.client.ledger import LedgerCalls
from sandgate.client.notify import NotifyCalls
from sandgate.client.projects import ProjectCalls
from sandgate.client.tokens import TokenCalls

__all__ = ["Client", "every"]


class Client(
    ProjectCalls,
    CandidateCalls,
    BacklogCalls,
    CycleCalls,
    EvidenceCalls,
    LedgerCalls,
    ChoiceCalls,
    TokenCalls,
    NotifyCalls,
    FleetCalls,
):
    """`Client(url=None, token=None)`. Refusals are raised as the classes in `sandgate.errors`."""
