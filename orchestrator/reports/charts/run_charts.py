"""Builds the charts of a run's report: samples, temperature and clock speeds, and sustained performance."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from orchestrator.api_models.runs import CaseView, JobView
from orchestrator.reports.charts.line_chart import LineChart, Point, plot
from orchestrator.reports.run.rows import Row, case_name, duration
from workers.common.text import number, plural
from workers.protocol import LaunchRecord, SensorSample


@dataclass(frozen=True)
class CaptionedChart:
    """A chart with its caption. `labels` replaces the names of its lines in the legend."""

    chart: LineChart
    title: str
    caption: str = ""
    status: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


def sample_figures(row: Row) -> Iterator[CaptionedChart]:
    """Yields the chart of a metric's samples, if it has any."""
    labels = {"head": f"head {row.head}"}
    if row.comparison:
        lines: dict[str, list[Point]] = {row.comparison.role: [], "head": []}
        for index, sample in enumerate(row.comparison.samples):
            lines[sample.side].append((index, sample.value, sample.throttled))
        median = f" (median {number(row.comparison.base)})" if row.adjusted_base else ""
        labels[row.comparison.role] = f"{row.against} {row.base}{median}"
        count = plural(len(row.comparison.samples), "launch")
    else:
        lines = {"head": list(zip(itertools.count(), row.measured.samples, row.measured.throttled))}
        count = plural(len(lines["head"]), "launch")
    if chart := plot(lines, f"{count}, in the order that they ran"):
        caption = f"{row.case_name} on {row.job.phone_label}{'; informs only' * row.informs}"
        yield CaptionedChart(chart, f"{row.metric} {row.change}", caption, row.word, labels)


def _readings(case: CaseView) -> Iterator[tuple[float, LaunchRecord, SensorSample]]:
    """Yields the sensor readings of a case's launches, each with the seconds since the first launch began."""
    for launch in case.launches:
        offset = (launch.started_at - case.launches[0].started_at).total_seconds()
        for probe in launch.trace[1:]:
            yield offset + probe.at_s, launch, probe


def trace_figures(job: JobView, case: CaseView) -> list[CaptionedChart]:
    """Returns the temperature and CPU clock charts of a case. A chart is omitted if the phone lacks the sensor."""
    heat: dict[str, list[Point]] = {}
    clocks: dict[str, list[Point]] = {}
    clusters, seconds = job.device.clusters, 0.0
    fastest = max(range(len(clusters)), key=lambda index: clusters[index].max_mhz or 0, default=0)
    for seconds, launch, probe in _readings(case):
        if probe.temperature_c is not None:
            heat.setdefault(launch.side, []).append((seconds, probe.temperature_c, bool(launch.throttled)))
        # The last reading follows the launch, when the cores are idle, so only its frequency cap is meaningful.
        running = probe is not launch.trace[-1]
        for name, values in (("cap", probe.caps_mhz), ("clock", probe.clocks_mhz if running else [])):
            if fastest < len(values) and (mhz := values[fastest]):
                clocks.setdefault(name, []).append((seconds, mhz, False))
    charts = {
        "Temperature, °C": plot(heat, f"over {duration(seconds)}"),
        "Fastest cores, MHz": plot(clocks, f"over {duration(seconds)}"),
    }
    return [CaptionedChart(chart, title) for title, chart in charts.items() if chart]


def sustained_figures(job: JobView, case: CaseView) -> Iterator[CaptionedChart]:
    longest = max((seconds for one in case.sustained.values() for seconds, _, _ in one.curve), default=0)
    if chart := plot(
        {role: one.curve for role, one in case.sustained.items()}, f"over {duration(longest)}, with no pause"
    ):
        yield CaptionedChart(chart, case_name(job, case), f"on {job.phone_label}")
