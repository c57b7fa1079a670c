"""Assigns queued jobs to free phones, preempts running jobs, and ends jobs that no phone can take."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, ScalarSelect, bindparam, exists, or_, select
from sqlalchemy.orm import QueryableAttribute, Session, aliased, joinedload

from orchestrator.scheduling.availability import OCCUPIED, cost_of_using, takes_work
from orchestrator.scheduling.internal_errors import on_behalf_of
from orchestrator.scheduling.runs import conclude_job, file_sizes
from orchestrator.scheduling.timing import Timing
from orchestrator.store.phones import why_unavailable
from orchestrator.store.tables import Attempt, Job, Phone, PoolMember, Worker, now
from workers.common.text import duration

_MOST_REASONS = 3
_QUEUED_HERE = (Job.status == "queued", Job.pool == PoolMember.pool, Job.not_before <= bindparam("now"))


def _first(*order: QueryableAttribute[Any]) -> ScalarSelect[int]:
    return select(Job.id).where(*_QUEUED_HERE).order_by(*order).limit(1).correlate(PoolMember).scalar_subquery()


# For each pool of each free phone: its most urgent job, and the one that has waited longest. Both come from indexes,
# so the cost does not grow with the queue.
_OFFERS = (
    select(PoolMember.phone_id, _first(Job.lane, Job.id), _first(Job.not_before))
    .join(Phone, Phone.id == PoolMember.phone_id)
    .join(Worker, Worker.name == Phone.worker)
    .where(Phone.unavailable_since.is_(None), takes_work(bindparam("heard")), ~OCCUPIED)
)
_Running = aliased(Job)
_OVERTAKEN = (
    select(Attempt.id)
    .join(_Running, _Running.id == Attempt.job_id)
    .join(Phone, Phone.id == Attempt.phone_id)
    .where(Attempt.id.in_(bindparam("ids", expanding=True)))
    .where(
        Phone.held_until.is_not(None)
        | (
            or_(Attempt.protected_until.is_(None), Attempt.protected_until <= bindparam("now"))
            & exists().where(*_QUEUED_HERE, PoolMember.phone_id == Phone.id, Job.lane < _Running.lane)
        )
    )
)
_JOBS = select(Job).where(Job.id.in_(bindparam("ids", expanding=True))).options(joinedload(Job.run))
_PHONES = select(Phone).where(Phone.id.in_(bindparam("ids", expanding=True)))


def match_jobs(session: Session, timing: Timing) -> list[Attempt]:
    """Assign queued jobs to free phones, and return the new attempts. They get their ids at the next flush."""
    started: list[Attempt] = []
    contested = True
    while contested:
        moment = now()
        wishes = _wishes(session, moment, timing)
        for job, candidates in wishes.items():
            with on_behalf_of(job):
                phone, is_fair_turn = _best(job, candidates)
            job.status, job.reason = "running", None
            if job.phone_id != phone.id or not job.spent_s:
                job.phone, job.phone_facts = phone, phone.facts
            attempt = Attempt(job=job, phone=phone, worker=phone.worker, expires_at=moment + timing.lease)
            if is_fair_turn:
                phone.fair_turn_at, attempt.protected_until = moment, moment + timing.turn
            started.append(attempt)
            session.add(attempt)
        contested = any(len(candidates) > 1 for candidates in wishes.values())
    return started


def _wishes(session: Session, moment: datetime, timing: Timing) -> dict[Job, list[tuple[Phone, bool]]]:
    """Map each job to the free phones that would take it next.

    Each phone has a flag, which is true if it chose the job to prevent starvation instead of by priority.
    """
    offered: dict[str, set[int]] = {}
    given = {"now": moment, "heard": moment - timing.silence}
    for phone_id, *ids in session.execute(_OFFERS, given):
        if all(ids):
            offered.setdefault(phone_id, set()).update(ids)
    if not offered:
        return {}
    jobs = {job.id: job for job in session.scalars(_JOBS, {"ids": list(set().union(*offered.values()))})}
    wishes: dict[Job, list[tuple[Phone, bool]]] = {}
    for phone in session.scalars(_PHONES, {"ids": list(offered)}).all():
        # A phone's trust can change between planning a run and storing it.
        if not (own := [jobs[job_id] for job_id in offered[phone.id] if jobs[job_id].run.trusted == phone.trusted]):
            continue
        urgent, oldest = min(own, key=lambda job: (job.lane, job.id)), min(own, key=lambda job: job.not_before)
        passed_over_since = max(oldest.not_before, phone.fair_turn_at or oldest.not_before)
        is_fair_turn = oldest.lane > urgent.lane and moment - passed_over_since > timing.patience
        wishes.setdefault(oldest if is_fair_turn else urgent, []).append((phone, is_fair_turn))
    return wishes


def _best(job: Job, candidates: Sequence[tuple[Phone, bool]]) -> tuple[Phone, bool]:
    if len(candidates) == 1:
        return candidates[0]
    sizes = file_sizes(job)
    return min(candidates, key=lambda candidate: cost_of_using(candidate[0], sizes))


def must_yield(session: Session, attempts: Sequence[int]) -> list[int]:
    """Those of these attempts whose job should give up its phone, to a user's hold or to a job of higher priority."""
    return list(session.scalars(_OVERTAKEN, {"ids": attempts, "now": now()})) if attempts else []


