"""Computes the geometry of line charts. The template draws them as SVG, with no script."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workers.common.text import number

WIDTH, HEIGHT = 440, 170
LEFT, RIGHT, TOP, BOTTOM = 56, 428, 10, 142
_MARGIN = 8
_MOST_POINTS = 200

Point = tuple[float, float, bool]  # x, y, and whether the phone was throttling


@dataclass(frozen=True)
class Mark:
    """A labelled data point or axis tick, in SVG coordinates."""

    x: float
    y: float
    label: str
    throttled: bool = False


@dataclass(frozen=True)
class LineChart:
    """A line chart that is ready to draw: its points by line name, and its y-axis ticks."""

    lines: dict[str, list[Mark]]
    ticks: list[Mark]
    x_label: str

    @property
    def has_throttling(self) -> bool:
        return any(mark.throttled for marks in self.lines.values() for mark in marks)


def round_ticks(low: float, high: float) -> list[float]:
    """Returns round axis values that enclose the samples.

    They span at least a tenth of the samples' magnitude, so that noise looks small.
    """
    middle = low / 2 + high / 2
    half = max(high / 2 - low / 2, abs(middle) / 20) or 0.5
    if not 1e-300 < half < 1e300:
        return [min(low, -1.0), max(high, 1.0)]
    power = 10 ** math.floor(math.log10(half / 2))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= half / 2)
    first, last = math.floor(min(low, middle - half) / step), math.ceil(max(high, middle + half) / step)
    return [index * step for index in range(first, last + 1)]


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    """Downsamples a long line to each bucket's lowest and highest point, so that no peak or dip is lost."""
    size = math.ceil(2 * len(points) / _MOST_POINTS)
    if size <= 2:
        return points
    stretches = (sorted(points[at : at + size], key=lambda point: point[1]) for at in range(0, len(points), size))
    return sorted({point for stretch in stretches for point in (stretch[0], stretch[-1])})


def plot(lines: Mapping[str, Sequence[Point]], x_label: str) -> LineChart | None:
    """Scales the lines to SVG coordinates. Returns None if there are no points."""
    points = [point for line in lines.values() for point in line]
    if not points:
        return None
    ticks = round_ticks(min(y for _, y, _ in points), max(y for _, y, _ in points))
    first, last = min(x for x, _, _ in points), max(x for x, _, _ in points)

    def height(value: float) -> float:
        share = (value / 2 - ticks[0] / 2) / (ticks[-1] / 2 - ticks[0] / 2)
        return round(BOTTOM - share * (BOTTOM - TOP), 1)

    def across(x: float) -> float:
        share = (x - first) / (last - first) if last > first else 0.5
        return round(LEFT + _MARGIN + share * (RIGHT - LEFT - 2 * _MARGIN), 1)

    marks = {
        name: [Mark(across(x), height(y), number(y), throttled) for x, y, throttled in _thinned(line)]
        for name, line in lines.items()
        if line
    }
    return LineChart(marks, [Mark(LEFT, height(tick), number(tick)) for tick in ticks], x_label)
