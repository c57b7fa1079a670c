"""Ranks cells that were launched at different moments, on a phone whose speed drifts.

It fits a trend and a random walk to each two cells' samples, and calls a lead clear if it is past the tolerance and the
fit's 99% margin.
"""

import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

Label = TypeVar("Label", bound=Hashable)
# A cell's samples, each with its place among the phone's launches.
Timeline = Sequence[tuple[int, float]]

_MOST_SAMPLES = 60
# The variance of the level's step with each launch, as a share of one launch's own.
_WANDERING = (0.0, 0.1, 2.0)
_Z = statistics.NormalDist().inv_cdf(0.995)


def lead(ours: Timeline, theirs: Timeline, higher_is_better: bool) -> tuple[float, float]:
    """By how much our cell is better, as a logarithm, and the margin of error.

    This is a generalised least-squares fit of the two cells' levels and a straight trend, with a random walk in the
    errors. The walk's size is chosen by restricted likelihood.
    """
    rows = [(*sample, own) for own, samples in enumerate((theirs, ours)) for sample in samples[-_MOST_SAMPLES:]]
    times, values, is_ours = np.array(rows, dtype=float).T
    values = np.log(values) if values.min() > 0 else values / (np.abs(values).max() or 1)
    values *= 1 if higher_is_better else -1
    times -= times.min()
    if (spare := len(rows) - 3) < 1 or min(len(ours), len(theirs)) < 2:
        gap = values[is_ours == 1].mean() - values[is_ours == 0].mean()
        return float(gap), math.inf
    columns, fits = np.column_stack([is_ours, np.ones_like(times), times, values]), []
    for wandering in _WANDERING:
        root = np.linalg.cholesky(np.eye(len(rows)) + wandering * np.minimum.outer(times, times))
        whitened = np.linalg.solve(root, columns)
        design, observed = whitened[:, :3], whitened[:, 3]
        inverse = np.linalg.pinv(design.T @ design)
        fitted = inverse @ design.T @ observed
        variance = float(np.square(observed - design @ fitted).sum()) / spare + 1e-18
        misfit = spare * math.log(variance) + 2 * np.log(root.diagonal()).sum() - np.linalg.slogdet(inverse)[1]
        fits.append((misfit, float(fitted[0]), math.sqrt(variance * inverse[0, 0])))
    _, gap, error = min(fits)
    # Student's t, by Wallace's approximation.
    return gap, error * math.sqrt(spare * math.expm1((_Z * (8 * spare + 3) / (8 * spare + 1)) ** 2 / spare))


def beats(ours: Timeline, theirs: Timeline, higher_is_better: bool, tolerance: float) -> bool:
    gap, margin = lead(ours, theirs, higher_is_better)
    return gap > max(margin, math.log1p(tolerance))


def by_median(cells: Mapping[Label, Timeline], higher_is_better: bool) -> list[Label]:
    return sorted(cells, key=lambda one: statistics.median(value for _, value in cells[one]), reverse=higher_is_better)


def leaders(cells: Mapping[Label, Timeline], higher_is_better: bool, tolerance: float) -> list[Label]:
    """The best cell, and then those that it does not clearly beat."""
    best, *others = order = by_median(cells, higher_is_better)
    for label in others:  # a median favours whichever cell ran while the phone was fastest
        if lead(cells[label], cells[best], higher_is_better)[0] > 0:
            best = label
    others = [label for label in order if label != best]
    return [best, *(label for label in others if not beats(cells[best], cells[label], higher_is_better, tolerance))]
