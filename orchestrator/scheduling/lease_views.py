"""Describes leases, with what each waits for."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from orchestrator.api_models.leases import LeaseView
from orchestrator.scheduling.assign_jobs import why_waiting
from orchestrator.store.phones import view_phone
from orchestrator.store.tables import PhoneLease, PoolMember
from workers.common.text import plural


def view_lease(session: Session, lease: PhoneLease) -> LeaseView:
    phone = lease.attempt and lease.attempt.phone
    own = {name: getattr(lease, name) for name in ("id", "status", "holder", "reason", "phones", "created_at")}
    view = view_phone(phone, True, lease) if phone and lease.status != "ended" else None
    return LeaseView.model_validate(own | {"phone": view, "until": lease.ends_at, "detail": _detail(session, lease)})


def _detail(session: Session, lease: PhoneLease) -> str:
    if lease.status == "waiting":
        phones = select(PoolMember.phone_id).filter_by(pool=lease.pool)
        rivals = PhoneLease.pool.in_(select(PoolMember.pool).where(PoolMember.phone_id.in_(phones)))
        ahead = session.scalar(
            select(func.count()).where(PhoneLease.status == "waiting", PhoneLease.id < lease.id, rivals)
        )
        return why_waiting(session, lease.pool) + (f"; {plural(ahead, 'lease')} ahead" if ahead else "")
    if lease.status == "starting" and lease.attempt:
        return lease.attempt.progress
    return lease.why_ended or ""
