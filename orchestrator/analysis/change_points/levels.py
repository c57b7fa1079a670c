"""Fits flat levels to a series, taking its points as independent. Drift comes out as extra steps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.change_points.change import SHORTEST
from orchestrator.analysis.change_points.scatter import Floats, Scatter

STEP_COST = 9.0  # in log likelihood
MOST_MODES = 4


@dataclass(frozen=True)
class Levels:
    """A piecewise-constant fit of a series. `cuts` are the indices at which a new level starts."""

    cuts: list[int]
    track: Floats  # each point's level
    scatter: Scatter
    cost: float


def fit_levels(series: Floats) -> list[Levels]:
    """Returns a fit with one mode, then fits with more modes for as long as each lowers the cost."""
    # The first guesses use differences, which steps hardly touch. The divisors turn them into an sd.
    small, middle, large, huge = np.quantile(np.abs(np.diff(series)), [0.3, 0.5, 0.8, 0.9], method="lower")
    fits = [_learn(series, Scatter.guess([0], middle / 0.95))]
    residuals = series - fits[0].track
    for modes in range(2, MOST_MODES + 1):
        if modes == 2:
            guess = Scatter.guess([-large / 2, large / 2], small / 0.9, outliers=0.15, reach=huge)
        else:
            low, high = np.quantile(residuals, [0.05, 0.95])
            guess = Scatter.guess(np.linspace(low, high, modes).tolist(), (high - low) / modes / 3)
            guess = guess.refit(residuals)
        fit = _learn(series, guess)
        if fit.cost >= fits[-1].cost:
            break
        fits.append(fit)
    return fits


def _learn(series: Floats, scatter: Scatter) -> Levels:
    """Fits the levels to the scatter and the scatter to the levels, in turn."""
    for _ in range(2):
        spacing = 0.53 * scatter.sd
        grid = np.unique(np.round(series / spacing)) * spacing - scatter.centres[scatter.main]
        cuts, chosen = cheapest_path(scatter.cost(series - grid[:, None]), STEP_COST, SHORTEST)
        scatter = scatter.refit(series - grid[chosen])
    cost = scatter.cost(series - grid[chosen]).sum() + scatter.complexity + STEP_COST * len(cuts)
    return Levels(cuts, grid[chosen], scatter, cost)


def cheapest_path(costs: Floats, change_cost: float, shortest: int) -> tuple[list[int], NDArray[np.intp]]:
    """Returns where the cheapest path through costs[state, point] changes state, and its state at each point."""
    count = costs.shape[1]
    sums = np.zeros((len(costs), count + 1))
    np.cumsum(costs, 1, out=sums[:, 1:])
    best = np.full(count + 1, np.inf)  # the cost of the points before each index
    best[0] = 0
    while True:  # each pass allows one more change
        entries = (best + change_cost - sums)[:, :-shortest]
        totals = np.minimum.accumulate(entries, 1) + sums[:, shortest:]
        cheapest = totals.min(0)
        if (cheapest > best[shortest:] - 1e-9).all():
            break
        best[shortest:] = cheapest
    starts, states, end = [], np.zeros(count, np.intp), count
    while end:
        state = totals[:, end - shortest].argmin()
        start = int(entries[state, : end - shortest + 1].argmin())
        states[start:end] = state
        starts.append(start)
        end = start
    return starts[-2::-1], states
