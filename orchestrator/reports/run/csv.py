"""Renders a run as CSV.

Each comparison gets a row, as does each metric without a comparison. So does each failed build, and each job or case
that has no measurements.
"""

import json
from collections.abc import Iterator
from datetime import UTC

from orchestrator.api_models.runs import CaseView, RunView
from orchestrator.csv_escaping import csv_line
from orchestrator.reports.run.serials import without_serials
from workers.common.text import printable

_COLUMNS = (
    *("date", "commit", "phone", "case", "metric", "value", "project", "suite", "build", "params", "better", "virtual"),
    *("run", "status", "reason", "launches", "against", "base", "change", "change_low", "change_high", "verdict"),
)
_Row = dict[str, str | float | None]


def render_csv(run: RunView) -> str:
    run = without_serials(run)
    shared: _Row = {
        "date": run.started_at.astimezone(UTC).isoformat(timespec="seconds"),
        "commit": run.head.commit or run.head.name,
        "project": run.project,
        "run": run.id,
    }
    rows = [shared | row for row in list(_rows(run)) or [{"status": run.status, "reason": run.reason}]]
    return "".join([csv_line(_COLUMNS), *(csv_line(_cells(row)) for row in rows)])


def _cells(row: _Row) -> Iterator[str | float | None]:
    # Clean the text before CSV escaping, since a colour code could hide a formula's first character.
    return (printable(value) if isinstance(value, str) else value for value in map(row.get, _COLUMNS))


def _rows(run: RunView) -> Iterator[_Row]:
    for build in run.builds:
        if build.status in ("failed", "error"):
            yield {"build": build.name, "status": build.status, "reason": f"{build.side}: {build.reason}"}
    for job in run.jobs:
        place: _Row = {"phone": job.phone, "suite": job.suite, "virtual": job.device.virtual}
        if not job.cases:
            yield place | {"status": job.status, "reason": job.reason}
        for case in job.cases:
            params = json.dumps(case.params, ensure_ascii=False, sort_keys=True)
            about: _Row = {"case": case.name, "build": case.build, "params": params}
            for figures in list(_figures(case)) or [{}]:
                yield place | about | {"status": case.status, "reason": case.reason} | figures


def _figures(case: CaseView) -> Iterator[_Row]:
    for name, metric in case.metrics.items():
        row: _Row = {"metric": name, "value": metric.value, "better": metric.better, "launches": len(metric.samples)}
        comparisons = [found for found in case.comparisons if found.metric == name]
        if not comparisons:
            yield row
        for found in comparisons:
            low, high = found.interval or (None, None)
            change: _Row = {"change": found.change, "change_low": low, "change_high": high}
            yield row | change | {"against": found.against, "base": found.base, "verdict": found.verdict}
