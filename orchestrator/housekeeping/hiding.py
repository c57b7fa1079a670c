"""Hides a run from the trends, or shows it again. Its points stay stored, and queries leave them out."""

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session

from orchestrator.alerts.grouping import review, revive
from orchestrator.api_models.runs import NIGHTLY
from orchestrator.store.history_tables import Alert, Point, Symptom, Trend
from orchestrator.store.tables import Job, Run, now
from workers.common.errors import UsageError


def set_hidden(session: Session, run: Run, hidden: bool) -> None:
    """Change points, and the alerts that came from them, follow at the next analysis."""
    if run.status == "running":
        raise UsageError(f"run {run.id} is running; wait for its end")
    run.hidden = hidden
    own = select(Point.series_id).filter_by(run_id=run.id)
    session.execute(update(Trend).where(Trend.series_id.in_(own)).values(touched_at=now()))
    _follow_nightly_symptoms(session, run.project)


def _follow_nightly_symptoms(session: Session, project: str) -> None:
    """Ends each symptom that only hidden nights showed, and brings back those that a shown night has again."""
    nightly = select(Symptom, Run).join(Alert).join(Run, Run.id == Symptom.run_id)
    nightly = nightly.where(
        Alert.project == project, Symptom.nightly, or_(Symptom.hidden, Run.hidden & ~Symptom.recovered)
    )
    for symptom, first in session.execute(nightly).all():
        shown = select(Job.status).join(Job.run).where(Run.project == project, Run.trigger == NIGHTLY, ~Run.hidden)
        shown = shown.where(Run.id >= first.id, Job.suite == symptom.suite, Job.phone_id == symptom.phone_id)
        latest = session.scalar(shown.where(Job.status.in_(("passed", "failed"))).order_by(Job.id.desc()).limit(1))
        if latest != "failed":
            symptom.recovered, symptom.hidden = True, first.hidden
        elif symptom.hidden and not _was_filed_again(session, symptom):
            symptom.hidden = False
            revive(symptom)
        review(session, symptom.alert)


def _was_filed_again(session: Session, symptom: Symptom) -> bool:
    later = select(Symptom.suspect).join(Alert).where(Alert.project == symptom.alert.project, Symptom.id > symptom.id)
    later = later.where(Symptom.nightly, Symptom.phone_id == symptom.phone_id, Symptom.suite == symptom.suite)
    return symptom.suspect in session.scalars(later).all()
