"""Whether the host has room for another job.

A host that Sandgate fills looks just like one that other programs fill. So when the host is busy,
the lane stands still for a moment and looks at the cores that its busy siblings do not account for:
other programs keep those full, while our own engine and controller soon leave them idle. Little is
lost by looking, since the wait ends as soon as a core is seen to idle.
"""

import time

import psutil

CLEAR_SECONDS = 1.0  # how long one look is trusted
LOOKS = (0.05, 0.1, 0.2, 0.3, 0.4)  # in seconds; a host that is busy in all of them is busy
RECHECK_SECONDS = 0.5


def foreign_load(percent: float, cores: int, siblings: int) -> float:
    """The load in percent on the cores left over by `siblings` busy lanes, at a core each."""
    ours = min(siblings, cores - 1)
    return max(0.0, (percent * cores - 100 * ours) / (cores - ours))


class Admission:
    def __init__(self, max_cpu: float) -> None:
        self.max_cpu = max_cpu
        self.cpu = 0.0  # the whole host, lately
        self.siblings = 0  # other lanes at work on this host
        self.reason: str | None = None  # why no job may start
        self._clear_until = 0.0

    def observe(self, percent: float) -> None:
        """Take a reading made in the background, so that on a quiet host no job waits for one."""
        self.cpu = percent
        if percent <= self.max_cpu:
            self._clear_until = time.monotonic() + CLEAR_SECONDS

    def admits(self) -> bool:
        if not self.reason and (self.max_cpu >= 100 or time.monotonic() < self._clear_until):
            return True
        looks = (RECHECK_SECONDS,) if self.reason else LOOKS
        for seconds in looks:
            load = foreign_load(psutil.cpu_percent(seconds), psutil.cpu_count() or 1, self.siblings)
            if load <= self.max_cpu:
                self.reason, self._clear_until = None, time.monotonic() + CLEAR_SECONDS
                return True
        self.reason = f"host CPU is at {load:.0f}%, above max_cpu_before_sia ({self.max_cpu:g}%)"
        return False
