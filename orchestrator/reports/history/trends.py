"""Prints trends in the terminal, as sparklines with their change points."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from orchestrator.api_models.history import ChangeView, TrendView
from orchestrator.api_models.runs import phone_label
from orchestrator.reports.charts.sparklines import text_spark
from orchestrator.reports.formatting import chart_name, day, short_commit, size_of
from orchestrator.reports.terminal_tables import plain, status_style
from workers.common.text import number, plural, some
from workers.runtimes.metrics import DETERMINISTIC, UNCOMPARED, only_informs

_PHONE, _VALUE, _CHANGE = 24, 9, 16
_MOST_CHANGES, _MOST_LINES, _MOST_PHONES = 4, 40, 10


@dataclass(frozen=True)
class _Row:
    phone: Text
    spark: str
    value: float
    changes: list[ChangeView]
    open_alerts: list[int]

    @property
    def has_news(self) -> bool:
        return bool(self.changes or self.open_alerts)


@dataclass(frozen=True)
class _Chart:
    title: Text
    metric: str
    rows: list[_Row]

    @property
    def has_news(self) -> bool:
        return any(row.has_news for row in self.rows)

    @property
    def is_incidental(self) -> bool:
        """Whether it is of a figure that runs record by the way, such as temperature or load time."""
        return self.metric in UNCOMPARED or (only_informs(self.metric) and self.metric not in DETERMINISTIC)

    @property
    def rank(self) -> tuple[bool, bool, bool, bool, float]:
        """Open alerts come first, and then changes: those for the worse before others, and the latest first."""
        last = [change for row in self.rows for change in row.changes[-1:]]
        return (
            not any(row.open_alerts for row in self.rows),
            not last,
            self.is_incidental,
            all(change.verdict != "worse" for change in last),
            -max((change.time.timestamp() for change in last), default=0),
        )


def _title(trend: TrendView) -> Text:
    direction = f", {trend.better} is better" if trend.better else ""
    title = plain(f"{chart_name(trend)} {trend.metric}", "bold")
    return Text.assemble(title, plain(f"  {', '.join(dict.fromkeys([trend.project, trend.suite]))}{direction}", "dim"))


def _lines(rows: list[_Row]) -> Iterator[Text]:
    phones, sparks = max(row.phone.cell_len for row in rows), max(len(row.spark) for row in rows)
    for row in sorted(rows, key=lambda row: row.phone.plain):
        line = Text("  ") + row.phone
        if row.phone.cell_len > _PHONE:  # on a line of its own, since its end may be what tells it apart
            yield line
            line = Text()
        line.pad_right(2 + min(phones, _PHONE) + 1 - line.cell_len)
        line.append(row.spark.rjust(sparks), "cyan").append(" " + number(row.value).rjust(_VALUE - 1))
        for change in row.changes[-1:]:
            line.append(f"  {size_of(change)} {change.verdict}", status_style(change.verdict))
        yield line


def _changes(rows: list[_Row]) -> Iterator[Text]:
    """Describes the change points, the latest first. Phones that changed alike at one commit share a line."""
    found: dict[tuple[str, str, str | None, int | None], list[tuple[_Row, ChangeView]]] = {}
    for row in rows:
        for change in row.changes:
            where = f"at {short_commit(change.commit)}" if change.commit else f"on {day(change.time)}"
            found.setdefault((change.verdict, where, change.cause, change.alert), []).append((row, change))
    latest = sorted(found.items(), key=lambda item: item[1][0][1].time, reverse=True)
    for (verdict, where, cause, alert), own in latest[:_MOST_CHANGES]:
        largest = max((change for _, change in own), key=lambda change: abs(change.change or 0))
        size = f"{size_of(largest)} on {own[0][0].phone}"
        size = f"up to {size_of(largest)} on {plural(len(own), 'phone')}" if own[1:] else size
        text = "; ".join(filter(None, [f" {where}: {size}", cause, f"alert {alert}" if alert else None]))
        yield Text.assemble(plain(verdict, status_style(verdict)), plain(text, "dim"))
    if earlier := len(latest[_MOST_CHANGES:]):
        yield plain(f"and {plural(earlier, 'earlier change')}", "dim")
    told = {alert for (*_, alert), _ in latest[:_MOST_CHANGES]}
    for alert in sorted({alert for row in rows for alert in row.open_alerts if alert not in told}):
        yield plain(f"alert {alert} is open", status_style("worse"))


def _charts(trends: Iterable[TrendView], width: int, blocks: str) -> list[_Chart]:
    """Groups and ranks the trends. Each becomes one row as it is read, since all points may not fit in memory."""
    charts: dict[tuple[str, str, str, str, int], _Chart] = {}
    for trend in (trend for trend in trends if trend.points):
        phone = plain(" ".join(phone_label(trend.phone, trend.virtual).split()))
        key = trend.project, trend.suite, trend.label, trend.metric, trend.chart
        rows = charts.setdefault(key, _Chart(_title(trend), trend.metric, [])).rows
        found = trend.changes or ([trend.last_change] if trend.last_change else [])  # may predate the period shown
        spark = text_spark(trend.points, width, blocks)
        rows.append(_Row(phone, spark, trend.points[-1].value, found, trend.open_alerts))
    return sorted((charts[key] for key in sorted(charts)), key=lambda chart: chart.rank)


def _block(console: Console, chart: _Chart, most_phones: int | None) -> list[Text]:
    rows = sorted(chart.rows, key=lambda row: (not row.open_alerts, not row.changes, row.phone.plain))[:most_phones]
    more = [plain(f"  and {plural(rest, 'more phone')}", "dim")] if (rest := len(chart.rows) - len(rows)) else []
    changes = [Text("  ") + part for line in _changes(chart.rows) for part in line.wrap(console, console.width - 2)]
    return [chart.title, *_lines(rows), *more, *changes]


def _left_out(charts: list[_Chart]) -> Text:
    rows = [row for chart in charts for row in chart.rows]
    changed = sum(row.has_news for row in rows)
    metrics = some(list(dict.fromkeys(chart.metric for chart in charts)), 4)
    told = f"{len(rows):,} series of {metrics}; {f'{changed:,}' if changed else 'none'} with a change or an alert"
    return plain(f"Not shown: {told}. Name a metric or case, or add --full.", "dim")


def print_trends(console: Console, trends: Iterable[TrendView], blocks: str, full: bool, is_searching: bool) -> None:
    """Prints the trends by chart, changes first, and stops at a screenful unless `full`.

    Incidental metrics that have not changed are left out, unless the user `is_searching` or there is nothing else.
    """
    charts = _charts(trends, min(90, max(8, console.width - 3 - _PHONE - _VALUE - _CHANGE)), blocks)
    wanted = [chart for chart in charts if full or is_searching or chart.has_news or not chart.is_incidental] or charts
    lines = shown = 0
    for chart in wanted:
        block = [*([Text()] if shown else []), *_block(console, chart, None if full else _MOST_PHONES)]
        if (lines := lines + len(block)) > _MOST_LINES and shown and not full:
            break
        console.print(Text("\n").join(block))
        shown += 1
    # What is not wanted ranks last, so the charts that were shown are the first ones.
    if charts[shown:]:
        console.print(Text("\n") + _left_out(charts[shown:]))
