"""The wording and order that the terminal and HTML reports share."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.results import CaseView, JobView, MetricView, RunSummary, RunView
from workers.protocol import MetricComparison, Offload
from workers.runtimes.metrics import TEMPERATURE
from workers.text import number, plural

VIRTUAL_NOTE = (
    "Virtual phones run on this computer's CPU with simulated sensors. Their figures say nothing of real ones."
)
_ORDER = ("worse", "better", "inconclusive", "same", None)


@dataclass(frozen=True)
class Row:
    """One metric of one case on one phone."""

    job: JobView
    case: CaseView
    metric: str
    measured: MetricView
    comparison: MetricComparison | None

    @property
    def verdict(self) -> str | None:
        return self.comparison.verdict if self.comparison else None

    @property
    def decides(self) -> bool:
        return self.comparison is None or self.comparison.decides

    @property
    def changed(self) -> bool:
        return self.decides and self.verdict in ("worse", "better", "inconclusive")

    @property
    def case_name(self) -> str:
        return case_name(self.job, self.case)

    @property
    def base(self) -> str:
        return number(self.comparison.base) if self.comparison else ""

    @property
    def head(self) -> str:
        return number(self.measured.value)

    @property
    def change(self) -> str:
        if not self.comparison or self.comparison.change is None:
            return ""
        change, limits = self.comparison.change, self.comparison.interval
        digits = 0 if abs(change) >= 0.1 else 1
        interval = ", ".join(f"{100 * limit:+.{digits}f}" for limit in limits or ())
        return f"{change:+.{digits}%}" + (f" ({interval})" if interval else "")


def case_name(job: JobView, case: CaseView) -> str:
    return job.suite if len(job.cases) == 1 else f"{job.suite} {case.label}"


def _rows(run: RunView) -> Iterator[Row]:
    for job in run.jobs:
        for case in job.cases:
            comparisons = {comparison.metric: comparison for comparison in case.comparisons}
            for metric, measured in case.metrics.items():
                if metric != TEMPERATURE:
                    yield Row(job, case, metric, measured, comparisons.get(metric))


def metric_rows(run: RunView) -> list[Row]:
    """What changed comes first."""
    return sorted(_rows(run), key=lambda row: (not row.decides, _ORDER.index(row.verdict)))


def decision(run: RunSummary) -> str:
    return run.status.capitalize() + (f": {run.reason}." if run.reason else "")


def revisions(run: RunSummary) -> str:
    return run.head.short + (f" against {run.base.short}" if run.base else "")


def summary(run: RunView) -> str:
    measured = {job.phone for job in run.jobs if any(case.launches for case in job.cases)}
    parts = [f"{run.project}, run {run.id}", revisions(run), plural(len(measured), "phone")]
    if run.finished_at:
        seconds = (run.finished_at - run.started_at).total_seconds()
        parts.append(f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min")
    return "; ".join([*parts, f"{size(sum(job.pushed_bytes for job in run.jobs))} pushed"])


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return plural(count, "byte")


def offload_text(entries: list[Offload]) -> str:
    return ", ".join(f"{entry.backend} {entry.delegated}/{entry.total} {entry.unit}" for entry in entries)


def temperature_text(case: CaseView) -> str:
    return f"{case.metrics[TEMPERATURE].value:.1f} °C" if TEMPERATURE in case.metrics else "unknown"
