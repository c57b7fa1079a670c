"""Holds a series to its pinned level, which finds a slide too slow to have a step."""

import statistics
from collections.abc import Sequence

from orchestrator.analysis.change_points.change import Change

RECENT = 12
_AROUND, _LAG = 5, 7
_SPREADS = 3
_MAD_OF_A_DIFFERENCE = 0.954  # in standard deviations of one point


def level_at(values: Sequence[float], index: int, changes: Sequence[Change]) -> float:
    """One night is too noisy to be a baseline, so its neighbours on the same level count too."""
    start = max([0, index - _AROUND, *(change.index for change in changes if change.index <= index)])
    end = min([index + _AROUND + 1, *(change.index for change in changes if change.index > index)])
    return statistics.median(values[start:end])


def spread(values: Sequence[float], lag: int) -> float:
    """The standard deviation of one point, which a few steps or outliers do not sway."""
    gaps = [abs(later - earlier) for earlier, later in zip(values, values[lag:], strict=False)]
    return statistics.median(gaps) / _MAD_OF_A_DIFFERENCE


def has_crept(since: Sequence[float], expected: float, sign: int, tolerance: float) -> bool:
    """`since` runs from the pinned point to the newest. `sign` is 1 if higher is better, else -1."""
    if len(since) < _AROUND + RECENT:
        return False
    # Nights a week apart, since neighbours share their weather.
    margin = max(2 * tolerance * abs(expected), _SPREADS * spread(since, _LAG))
    # All but two, since a phone with a slow mode can spend half of a fortnight in it.
    return sum(sign * (expected - value) > margin for value in since[-RECENT:]) >= RECENT - 2
