"""Moves the cells of a shared suite from phones that are lost or behind to the other phones of their model."""

from collections.abc import Sequence

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from orchestrator.alerts.record_run import enters_history
from orchestrator.scheduling.availability import HAS_WORK, OCCUPIED, takes_work
from orchestrator.scheduling.dealing import give, sibling_on
from orchestrator.scheduling.internal_errors import on_behalf_of
from orchestrator.scheduling.reboot_blame import suspect_cell
from orchestrator.scheduling.runs import cells_left, conclude_job
from orchestrator.scheduling.timing import Timing
from orchestrator.store.tables import Attempt, Job, Phone, PoolMember, Worker, now


def rebalance(session: Session, timing: Timing) -> None:
    """Hands on the cells of queued jobs whose phone is unavailable, or is busy while others are idle."""
    queued = select(Job).join(Job.phone).where(Job.status == "queued")
    for job in session.scalars(queued.where(Job.shared_pool.is_not(None), Phone.unavailable_since.is_not(None))).all():
        with on_behalf_of(job):
            # While the phone is being repaired, the cell that may have rebooted it waits to be tried there again.
            suspect = suspect_cell(session, job) if job.phone.health == "recovering" else None
            takers = _takers(session, job, timing, idle=True) or _takers(session, job, timing, idle=False)
            _hand_on(session, job, [index for index in cells_left(job) if index != suspect], takers)
    usable = select(PoolMember.pool).join(Phone).join(Worker).where(Phone.unavailable_since.is_(None))
    pools = set(
        session.scalars(usable.where(PoolMember.pool != Phone.id, takes_work(now() - timing.silence), ~HAS_WORK))
    )
    behind = queued.where(Job.shared_pool.in_(pools), Job.lab_faults == 0, OCCUPIED).order_by(Job.lane, Job.id)
    for job in session.scalars(behind).all() if pools else ():
        with on_behalf_of(job):
            if job.shared_pool in pools and not enters_history(job.run):
                _hand_on(session, job, cells_left(job), _takers(session, job, timing, idle=True))


def share_with_idle_phones(session: Session, attempt: Attempt, job: Job, timing: Timing) -> None:
    """Takes cells from a running job for phones that have become idle. Their launches so far are lost."""
    is_far_from_done = attempt.expected_end and attempt.expected_end - now() > now() - attempt.created_at
    if job.shared_pool and is_far_from_done and not enters_history(job.run) and len(left := cells_left(job)) > 1:
        takers = _takers(session, job, timing, idle=True)
        _hand_on(session, job, left[-(-len(left) // (len(takers) + 1)) :], takers)


def _takers(session: Session, job: Job, timing: Timing, idle: bool) -> list[Phone]:
    """The pool's other phones that can take more cells. A running job cannot, since its worker has its order."""

    def has_room(other: Job | None) -> bool:
        if other is None:
            return True
        is_sound = other.status in ("queued", "skipped") or (other.status != "running" and not other.reason)
        return is_sound and other.spent_s < other.request.measure.budget_s / 2

    members = select(Phone).join(PoolMember).join(Worker).where(PoolMember.pool == job.shared_pool)
    usable = members.where(
        Phone.id != job.phone_id, Phone.unavailable_since.is_(None), takes_work(now() - timing.silence)
    )
    phones = session.scalars((usable.where(~HAS_WORK) if idle else usable).order_by(Phone.alias)).all()
    return [phone for phone in phones if phone.trusted == job.run.trusted and has_room(sibling_on(job, phone))]


def _hand_on(session: Session, job: Job, cells: Sequence[int], takers: Sequence[Phone]) -> None:
    for place, phone in enumerate(takers[: len(cells)]):
        give(job, phone, cells[place :: len(takers)])
    if job.status == "queued" and not cells_left(job):
        if job.cells_done or session.scalar(select(exists().where(Attempt.job_id == job.id))):
            conclude_job(job)
        else:
            run = job.run
            session.delete(job)
            session.flush()
            session.expire(run, ["jobs"])
