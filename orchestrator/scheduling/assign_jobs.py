"""Assigns queued jobs and leases to free phones, preempts running jobs, and ends jobs that no phone can take."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, ScalarSelect, bindparam, exists, func, or_, select
from sqlalchemy.orm import QueryableAttribute, Session, aliased, joinedload

from orchestrator.planning.submission import PRIORITIES
from orchestrator.scheduling import leases
from orchestrator.scheduling.availability import OCCUPIED, cost_of_using, takes_work
from orchestrator.scheduling.internal_errors import on_behalf_of
from orchestrator.scheduling.runs import conclude_job, file_sizes
from orchestrator.scheduling.timing import Timing
from orchestrator.store.phones import leased_to, why_unavailable
from orchestrator.store.tables import Attempt, Job, Phone, PhoneLease, PoolMember, Worker, now
from workers.common.text import duration

_MOST_REASONS = 3
_QUEUED_HERE = (Job.status == "queued", Job.pool == PoolMember.pool, Job.not_before <= bindparam("now"))
_WAITING_HERE = (
    PhoneLease.status == "waiting",
    PhoneLease.pool == PoolMember.pool,
    PhoneLease.not_before <= bindparam("now"),
)
_LEASES_LANE = -PRIORITIES["normal"]
_FIRST_LEASE = select(func.min(PhoneLease.id)).where(*_WAITING_HERE).correlate(PoolMember).scalar_subquery()


def _first(*order: QueryableAttribute[Any]) -> ScalarSelect[int]:
    return select(Job.id).where(*_QUEUED_HERE).order_by(*order).limit(1).correlate(PoolMember).scalar_subquery()


# For each pool of each free phone: its first lease, its most urgent job, and the job that has waited longest. All come
# from indexes, so the cost does not grow with the queue.
_OFFERS = (
    select(PoolMember.phone_id, _FIRST_LEASE, _first(Job.lane, Job.id), _first(Job.not_before))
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
            & (
                exists().where(*_QUEUED_HERE, PoolMember.phone_id == Phone.id, Job.lane < _Running.lane)
                | (exists().where(*_WAITING_HERE, PoolMember.phone_id == Phone.id) & (_Running.lane > _LEASES_LANE))
            )
        )
    )
)
_JOBS = select(Job).where(Job.id.in_(bindparam("ids", expanding=True))).options(joinedload(Job.run))
_PHONES = select(Phone).where(Phone.id.in_(bindparam("ids", expanding=True)))


def match_jobs(session: Session, timing: Timing) -> list[Attempt]:
    """Assign jobs and leases to free phones, and return the new attempts. They get their ids at the next flush."""
    started: list[Attempt] = []
    contested = True
    while contested:
        moment = now()
        wishes = _wishes(session, moment, timing)
        for job, candidates in wishes.items():
            if isinstance(job, PhoneLease):
                phone = leases.best_phone(session, job, [phone for phone, _ in candidates])
                started.append(leases.start(session, job, phone, timing))
                continue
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


def _wishes(session: Session, moment: datetime, timing: Timing) -> dict[Job | PhoneLease, list[tuple[Phone, bool]]]:
    """Map each job or lease to the free phones that would take it next.

    Each phone has a flag, which is true if it chose the job to prevent starvation instead of by priority.
    """
    offered: dict[str, set[int]] = {}
    asked: dict[str, int] = {}  # the first lease that each phone could serve
    given = {"now": moment, "heard": moment - timing.silence}
    for phone_id, lease_id, *ids in session.execute(_OFFERS, given):
        if all(ids):
            offered.setdefault(phone_id, set()).update(ids)
        if lease_id:
            asked[phone_id] = min(lease_id, asked.get(phone_id, lease_id))
    if not offered and not asked:
        return {}
    jobs = {job.id: job for job in session.scalars(_JOBS, {"ids": list(set().union(*offered.values()))})}
    wishes: dict[Job | PhoneLease, list[tuple[Phone, bool]]] = {}
    for phone in session.scalars(_PHONES, {"ids": list({*offered, *asked})}).all():
        # A phone's trust can change between planning a run and storing it.
        own = [jobs[job_id] for job_id in offered.get(phone.id, ()) if jobs[job_id].run.trusted == phone.trusted]
        lease = session.get(PhoneLease, asked[phone.id]) if phone.id in asked and phone.trusted else None
        if turn := _next_turn(phone, own, lease, moment - timing.patience):
            wishes.setdefault(turn[0], []).append((phone, turn[1]))
    return wishes


def _next_turn(
    phone: Phone, jobs: Sequence[Job], lease: PhoneLease | None, overdue: datetime
) -> tuple[Job | PhoneLease, bool] | None:
    """What a free phone takes next. A lease is queued like a run of normal priority that began when it did."""
    if not jobs:
        return (lease, False) if lease else None
    urgent, oldest = min(jobs, key=lambda job: (job.lane, job.id)), min(jobs, key=lambda job: job.not_before)
    first: Job | PhoneLease = urgent
    if lease and (
        lease.created_at < overdue or (_LEASES_LANE, lease.created_at) < (urgent.lane, urgent.run.started_at)
    ):
        first = lease
    passed_over_since = max(oldest.not_before, phone.fair_turn_at or oldest.not_before)
    lane = urgent.lane if first is urgent else _LEASES_LANE
    return (oldest, True) if oldest.lane > lane and passed_over_since < overdue else (first, False)


def _best(job: Job, candidates: Sequence[tuple[Phone, bool]]) -> tuple[Phone, bool]:
    if len(candidates) == 1:
        return candidates[0]
    sizes = file_sizes(job)
    return min(candidates, key=lambda candidate: cost_of_using(candidate[0], sizes))


def must_yield(session: Session, attempts: Sequence[int]) -> list[int]:
    """Those of these attempts whose job should give up its phone, to a user's hold or to work of higher priority."""
    return list(session.scalars(_OVERTAKEN, {"ids": attempts, "now": now()})) if attempts else []


def why_waiting(session: Session, pool: str) -> str:
    phones = session.scalars(select(Phone).join(PoolMember).where(PoolMember.pool == pool).order_by(Phone.alias)).all()
    reasons = [why_unavailable(phone) or _why_not_started(session, phone) for phone in phones]
    more = f"; and {len(reasons) - _MOST_REASONS} more" if len(reasons) > _MOST_REASONS else ""
    return "; ".join(reasons[:_MOST_REASONS]) + more


def _why_not_started(session: Session, phone: Phone) -> str:
    if session.scalar(select(Worker.state).filter_by(name=phone.worker)) == "draining":
        return f"the worker of {phone.alias} is stopping"
    if attempt := session.scalar(select(Attempt).filter_by(phone_id=phone.id, ended_at=None)):
        if attempt.lease:
            return leased_to(phone, attempt.lease)
        return f"{phone.alias} is busy" + (f" with run {attempt.job.run_id}" if attempt.job else "")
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
