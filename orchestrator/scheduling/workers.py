"""Tracks workers as they join, send heartbeats, drain and go silent."""

import logging
from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import GONE
from orchestrator.scheduling.assign_jobs import must_yield
from orchestrator.scheduling.attempts import WANTED, LeaseRefused, WrongProtocol, release
from orchestrator.scheduling.timing import Timing
from orchestrator.store.phones import duplicates_of, record_device_statuses
from orchestrator.store.tables import Attempt, Worker, now
from workers.protocol import Heartbeat, HeartbeatReply, Lease, OtherVersion

log = logging.getLogger(__name__)


def _worker_of(session: Session, name: str, beat: Heartbeat | OtherVersion) -> Worker:
    worker = session.get(Worker, name) or Worker(name=name, state="stopped", trusted=beat.trusted)
    if worker.trusted != beat.trusted:
        raise LeaseRefused(
            f"'{name}' names {'a trusted' if worker.trusted else 'an untrusted'} worker; choose another --name"
        )
    if worker.state not in GONE and worker.host != beat.host:
        raise LeaseRefused(f"another host's worker is called '{name}'; choose another --name")
    return worker


def mark_outdated(session: Session, name: str, beat: OtherVersion) -> WrongProtocol:
    """Takes a worker of another protocol version out of service. Returns the refusal to send it."""
    worker, refusal = _worker_of(session, name, beat), WrongProtocol(name, beat.version)
    worker.host, worker.seen_at = beat.host, now()
    session.add(worker)
    _set_state(worker, "outdated")
    record_device_statuses(session, worker, [], f"its worker {refusal}")
    return refusal


def heartbeat(session: Session, name: str, beat: Heartbeat, timing: Timing, has_broker: bool = True) -> HeartbeatReply:
    """Record a heartbeat and renew its leases. A worker with no broker gets its new attempts in the reply."""
    worker = _worker_of(session, name, beat)
    was_gone = worker.state in GONE
    worker.host, worker.seen_at, worker.tools, worker.toolchains = beat.host, now(), beat.tools, beat.toolchains
    worker.plugins = beat.model_dump(include={"plugins"})["plugins"]
    # A returning worker stays out of service until it lists its phones, or they would all seem to need repair.
    if worker.state not in ("lost", "outdated") or beat.phones is not None:
        _set_state(worker, beat.state)
    session.add(worker)
    if beat.fresh or beat.state == "stopped":
        release_all(session, name, timing, "the worker restarted" if beat.fresh else "the worker stopped")
    elif beat.state == "draining":
        for attempt in session.scalars(select(Attempt).filter_by(worker=name, ended_at=None, owner=None)).all():
            release(session, attempt, timing, None)
    if beat.state == "stopped":
        record_device_statuses(session, worker, [], f"its worker, {name}, was stopped")
    elif beat.phones is not None:
        record_device_statuses(session, worker, beat.phones)
    renewed, waiting = _renew(session, name, beat, timing, has_broker)
    return HeartbeatReply(
        attempts=renewed,
        waiting=waiting,
        yielding=must_yield(
            session, [one.attempt for one in beat.leases if one.left_s is not None and one.attempt in renewed]
        ),
        wants_phones=was_gone and beat.phones is None,
        duplicates=duplicates_of(worker),
        lease_s=timing.lease.total_seconds(),
        interval_s=timing.heartbeat.total_seconds(),
    )


def _renew(
    session: Session, name: str, beat: Heartbeat, timing: Timing, has_broker: bool
) -> tuple[list[int], list[int]]:
    """Extend the leases that the heartbeat lists. Returns their ids, and the ids of attempts to claim."""
    reported = {(lease.attempt, lease.owner): lease for lease in beat.leases}
    wanted = session.execute(WANTED.where(Attempt.worker == name)).all()
    held = [row for row in wanted if (row.id, row.owner) in reported]
    if renewed := [row.id for row in held]:
        extend = update(Attempt).where(Attempt.id.in_(renewed)).values(expires_at=now() + timing.lease)
        session.execute(extend, execution_options={"synchronize_session": False})
    leases = ((row, reported[row.id, row.owner]) for row in held)
    if news := [
        {"id": row.id, "progress": lease.progress, "expected_end": _end_of(lease)}
        for row, lease in leases
        if lease.progress != row.progress or (lease.left_s and not row.expected_end)
    ]:
        session.execute(update(Attempt), news)
    overdue = now() - 2 * timing.resend if has_broker else now()
    return renewed, [row.id for row in wanted if row.owner is None and row.created_at <= overdue]


def _end_of(lease: Lease) -> datetime | None:
    return None if lease.left_s is None else now() + timedelta(seconds=lease.left_s)


def _set_state(worker: Worker, state: str) -> None:
    if state != worker.state:
        log.info("worker's state changed", extra={"worker": worker.name, "state": state})
    worker.state = state


def release_all(session: Session, name: str, timing: Timing, fault: str) -> None:
    for attempt in session.scalars(select(Attempt).filter_by(worker=name, ended_at=None)).all():
        release(session, attempt, timing, fault if attempt.owner else None)


def lose(session: Session, worker: Worker) -> None:
    """Mark a worker as lost, and its phones as absent."""
    _set_state(worker, "lost")
    record_device_statuses(session, worker, [], f"its worker, {worker.name}, does not answer")


def mark_silent_workers_lost(session: Session, timing: Timing) -> None:
    silent = select(Worker).where(Worker.state.not_in(GONE), Worker.seen_at < now() - timing.lease)
    for worker in session.scalars(silent).all():
        lose(session, worker)
