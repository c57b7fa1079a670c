"""Writes a cell's results: launches, cases, samples and comparisons."""

from collections.abc import Sequence

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from orchestrator.analysis.verdict import job_status
from orchestrator.store import tables
from workers.blobs import hash_json
from workers.protocol import CaseResult, CaseStatus, Cell, Launch

_SERIES = select(tables.Series).where(tables.Series.key.in_(bindparam("keys", expanding=True)))


def record_cell(
    session: Session, job: tables.Job, cell: Cell, launches: Sequence[Launch], cases: Sequence[CaseResult]
) -> None:
    # Not through the job's lists, which would load all that it has recorded so far.
    rows = [tables.Launch(job_id=job.id, cell=cell.index, **launch.model_dump()) for launch in launches]
    session.add_all(rows)
    known = _series(session, job, cell, cases)
    for result in cases:
        case = tables.Case(
            cell=cell.index,
            build=cell.build,
            files=cell.model_dump(mode="json", include={"files"})["files"],
            **result.model_dump(mode="json", exclude={"samples", "comparisons"}),
        )
        case.samples = [
            tables.Sample(series=known[result.name, sample.metric], launch=rows[sample.launch], value=sample.value)
            for sample in result.samples
        ]
        for comparison in result.comparisons:
            low, high = comparison.interval or (None, None)
            case.comparisons.append(
                tables.Comparison(low=low, high=high, **comparison.model_dump(exclude={"interval"}))
            )
        case.job = job
        session.add(case)
    statuses = ["passed" if case.known_failure and case.status == "skipped" else case.status for case in cases]
    job.cells_done, job.standing = [*job.cells_done, cell.index], job_status([job.standing, *statuses])


def record_unmeasured(session: Session, job: tables.Job, cell: Cell, status: CaseStatus, reason: str) -> None:
    record_cell(session, job, cell, [], cell.unmeasured(status, reason))


def _series(
    session: Session, job: tables.Job, cell: Cell, cases: Sequence[CaseResult]
) -> dict[tuple[str, str], tables.Series]:
    """By the name of the case and the metric."""
    shared = {"project": job.run.project, "suite": job.suite, "build": cell.build, "phone_id": job.phone_id}
    identities = {
        (case.name, metric): shared | {"case_name": case.name, "params": case.params, "metric": metric}
        for case in cases
        for metric in {sample.metric for sample in case.samples}
    }
    if not identities:
        return {}
    keys = {name: hash_json(identity) for name, identity in identities.items()}
    with session.no_autoflush:  # so that the rows of a whole batch are written together
        stored = {row.key: row for row in session.scalars(_SERIES, {"keys": list(keys.values())})}
    return {name: stored.get(key) or tables.Series(key=key, **identities[name]) for name, key in keys.items()}
