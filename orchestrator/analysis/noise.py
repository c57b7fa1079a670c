"""Estimates a phone's noise, and the smallest change that a comparison can detect despite it."""

import math
import statistics
from collections.abc import Sequence

from orchestrator.api_models.runs import Noise, Pair
from workers.measure.stats.rules import StoppingRule, launches_to_find
from workers.protocol.expectations import LEAST_MAX_PAIRS

# Four comparisons in five take less than this many times the usual launches.
_SPARE = 1.6
_LARGEST_CHANGE = 0.9


def estimate_noise(metric: str, points: Sequence[Pair], rule: StoppingRule, launches: float, family_size: int) -> Noise:
    """Estimates a metric's noise from pairs of a build against itself, and what `launches` can detect despite it."""
    ratios = [math.log(point.head) - math.log(point.base) for point in points if point.head > 0 and point.base > 0]
    throttled = sum(point.base_throttled + point.head_throttled for point in points)
    noise = detectable = None
    if len(ratios) >= LEAST_MAX_PAIRS:
        # A robust standard deviation of one launch: the median size of a normal difference is 0.954 of it.
        noise = statistics.median(map(abs, ratios)) / 0.954
        # A comparison stops once a slowdown of twice the tolerance is unlikely, unless the phone is very quiet.
        change = rule.tolerance + min(max(noise, 0.1 * rule.tolerance), rule.tolerance)
        while change <= _LARGEST_CHANGE and _SPARE * launches_to_find(rule, change, noise, family_size) > launches:
            change *= 1.05
        detectable = change if change <= _LARGEST_CHANGE else None
    return Noise(metric=metric, pairs=len(points), throttled=throttled, noise=noise, detectable=detectable)
