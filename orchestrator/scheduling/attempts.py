"""The lifecycle of an attempt: a worker claims it, reports results and finishes it, or its lease expires.

Every step is safe to repeat after a lost reply, and is refused once the worker's lease has ended.
"""

import logging

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from orchestrator.scheduling import leases, phone_health
from orchestrator.scheduling.assign_builds import claimed_order, conclude_build
from orchestrator.scheduling.assign_jobs import must_yield
from orchestrator.scheduling.internal_errors import on_behalf_of
from orchestrator.scheduling.orders import job_order
from orchestrator.scheduling.record_cases import record_cases
from orchestrator.scheduling.runs import cell_of, cells_left, conclude_job, give_up
from orchestrator.scheduling.sharing import share_with_idle_phones
from orchestrator.scheduling.timing import Timing
from orchestrator.store.phones import WITH_PHONE, by_alias
from orchestrator.store.tables import Attempt, Build, Job, Phone, PhoneLease, now
from workers.common.errors import LabError, UsageError
from workers.protocol import (
    VERSION,
    AttemptOutcome,
    CellResult,
    Claim,
    ClaimRequest,
    FinishReply,
    LeaseOrder,
    Order,
    ResultReply,
)

# The SQL form of `_is_wanted`: selects the live attempts that should continue.
WANTED = (
    select(Attempt.id, Attempt.owner, Attempt.progress, Attempt.created_at, Attempt.expected_end)
    .outerjoin(Job, Job.id == Attempt.job_id)
    .outerjoin(Build, Build.id == Attempt.build_id)
    .outerjoin(Phone, Phone.id == Attempt.phone_id)
    .outerjoin(PhoneLease, PhoneLease.attempt_id == Attempt.id)
    .where(Attempt.ended_at.is_(None))
    .where(
        or_(
            Job.status == "running",
            Build.status == "running",
            PhoneLease.status.in_(WITH_PHONE),
            Job.id.is_(None) & Build.id.is_(None) & PhoneLease.id.is_(None) & Phone.held_until.is_(None),
        )
    )
)

log = logging.getLogger(__name__)


class LeaseRefused(LabError):
    """A worker's request was refused, because it does not hold the lease or the name that it used."""


class WrongProtocol(LabError):
    """A worker speaks another version of the protocol than the coordinator."""

    def __init__(self, worker: str, version: int) -> None:
        older = "the worker" if version < VERSION else "the coordinator"
        super().__init__(f"{worker} speaks protocol {version} and the coordinator {VERSION}; upgrade {older}")


def _is_wanted(attempt: Attempt) -> bool:
    if attempt.work:
        return attempt.work.status == "running"
    if attempt.lease:
        return attempt.lease.status in WITH_PHONE
    return bool(attempt.phone and not attempt.phone.held_until)  # a repair must not reboot a phone that a user holds


def _is_open_to(attempt: Attempt, claimant: ClaimRequest) -> bool:
    is_theirs = attempt.worker == claimant.worker and attempt.owner in (None, claimant.owner)
    return is_theirs and not attempt.ended_at and _is_wanted(attempt)


def claim(session: Session, attempt_id: int, claimant: ClaimRequest, timing: Timing) -> Claim:
    if claimant.version != VERSION:
        raise WrongProtocol(claimant.worker, claimant.version)
    attempt = session.get(Attempt, attempt_id)
    if not attempt or not _is_open_to(attempt, claimant):
        raise LeaseRefused(f"attempt {attempt_id} is not open")
    with session.no_autoflush:  # so that the rows of a whole batch are written together
        order = _order(session, attempt)
    attempt.owner, attempt.expires_at = claimant.owner, now() + timing.lease
    return Claim(attempt=attempt.id, title=_title(attempt), order=order, lease_s=timing.lease.total_seconds())


def _title(attempt: Attempt) -> str:
    if build := attempt.build:
        return f"run {build.run_id}, build {build.name} ({build.side})"
    assert attempt.phone
    job, alias = attempt.job, attempt.phone.alias
    if attempt.lease:
        return f"lease of {alias} to {attempt.lease.holder}"
    return f"run {job.run_id}, suite {job.suite} on {alias}" if job else f"repair of {alias}"


def to_redeliver(session: Session, timing: Timing) -> list[Attempt]:
    """Return the unclaimed attempts whose Celery tasks seem lost.

    Attempts that stay unclaimed for longer are delivered in a heartbeat's reply instead.
    """
    sent = Attempt.created_at.between(now() - 2 * timing.resend, now() - timing.resend)
    return list(session.scalars(select(Attempt).filter_by(ended_at=None, owner=None).where(sent)))


def _order(session: Session, attempt: Attempt) -> Order:
    if attempt.build:
        return claimed_order(session, attempt.build)
    assert attempt.phone
    if attempt.lease:
        return LeaseOrder(phone_id=attempt.phone.id, adb_serial=attempt.phone.adb_serial or attempt.phone.id)
    return job_order(session, attempt.job) if attempt.job else phone_health.repair_order(session, attempt.phone)


def _owned(session: Session, attempt_id: int, owner: str) -> Attempt:
    attempt = session.get(Attempt, attempt_id)
    if not attempt or attempt.owner != owner:
        raise LeaseRefused(f"attempt {attempt_id} is not yours")
    return attempt


