"""Draws sparklines: as block characters for the terminal, and as SVG paths for web pages."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.api_models.history import PointView
from orchestrator.reports.history.timeline import Timeline

WIDTH, HEIGHT = 300, 64
BLOCKS = "▁▂▃▄▅▆▇█"
_MARGIN = 5
_MOST_POINTS, _START = 130, 15
# The minimum y range of a sparkline, as a fraction of its level, so that noise looks small.
_LEAST_SPAN = 0.1


@dataclass(frozen=True)
class Spark:
    """An SVG sparkline, with one path for each phone. `marks` holds the x, y and verdict of each change point."""

    paths: list[str]
    marks: list[tuple[float, float, str]]


def _median(values: Sequence[float]) -> float:
    """Returns the median without overflow: the two middle values are halved before they are added."""
    return statistics.median_low(values) / 2 + statistics.median_high(values) / 2


def _thinned(values: Sequence[float], most: int) -> list[float]:
    """Downsamples to the medians of equal buckets, which keeps step changes and drops outliers."""
    count = len(values)
    if count <= most:
        return list(values)
    return [_median(values[at * count // most : (at + 1) * count // most]) for at in range(most)]


def _shares(values: Sequence[float]) -> list[float]:
    """Scales the values to heights from 0 (bottom) to 1 (top)."""
    low, high = min(values), max(values)
    middle = low / 2 + high / 2
    half = max(high / 2 - low / 2, abs(middle) * _LEAST_SPAN / 2) or 1
    return [min(1, max(0, 0.5 + (value - middle) / half / 2)) for value in values]


def _steady(points: Sequence[PointView]) -> Sequence[int]:
    """Returns the indexes of the unthrottled points, or of all points if fewer than half are unthrottled."""
    cool = [index for index, point in enumerate(points) if not point.throttled]
    return cool if 2 * len(cool) >= len(points) else range(len(points))


def text_spark(points: Sequence[PointView], width: int, blocks: str = BLOCKS) -> str:
    shares = _shares(_thinned([points[index].value for index in _steady(points)], width))
    return "".join(blocks[min(int(share * len(blocks)), len(blocks) - 1)] for share in shares)


def draw_spark(timeline: Timeline) -> Spark:
    """Draws a timeline as a sparkline. Each phone is scaled to its starting level, so slow and fast ones overlap."""
    xs: list[float] = []
    ys: list[float] = []
    ends: list[int] = []
    marks: list[tuple[int, str]] = []
    for line in timeline.lines:
        kept = _steady(line.trend.points)
        values = [line.trend.points[index].value for index in kept]
        level, own = abs(_median(values[:_START])) or 1, _thinned(values, _MOST_POINTS)
        for change in line.trend.changes:
            at = min(bisect_left(kept, change.index), len(kept) - 1)
            marks.append((len(xs) + min(math.ceil(at * len(own) / len(kept)), len(own) - 1), change.verdict))
        xs += _thinned([line.xs[index] for index in kept], _MOST_POINTS)
        ys += [min(1e300, max(-1e300, value / level)) for value in own]
        ends.append(len(xs))
    if not xs:
        return Spark([], [])
    last = len(timeline.columns) - 1
    xs = [_MARGIN + (x / last if last else 0.5) * (WIDTH - 2 * _MARGIN) for x in xs]
    ys = [HEIGHT - _MARGIN - share * (HEIGHT - 2 * _MARGIN) for share in _shares(ys)]
    spelled = [f"{x:.0f} {y:.1f}" for x, y in zip(xs, ys, strict=True)]
    # The last stroke has no length, and shows a lone point as a dot.
    paths = [f"M{' '.join(spelled[start:end])}h0" for start, end in zip([0, *ends], ends, strict=False)]
    return Spark(paths, [(round(xs[at]), round(ys[at], 1), verdict) for at, verdict in marks])