def why_waiting(session: Session, pool: str) -> str:
    phones = session.scalars(select(Phone).join(PoolMember).where(PoolMember.pool == pool).order_by(Phone.alias)).all()
    reasons = [why_unavailable(phone) or _why_not_started(session, phone) for phone in phones]
    more = f"; and {len(reasons) - _MOST_REASONS} more" if len(reasons) > _MOST_REASONS else ""
    return "; ".join(reasons[:_MOST_REASONS]) + more


def _why_not_started(session: Session, phone: Phone) -> str:
    if session.scalar(select(Worker.state).filter_by(name=phone.worker)) == "draining":
        return f"the worker of {phone.alias} is stopping"
    live = select(Job.run_id).select_from(Attempt).outerjoin(Job).where(Attempt.phone_id == phone.id)
    if attempt := session.execute(live.where(Attempt.ended_at.is_(None))).first():
        return f"{phone.alias} is busy" + (f" with run {attempt.run_id}" if attempt.run_id else "")
    return f"waiting for the worker of {phone.alias}"


def expire_jobs(session: Session, timing: Timing) -> None:
    """End the queued jobs that have waited too long, or whose phones have all been unavailable for too long."""
    moment = now()
    # Wait for a phone that is in its first repair, since the repair has its own timeouts.
    hopeful: ColumnElement[bool] = or_(
        Phone.unavailable_since.is_(None),
        Phone.unavailable_since > moment - timing.absence,
        (Phone.health != "quarantined") & OCCUPIED,
    )
    pools = select(PoolMember.pool).join(Phone)
    always_fails = set(session.scalars(pools.where(~hopeful)))
    always_fails -= (
        set(session.scalars(pools.where(PoolMember.pool.in_(always_fails), hopeful))) if always_fails else set()
    )
    overdue = Job.not_before < moment - timing.longest_wait
    for job in session.scalars(select(Job).where(Job.status == "queued", Job.pool.in_(always_fails) | overdue)).all():
        siblings = select(Job.id).filter_by(run_id=job.run_id, suite=job.suite, status="running").limit(1)
        if job.shared_pool and session.scalar(siblings):  # that phone can take these cells when it is done
            continue
        lead = (
            "no phone could take it" if job.pool in always_fails else f"it waited for {duration(timing.longest_wait)}"
        )
        conclude_job(job, "; ".join(filter(None, [job.reason, f"{lead}: {why_waiting(session, job.pool)}"])))
        if job.pool in always_fails and _was_away_from_the_start(session, job):
            job.run.away_phones = sorted({*job.run.away_phones, job.phone.alias})


def _was_away_from_the_start(session: Session, job: Job) -> bool:
    """Whether all phones of the job's pool were already gone when the run started.

    Such a job exists because a farm still plans for a phone that has only just gone.
    """
    started = job.run.started_at
    gone = or_(Phone.unavailable_since <= started, Worker.seen_at <= started)
    pool = select(gone).select_from(Phone).join(PoolMember).outerjoin(Worker).where(PoolMember.pool == job.pool)
    return all(session.scalars(pool))