def record(session: Session, attempt_id: int, result: CellResult, timing: Timing) -> ResultReply:
    """Record one cell's result, and tell the worker whether to continue or yield the phone."""
    attempt = _owned(session, attempt_id, result.owner)
    if attempt.ended_at or not (job := attempt.job):
        raise LeaseRefused(f"attempt {attempt_id} takes no results")
    _record(session, job, result)
    if job.status != "running":
        return ResultReply(withdrawn=list(range(len(job.request.cells))))
    share_with_idle_phones(session, attempt, job, timing)
    withdrawn = [] if job.cells is None else sorted(set(range(len(job.request.cells))) - set(job.cells))
    return ResultReply(go_on=not cells_left(job) or not must_yield(session, [attempt.id]), withdrawn=withdrawn)


def _record(session: Session, job: Job, result: CellResult) -> None:
    if not result.cases or any(not 0 <= s.launch < len(result.launches) for c in result.cases for s in c.samples):
        raise UsageError("a result needs a case, and each sample a launch")
    replaces = result.replaces and result.index in job.cells_done and job.status == "running"
    if replaces or result.index in cells_left(job):
        record_cases(session, job, cell_of(job, result.index), result.launches, result.cases, result.early)
        if result.index in job.cells_done:
            job.lab_faults = 0  # the retry limit counts consecutive faults


def finish(session: Session, attempt_id: int, outcome: AttemptOutcome, timing: Timing) -> FinishReply:
    attempt = _owned(session, attempt_id, outcome.owner)
    if attempt.outcome == "expired":
        raise LeaseRefused(f"the lease on attempt {attempt_id} ran out")
    if not attempt.ended_at:  # otherwise this repeats a request whose reply was lost
        _finish(session, attempt, outcome, timing)
    return FinishReply(status=attempt.work.status if attempt.work else outcome.status)


def _finish(session: Session, attempt: Attempt, outcome: AttemptOutcome, timing: Timing) -> None:
    work, phone = attempt.work, attempt.phone
    if phone and outcome.reason:
        outcome = outcome.model_copy(update={"reason": by_alias(phone, outcome.reason)})
    if isinstance(work, Job) and phone:
        if outcome.last:
            _record(session, work, outcome.last)
        work.pushed_bytes += outcome.pushed_bytes
        work.spent_s += outcome.spent_s if outcome.status in ("done", "yielded") else 0
        attempt.loss = outcome.loss.model_dump() if outcome.loss else None
        phone_health.note_job_end(session, attempt, work, outcome)
    elif isinstance(work, Build):
        work.log = outcome.log
    elif phone and attempt.lease:
        leases.conclude(attempt.lease, phone, outcome, timing)
    elif phone:
        phone_health.conclude_repair(session, attempt, phone, outcome, timing)
    if work and work.status == "running":  # otherwise it was cancelled meanwhile
        _conclude(session, attempt, work, outcome, timing)
    _end(attempt, outcome.status, outcome.reason)


def _conclude(session: Session, attempt: Attempt, work: Build | Job, outcome: AttemptOutcome, timing: Timing) -> None:
    # Once all cells are measured, a fault while restoring the phone does not affect the result.
    if isinstance(work, Job) and not cells_left(work):
        conclude_job(work)
    elif outcome.status == "yielded":
        work.status, work.not_before = "queued", now()
    elif outcome.loss and outcome.loss.under_head and outcome.phone_fault:
        # What follows depends on whether the phone rebooted, so the job waits for its repair.
        work.lab_faults += 1
        work.status, work.reason, work.not_before = "queued", outcome.reason, now() + timing.absence
    elif outcome.status == "cancelled" or outcome.retry:
        _retry(session, work, outcome.reason or "the worker lost its lease", timing, pause=not outcome.phone_fault)
    elif isinstance(work, Job):
        conclude_job(work, outcome.reason or "the worker left cases out")
    else:
        conclude_build(session, attempt, work, outcome, timing)


def expire(session: Session, timing: Timing, overdue: bool) -> None:
    """End the attempts that were cancelled before a claim and, if `overdue`, those whose lease has run out."""
    live = select(Attempt).filter_by(ended_at=None)
    unclaimed = WANTED.with_only_columns(Attempt.id).where(Attempt.owner.is_(None)).correlate(None)
    for attempt in session.scalars(live.where(Attempt.owner.is_(None), Attempt.id.not_in(unclaimed))).all():
        release(session, attempt, timing, None)
    for attempt in session.scalars(live.where(Attempt.expires_at < now())).all() if overdue else ():
        release(session, attempt, timing, "the worker stopped answering" if attempt.owner else "no worker took it")


def release(session: Session, attempt: Attempt, timing: Timing, fault: str | None) -> None:
    """End a lease that its worker lost or never claimed, and requeue the work. A `fault` uses up a retry."""
    _end(attempt, "expired", fault)
    if attempt.lease:
        leases.lose_attempt(attempt.lease, fault, timing)
    if not (work := attempt.work) or work.status != "running":
        return
    with on_behalf_of(work):
        if isinstance(work, Job) and not cells_left(work):
            conclude_job(work)
        elif fault:
            _retry(session, work, fault, timing, pause=False)
        else:
            work.status = "queued"


def _end(attempt: Attempt, outcome: str, reason: str | None) -> None:
    attempt.ended_at, attempt.outcome, attempt.reason = now(), outcome, reason
    about = {"attempt": attempt.id, "worker": attempt.worker, "job": attempt.job_id, "build": attempt.build_id}
    log.info("attempt ended", extra=about | {"phone": attempt.phone_id, "outcome": outcome, "reason": reason})


def _retry(session: Session, work: Build | Job, reason: str, timing: Timing, *, pause: bool) -> None:
    work.lab_faults += 1
    if work.lab_faults >= timing.most_attempts:
        give_up(session, work, f"{reason} (tried {work.lab_faults} times)")
    else:
        work.status, work.reason, work.not_before = "queued", reason, now() + pause * timing.retry_pause
