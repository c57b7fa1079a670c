"""Removes the commits that a force-push dropped from trends, alerts and automatic bisections."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.alerts.grouping import rests_on, review
from orchestrator.api_models.history import LineReport
from orchestrator.api_models.runs import Revision
from orchestrator.bisection.automatic_state import abandon
from orchestrator.config.triggers import Nightly
from orchestrator.projects.context import FarmContext
from orchestrator.store.commits import list_commits, store_report
from orchestrator.store.history_tables import Alert, Symptom
from orchestrator.submit.main_line import find_main_line
from orchestrator.submit.revisions import GitSource


def apply_report(session: Session, report: LineReport) -> None:
    """Stores a report of the main line's commits, and ends the symptoms that rest on dropped commits."""
    if not (dropped := store_report(session, report)):
        return
    standing = select(Alert).where(Alert.project == report.project, Alert.status != "recovered")
    for alert in session.scalars(standing).all():
        for symptom in session.scalars(select(Symptom).filter_by(alert_id=alert.id, recovered=False)).all():
            symptom.recovered = rests_on(symptom, dropped)
        if alert.status == "open" and dropped.intersection((alert.good, alert.bad)):
            abandon(session, alert, f"a force-push dropped the commits of alert {alert.id}")
            # If other symptoms keep it open, the search starts again from their commits.
            alert.finding, alert.culprits = None, []
            review(session, alert)
            if alert.status != "open":
                alert.finding = "A force-push dropped the commits that showed it."
        review(session, alert)


def follow_main_line(farm: FarmContext, project: str, code: GitSource, nightly: Nightly | None) -> None:
    """Updates the stored main line of a registered project. Call it just after fetching the repository."""
    tip = code.revision(nightly.ref if nightly and nightly.ref else "HEAD") or Revision(name="HEAD")
    if line := find_main_line(code, nightly, tip):
        with farm.database.reading() as session:
            known = list_commits(session, project)
        for report in line.reports(project, known):
            with farm.coordinator.changing() as session:
                apply_report(session, report)
