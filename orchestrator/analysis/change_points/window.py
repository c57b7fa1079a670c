"""Finds the steps in one window of a series: neutralises outliers and extra modes, then weighs steps against drift."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from orchestrator.analysis.change_points.change import SHORTEST, Change
from orchestrator.analysis.change_points.drift import StepFit, cosines, explain
from orchestrator.analysis.change_points.filters import CandidateStep, sift
from orchestrator.analysis.change_points.levels import fit_levels
from orchestrator.analysis.change_points.scaling import even_out, standardise
from orchestrator.analysis.change_points.scatter import Floats, Scatter

REACH = 30  # how far from its likeliest place a step is looked for
TAIL = 0.02  # of the probability, left out at each end of a step's range
NEAR_MISS = (0.7, 0.8, 1, 0.8, 0.7)  # the worth of naming a place that is up to two points off
SMOOTHING = 6  # points


@dataclass(frozen=True)
class _SeriesFit:
    """One model of a series: steps, with drift around them and points scattered around that."""

    steps: StepFit
    drift: Floats
    track: Floats  # the steps and the drift together
    scatter: Scatter
    evidence: float  # the log probability of the series, up to a constant


def find_steps(values: Sequence[float]) -> list[Change]:
    raw = np.array(values)
    series = standardise(raw)
    if series is None:
        return []
    reading = _best_reading(series)
    if evened := even_out(series):
        even, cost = evened
        rival = _best_reading(even)
        if rival.evidence - cost > reading.evidence:
            series, reading = even, rival
    if not reading.steps.cuts:
        return []
    # Pseudo-values around flat levels overstate the evidence for their steps, so fit again around the drift.
    reading = _read(series, reading.steps.cuts, reading.track, reading.scatter)
    found: list[CandidateStep] = []
    for (cut, following), size in zip(pairwise([*reading.steps.cuts, len(series)]), reading.steps.sizes, strict=True):
        previous = found[-1].index if found else 0
        allowed = range(max(previous + SHORTEST, cut - REACH), min(following - SHORTEST, cut + REACH) + 1)
        found.append(_locate(series, reading, cut, size, allowed))
    return sift(found, raw, reading.scatter.typical(series - reading.track))


def _best_reading(series: Floats) -> _SeriesFit:
    readings = (_read(series, fit.cuts, fit.track, fit.scatter) for fit in fit_levels(series))
    return max(readings, key=lambda reading: reading.evidence)


def _read(series: Floats, cuts: list[int], track: Floats, scatter: Scatter) -> _SeriesFit:
    tamed, left_out = scatter.tame(series - track, scatter.variance(series - track))
    steps = explain(track + tamed, cuts)
    rises = np.zeros(len(series))
    rises[steps.cuts] = steps.sizes
    drift = _smooth(track + tamed - rises.cumsum())
    track = rises.cumsum() + drift
    evidence = steps.evidence - left_out.sum() - scatter.complexity
    return _SeriesFit(steps, drift, track, scatter.refit(series - track), evidence)


def _smooth(noise: Floats) -> Floats:
    """Returns a Gaussian moving average. Each point is left out of its own, so that its residual keeps its size."""
    offsets = np.arange(-3 * SMOOTHING, 3 * SMOOTHING + 1)
    bell = np.exp(-0.5 * (offsets / SMOOTHING) ** 2) * (offsets != 0)
    return np.convolve(np.pad(noise, 3 * SMOOTHING, "reflect"), bell / bell.sum(), "valid")


def _locate(series: Floats, reading: _SeriesFit, cut: int, size: float, allowed: range) -> CandidateStep:
    """Finds a step's likeliest place and its range. Moving the step can turn a point into an outlier, or back."""
    index, places = np.arange(len(series)), np.array(allowed)
    residuals = series - reading.track
    variance = reading.scatter.variance(residuals)
    staying, staying_cost = reading.scatter.tame(residuals, variance)
    crossing, crossing_cost = reading.scatter.tame(residuals + np.where(index >= cut, size, -size), variance)
    after = index >= places[:, None]
    crosses = after != (index >= cut)
    noise, step = cosines(reading.drift + np.where(crosses, crossing, staying)), cosines(after.astype(np.float64))
    precision = reading.steps.precision
    squares = (precision * noise**2).sum(1) - (precision * noise * step).sum(1) ** 2 / (precision * step**2).sum(1)
    cost = squares / 2 + (crosses * (crossing_cost - staying_cost)).sum(1)
    odds = np.exp(cost.min() - cost)
    earliest, latest = places[np.searchsorted(odds.cumsum() / odds.sum(), [TAIL, 1 - TAIL])].tolist()
    likeliest = int(places[np.convolve(np.pad(odds, 2), NEAR_MISS, "valid").argmax()])
    return CandidateStep(min(max(likeliest, earliest), latest), earliest, latest, abs(size) / reading.scatter.sd)
