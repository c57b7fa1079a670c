"""Normalises a series, so that it has no unit, no ties, and the same noise level throughout."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from orchestrator.analysis.change_points.levels import cheapest_path
from orchestrator.analysis.change_points.scatter import Floats

SPREAD_COST = 8.0  # of a change in the size of the noise, in log likelihood
SHORTEST_SPREAD = 12
FINEST = 0.05  # of the common jumps; detail below this counts as noise


def standardise(values: Floats) -> Floats | None:
    """Takes logarithms if possible, and scales by the median jump. None if the values differ only by rounding."""
    series = np.log(values) if values.min() > 0 else _shrink(values)
    series = np.round(series - np.sort(series)[len(series) // 2], 12)
    if np.ptp(series) < 1e-10:
        return None
    series = _dither(series)
    return series / float(max(np.median(np.abs(np.diff(series))), 1e-9 * np.ptp(series)))


def _shrink(values: Floats) -> Floats:
    """Scales values into [-1, 1]. Extreme outliers are clipped first, or the rest would lose their precision."""
    series = values / (np.abs(values).max() or 1)
    usual = _running_median(series)
    if reach := 1000 * np.ptp(usual):
        series = np.clip(series, usual.min() - reach, usual.max() + reach)
    shrunk: Floats = series / (np.abs(series).max() or 1)
    return shrunk


def _running_median(series: Floats) -> Floats:
    return np.sort(sliding_window_view(np.pad(series, 2, "reflect"), 5))[:, 2]


def _dither(series: Floats) -> Floats:
    """Adds dither to break ties: up to one rounding unit if the values flicker, almost none if they are exact."""
    distinct, which = np.unique(series, return_inverse=True)
    gaps = np.diff(distinct)
    unit = np.median(np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))[which])
    flicker = np.clip(2 * np.mean(series != _running_median(series)) ** 0.5, 1e-3, 1)
    common_jump = np.quantile(np.abs(np.diff(series)), 0.85, method="lower")
    width = max(unit * flicker, FINEST * common_jump, 1e-6 * np.ptp(series))
    # Multiples of the golden ratio are evenly spread, and never form a run that could pass for a level.
    dithered: Floats = series + width * (np.arange(len(series)) * (5**0.5 - 1) / 2 % 1)
    return dithered


def even_out(series: Floats) -> tuple[Floats, float] | None:
    """Divides each stretch of the series, steps included, by its own noise level.

    Returns the new series and the cost of that scaling, or None if the noise level is the same throughout.
    """
    jumps = np.abs(np.diff(series, prepend=series[1])) + 1e-9 * np.ptp(series)
    sizes = np.geomspace(np.quantile(jumps, 0.03), np.quantile(jumps, 0.97), 24)
    costs = np.log(sizes[:, None]) + 2 * np.log1p((jumps / sizes[:, None]) ** 2 / 3)  # Student's t, 3 degrees
    cuts, chosen = cheapest_path(costs, SPREAD_COST, min(SHORTEST_SPREAD, len(series)))
    if not cuts:
        return None
    size = sizes[chosen]
    even: Floats = series / size
    for cut in cuts:
        # The two scales must agree on the level where they meet, which the quieter side knows best.
        quiet = (series[cut - 1 :: -1] if size[cut - 1] < size[cut] else series[cut:])[:40]
        alike = np.abs(quiet - np.median(quiet[:7])) <= 3 * min(size[cut - 1], size[cut])
        level = quiet[alike].mean()
        even[cut:] += level / size[cut - 1] - level / size[cut]
    return even, float(np.log(size).sum()) + SPREAD_COST * len(cuts)
