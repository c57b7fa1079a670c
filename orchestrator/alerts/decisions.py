"""Applies people's decisions to alerts: accept, dismiss or reopen."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.alerts.grouping import review
from orchestrator.store import baselines
from orchestrator.store.alerts import find_alert
from orchestrator.store.history_tables import Alert, AlertDecision, Symptom
from orchestrator.store.tables import Baseline, Job, Run, now
from workers.common.blobs import BlobStore
from workers.common.errors import UsageError
from workers.common.text import printable


def decide(
    session: Session,
    blobs: BlobStore,
    alert_id: int,
    status: str,
    reason: str | None,
    who: str,
    seen: int | None = None,
) -> Alert:
    """Records a decision on an alert. Accepting an alert also moves its baselines.

    `seen` is the number of earlier decisions that `who` knew of. If another was made since, this one is refused.
    """
    alert, reason = find_alert(session, alert_id), printable(reason or "").strip() or None
    if status not in ("accepted", "dismissed", "open"):
        raise UsageError(f"an alert can be accepted, dismissed or open, and not '{status}'")
    last = alert.decisions[-1] if alert.decisions else None
    if last and alert.status == status and (last.status, last.reason, last.by) == (status, reason, who):
        return alert  # a request that was sent twice
    if last and seen is not None and seen != len(alert.decisions):
        raise UsageError(f"{last.by} decided on alert {alert.id} meanwhile, so yours was not saved; read that first")
    if alert.status == status:
        if reason or status != "open":
            alert.decisions.append(AlertDecision(status=status, reason=reason, by=who, at=now()))
        return alert
    if alert.status == "recovered":
        raise UsageError(f"alert {alert.id} has recovered, so there is nothing to decide")
    if alert.status == "accepted":
        raise UsageError(
            f"alert {alert.id} was accepted, and later runs are held to its level; to go back, pin a baseline"
        )
    if status == "accepted":
        if not reason:
            raise UsageError("give a reason: it is stored, and shown to whoever reads this later")
        _move_baselines(session, blobs, alert, reason)
    _set_status(alert, status, reason, who)
    if status == "open":  # its symptoms may have ended while it was closed
        review(session, alert)
    return alert


def _set_status(alert: Alert, status: str, reason: str | None, who: str) -> None:
    alert.status, alert.reason, alert.decided_by, alert.decided_at = status, reason, who, now()
    alert.decisions.append(AlertDecision(status=status, reason=reason, by=who, at=alert.decided_at))


def _move_baselines(session: Session, blobs: BlobStore, alert: Alert, reason: str) -> None:
    """Moves the baselines to the first run at the new level. The latest run may have a regression of its own."""
    shown = select(Symptom.run_id, Symptom.suite, Symptom.phone_id, Symptom.nightly).filter_by(alert_id=alert.id)
    rows = session.execute(shown.where(~Symptom.recovered, Symptom.run_id.is_not(None)).distinct()).all()
    for run_id, suite, phone_id, nightly in sorted(rows):
        run = session.get_one(Run, run_id)
        # After a merge, a run that had both suites may lack this one on this phone.
        if nightly and (job := session.scalar(select(Job).filter_by(run_id=run_id, suite=suite, phone_id=phone_id))):
            baselines.accept_job(session, job, reason, blobs.renew)
        pin = session.get(Baseline, (alert.project, suite))
        if (
            pin
            and pin.run_id < run.id
            and baselines.can_pin(run, suite)
            and all(map(blobs.renew, baselines.files_of(run)))
        ):
            baselines.pin(session, run, [suite], reason)


def follow_acceptance(session: Session, run: Run, reason: str, who: str) -> None:
    """Accepts each open alert whose remaining nightly symptoms are all covered by this run's accepted jobs."""
    accepted = {(job.suite, job.phone_id) for job in run.jobs if job.accepted}
    for alert in session.scalars(select(Alert).filter_by(project=run.project, status="open")).all() if accepted else ():
        failing = session.scalars(select(Symptom).filter_by(alert_id=alert.id, nightly=True, recovered=False)).all()
        if failing and all((one.suite, one.phone_id) in accepted and (one.run_id or 0) <= run.id for one in failing):
            _set_status(alert, "accepted", reason, who)
