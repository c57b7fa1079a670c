"""Writes a cell's results: launches, cases, samples and comparisons."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.store import tables
from workers.blobs import hash_json
from workers.protocol import CaseResult, CaseStatus, Cell, Launch


def record_cell(
    session: Session, job: tables.Job, cell: Cell, launches: Sequence[Launch], cases: Sequence[CaseResult]
) -> None:
    rows = [tables.Launch(cell=cell.index, **launch.model_dump()) for launch in launches]
    job.launches.extend(rows)
    for result in cases:
        case = tables.Case(
            cell=cell.index,
            build=cell.build,
            files=cell.model_dump(mode="json", include={"files"})["files"],
            **result.model_dump(mode="json", exclude={"samples", "comparisons"}),
        )
        series = {name: _series(session, job, cell, result, name) for name in {s.metric for s in result.samples}}
        case.samples = [
            tables.Sample(series=series[sample.metric], launch=rows[sample.launch], value=sample.value)
            for sample in result.samples
        ]
        for comparison in result.comparisons:
            low, high = comparison.interval or (None, None)
            case.comparisons.append(
                tables.Comparison(low=low, high=high, **comparison.model_dump(exclude={"interval"}))
            )
        job.cases.append(case)


def record_unmeasured(session: Session, job: tables.Job, cell: Cell, status: CaseStatus, reason: str) -> None:
    record_cell(session, job, cell, [], cell.unmeasured(status, reason))


def _series(session: Session, job: tables.Job, cell: Cell, case: CaseResult, metric: str) -> tables.Series:
    identity = {
        "project": job.run.project,
        "suite": job.suite,
        "build": cell.build,
        "case_name": case.name,
        "params": case.params,
        "phone_id": job.phone_id,
        "metric": metric,
    }
    key = hash_json(identity)
    return session.scalar(select(tables.Series).where(tables.Series.key == key)) or tables.Series(key=key, **identity)
