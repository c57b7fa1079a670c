"""The charts that back a result: its pairs, its temperature and clocks, and its sustained curve."""

from collections.abc import Iterator

from orchestrator.reports.chart import Chart, Point, plot
from orchestrator.reports.rows import Row, duration
from orchestrator.results import CaseView, JobView
from workers.protocol import Launch, Probe
from workers.text import plural


def sample_chart(row: Row) -> Chart | None:
    if row.comparison:
        points = list(enumerate(row.comparison.points))
        lines: dict[str, list[Point]] = {
            row.comparison.role: [(index, point.base, point.base_throttled) for index, point in points],
            "head": [(index, point.head, point.head_throttled) for index, point in points],
        }
        return plot(lines, f"{plural(len(points), 'pair')}, in the order that they ran")
    samples = list(zip(range(len(row.measured.samples)), row.measured.samples, row.measured.throttled, strict=True))
    return plot({"head": samples}, f"{plural(len(samples), 'launch')}, in the order that they ran")


def _readings(case: CaseView) -> Iterator[tuple[float, Launch, Probe]]:
    for launch in case.launches:
        offset = (launch.started_at - case.launches[0].started_at).total_seconds()
        for probe in launch.trace[1:]:
            yield offset + probe.at_s, launch, probe


def trace_charts(job: JobView, case: CaseView) -> dict[str, Chart]:
    """By title. A phone without the sensor has no such chart."""
    heat: dict[str, list[Point]] = {}
    clocks: dict[str, list[Point]] = {}
    clusters, seconds = job.device.clusters, 0.0
    fastest = max(range(len(clusters)), key=lambda index: clusters[index].max_mhz or 0, default=0)
    for seconds, launch, probe in _readings(case):
        if probe.temperature_c is not None:
            heat.setdefault(launch.side, []).append((seconds, probe.temperature_c, bool(launch.throttled)))
        # After the launch the cores are idle, so the clock then says nothing. The cap still does.
        running = probe is not launch.trace[-1]
        for name, values in (("cap", probe.caps_mhz), ("clock", probe.clocks_mhz if running else [])):
            if fastest < len(values) and (mhz := values[fastest]):
                clocks.setdefault(name, []).append((seconds, mhz, False))
    charts = {
        "Temperature, °C": plot(heat, f"over {duration(seconds)}"),
        "Fastest cores, MHz": plot(clocks, f"over {duration(seconds)}"),
    }
    return {title: chart for title, chart in charts.items() if chart}


def sustained_chart(case: CaseView) -> Chart | None:
    longest = max((seconds for one in case.sustained.values() for seconds, _, _ in one.curve), default=0)
    return plot({role: one.curve for role, one in case.sustained.items()}, f"over {duration(longest)}, with no pause")
