"""Finds where a series moved to a new level."""

import math
from collections.abc import Iterable

from orchestrator.analysis.change_points.change import SHORTEST, Change

WINDOW = 300  # points judged together, under one model of their noise
STRIDE = 200
MARGIN = 35  # a step this near a window's edge is left to the window beside it


def find_changes(values: Iterable[float]) -> list[Change]:
    """The steps in a series, in order. Outliers, a second mode and drift are not steps.

    Raises ValueError for a value that is not a finite number.

    A step needs three points at its new level, and one under 1.5% must be four standard deviations of the noise.
    Positive values are compared as ratios. A step near the end is provisional, and two within two points of each other
    are reported as one. `before` and `after` are the medians of up to 50 points on each side.
    """
    series = [_finite(index, value) for index, value in enumerate(values)]
    if len(series) < 2 * SHORTEST:
        return []
    # Most importers of this package never need numpy.
    from orchestrator.analysis.change_points.window import find_steps

    changes: list[Change] = []
    last = max(len(series) - WINDOW, 0)
    for nominal in range(0, last + STRIDE, STRIDE):
        start = min(nominal, last)
        first = nominal + MARGIN if nominal else 0
        end = len(series) if start == last else start + WINDOW - MARGIN
        # Neighbouring windows both cover a few points, so that no step falls between them.
        known = max(changes[-1].latest + 1, changes[-1].index + SHORTEST) if changes else 0
        for step in find_steps(series[start : start + WINDOW]):
            if first <= start + step.index < end and start + step.earliest >= known:
                changes.append(
                    Change(start + step.index, step.before, step.after, start + step.earliest, start + step.latest)
                )
    return changes


def _finite(index: int, value: float) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"values must be finite numbers, but the one at index {index} is {value!r:.40}")
