"""A candidate against its parent, instance by instance."""

import copy
import threading
from collections.abc import Iterator, Sequence

from sandgate.pipeline.meter import Meter
from sandgate.pipeline.report import FAILURES_KEPT, Failure
from sandgate.pipeline.runs import Run, Runs
from sandgate.rules import early_stop
from sandgate.rules.gate import Thresholds
from sandgate.rules.pairs import Score, Tally
from sandgate_sandbox.work import Instance, Result


class Baseline:
    """The parent's side of some instances. Making one runs the parent, unless it already ran."""

    def __init__(
        self,
        runs: Runs,
        parent: Run,
        instances: Sequence[Instance],
        limits: Thresholds,
        cancel: threading.Event,
    ) -> None:
        self._runs, self._parent, self._limits, self._cancel = runs, parent, limits, cancel
        runs.fill(parent, instances, cancel)
        self._empty = Tally(self._scores(instances), limits.sign)
        self._order = instances
        if 0 < self._empty.overall.parent_successes < len(instances):
            self._order = early_stop.hardest_first(instances, self._scores(instances))

    def against(
        self, candidate: Run, meter: Meter, *, stop_early: bool = False
    ) -> tuple[Tally, list[Failure]]:
        """Run the candidate. Gives the pairs, and its first crashes, limits and losses."""
        tally = copy.deepcopy(self._empty)
        errors: list[Failure] = []
        rounds = (
            early_stop.rounds(self._order, tally, self._limits) if stop_early else [self._order]
        )
        for instances in rounds:
            self._runs.fill(candidate, instances, self._cancel, meter)
            results = self._runs.read(candidate, instances)
            for instance, old, new in zip(instances, self._scores(instances), results, strict=True):
                tally.add(old, self._score(instance, new))
                lost = old.success and not new.success
                if (lost or new.status != "ok") and len(errors) < FAILURES_KEPT:
                    errors.append(Failure.of(new))
        return tally, errors

    def never_judged(self) -> Failure | None:
        """The parent's first error, if it met one on every instance."""
        first = None
        for result in self._runs.read(self._parent, self._order):
            if result.status == "ok":
                return None
            first = first or Failure.of(result)
        return first

    def _scores(self, instances: Sequence[Instance]) -> Iterator[Score]:
        return map(self._score, instances, self._runs.read(self._parent, instances))

    def _score(self, instance: Instance, result: Result) -> Score:
        metric = self._limits.metric
        return Score(
            result.key,
            instance.task,
            result.success,
            result.interventions,
            result.latency_p95_ms if result.calls else None,
            result.metrics.get(metric) if metric and result.status == "ok" else None,
            result.calls,
        )
