"""What a worker may do with an attempt: claim it, renew it, report on it and finish it.

Every step can be repeated after a lost reply, and none works for a holder whose lease has ended.
"""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.analysis.known import apply_known_failures
from orchestrator.config.schema import KnownFailure
from orchestrator.planning.plan import matches
from orchestrator.scheduling.orders import job_order
from orchestrator.scheduling.runs import cells_left, conclude_job
from orchestrator.scheduling.timing import Timing
from orchestrator.store.cases import record_cell, record_unmeasured
from orchestrator.store.phones import as_candidate, record_sightings
from orchestrator.store.tables import Attempt, Build, Job, Worker, now
from workers.errors import LabError
from workers.protocol import VERSION, BuildOrder, CellResult, Claim, Heartbeat, Outcome, Renewal


class NotYours(LabError):
    pass


def live_attempts(session: Session, worker: str | None = None) -> Sequence[Attempt]:
    query = select(Attempt).filter_by(ended_at=None)
    return session.scalars(query.filter_by(worker=worker) if worker else query).all()


def heartbeat(session: Session, name: str, beat: Heartbeat, timing: Timing) -> Renewal:
    if beat.version != VERSION:
        raise NotYours(f"this coordinator speaks protocol {VERSION}, and the worker {beat.version}")
    worker = session.get(Worker, name) or Worker(name=name)
    worker.seen_at, worker.tools = now(), beat.tools
    session.add(worker)
    session.flush()
    if beat.phones is not None:
        record_sightings(session, worker, beat.phones)
    reported = {(lease.attempt, lease.owner): lease for lease in beat.leases}
    renewed = []
    for attempt in live_attempts(session, name):
        lease = reported.get((attempt.id, attempt.owner or ""))
        if lease and attempt.work.status == "running":
            attempt.expires_at, attempt.progress = now() + timing.lease, lease.progress
            renewed.append(attempt.id)
    return Renewal(attempts=renewed, lease_s=timing.lease.total_seconds(), interval_s=timing.heartbeat.total_seconds())


def claim(session: Session, attempt_id: int, owner: str, timing: Timing) -> Claim:
    attempt = session.get(Attempt, attempt_id)
    if not attempt or attempt.ended_at or attempt.owner not in (None, owner) or attempt.work.status != "running":
        raise NotYours(f"attempt {attempt_id} is not open")
    attempt.owner, attempt.expires_at = owner, now() + timing.lease
    work = attempt.work
    order = job_order(session, work) if isinstance(work, Job) else BuildOrder(recipe=work.recipe, target=work.target)
    return Claim(order=order, lease_s=timing.lease.total_seconds())


def _owned(session: Session, attempt_id: int, owner: str) -> Attempt:
    attempt = session.get(Attempt, attempt_id)
    if not attempt or attempt.owner != owner:
        raise NotYours(f"attempt {attempt_id} is not yours")
    return attempt


def record(session: Session, attempt_id: int, result: CellResult) -> None:
    attempt = _owned(session, attempt_id, result.owner)
    if attempt.ended_at or not attempt.job:
        raise NotYours(f"attempt {attempt_id} takes no results")
    job = attempt.job
    entries = map(KnownFailure.model_validate, job.run.submission["suites"][job.suite]["known_failures"])
    known = [entry for entry in entries if matches(entry.phones, as_candidate(job.phone, ready=True))]
    for cell in cells_left(job):
        if cell.index == result.index:
            cases = [
                apply_known_failures(known, cell.build, case, checked=job.run.trigger != "noise")
                for case in result.cases
            ]
            record_cell(session, job, cell, result.launches, cases)


def finish(session: Session, attempt_id: int, outcome: Outcome, timing: Timing) -> None:
    attempt = _owned(session, attempt_id, outcome.owner)
    if attempt.outcome == "expired":
        raise NotYours(f"the lease on attempt {attempt_id} ran out")
    if attempt.ended_at:
        return
    work = attempt.work
    if isinstance(work, Job):
        work.pushed_bytes += outcome.pushed_bytes
    else:
        work.log = outcome.built.log if outcome.built else outcome.log
    _end(attempt, outcome.status, outcome.reason)
    attempt.lost_during = outcome.lost_during
    if work.status != "running":  # cancelled meanwhile
        return
    if isinstance(work, Job) and work.lab_faults + 1 >= timing.most_attempts:
        _note_if_head_loses_the_phone(session, work)
    if outcome.status == "cancelled" or outcome.retry:
        _retry(work, outcome.reason or "the worker stopped", timing)
    elif isinstance(work, Job):
        conclude_job(work, outcome.reason or ("the worker left cases out" if cells_left(work) else None))
    elif outcome.built:
        work.status, work.reason, work.cached = "built", None, outcome.cached
        work.tree, work.cache_key = outcome.built.tree.model_dump(), outcome.built.key
    else:
        work.status, work.reason = "failed" if outcome.status == "failed" else "error", outcome.reason


def _note_if_head_loses_the_phone(session: Session, job: Job) -> None:
    """That may be a reboot that the code causes, so other phones' passes must not make the run green."""
    sides = set(session.scalars(select(Attempt.lost_during).filter_by(job_id=job.id)))
    if sides == {"head"} and (left := cells_left(job)):
        reason = "the phone was lost during a launch of the head on every attempt: the head may reboot it"
        record_unmeasured(session, job, left[0], "inconclusive", reason)


def expire(session: Session, timing: Timing, overdue: bool) -> None:
    """End attempts that were cancelled before their claim and, if `overdue`, those past their time."""
    for attempt in live_attempts(session):
        unwanted = attempt.owner is None and attempt.work.status != "running"
        if unwanted or (overdue and attempt.expires_at < now()):
            release(attempt, timing)


def release(attempt: Attempt, timing: Timing) -> None:
    """End a lease whose holder is gone."""
    reason = "the worker stopped answering" if attempt.owner else "no worker took it"
    _end(attempt, "expired", reason)
    if attempt.work.status == "running":
        _retry(attempt.work, reason, timing)


def _end(attempt: Attempt, outcome: str, reason: str | None) -> None:
    attempt.ended_at, attempt.outcome, attempt.reason = now(), outcome, reason


def _retry(work: Build | Job, reason: str, timing: Timing) -> None:
    work.lab_faults += 1
    if work.lab_faults >= timing.most_attempts:
        give_up(work, f"{reason} (tried {work.lab_faults} times)")
    else:
        work.status, work.reason, work.not_before = "queued", reason, now() + timing.retry_pause


def give_up(work: Build | Job, reason: str) -> None:
    if isinstance(work, Job):
        conclude_job(work, reason)
    else:
        work.status, work.reason = "error", reason
