"""The geometry of a chart of samples in launch order. The template draws it as SVG, with no script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from workers.text import number

WIDTH, HEIGHT = 440, 170
LEFT, RIGHT, TOP, BOTTOM = 56, 428, 10, 142


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Chart:
    sides: dict[str, list[Mark]]
    ticks: list[Mark]
    count: int


def _ticks(low: float, high: float) -> list[float]:
    """Round values that enclose the samples, and span at least a tenth of their size so noise looks small."""
    middle = low / 2 + high / 2
    half = max(high / 2 - low / 2, abs(middle) / 20) or 0.5
    if not 1e-300 < half < 1e300:
        return [min(low, -1.0), max(high, 1.0)]
    power = 10 ** math.floor(math.log10(half / 2))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= half / 2)
    first, last = math.floor(min(low, middle - half) / step), math.ceil(max(high, middle + half) / step)
    return [index * step for index in range(first, last + 1)]


def sample_chart(base: Sequence[float], head: Sequence[float]) -> Chart:
    ticks = _ticks(min(*base, *head, head[0]), max(*base, *head, head[0]))
    count = max(len(base), len(head))

    def height(value: float) -> float:
        share = (value / 2 - ticks[0] / 2) / (ticks[-1] / 2 - ticks[0] / 2)
        return round(BOTTOM - share * (BOTTOM - TOP), 1)

    def marks(values: Sequence[float]) -> list[Mark]:
        return [
            Mark(round(LEFT + (index + 0.5) / count * (RIGHT - LEFT), 1), height(value), number(value))
            for index, value in enumerate(values)
        ]

    sides = {name: marks(values) for name, values in (("base", base), ("head", head)) if values}
    return Chart(sides, [Mark(LEFT, height(tick), number(tick)) for tick in ticks], count)
