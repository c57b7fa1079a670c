"""What users chose for later runs to be held to: pinned baselines and accepted output."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.store.tables import Accepted, Baseline, Job, Run, now
from workers.blobs import hash_json
from workers.errors import UsageError
from workers.protocol import Params, Produced
from workers.text import suggest


def _jobs(run: Run, suites: list[str]) -> list[Job]:
    if run.status in ("running", "cancelled"):
        raise UsageError(f"run {run.id} is {run.status}; choose one that reached its end")
    for suite in suites:
        if suite not in run.submission["suites"]:
            raise UsageError(f"run {run.id} has no suite '{suite}'; {suggest(suite, run.submission['suites'])}")
    return [job for job in run.jobs if job.suite in (suites or [job.suite])]


def pin(session: Session, run: Run, suites: list[str], reason: str) -> None:
    measured = [job.suite for job in _jobs(run, suites) if any(case.better and not case.failure for case in job.cases)]
    if not measured:
        raise UsageError(f"run {run.id} measured nothing that could be a baseline")
    for suite in dict.fromkeys(measured):
        session.merge(Baseline(project=run.project, suite=suite, run_id=run.id, reason=reason, pinned_at=now()))


def unpin(session: Session, run: Run, suites: list[str]) -> None:
    pinned = [
        one
        for one in session.scalars(select(Baseline).filter_by(run_id=run.id))
        if one.suite in (suites or [one.suite])
    ]
    if not pinned:
        raise UsageError(f"run {run.id} is not pinned")
    for baseline in pinned:
        session.delete(baseline)


def _key(job: Job, build: str, name: str, params: Params) -> str:
    """Output is kept by phone, because phones round differently."""
    identity = [job.run.project, job.suite, job.phone_id, build, name, params]
    return hash_json(identity)


def accept(session: Session, run: Run, suites: list[str], reason: str) -> int:
    """Returns the number of cases whose output was recorded."""
    count = 0
    for job in _jobs(run, suites):
        for case in job.cases:
            produced = Produced.model_validate(case.produced.get("head", {}))
            if (produced.text or produced.files) and not case.failure:
                key = _key(job, case.build, case.name, case.params)
                session.add(Accepted(key=key, case_id=case.id, produced=produced.model_dump(), reason=reason))
                count += 1
    if not count:
        raise UsageError(f"run {run.id} has no output to accept")
    return count


def accepted_output(session: Session, job: Job, build: str, name: str, params: Params) -> Produced | None:
    latest = select(Accepted).filter_by(key=_key(job, build, name, params)).order_by(Accepted.id.desc()).limit(1)
    row = session.scalar(latest)
    return None if row is None else Produced.model_validate(row.produced | {"reason": row.reason})
