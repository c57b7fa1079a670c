"""Estimates a phone's noise, and the smallest change that a comparison can detect despite it."""

import math
import random
import statistics
from collections.abc import Sequence

from orchestrator.api_models.runs import Noise, Pair
from workers.measure.stats.sequential_test import DEFAULT_BOUND, FIRST_LOOK, SequentialTest, StoppingRule
from workers.protocol.expectations import Direction

_POWER = 0.8
_SIMULATIONS = 50
_HALVINGS = 6
_LARGEST_CHANGE = 0.9


def estimate_noise(
    metric: str, points: Sequence[Pair], better: Direction, tolerance: float, max_pairs: int, family_size: int
) -> Noise:
    """Estimates a metric's noise and smallest detectable change, from pairs of a build against itself."""
    ratios = [math.log(point.head) - math.log(point.base) for point in points if point.head > 0 and point.base > 0]
    throttled = sum(point.base_throttled + point.head_throttled for point in points)
    noise = detectable = None
    if len(ratios) >= FIRST_LOOK:
        # A robust standard deviation of one launch: the median size of a normal difference is 0.954 of it.
        noise = statistics.median(map(abs, ratios)) / 0.954
        detectable = _detectable(ratios, better == "higher", tolerance, max_pairs, family_size)
    return Noise(metric=metric, pairs=len(points), throttled=throttled, noise=noise, detectable=detectable)


def _detectable(ratios: Sequence[float], higher: bool, tolerance: float, max_pairs: int, family: int) -> float | None:
    """Replays the measured noise through the real test, with a slowdown added, until it is found often enough."""

    def found_often(change: float) -> bool:
        draw, found = random.Random(0), 0
        for _ in range(_SIMULATIONS):
            trial = SequentialTest(
                StoppingRule(higher, tolerance, max(DEFAULT_BOUND, tolerance), must_settle=False), max_pairs, family
            )
            while trial.verdict is None:
                noise = math.exp(max(-50, min(50, draw.choice(ratios))) * draw.choice((1, -1)))
                trial.add(1, (1 - change if higher else 1 + change) * noise)
            found += trial.verdict == "worse"
        return found >= _POWER * _SIMULATIONS

    low, high = tolerance, _LARGEST_CHANGE
    if not found_often(high):
        return None
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if found_often(middle) else (middle, high)
    return high
