"""Shares lanes, local or remote, among trials.

A lane takes a batch of about half a second at a time. A new agent costs it a container, so it stays
with one agent for a turn, and joins a trial that is already served only if enough of it is left.
When a turn ends, the group (project) that has waited longest goes first.
"""

import contextlib
import itertools
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from sandgate_sandbox.errors import Cancelled, PlatformFault
from sandgate_sandbox.policy import Policy
from sandgate_sandbox.work import Instance, Result, Trial

_BATCH_SECONDS = 0.5
_TURN_SECONDS = 3.0
_CONTAINER_SECONDS = 0.4  # about what joining a trial costs
_LINGER_SECONDS = 0.05  # for the same agent's next stage, before the container is given up
_MAX_BATCH = 512
_TRIES = 4
_LONGEST_REST_SECONDS = 10


class Lane(Protocol):
    name: str

    def holds(self, policy: Policy) -> bool:
        """Whether it can take such work now. Cheap; call `Lanes.wake` when the answer changes."""

    def image_id(self, policy: Policy) -> str: ...

    def run(self, trial: Trial, batch: Sequence[Instance], seconds: float) -> Iterator[Result]:
        """Results in order. It may stop early, and should after `seconds`: the rest runs later."""

    def abort(self) -> None:
        """From any thread: end the running batch with `Cancelled`."""

    def close(self) -> None: ...


@dataclass(eq=False)
class _Run:
    trial: Trial
    group: str
    pending: deque[Instance] = field(default_factory=deque)
    results: queue.SimpleQueue[Result | Exception] = field(default_factory=queue.SimpleQueue)
    served: float = 0.0  # when a lane last took a batch of it
    pace: float | None = None  # seconds an instance
    faults: int = 0  # since its last result


@dataclass(eq=False)
class _Seat:
    lane: Lane
    thread: threading.Thread | None = None
    run: _Run | None = None
    agent: str = ""
    turn_started: float = 0.0
    finished: float = 0.0
    leaving: bool = False
    faults: int = 0  # since its last result


