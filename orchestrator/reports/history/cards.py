"""Builds the summary cards that the dashboard and the static site show in lists of charts."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.api_models.history import ChangeView, ChartSummary, TrendState
from orchestrator.reports.charts.sparklines import Spark, draw_spark
from orchestrator.reports.history.timeline import Timeline

MOST_DRAWN = 3


@dataclass(frozen=True)
class Card:
    """A summary of one chart: its sparkline, latest values, most important recent change and open alerts.

    `low` and `high` bound the phones' latest values, and are None unless all `phone_count` phones are drawn. `change`,
    `open_alerts` and `analysed` cover all of the chart's phones and history, not only what is drawn.
    """

    chart: ChartSummary
    spark: Spark
    phones: list[str]
    phone_count: int
    virtual: bool
    length: int
    low: float | None
    high: float | None
    change: ChangeView | None
    open_alerts: list[int]
    analysed: bool


def _weight(change: ChangeView) -> tuple[bool, float]:
    """Ranks regressions above improvements, so that one phone's gain cannot hide another's loss."""
    return change.verdict == "worse", abs(change.change or 0)


def card_of(chart: ChartSummary, timeline: Timeline, states: Sequence[TrendState]) -> Card:
    phone_count = len(states)
    latest = [line.trend.points[-1].value for line in timeline.lines if len(timeline.lines) == phone_count]
    return Card(
        ChartSummary(**{name: getattr(chart, name) for name in ChartSummary.model_fields}),  # drops a trend's points
        draw_spark(timeline),
        [line.label for line in timeline.lines],
        phone_count,
        any(line.trend.virtual for line in timeline.lines),
        len(timeline.columns),
        min(latest, default=None),
        max(latest, default=None),
        max((one.last_change for one in states if one.last_change), key=_weight, default=None),
        sorted({alert for one in states for alert in one.open_alerts}),
        all(one.analysed for one in states),
    )
