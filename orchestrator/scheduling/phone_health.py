"""Tracks phone health: strikes after faults, repairs by the worker, quarantine, and users' holds.

A phone that no remedy fixes is quarantined, and so is one that has spoilt three runs with no good job between them.
When the time is up, or sooner if it reappears, it is checked again and released if it passes. Each further quarantine
is twice as long, up to 6 h. The code may cause a loss during a launch, so that counts only if another phone has passed
the same suite.
"""

import logging
from datetime import timedelta

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from orchestrator.scheduling import reboot_blame
from orchestrator.scheduling.availability import OCCUPIED, takes_work
from orchestrator.scheduling.timing import Timing
from orchestrator.store.phones import FORGOTTEN, MOST_STRIKES, update_availability
from orchestrator.store.tables import Attempt, Job, Phone, Worker, now
from workers.common.errors import UsageError
from workers.protocol import READY, AttemptOutcome, PhoneLoss, RepairOrder

log = logging.getLogger(__name__)


def set_health(phone: Phone, health: str, reason: str | None = None) -> None:
    if health != phone.health:
        log.info("phone's health changed", extra={"phone": phone.alias, "health": health, "reason": reason})
    phone.health, phone.health_reason, phone.quarantined_until = health, None if health == "ok" else reason, None
    update_availability(phone)


def note_job_end(session: Session, attempt: Attempt, job: Job, outcome: AttemptOutcome) -> None:
    """Update the phone's health after a job: a phone fault calls for a repair, and success clears its strikes."""
    phone = job.phone
    if outcome.phone_fault:
        # One commit must not take the farm out of service. So a run gives a phone at most one strike, and a phone
        # lost during a launch gets none unless another phone has passed the same suite in that run.
        passed = select(Job.id).where(Job.run_id == job.run_id, Job.suite == job.suite, Job.status == "passed")
        if phone.struck_in != job.run_id and (not outcome.loss or session.scalar(passed.limit(1))):
            phone.strikes, phone.struck_in = phone.strikes + 1, job.run_id
        phone.lost_in = attempt.id
        set_health(phone, "recovering", outcome.reason)
    elif outcome.status == "done":
        phone.strikes = phone.quarantines = 0


def start_repairs(session: Session, timing: Timing) -> list[Attempt]:
    """End the expired holds, and create a repair attempt for each idle phone that is due for one."""
    moment = now()
    for phone in session.scalars(select(Phone).where(Phone.held_until <= moment)):
        end_hold(phone)
    due = [Phone.health == "recovering", Phone.quarantined_until <= moment]
    if timing.unattended:
        unready = (Phone.health == "ok") & (Phone.state != READY) & Phone.adb_serial.is_not(None)
        due.append(unready & (Phone.unavailable_since < moment - timing.silence))
    phones = session.scalars(
        select(Phone)
        .join(Worker)
        .where(or_(*due), Phone.state != FORGOTTEN, Phone.held_until.is_(None))
        .where(takes_work(moment - timing.silence), ~OCCUPIED)
    ).all()
    for phone in phones:
        if phone.health == "ok":
            phone.lost_in = None
            set_health(phone, "recovering", phone.problem or "it is not attached")
    started = [Attempt(phone_id=phone.id, worker=phone.worker, expires_at=moment + timing.lease) for phone in phones]
    session.add_all(started)
    session.flush()
    return started


def _fault(session: Session, phone: Phone) -> tuple[Attempt | None, PhoneLoss | None]:
    attempt = session.get(Attempt, phone.lost_in) if phone.lost_in and phone.health == "recovering" else None
    return attempt, PhoneLoss.model_validate(attempt.loss) if attempt and attempt.loss else None


def repair_order(session: Session, phone: Phone) -> RepairOrder:
    (_, loss), serial = _fault(session, phone), phone.facts.get("serial")
    return RepairOrder(
        phone_id=phone.id,
        alias=phone.alias,
        serial=serial,
        adb_serial=phone.adb_serial or serial or phone.id,
        boot_id=loss and loss.boot_id,
    )


def conclude_repair(session: Session, repair: Attempt, phone: Phone, outcome: AttemptOutcome, timing: Timing) -> None:
    """Return the phone to service or quarantine it, and decide what happens to the job that lost it."""
    mended = outcome.status == "done"
    if not mended and (outcome.status != "error" or phone.worker != repair.worker):
        return  # it was interrupted, or the phone has moved: another repair follows
    fault, loss = _fault(session, phone)
    if fault and loss:
        fault.loss = loss.model_copy(update={"rebooted": outcome.rebooted}).model_dump()
    if not mended:
        _quarantine(phone, outcome.reason, timing)
    elif phone.strikes >= MOST_STRIKES and phone.health != "quarantined":
        _quarantine(
            phone,
            f"{phone.strikes} runs hit faults on it, with no good job between them; the last: {phone.health_reason}",
            timing,
        )
    else:
        phone.strikes = 0 if phone.health == "quarantined" else phone.strikes
        phone.unavailable_since = None  # if its worker has yet to see it ready, that wait starts now
        set_health(phone, "ok", outcome.reason)
    if fault and fault.job and loss and loss.under_head:
        if not mended:
            reboot_blame.stop_after_lost_phones(session, fault.job)
        if fault.job.status == "queued":
            reboot_blame.settle(session, fault.job, timing.most_attempts)


def _quarantine(phone: Phone, reason: str | None, timing: Timing) -> None:
    set_health(phone, "quarantined", reason)
    length = min(timing.first_quarantine * 2 ** min(phone.quarantines, 20), timing.longest_quarantine)
    phone.quarantines, phone.quarantined_until = phone.quarantines + 1, now() + length


def holder_of(phone: Phone) -> str | None:
    return phone.held_by if phone.held_until and phone.held_until > now() else None


def hold(phone: Phone, length: timedelta, who: str, reason: str | None = None) -> None:
    """Reserve a phone for a user. A running job finishes its current cell first."""
    phone.held_until, phone.held_by, phone.held_for = now() + length, who, reason
    update_availability(phone)


def end_hold(phone: Phone) -> None:
    phone.held_until = phone.held_by = phone.held_for = phone.unavailable_since = None
    update_availability(phone)


def release(phone: Phone) -> None:
    """End a phone's hold or quarantine. A quarantined phone must still pass its health check."""
    if not (phone.held_until or phone.quarantined_until):
        raise UsageError(f"{phone.alias} is not leased, held or quarantined")
    if phone.held_until:
        end_hold(phone)
    phone.quarantined_until = phone.quarantined_until and now()


def forget(phone: Phone) -> None:
    """Remove a phone that is not attached from the farm. Its row and history stay."""
    if phone.state == READY:
        raise UsageError(f"{phone.alias} is attached; unplug it first, or hold it")
    phone.state, phone.problem, phone.adb_serial = FORGOTTEN, "it was taken out of the farm", None
    phone.strikes = phone.quarantines = 0
    set_health(phone, "ok")
