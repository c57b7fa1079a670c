"""Detects creep, a slide too slow to show a step, by checking a series against its pinned baseline."""

import statistics
from collections.abc import Sequence

from orchestrator.analysis.change_points.change import Change

RECENT = 12
_AROUND, _LAG = 5, 7
_SPREADS = 3
_MAD_OF_A_DIFFERENCE = 0.954  # in standard deviations of one point


def level_at(values: Sequence[float], index: int, changes: Sequence[Change]) -> float:
    """Returns the median of a point and its neighbours on the same level. One point is too noisy for a baseline."""
    start = max([0, index - _AROUND, *(change.index for change in changes if change.index <= index)])
    end = min([index + _AROUND + 1, *(change.index for change in changes if change.index > index)])
    return statistics.median(values[start:end])


def spread(values: Sequence[float], lag: int) -> float:
    """Estimates the standard deviation of one point, robustly against a few steps or outliers."""
    gaps = [abs(later - earlier) for earlier, later in zip(values, values[lag:], strict=False)]
    return statistics.median(gaps) / _MAD_OF_A_DIFFERENCE


def has_crept(since: Sequence[float], expected: float, sign: int, tolerance: float) -> bool:
    """Whether nearly all recent points are clearly worse than `expected`.

    `since` runs from the pinned point to the newest. `sign` is 1 if higher is better, else -1.
    """
    if len(since) < _AROUND + RECENT:
        return False
    # Estimate noise from nights a week apart, because consecutive nights are correlated.
    margin = max(2 * tolerance * abs(expected), _SPREADS * spread(since, _LAG))
    # Require all but two points, since a phone with a slow mode can spend half of a fortnight in it.
    return sum(sign * (expected - value) > margin for value in since[-RECENT:]) >= RECENT - 2
