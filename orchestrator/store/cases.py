"""Writes a cell's results: launches, cases, samples and comparisons."""

import json
from collections.abc import Sequence

from sqlalchemy import bindparam, delete, insert, select
from sqlalchemy.orm import Session

from orchestrator.analysis.verdict import JudgedCase, judge_case, judge_job
from orchestrator.store import tables
from workers.common.blobs import hash_json
from workers.protocol import CaseResult, Cell, LaunchRecord

_IDS = tables.Series.key, tables.Series.id
_SERIES = select(*_IDS).where(tables.Series.key.in_(bindparam("keys", expanding=True)))
# A row takes far more memory than its JSON, so pending rows are flushed and released at this total size.
_ROW_BYTES, _PROFILE_BYTES, _MOST_UNWRITTEN_BYTES = 3000, 300_000, 2 << 20


def _add(session: Session, job: tables.Job, row: tables.Base, size: int = 0) -> None:
    """Add a row, and flush once the pending rows take too much memory."""
    session.add(row)
    session.info["unwritten"] = session.info.get("unwritten", 0) + _ROW_BYTES + size
    if session.info["unwritten"] > _MOST_UNWRITTEN_BYTES:
        session.flush()
        session.expire(job, ["cases"])
        session.info["unwritten"] = 0


def _add_part(
    session: Session, job: tables.Job, case: tables.StoredCase, row: tables.Sample | tables.StoredComparison
) -> None:
    """Add a sample or a comparison to its case."""
    if case.id is not None:  # already flushed; appending to its lists would keep every row in memory
        row.case_id = case.id
    elif isinstance(row, tables.Sample):
        case.samples.append(row)
    else:
        case.comparisons.append(row)
    _add(session, job, row)


def record_cell(
    session: Session, job: tables.Job, cell: Cell, launches: Sequence[LaunchRecord], cases: Sequence[JudgedCase]
) -> None:
    # Avoid appending to the job's relationships, which would load every row that it has recorded so far.
    rows = [tables.Launch(job_id=job.id, cell=cell.index, **launch.model_dump()) for launch in launches]
    for row in rows:
        _add(session, job, row)
    known = _series(session, job, cell, cases)
    files = cell.model_dump(mode="json", include={"files"})["files"]
    files_bytes = len(json.dumps(files))
    for result in cases:
        fields = result.model_dump(mode="json", exclude={"samples", "comparisons", "not_measured", "same_files"})
        case = tables.StoredCase(job=job, cell=cell.index, build=cell.build, files=files, **fields)
        _add(
            session,
            job,
            case,
            _ROW_BYTES
            + files_bytes
            + len(result.reason or "")
            + bool(result.profile or result.quality) * _PROFILE_BYTES,
        )
        for sample in result.samples:
            series = known[result.name, sample.metric]
            _add_part(
                session, job, case, tables.Sample(series_id=series, launch=rows[sample.launch], value=sample.value)
            )
        for comparison in result.comparisons:
            low, high = comparison.interval or (None, None)
            _add_part(
                session,
                job,
                case,
                tables.StoredComparison(low=low, high=high, **comparison.model_dump(exclude={"interval"})),
            )
    job.cells_done, job.standing = [*job.cells_done, cell.index], judge_job(job.standing, cases)


def forget_cell(session: Session, job: tables.Job, index: int) -> None:
    """Deletes what was recorded of a cell, so that a fuller result can take its place."""
    cases = select(tables.StoredCase.id).filter_by(job_id=job.id, cell=index)
    for part in (tables.Sample, tables.StoredComparison):
        session.execute(delete(part).where(part.case_id.in_(cases)))
    for table in (tables.StoredCase, tables.Launch):
        session.execute(delete(table).filter_by(job_id=job.id, cell=index))
    session.expire(job, ["cases", "launches"])
    job.cells_done = [done for done in job.cells_done if done != index]


def record_unmeasured(session: Session, job: tables.Job, cell: Cell, reason: str, *, skipped: bool) -> None:
    record_cell(session, job, cell, [], [judge_case(case) for case in cell.unmeasured(reason, skipped=skipped)])


def _series(session: Session, job: tables.Job, cell: Cell, cases: Sequence[CaseResult]) -> dict[tuple[str, str], int]:
    """Find or create the series of the cases' samples. Returns their ids by case name and metric."""
    shared = {"project": job.run.project, "suite": job.suite, "build": cell.build, "phone_id": job.phone_id}
    wanted = [(case, metric) for case in cases for metric in {sample.metric for sample in case.samples}]
    # Each series row repeats its case's name and parameters, so the largest case sets the batch size.
    largest = max((len(json.dumps([shared, case.name, case.params])) for case in cases if case.samples), default=0)
    at_once, ids = max(1, _MOST_UNWRITTEN_BYTES // (_ROW_BYTES + largest)), dict[tuple[str, str], int]()
    for start in range(0, len(wanted), at_once):
        identities = {
            (case.name, metric): shared | {"case_name": case.name, "params": case.params, "metric": metric}
            for case, metric in wanted[start : start + at_once]
        }
        keys = {name: hash_json(identity) for name, identity in identities.items()}
        with session.no_autoflush:  # so that the rows of a whole batch are written together
            stored = dict(session.execute(_SERIES, {"keys": list(keys.values())}).all())
            if new := [identities[name] | {"key": key} for name, key in keys.items() if key not in stored]:
                stored.update(session.execute(insert(tables.Series).returning(*_IDS), new).all())
        ids |= {name: stored[key] for name, key in keys.items()}
    return ids