class Lanes:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._seats: list[_Seat] = []
        self._runs: list[_Run] = []
        self._group_served: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._seats)

    def __bool__(self) -> bool:
        return True

    def add(self, lane: Lane) -> None:
        seat = _Seat(lane)
        seat.thread = threading.Thread(target=self._serve, args=[seat], name=lane.name, daemon=True)
        with self._changed:
            self._seats.append(seat)
            self._changed.notify_all()
        seat.thread.start()

    def remove(self, lane: Lane) -> None:
        """Give it no more work, and close it. What it was running goes to other lanes."""
        with self._changed:
            for seat in [seat for seat in self._seats if seat.lane is lane]:
                seat.leaving = True
                self._seats.remove(seat)
            self._changed.notify_all()
        lane.abort()

    def close(self) -> None:
        seats = list(self._seats)
        for seat in seats:
            self.remove(seat.lane)
        for run in list(self._runs):
            run.results.put(Cancelled("the lanes were closed"))
        for seat in seats:
            assert seat.thread
            seat.thread.join()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def snapshot(self) -> dict[str, int]:
        with self._changed:
            return {
                "lanes": len(self._seats),
                "busy": sum(seat.run is not None for seat in self._seats),
                "trials": len(self._runs),
                "instances": sum(len(run.pending) for run in self._runs),
            }

    def image_id(self, policy: Policy, cancel: threading.Event | None = None) -> str:
        """The image that work under this policy runs on. Waits for a lane that holds the policy."""
        while not (image := self.present_image(policy)):
            if cancel and cancel.is_set():
                raise Cancelled("the work was cancelled")
            with self._changed:
                self._changed.wait(0.25)
        return image

    def present_image(self, policy: Policy) -> str | None:
        """As `image_id`, but None at once if no lane holds the policy."""
        lanes = (seat.lane for seat in list(self._seats) if seat.lane.holds(policy))
        return next((lane.image_id(policy) for lane in lanes), None)

    def run(
        self,
        trial: Trial,
        instances: Iterable[Instance],
        group: str = "",
        cancel: threading.Event | None = None,
    ) -> Generator[Result, None, None]:
        """One result for each instance, as they finish. Closing the iterator stops the work."""
        run, source, owed, more = _Run(trial, group), iter(instances), 0, True
        with self._changed:
            self._runs.append(run)
        try:
            while more or owed:
                if more and owed <= _MAX_BATCH * max(1, len(self._seats)):
                    drawn = list(itertools.islice(source, _MAX_BATCH))
                    owed, more = owed + len(drawn), len(drawn) == _MAX_BATCH
                    with self._changed:
                        run.pending.extend(drawn)
                        self._changed.notify_all()
                    continue
                if cancel and cancel.is_set():
                    raise Cancelled("the work was cancelled")
                with contextlib.suppress(queue.Empty):
                    result = run.results.get(timeout=0.2)
                    if isinstance(result, Exception):
                        raise result
                    owed -= 1
                    yield result
        finally:
            with self._changed:
                self._runs.remove(run)
            if owed:  # a batch that ends soon by itself keeps its lane's containers
                grace = 0 if cancel and cancel.is_set() else 1.5 * _BATCH_SECONDS
                timer = threading.Timer(grace, self._abort, [run])
                timer.daemon = True
                timer.start()

    def _abort(self, run: _Run) -> None:
        for seat in list(self._seats):
            if seat.run is run:
                seat.lane.abort()

    def _serve(self, seat: _Seat) -> None:
        with contextlib.closing(seat.lane):
            while taken := self._take(seat):
                self._run_batch(seat, *taken)

    def _run_batch(self, seat: _Seat, run: _Run, batch: list[Instance]) -> None:
        done, seconds, rest = 0, 0.0, 0.0
        try:
            for result in seat.lane.run(run.trial, batch, 2 * _BATCH_SECONDS):
                done, seconds = done + 1, seconds + result.wall_seconds
                run.faults = seat.faults = 0
                run.results.put(result)
        except Cancelled:
            seat.agent = ""
        except PlatformFault as fault:
            seat.agent, rest = "", self._blame(seat, run)
            if run.faults >= _TRIES:
                run.results.put(fault)
                batch, rest = [], 0.0
        except Exception as error:
            run.results.put(error)
            batch = []
        with self._changed:
            run.pending.extendleft(reversed(batch[done:]))
            if done:
                run.pace = max(seconds / done, 1e-4)
            seat.run, seat.finished = None, time.monotonic()
            self._changed.notify_all()
            if not done:  # let another lane try first
                seat.agent = ""
                self._changed.wait_for(lambda: seat.leaving, max(rest, 0.02))

    def _blame(self, seat: _Seat, run: _Run) -> float:
        """Count a fault against the run, unless this lane keeps failing while another is sound.

        Returns the seconds for which the lane rests.
        """
        seat.faults += 1
        sound = (s for s in list(self._seats) if not s.faults and s.lane.holds(run.trial.policy))
        if seat.faults > 1 and any(sound):
            return min(seat.faults, _LONGEST_REST_SECONDS)
        run.faults += 1
        return 0.05 * 4.0 ** (run.faults - 1)

    def _take(self, seat: _Seat) -> tuple[_Run, list[Instance]] | None:
        with self._changed:
            while not seat.leaving:
                runs = [r for r in self._runs if r.pending and seat.lane.holds(r.trial.policy)]
                if run := self._choose(seat, runs):
                    now = run.served = self._group_served[run.group] = time.monotonic()
                    if seat.agent != run.trial.agent.digest:
                        seat.agent, seat.turn_started = run.trial.agent.digest, now
                    seat.run = run
                    return run, [run.pending.popleft() for _ in range(self._batch_size(run))]
                self._changed.wait(_LINGER_SECONDS / 2 if runs else None)
        return None

    def _choose(self, seat: _Seat, runs: list[_Run]) -> _Run | None:
        now = time.monotonic()
        own = [run for run in runs if run.trial.agent.digest == seat.agent]
        in_turn = now - seat.turn_started < _TURN_SECONDS
        if own and in_turn:
            return min(own, key=lambda run: run.served)
        if in_turn and now - seat.finished < _LINGER_SECONDS and seat.agent:
            return None
        others = [other for other in self._seats if other is not seat]
        unserved = [run for run in runs if not any(_covers(other, run) for other in others)]
        choices = unserved or own or [run for run in runs if _worth_joining(run, now)]
        return min(
            choices, key=lambda r: (self._group_served.get(r.group, 0.0), r.served), default=None
        )

    def _batch_size(self, run: _Run) -> int:
        waiting = len(run.pending)
        share = math.ceil(waiting / len(self._seats))
        if run.pace is None:
            return min(share, 32)
        if waiting * run.pace < 0.05:
            return waiting
        return max(1, min(share, _MAX_BATCH, int(_BATCH_SECONDS / run.pace)))


def _covers(seat: _Seat, run: _Run) -> bool:
    """Whether that lane is on the run, or is free and has its agent's container."""
    if seat.run:
        return seat.run is run
    return seat.agent == run.trial.agent.digest and seat.lane.holds(run.trial.policy)


def _worth_joining(run: _Run, now: float) -> bool:
    left = len(run.pending) * (run.pace or 0.003)
    return left > _CONTAINER_SECONDS or now - run.served > 2 * _BATCH_SECONDS
