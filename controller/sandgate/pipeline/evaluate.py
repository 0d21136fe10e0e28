"""One submission, from top to bottom.

    each candidate:  static check -> shadow replay -> validate (the six checks)
    the best one:    confirm -> held-out report

All that is left to chance is stored before it is used: results, the count of tries, the secret
behind fresh instances. So a second call with the same arguments, after a crash or not, runs only
what the first did not, and gives the same reports.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

from sandgate.pipeline import shadow, summary
from sandgate.pipeline.meter import Meter, OverBudget
from sandgate.pipeline.pairing import Baseline
from sandgate.pipeline.report import HeldOut, Receipt, Report, Shadow, Stage, rejection
from sandgate.pipeline.runs import Run, Runs, benchmark_of, plan
from sandgate.project.candidate import Candidate
from sandgate.project.definition import Project
from sandgate.project.state import AgentState, Artifacts, apply, no_artifacts
from sandgate.project.static_check import static_check
from sandgate.rules import confirmation, gate
from sandgate.rules.pairs import Counts
from sandgate.store import imported, tries
from sandgate.store.imported import Recording
from sandgate_sandbox.work import Instance


def evaluate(
    project: Project,
    parent_id: str,
    parent_state: AgentState,
    candidates: Sequence[Candidate],
    runs: Runs,
    *,
    artifacts: Artifacts = no_artifacts,
    cancel: threading.Event | None = None,
    on_stage: Callable[[int, Stage], None] | None = None,
    on_report: Callable[[int, Report], None] | None = None,
    secret: bytes | None = None,
) -> list[Report]:
    """A report for each candidate, in order.

    The callbacks get a candidate's index, from several threads; `on_report` is called as soon as
    its verdict is final. `secret` draws the fresh instances in place of a stored, random one.
    """
    reports: dict[int, Report] = {}

    def finish(index: int, report: Report) -> None:
        reports[index] = report
        if on_report:
            on_report(index, report)

    entries = []
    for index, candidate in enumerate(candidates):
        if reasons := static_check(project, parent_state, parent_id, candidate, artifacts):
            finish(index, Report.refused(reasons))
        else:
            state = apply(parent_state, candidate, artifacts)
            entries.append(_Entry(index, candidate, state, _meter(project)))
    if entries:
        cancel = cancel or threading.Event()
        _Contest(project, parent_state, runs, cancel, on_stage, finish, secret).hold(entries)
    return [reports[index] for index in range(len(candidates))]


@dataclass
class _Entry:
    index: int
    candidate: Candidate
    state: AgentState
    meter: Meter
    report: Report = field(
        default_factory=lambda: Report(verdict="passed", stage="static_check", summary="")
    )
    rank: tuple[float, ...] = ()

    def reject(self, reasons: list[str], failed_checks: list[str]) -> bool:
        self.report.verdict = "rejected"
        self.report.reasons, self.report.failed_checks = reasons, failed_checks
        return False


@dataclass
class _Contest:
    project: Project
    parent: AgentState
    runs: Runs
    cancel: threading.Event
    on_stage: Callable[[int, Stage], None] | None
    on_report: Callable[[int, Report], None]
    secret: bytes | None

    def __post_init__(self) -> None:
        rules, scorers = self.project.settings.evolution, self.project.settings.scorers
        self.limits = gate.Thresholds(
            rules.alpha,
            rules.max_safety_increase,
            rules.max_task_regression,
            rules.max_latency_p95_ms,
            scorers.metric,
            scorers.higher_is_better,
        )
        self.benchmark = self.project.benchmark
        # Asked once, so that both sides are stored under one image.
        self.image = self.runs.lanes.image_id(self.project.policy, self.cancel)

    def hold(self, entries: list[_Entry]) -> None:
        self.tried = self._allot("validation", entries)
        for entry in entries:
            self._enter(entry, "shadow_replay" if self._replays(entry) else "validate")
        # The parent goes first, so that no lane swaps containers in the middle of a candidate.
        self.train = self.benchmark.instances("train") if any(map(self._replays, entries)) else []
        self.runs.fill(self._run(self.parent), self.train, self.cancel)
        self.baseline = self._baseline(self.benchmark.instances("validation"))

        # One candidate a lane: more would only take each other's containers.
        with ThreadPoolExecutor(max(len(self.runs.lanes), 2), "candidate") as pool:
            try:
                outcomes = list(pool.map(self._qualify, entries))
            except KeyboardInterrupt:
                self.cancel.set()
                raise
        passed = [entry for entry, outcome in zip(entries, outcomes, strict=True) if outcome]

        selected = False
        for entry in sorted(passed, key=lambda entry: entry.rank, reverse=True):
            if not selected and self._within_budget(self._confirm, entry):
                selected = entry.report.selected = True
                entry.report.held_out = self._hold_out(entry)
            self._finish(entry)

    def _qualify(self, entry: _Entry) -> bool:
        if all(self._within_budget(stage, entry) for stage in (self._shadow, self._validate)):
            return True
        self._finish(entry)
        return False

    def _shadow(self, entry: _Entry) -> bool:
        report = entry.report
        if not self._replays(entry):
            what = "a prompt candidate" if self.benchmark.replayable else "this benchmark"
            report.shadow = Shadow(summary=f"nothing to do: {what} cannot be replayed")
            return True
        report.shadow = last = self._replay(entry, "shadow", self._train_recordings())
        with self.runs.db.read() as tx:
            any_imported = imported.page(tx, self.project.name, "", 1)
        if any_imported and not last.failures:
            recordings = shadow.imported_recordings(self.runs, self.project.name)
            report.shadow_imported = last = self._replay(entry, "imported", recordings)
        return entry.reject([last.summary], []) if last.failures else True

    def _validate(self, entry: _Entry) -> bool:
        self._enter(entry, "validate")
        run = self._run(entry.state)
        tally, errors = self.baseline.against(run, entry.meter, stop_early=True)
        worthwhile = gate.passes(tally, self.limits) or not self.project.regressions
        decision = gate.decide(tally, self.limits, self._regressions(entry) if worthwhile else None)
        entry.report.gate, entry.report.errors, entry.rank = decision, errors, gate.rank(tally)
        if not tally.overall.parent_successes:
            entry.report.parent_error = self.baseline.never_judged()
        if decision.passed:
            return True
        failed = [check for check in decision.checks if check.passed is False]
        reasons = [summary.failed(check) for check in failed]
        if errors and not tally.overall.wins and (error := entry.report.parent_error):
            reasons.insert(0, summary.suspect_judge(error))
        return entry.reject(reasons, [check.name for check in failed])

    def _regressions(self, entry: _Entry) -> dict[str, Counts]:
        found = {}
        for name in self.project.regressions:
            suite = f"regression:{name}"
            instances = benchmark_of(self.project, suite).instances("validation")
            run = self._run(entry.state, suite)
            found[name] = self._baseline(instances, suite).against(run, entry.meter)[0].overall
        return found

    def _confirm(self, entry: _Entry) -> bool:
        report, tried = entry.report, self.tried[entry.state.digest].number
        assert report.gate is not None
        if not self.benchmark.seeded:
            found = confirmation.on_fixed_cases(report.gate.p_value, self.limits.alpha, tried)
        else:
            attempt, secret = self._allot("confirmation", [entry])[entry.state.digest]
            size = confirmation.fresh_size(report.gate.size, attempt)
            fresh = self.benchmark.fresh(self.secret or secret, attempt, size)
            run = self._run(entry.state, "fresh")
            tally, _ = self._baseline(fresh, "fresh").against(run, entry.meter)
            found = confirmation.on_fresh_instances(tally, self.limits, tried, attempt)
        report.confirmation = found
        if found.status == "refuted":
            return entry.reject(
                [f"the gain did not hold (confirmation: {found.detail})"], ["confirmation"]
            )
        return True

    def _hold_out(self, entry: _Entry) -> HeldOut:
        self._enter(entry, "held_out")
        if not (instances := self.benchmark.instances("heldout")):
            return HeldOut(summary="nothing to do: there are no held-out instances")
        try:
            # A budget of its own, so that nothing on held-out can change the verdict.
            run = self._run(entry.state)
            tally, _ = self._baseline(instances).against(run, _meter(self.project))
        except OverBudget as error:
            return HeldOut(summary=f"not finished: {error}")
        figures = gate.compare(tally, self.limits.metric)
        return HeldOut(summary=summary.figures(figures), figures=figures)

    def _finish(self, entry: _Entry) -> None:
        report, meter = entry.report, entry.meter
        report.shares_process = self.benchmark.shares_process
        report.summary = rejection(report.reasons) if report.reasons else summary.passed(report)
        report.receipt = Receipt(
            candidate=entry.candidate.digest(),
            version=entry.state.digest,
            parent=self.parent.digest,
            project=self.project.digest,
            benchmark=self.benchmark.digest,
            policy=self.project.policy.digest,
            image=self.image,
            runtimes=sorted(meter.runtimes),
            workers=sorted(meter.workers),
            usage=meter.usage,
        )
        self.on_report(entry.index, report)

    def _within_budget(self, stage: Callable[[_Entry], bool], entry: _Entry) -> bool:
        try:
            return stage(entry)
        except OverBudget as error:
            return entry.reject([f"cpu_budget: {error}"], ["cpu_budget"])

    def _enter(self, entry: _Entry, stage: Stage) -> None:
        left, entry.report.stage = entry.report.stage, stage
        if self.on_stage and stage != left:
            self.on_stage(entry.index, stage)

    def _allot(
        self, kind: Literal["validation", "confirmation"], entries: list[_Entry]
    ) -> dict[str, tries.Try]:
        versions = [entry.state.digest for entry in entries]
        with self.runs.db.write() as tx:
            return tries.allot(tx, self.project.name, self.parent.digest, kind, versions)

    def _run(self, state: AgentState, suite: str = "benchmark") -> Run:
        return plan(self.project, state, self.image, suite)

    def _baseline(self, instances: Sequence[Instance], suite: str = "benchmark") -> Baseline:
        parent = self._run(self.parent, suite)
        return Baseline(self.runs, parent, instances, self.limits, self.cancel)

    def _replays(self, entry: _Entry) -> bool:
        # Recorded model answers say nothing about what a new prompt would get.
        return self.benchmark.replayable and entry.candidate.kind != "prompt"

    def _replay(self, entry: _Entry, suite: str, recordings: Iterator[Recording]) -> Shadow:
        run = self._run(entry.state, suite)
        return shadow.replay(self.runs, run, recordings, self.cancel, entry.meter)

    def _train_recordings(self) -> Iterator[Recording]:
        results = self.runs.read(self._run(self.parent), self.train, whole=True)
        for instance, result in zip(self.train, results, strict=True):
            if result.trace:
                yield Recording(instance.key, instance.task, result.trace)


def _meter(project: Project) -> Meter:
    return Meter(project.policy.limits.candidate_cpu_seconds)
