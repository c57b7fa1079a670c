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
from workers.common.text import number, plural

_PHONE, _VALUE, _CHANGE = 24, 9, 16
_MOST_CHANGES = 4


@dataclass(frozen=True)
class _Row:
    phone: Text
    spark: str
    value: float
    changes: list[ChangeView]
    open_alerts: list[int]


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


def print_trends(console: Console, trends: Iterable[TrendView], blocks: str) -> None:
    """Prints the trends by chart. Each is reduced to one row as it is read, since all points may not fit in memory."""
    width = min(90, max(8, console.width - 3 - _PHONE - _VALUE - _CHANGE))
    charts: dict[tuple[str, str, str, str, int], tuple[Text, list[_Row]]] = {}
    for trend in (trend for trend in trends if trend.points):
        phone = plain(" ".join(phone_label(trend.phone, trend.virtual).split()))
        key = trend.project, trend.suite, trend.label, trend.metric, trend.chart
        _, rows = charts.setdefault(key, (_title(trend), []))
        found = trend.changes or ([trend.last_change] if trend.last_change else [])  # may predate the period shown
        spark = text_spark(trend.points, width, blocks)
        rows.append(_Row(phone, spark, trend.points[-1].value, found, trend.open_alerts))
    for index, key in enumerate(sorted(charts)):
        title, rows = charts[key]
        changes = [Text("  ") + part for line in _changes(rows) for part in line.wrap(console, console.width - 2)]
        console.print(Text("\n").join([*([Text()] if index else []), title, *_lines(rows), *changes]))
