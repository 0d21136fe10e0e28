"""Reading results and traces, and running instances outside the gate.

A generator gets train results only. To it, any other instance looks like one that does not exist.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sandgate.errors import Busy, Conflict, NotFound
from sandgate.pipeline import recordings, shadow
from sandgate.pipeline.meter import OverBudget
from sandgate.pipeline.runs import benchmark_of, plan
from sandgate.project.candidate import Candidate
from sandgate.project.definition import Project
from sandgate.project.reading import near_miss
from sandgate.project.state import AgentState, apply
from sandgate.project.static_check import static_check
from sandgate.service import access
from sandgate.service.context import Context
from sandgate.store import candidates, ids, imported, projects, results, versions
from sandgate.store.results import Scope, Stored
from sandgate.store.tokens import Identity
from sandgate.views import Page
from sandgate.views.evidence import InstanceResult, Replay, Trace, TracePair, TrainScore
from sandgate_sandbox import traces
from sandgate_sandbox.errors import Cancelled, PlatformFault
from sandgate_sandbox.work import Instance, Result, Split

# Each run holds one of the API's threads, and approval and rollback must always find a free one.
MAX_RUNS_AT_ONCE = 16
MAX_RUN_SECONDS = 100


@dataclass(frozen=True)
class _Subject:
    """A candidate or a version."""

    id: str
    project: Project
    state: AgentState
    parent_id: str | None
    wanted: tuple[str, str, str]  # the benchmark, image and policy whose results to prefer


class Evidence:
    """`of` is the id of a candidate or version, or a project's name for its active version."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._slots = threading.Semaphore(MAX_RUNS_AT_ONCE)

    def results(
        self,
        caller: Identity,
        of: str,
        *,
        suite: str = "benchmark",
        split: Split | None = None,
        success: bool | None = None,
        cursor: int | None = None,
        limit: int = 100,
    ) -> Page[InstanceResult]:
        split, offset = _split_for(caller, suite, split), cursor or 0
        if not (scope := self._scope(caller, self._subject(of), suite)):
            return Page(items=[])
        with self._context.db.read() as tx:
            found = results.page(
                tx, scope, split=split, success=success, offset=offset, limit=limit + 1
            )
        items = [InstanceResult.of_result(s.result, s.task, s.split) for s in found[:limit]]
        return Page(items=items, next_cursor=offset + limit if found[limit:] else None)

    def trace(self, caller: Identity, of: str, key: str, *, suite: str = "benchmark") -> Trace:
        subject = self._subject(of)
        return self._trace(subject, self._stored(caller, subject, key, suite))

    def compare(
        self,
        caller: Identity,
        of: str,
        key: str,
        *,
        beside: str | None = None,
        suite: str = "benchmark",
    ) -> TracePair:
        """The trace of `beside`, by default the parent, on the left, and that of `of` right."""
        subject = self._subject(of)
        own = self._stored(caller, subject, key, suite)
        if not (other_id := beside or subject.parent_id):
            raise NotFound(f"{subject.id} is a first version, so it has no parent")
        like = own.scope
        other = replace(self._subject(other_id), wanted=(like.benchmark, like.image, like.policy))
        if suite in ("shadow", "imported") and not beside:
            left = self._recorded(caller, other, key, suite)
        else:
            left = self._stored(caller, other, key, suite)
        return _pair(self._trace(other, left), self._trace(subject, own))

    def replay(self, caller: Identity, of: str, key: str, *, suite: str = "benchmark") -> Replay:
        """Run a stored instance again. The new result is not stored, so it changes no verdict."""
        access.allow(caller, access.OPERATORS)
        subject, lanes = self._subject(of), self._context.lanes
        old = self._stored(caller, subject, key, suite)
        if old.result.calls and not old.result.trace:
            raise Conflict(
                f"the trace of {key!r} has been pruned, so there is nothing to reproduce"
            )
        instance = self._instance(caller, subject, old)
        with self.running() as cancel:
            image = lanes.image_id(subject.project.policy, cancel)
            run = plan(subject.project, subject.state, image, suite)
            [result] = lanes.run(run.trial, [instance], group=subject.project.name, cancel=cancel)
        new = replace(old, scope=run.scope, result=result)
        pair = _pair(self._trace(subject, old), self._trace(subject, new))
        endings = [(t.status, t.success, t.metrics) for t in (pair.left, pair.right)]
        reproduced = pair.first_difference is None and endings[0] == endings[1]
        return Replay(**vars(pair), reproduced=reproduced)

    def score(
        self,
        caller: Identity,
        name: str,
        candidate: Candidate | None = None,
        keys: Sequence[str] | None = None,
    ) -> TrainScore:
        """Run a candidate, or the active version, on train. It does not count as a try."""
        access.allow(caller, access.SUBMITTERS)
        context = self._context
        with context.db.read() as tx:
            head = projects.get(tx, name)
        project, state = context.project(head.name), context.state(head.name, head.active_id)
        train = {instance.key: instance for instance in project.benchmark.instances("train")}
        if not train:
            raise Conflict(f"{head.name} has no train instances to score on")
        if (unknown := next((key for key in keys or () if key not in train), None)) is not None:
            raise NotFound(f"no train instance has the key {unknown!r}{near_miss(unknown, train)}")
        instances = [train[key] for key in dict.fromkeys(train if keys is None else keys)]
        if candidate:
            if reasons := static_check(project, state, head.active_id, candidate, context.artifact):
                return TrainScore(instances=len(instances), refused=reasons)
            state = apply(state, candidate, context.artifact)
        try:
            with self.running() as cancel:
                found = context.runs.results(project, state, instances, cancel)
        except OverBudget as error:
            return TrainScore(instances=len(instances), refused=[str(error)])
        shown = [
            InstanceResult.of_result(result, instance.task, "train")
            for instance, result in zip(instances, found, strict=True)
        ]
        successes = sum(result.success for result in shown)
        return TrainScore(instances=len(instances), successes=successes, results=shown)

    def _subject(self, of: str) -> _Subject:
        context = self._context
        with context.db.read() as tx:
            head = projects.find(tx, of)
            of = head.active_id if head else of
            try:
                record = candidates.get(tx, of)
            except NotFound:
                try:
                    row = ids.find(tx, "versions", of)
                except NotFound:
                    raise NotFound(f"no candidate, version or project is {of[:100]!r}") from None
                version = versions.get(tx, row["project"], row["id"])
                project = context.project(version.project)
                state, wanted = context.state(project.name, version.id), project.benchmark.digest
                return _Subject(version.id, project, state, version.parent_id, (wanted, "", ""))
        report = context.report(record.id)
        if report and report.stage == "static_check":
            raise NotFound(f"candidate {record.id} failed the static check, so it never ran")
        project = context.project(record.project, None if head else record.revision)
        parent = context.state(record.project, record.parent_id)
        state = apply(parent, context.candidate(record.id), context.artifact)
        used = None if head or not report else report.receipt
        settings = (used.image, used.policy) if used else ("", "")
        return _Subject(
            record.id, project, state, record.parent_id, (project.benchmark.digest, *settings)
        )

    def _scope(self, caller: Identity, subject: _Subject, suite: str) -> Scope | None:
        name = subject.project.name
        with self._context.db.read() as tx:
            scope = results.closest(tx, name, subject.state.digest, suite, subject.wanted)
        # What was train under an earlier benchmark may be validation now.
        outdated = scope and scope.benchmark != self._context.project(name).benchmark.digest
        return None if outdated and caller.role not in access.REVIEWERS else scope

    def _stored(self, caller: Identity, subject: _Subject, key: str, suite: str) -> Stored:
        split, scope = _split_for(caller, suite, None), self._scope(caller, subject, suite)
        with self._context.db.read() as tx:
            found = results.page(tx, scope, key=key, split=split) if scope else []
        if not found:
            raise NotFound(
                f"{subject.id} has no {split or suite} result for {key[:200]!r}; "
                f"`sandgate trace {subject.id}` lists what it has"
            )
        return found[0]

    def _recorded(self, caller: Identity, parent: _Subject, key: str, suite: str) -> Stored:
        """What a shadow replay was fed."""
        if suite == "shadow":
            return self._stored(caller, parent, key, "benchmark")
        with self._context.db.read() as tx:
            recording = imported.get(tx, parent.project.name, key)
        if recording is None:
            raise NotFound(f"the imported trace {key!r} has been dropped")
        scope = Scope(parent.project.name, "", suite, "", "", "", "")  # it ran in no sandbox
        result = Result(key, "ok", True, trace=recording.trace, worker="production")
        return Stored(scope, recording.task, "validation", result, None)

    def _instance(self, caller: Identity, subject: _Subject, stored: Stored) -> Instance:
        key, suite, project = stored.result.key, stored.scope.suite, subject.project
        known = suite.removeprefix("regression:") in (suite, *project.regressions)
        if not known or benchmark_of(project, suite).digest != stored.scope.benchmark:
            raise Conflict(f"the benchmark has changed since {subject.id} ran {key!r}")
        if suite in ("shadow", "imported"):
            fed = self._recorded(caller, self._subject(subject.parent_id or ""), key, suite)
            recording = imported.Recording(key, stored.task, fed.result.trace)
            return shadow.instance_of(recording, stored.split)
        if stored.data is not None:
            return Instance(key, stored.task, stored.split, stored.data)
        return next(each for each in benchmark_of(project, suite).every if each.key == key)

    def _trace(self, subject: _Subject, stored: Stored) -> Trace:
        parent = subject.parent_id and self._context.state(subject.project.name, subject.parent_id)
        used = ("runtime", "worker", "cpu_seconds", "wall_seconds", "peak_memory_bytes")
        receipt = vars(stored.scope) | {name: getattr(stored.result, name) for name in used}
        return Trace.of_result(
            stored.result,
            stored.task,
            stored.split,
            of=subject.id,
            suite=stored.scope.suite,
            events=traces.unpack(stored.result.trace),
            stdout=stored.result.stdout.decode(errors="backslashreplace"),
            stderr=stored.result.stderr.decode(errors="backslashreplace"),
            receipt=receipt | {"parent": parent.digest if parent else None},
        )

    @contextlib.contextmanager
    def running(self) -> Iterator[threading.Event]:
        """A slot for a run that a request waits on, and the event that ends it in time."""
        if not len(self._context.lanes):
            raise PlatformFault("no worker is running; start one with `sandgate up`")
        if not self._slots.acquire(blocking=False):
            raise Busy(f"{MAX_RUNS_AT_ONCE} such runs are under way already", retry_after=1)
        cancel = threading.Event()
        timer = threading.Timer(MAX_RUN_SECONDS, cancel.set)
        try:
            timer.start()
            # Nothing tells this key but the controller's shutdown.
            with self._context.changes.listen("evidence", cancel.set):
                yield cancel
        except Cancelled:
            raise Busy(
                "the run is not finished; ask again, and it goes on", retry_after=1
            ) from None
        finally:
            timer.cancel()
            self._slots.release()


def _split_for(caller: Identity, suite: str, split: Split | None) -> Split | None:
    if suite not in ("benchmark", "shadow") or split not in (None, "train"):
        access.allow(caller, access.REVIEWERS)
    return split if caller.role in access.REVIEWERS else "train"


def _pair(left: Trace, right: Trace) -> TracePair:
    difference = recordings.first_difference(left.events, right.events)
    return TracePair(left=left, right=right, first_difference=difference)
