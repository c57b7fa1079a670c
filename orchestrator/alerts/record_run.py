"""Adds a finished run's results to the trends."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy.orm import Session

from orchestrator.analysis.change_causes import ENERGY_SOURCE
from orchestrator.analysis.commit_order import Position
from orchestrator.api_models.history import Context, PointRecord, SeriesRecord
from orchestrator.api_models.runs import NIGHTLY, CaseView
from orchestrator.store.history_tables import Trend
from orchestrator.store.points import add_run_points
from orchestrator.store.run_views import view_job
from orchestrator.store.tables import Job, Run, StoredCase
from orchestrator.store.trend_lookup import TrendLookup
from workers.measure.metric_policy import MetricPolicy
from workers.protocol import is_library
from workers.runtimes.metrics import ENERGY_METRICS, RELATIVE, TEMPERATURE


class Entry(NamedTuple):
    """One metric of one case, ready to be added to its trend. Without a `tolerance`, its changes raise no alert."""

    case_id: int
    record: SeriesRecord
    tolerance: float | None


def enters_history(run: Run) -> bool:
    return run.trusted and (run.trigger == NIGHTLY or (run.trigger == "cli" and run.submission.history))


def position_of(run: Run) -> Position:
    """Returns a run's place in history. A release that is only a folder uses its name as the commit."""
    name = run.head["name"] if run.head["name"] != "HEAD" else None
    return Position(time=run.started_at, commit=run.head["commit"] or name, depth=run.submission.depth)


def supplied_libraries(job: Job) -> dict[tuple[str, str], str]:
    """Returns the hashes of prebuilt libraries, by build and path.

    Compiled libraries are left out, because they change with every commit.
    """
    heads = [build for build in job.run.builds if build.side == "head" and build.tree and build.target == job.target]
    return {
        (build.name, file["path"]): file["sha256"]
        for build in heads
        if build.name in job.build_names
        for file in (build.recipe.get("added", []) if build.recipe else (build.tree or {})["files"])
        if is_library(file["path"])
    }


def context_of(job: Job, case: StoredCase) -> Context:
    """Returns what besides the code can affect a case: the OS build, GPU driver, input files and libraries."""
    of_phone = {"os": job.phone_facts.get("os_build"), "driver": job.phone_facts.get("gpu_driver")}
    return (
        {key: value for key, value in of_phone.items() if value}
        | {option: file["sha256"] for option, file in case.files.get("head", {}).items()}
        | {
            f"library {path}": sha256
            for (build, path), sha256 in supplied_libraries(job).items()
            if build == case.build
        }
    )


def _records(job: Job, row: StoredCase, case: CaseView) -> Iterator[SeriesRecord]:
    """Yields a record for each metric of a case. Validation is skipped: a run's data has limits of its own."""
    heat, position, context = case.metrics.get(TEMPERATURE), position_of(job.run), context_of(job, row)
    source = case.energy and case.energy.source
    for name, metric in case.metrics.items():
        if name in RELATIVE:  # those depend on what the run was compared with
            continue
        point = PointRecord.model_construct(
            time=position.time,
            commit=position.commit,
            depth=position.depth,
            samples=metric.samples,
            throttled=metric.throttled,
            temperature_c=heat.value if heat else None,
            context=context | {ENERGY_SOURCE: source} if source and name in ENERGY_METRICS else context,
        )
        yield SeriesRecord.model_construct(
            project=job.run.project,
            suite=job.suite,
            build=row.build,
            case=row.name,
            params=row.params,
            metric=name,
            phone=job.phone_id,
            phone_id=job.phone_id,
            better=metric.better,
            points=[point],
        )


def entries_of(run: Run) -> list[Entry]:
    entries = []
    for job in run.jobs:
        suite = job.request
        for row, case in zip(job.cases, view_job(job).cases, strict=True):
            policy = MetricPolicy(suite.cells[row.cell], suite.measure)
            for record in [] if case.failure else _records(job, row, case):
                if policy.only_explains(record.metric) and record.metric not in policy.cell.expect.metric_bounds:
                    continue  # hundreds of operators would bury the suite's own trends
                # From night to night, the file cache alone moves load time and memory.
                is_steady = not policy.is_incidental(record.metric)
                decides = record.better and is_steady and policy.decides(record.metric, "baseline")
                entries.append(Entry(row.id, record, policy.tolerance(record.metric) if decides else None))
    return entries


def record_run(session: Session, run: Run, entries: Sequence[Entry]) -> dict[tuple[int, str], Trend]:
    """Stores a run's points. Returns the trends that got one, by case id and metric."""
    lookup, records, trends = TrendLookup(session), [entry.record for entry in entries], {}
    for entry, trend in zip(entries, lookup.trends_of(records), strict=True):
        trends[entry.case_id, entry.record.metric] = trend
        # The latest config sets the chart's direction and tolerance.
        trend.chart.better, trend.chart.tolerance = entry.record.better, entry.tolerance
    lookup.close()
    add_run_points(session, records, run.id)
    return trends
