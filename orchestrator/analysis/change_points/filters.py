"""Keeps only the steps that show in the raw values and are large enough to report, whatever the noise model says."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.change_points.change import Change
from orchestrator.analysis.change_points.scatter import Floats

NEARBY = 50  # points on each side that give its level
LEAST_CONTRAST = 4.0  # a log likelihood ratio; three points all above three others just reach it
SMALL_STEP = 0.015  # of the level
PLAIN_STEP = 4.0  # standard deviations of the noise, from which even a small step counts


@dataclass(frozen=True)
class CandidateStep:
    """A step that the model found, before filtering. It lies from `earliest` to `latest`."""

    index: int
    earliest: int
    latest: int
    deviations: float  # its size, in standard deviations of the noise


def sift(candidates: list[CandidateStep], values: Floats, typical: NDArray[np.bool_]) -> list[Change]:
    """Drops the faintest failing step until all pass. Each drop lengthens the levels of its neighbours."""
    kept = list(candidates)
    while True:
        edges = [0, *(step.index for step in kept), len(values)]
        changes, failing = [], []
        for step, start, end in zip(kept, edges, edges[2:], strict=False):
            left = slice(max(start, step.index - NEARBY), step.index)
            right = slice(step.index, min(end, step.index + NEARBY))
            before, after = _level(values[left], typical[left]), _level(values[right], typical[right])
            changes.append(Change(step.index, before, after, step.earliest, step.latest))
            contrast = _contrast(values[left], values[right])
            least = SMALL_STEP if step.deviations < PLAIN_STEP else 0
            if contrast < LEAST_CONTRAST or math.isclose(before, after, rel_tol=least):
                failing.append((contrast, step.index, step))
        if not failing:
            return changes
        kept.remove(min(failing)[2])


def _level(values: Floats, typical: NDArray[np.bool_]) -> float:
    """The median of the main mode."""
    points = np.sort(values[typical] if typical.any() else values)
    low, high = float(points[(len(points) - 1) // 2]), float(points[len(points) // 2])
    return low if low == high else low / 2 + high / 2


def _contrast(left: Floats, right: Floats) -> float:
    """Returns how well the best threshold separates the two sides, as a log likelihood ratio."""
    both = np.concatenate([left, right])

    def fit(side: Floats) -> Floats:
        below = np.searchsorted(np.sort(side), both)
        counts = np.array([below, len(side) - below])
        likelihoods: Floats = (counts * np.log(np.maximum(counts, 1) / len(side))).sum(0)
        return likelihoods

    return float((fit(left) + fit(right) - fit(both)).max())
