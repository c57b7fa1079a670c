"""The lifecycle of a user's lease on a phone: it waits its turn, becomes an attempt, and ends."""

import logging
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from orchestrator.api_models.leases import USUAL_LENGTH, LeaseRequest
from orchestrator.planning.phone_choice import choose_phones
from orchestrator.scheduling.availability import OCCUPIED, cost_of_using, takes_work
from orchestrator.scheduling.phone_health import set_health
from orchestrator.scheduling.runs import QueueFull
from orchestrator.scheduling.timing import Timing
from orchestrator.store.phones import FORGOTTEN, WITH_PHONE, as_candidate, pool_of
from orchestrator.store.tables import Attempt, Phone, PhoneLease, PoolMember, Worker, now
from workers.common.errors import UsageError
from workers.common.text import duration
from workers.protocol import READY, AttemptOutcome

LIVE = select(PhoneLease).where(PhoneLease.status.in_(("waiting", *WITH_PHONE))).order_by(PhoneLease.id)
_MOST_FOR_ONE_HOLDER = 200

log = logging.getLogger(__name__)


def request_lease(session: Session, request: LeaseRequest, holder: str, timing: Timing) -> PhoneLease:
    if earlier := session.scalar(select(PhoneLease).filter_by(key=f"{holder} {request.key}")):
        return earlier
    length = timedelta(seconds=request.seconds) if request.seconds else min(USUAL_LENGTH, timing.longest_lease)
    if length > timing.longest_lease:
        raise UsageError(f"this farm lends a phone for at most {duration(timing.longest_lease)}")
    own = LIVE.where(PhoneLease.holder == holder).subquery()
    if (session.scalar(select(func.count()).select_from(own)) or 0) >= _MOST_FOR_ONE_HOLDER:
        raise QueueFull(f"{holder} already has or awaits {_MOST_FOR_ONE_HOLDER} leases")
    # Phones that run forks' code are not lent: what is on them cannot be trusted.
    known = [phone for phone in session.scalars(select(Phone).where(Phone.state != FORGOTTEN)) if phone.trusted]
    if not known:
        raise UsageError("the farm has no phone to lend")
    chosen = choose_phones(request.phones, list(map(as_candidate, known)))
    lease = PhoneLease(
        key=f"{holder} {request.key}",
        holder=holder,
        reason=request.reason,
        phones=request.phones,
        pool=pool_of(session, [phone.facts.id for phone in chosen]),
        length_s=length.total_seconds(),
        expires_at=now() + timing.lease,
    )
    session.add(lease)
    session.flush()
    return lease


def best_phone(session: Session, lease: PhoneLease, free: Sequence[Phone]) -> Phone:
    """Chooses among free phones. Those found locked from outside the farm come last, and are tried in turn."""
    gave_up = select(Attempt.phone_id, Attempt.id).filter_by(job_id=None, build_id=None, outcome="yielded")
    since = gave_up.where(Attempt.created_at >= lease.created_at).order_by(Attempt.id)
    last_try = dict(session.execute(since).all()) if len(free) > 1 else {}
    return min(free, key=lambda phone: (last_try.get(phone.id, 0), cost_of_using(phone, {})))


def start(session: Session, lease: PhoneLease, phone: Phone, timing: Timing) -> Attempt:
    lease.status = "starting"
    lease.attempt = attempt = Attempt(phone=phone, worker=phone.worker, expires_at=now() + timing.lease)
    session.add(attempt)
    return attempt


def start_on_held_phones(session: Session, timing: Timing) -> list[Attempt]:
    """Gives a phone that a user holds to that user's own lease. No other work goes to it."""
    theirs = (
        select(PhoneLease, Phone)
        .join(PoolMember, PoolMember.pool == PhoneLease.pool)
        .join(Phone, Phone.id == PoolMember.phone_id)
        .join(Worker, Worker.name == Phone.worker)
        .where(PhoneLease.status == "waiting", PhoneLease.not_before <= now(), Phone.held_by == PhoneLease.holder)
        .where(Phone.state == READY, Worker.trusted, takes_work(now() - timing.silence), ~OCCUPIED)
    )
    started = []
    while found := session.execute(theirs.order_by(PhoneLease.id).limit(1)).first():
        started.append(start(session, found[0], found[1], timing))
    return started


def note_ready(lease: PhoneLease, attempt_id: int) -> None:
    """Starts the lease's time, once its worker has locked the phone."""
    if lease.status == "starting" and lease.attempt and lease.attempt_id == attempt_id:
        lease.status, lease.ends_at = "held", now() + timedelta(seconds=lease.length_s)
        log.info("phone leased", extra={"lease": lease.id, "phone": lease.attempt.phone_id, "by": lease.holder})


def end(lease: PhoneLease, why: str) -> None:
    """Ends a lease. Its attempt keeps others off the phone until the worker has let go."""
    if lease.status != "ended":
        lease.status, lease.why_ended = "ended", why
        log.info("lease ended", extra={"lease": lease.id, "by": lease.holder, "reason": why})


def expire(session: Session, overdue: bool) -> None:
    """Ends the leases whose time is up and, if `overdue`, those that their holders no longer renew."""
    for lease in session.scalars(LIVE).all():
        if lease.ends_at and lease.ends_at <= now():
            end(lease, f"it reached its limit of {duration(timedelta(seconds=lease.length_s))}")
        elif overdue and lease.expires_at < now():
            end(lease, "its holder stopped renewing it")


def conclude(lease: PhoneLease, phone: Phone, outcome: AttemptOutcome, timing: Timing) -> None:
    if outcome.phone_fault:
        phone.lost_in = None
        set_health(phone, "recovering", outcome.reason)
    stopped = "its worker was stopped" if outcome.status == "yielded" else "its worker lost touch with the coordinator"
    was_locked = outcome.status == "yielded" and outcome.reason  # which is no fault
    lose_attempt(lease, None if was_locked else outcome.reason or stopped, timing)


def lose_attempt(lease: PhoneLease, fault: str | None, timing: Timing) -> None:
    """A lease that has yet to get its phone waits for another. One that had it ends, since its state is gone."""
    lease.lab_faults += bool(fault)
    if lease.status == "starting" and lease.lab_faults < timing.most_attempts:
        lease.status, lease.attempt, lease.not_before = "waiting", None, now() + bool(fault) * timing.retry_pause
    else:
        end(lease, fault or "its worker was stopped")
