"""Stored results and traces."""

from typing import Annotated, Any

from pydantic import Field

from sandgate.views import Request, View
from sandgate_sandbox.work import Split, Status

SUITE = r"^(benchmark|fresh|shadow|imported|regression:.+)$"


class InstanceResult(View):
    key: str
    task: str
    split: Split
    status: Status
    success: bool
    detail: str
    metrics: dict[str, float]
    calls: int
    interventions: int
    latency_p95_ms: float


class ResultReceipt(View):
    """The first five are digests. `version` is the agent's; `parent` is its parent's."""

    version: str
    parent: str | None
    benchmark: str
    policy: str
    image: str
    runtime: str
    worker: str
    cpu_seconds: float
    wall_seconds: float
    peak_memory_bytes: int


class Trace(InstanceResult):
    """Text that a candidate wrote has its control and invisible characters spelled out."""

    of: str  # the id of the candidate or version
    suite: str
    events: list[dict[str, Any]]  # see `sandgate_sandbox.traces`; empty once pruned
    stdout: str
    stderr: str
    receipt: ResultReceipt


class TracePair(View):
    left: Trace
    right: Trace
    first_difference: int | None  # an index into `events`; timings do not count


class Replay(TracePair):
    """`left` is the stored trace, and `right` the new one, which is not stored."""

    reproduced: bool


class TrainScore(View):
    instances: int
    successes: int
    results: list[InstanceResult]


class Imported(View):
    added: int
    total: int


class Pruning(Request):
    older_than_days: Annotated[float, Field(ge=0, le=36_500)] = 30


class Pruned(View):
    traces: int
