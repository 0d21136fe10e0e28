"""Seeded simulations of the gate: promotion by luck, power, and the work that stopping early saves.

They run the product's own rules on drawn scores, with no sandbox. `python -m benchmarks.gate`
"""

import json
from collections.abc import Callable, Sequence
from random import Random

from sandgate.rules import confirmation, early_stop, gate
from sandgate.rules.pairs import Score, Tally

LIMITS = gate.Thresholds()
PAIRS, PARENT = 200, 0.60
MIX = {"broken": (0.0, 0.3), "worse": (0.45, 0.3), "equal": (0.60, 0.3), "better": (0.75, 0.1)}
SCORES = {success: Score("", "task", success) for success in (False, True)}


def draw(random: Random, rate: float, size: int) -> list[bool]:
    return [random.random() < rate for _ in range(size)]


def run(parent: Sequence[bool], solves: Callable[[int], bool], limits: gate.Thresholds) -> Tally:
    """Run a candidate as the pipeline does, stopping early."""
    scores = [SCORES[success] for success in parent]
    tally = Tally(scores)
    order = early_stop.hardest_first(range(len(scores)), scores)
    for indexes in early_stop.rounds(order, tally, limits):
        for index in indexes:
            tally.add(scores[index], SCORES[solves(index)])
    return tally


def stream(random: Random, rates: Sequence[float], seeded: bool) -> tuple[list[int], int | None]:
    """Try candidates against one parent. Gives those that passed, and the one confirmed, if any."""
    parent, passed = draw(random, PARENT, PAIRS), []
    for tried, rate in enumerate(rates, 1):
        tally = run(parent, draw(random, rate, PAIRS).__getitem__, LIMITS)
        if not gate.passes(tally, LIMITS):
            continue
        passed.append(tried)
        if seeded:
            size = confirmation.fresh_size(PAIRS, len(passed))
            fresh = Tally(old := [SCORES[success] for success in draw(random, PARENT, size)])
            for score, success in zip(old, draw(random, rate, size), strict=True):
                fresh.add(score, SCORES[success])
            outcome = confirmation.on_fresh_instances(fresh, LIMITS, tried, len(passed))
        else:
            outcome = confirmation.on_fixed_cases(tally.p_value(), LIMITS.alpha, tried)
        if outcome.status == "confirmed":
            return passed, tried
    return passed, None


def luck(streams: int, candidates: int, seeded: bool) -> dict[str, float]:
    """The share of streams of no-better candidates in which any passes, and any is confirmed."""
    ends = [stream(Random(seed), [PARENT] * candidates, seeded) for seed in range(streams)]
    return {
        "passed": sum(bool(passed) for passed, _ in ends) / streams,
        "confirmed": sum(confirmed is not None for _, confirmed in ends) / streams,
    }


def power(streams: int, seeded: bool) -> float:
    """How often a gain from 60% to 75% is confirmed, when it follows 99 no-better candidates."""
    rates = [PARENT] * 99 + [0.75]
    return sum(stream(Random(seed), rates, seeded)[1] == 100 for seed in range(streams)) / streams


def saving(parents: int, shared: float) -> float:
    """Instance runs with both sides in full, over those used, for 100 candidates a parent.

    An instance has a difficulty. For a `shared` part of them the candidate meets the same one as
    the parent did, and for the rest it draws its own.
    """
    rates = [rate for rate, share in MIX.values() for _ in range(round(100 * share))]
    used = 0
    for seed in range(parents):
        random = Random(seed)
        difficulty = [random.random() for _ in range(PAIRS)]
        parent = [hard < PARENT for hard in difficulty]
        used += PAIRS
        for rate in rates:
            solved = [
                (d if random.random() < shared else random.random()) < rate for d in difficulty
            ]
            used += run(parent, solved.__getitem__, LIMITS).overall.pairs
    return parents * len(rates) * 2 * PAIRS / used


if __name__ == "__main__":
    figures = {
        "luck_seeded": luck(400, 1000, seeded=True),
        "luck_fixed": luck(400, 1000, seeded=False),
        "power_seeded": power(1000, seeded=True),
        "power_fixed": power(1000, seeded=False),
        "saving": {shared: saving(100, shared) for shared in (1.0, 0.9, 0.5, 0.0)},
    }
    print(json.dumps(figures, indent=2))
