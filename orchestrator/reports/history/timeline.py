"""Aligns the trends of one chart's phones on a shared x axis, in commit history order."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from orchestrator.analysis.commit_order import in_history_order
from orchestrator.api_models.history import ChangeView, PointView, TrendView
from orchestrator.api_models.runs import phone_label
from orchestrator.reports.formatting import day, short_commit, size_of


@dataclass
class Column:
    """One x position of a timeline: a commit, or a day if the commit is unknown.

    A phone that measures the same commit again starts another column. `key` identifies the column in URLs, because its
    index shifts as history grows.
    """

    key: str
    time: datetime
    commit: str | None
    depth: int | None
    x: int = 0


@dataclass(frozen=True)
class Line:
    """One phone's trend on a timeline. `xs` holds the column index of each point."""

    trend: TrendView
    xs: list[int]

    @property
    def label(self) -> str:
        return phone_label(self.trend.phone, self.trend.virtual)


@dataclass(frozen=True)
class Timeline:
    """The trends of one chart, aligned on shared columns."""

    columns: list[Column]
    lines: list[Line]

    def find(self, key: str) -> int | None:
        """Returns the index of the column with this key, if there is one."""
        return next((column.x for column in self.columns if column.key == key), None)

    def changes(self) -> list[tuple[Line, ChangeView]]:
        """Returns the change points of all lines, the latest first."""
        found = [(line, change) for line in self.lines for change in line.trend.changes]
        return sorted(found, key=lambda one: -one[0].xs[one[1].index])

    def latest(self, phones: Sequence[str] = (), span: range | None = None) -> Iterator[tuple[Line, PointView]]:
        """Yields the points of these phones within `span`, from the last column back."""
        lines = [line for line in self.lines if not phones or line.trend.phone in phones]
        by_column = [(line, dict(zip(line.xs, line.trend.points, strict=True))) for line in lines]
        for x in reversed(range(len(self.columns)) if span is None else span):
            yield from ((line, points[x]) for line, points in by_column if x in points)


@lru_cache(4096)
def _name(commit: str) -> str:
    return commit[:12] if re.fullmatch("[0-9a-f]{40,}", commit) else commit


def _by_name(trend: TrendView) -> str:
    """Returns a natural sort key, so that pixel-9 comes before pixel-10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(9), trend.phone)


def lay_out(trends: Sequence[TrendView]) -> Timeline:
    columns: dict[tuple[str, int], Column] = {}
    placed: list[tuple[TrendView, list[Column]]] = []
    for trend in sorted((trend for trend in trends if trend.points), key=_by_name):
        seen: Counter[str] = Counter()
        placed.append((trend, own := []))
        for point in trend.points:
            name = _name(point.commit) if point.commit else day(point.time)
            count = seen[name] = seen.get(name, 0) + 1
            if (column := columns.get((name, count))) is None:
                key = name if count == 1 else f"{name}~{count}"
                column = columns[name, count] = Column(key, point.time, point.commit, point.depth)
            elif point.time < column.time:
                column.time = point.time
            if column.depth is None:
                column.depth = point.depth
            own.append(column)
    ordered = in_history_order(list(columns.values()))
    for x, column in enumerate(ordered):
        column.x = x
    return Timeline(ordered, [Line(trend, [column.x for column in own]) for trend, own in placed])


def chart_data(timeline: Timeline) -> dict[str, object]:
    """Returns the data that `chart.js` draws.

    A line's lists have one item for each point, except `changes`, and `throttled`, which holds point indexes.
    """
    return {
        "keys": [column.key for column in timeline.columns],
        "commits": [short_commit(column.commit) for column in timeline.columns],
        "days": [day(column.time) for column in timeline.columns],
        "lines": [_line_data(line) for line in timeline.lines],
    }


def _line_data(line: Line) -> dict[str, object]:
    points = line.trend.points
    return {
        "phone": line.trend.phone,
        "label": line.label,
        "baseline": line.trend.baseline,
        "xs": line.xs,
        "values": [point.value for point in points],
        "temperatures": [point.temperature_c for point in points],
        "runs": [point.run for point in points],
        "times": [int(point.time.timestamp()) for point in points],
        "throttled": [index for index, point in enumerate(points) if point.throttled],
        "changes": [
            {"index": change.index, "verdict": change.verdict, "size": size_of(change), "cause": change.cause}
            for change in line.trend.changes
        ],
    }
