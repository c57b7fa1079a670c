"""Undoes an import one trend at a time, including the alerts and automatic bisections that depend on it."""

import logging
import time

from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import Session

from orchestrator.alerts.detect import TrendAnalysis, is_step_of, survey
from orchestrator.alerts.grouping import review, span_of
from orchestrator.alerts.update_symptoms import SymptomUpdate
from orchestrator.api_models.history import Undone
from orchestrator.bisection.automatic_state import abandon
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.store import import_removal
from orchestrator.store.history_tables import ImportedTrend, Point, Step, Symptom, Trend
from orchestrator.store.imports import find_import
from orchestrator.store.tables import now
from orchestrator.store.trends import Filter, select_trends

_TURN_S = 0.5  # the time limit of one transaction, which blocks other writers
_TRENDS_IN_A_TURN = 200
_PROVEN = ("confirmed", "bisecting", "bisected")

log = logging.getLogger(__name__)


def undo_import(coordinator: Coordinator, import_id: int, wanted: Filter, until: float) -> Undone:
    """Undoes the import in the trends that match `wanted`, until the monotonic clock reaches `until`.

    The result's `more` is true if some trends remain.
    """
    undone, changed = Undone(more=True), select(ImportedTrend.series_id).filter_by(import_id=import_id)
    while undone.more:
        with coordinator.changing() as session:
            row, turn_ends = find_import(session, import_id), time.monotonic() + _TURN_S
            own = select_trends(wanted).where(Trend.series_id.in_(changed))
            for trend in session.scalars(own.limit(_TRENDS_IN_A_TURN)).all():
                _undo_trend(session, trend, import_id, undone)
                if time.monotonic() >= turn_ends:
                    break
            undone.more = bool(session.scalar(select(own.exists())))
            if wanted == Filter() or not session.scalar(select(changed.exists())):
                row.status = "undone"  # at once, so that an import which is still under way stops
            if not undone.more:
                import_removal.remove_unused_commits(session)
        if time.monotonic() >= until:
            break
    return undone


def _undo_trend(session: Session, trend: Trend, import_id: int, undone: Undone) -> None:
    own = select(Symptom).filter_by(series_id=trend.series_id, nightly=False)
    stepped = set(session.scalars(select(Step.alert_id).filter_by(series_id=trend.series_id)))
    session.execute(delete(Step).filter_by(series_id=trend.series_id))
    removed, kept = import_removal.remove_samples(session, trend, import_id)
    undone.samples, undone.kept = undone.samples + removed, undone.kept + kept
    is_empty, found = not import_removal.has_points(session, trend), _survey(session, trend)
    for symptom in session.scalars(own).all():
        if symptom.alert.inquiry in _PROVEN and symptom.alert.runs:  # paired runs confirmed it independently
            symptom.series_id = None if is_empty else symptom.series_id
        elif is_empty or (found and _was_only_imported(session, symptom, found, symptom.alert_id in stepped)):
            if symptom.alert.decisions:  # keep the alert, so that people's decisions are not lost
                symptom.recovered, symptom.series_id = True, None
                review(session, symptom.alert)
            else:
                undone.alerts += _remove_symptom(session, symptom)
    if is_empty:
        session.flush()
        undone.trends += 1
        undone.phones += import_removal.remove_trend(session, trend)
    elif found:
        assessment = SymptomUpdate(session, trend, found)
        assessment.revive_proven()
        assessment.store()
    if not is_empty:
        trend.touched_at = now()  # so that an analysis which read the old points does not store what it found


def _survey(session: Session, trend: Trend) -> TrendAnalysis | None:
    try:
        return survey(session, trend)
    except (ArithmeticError, ValueError):  # bad values may be the very reason for the undo
        log.exception("a trend could not be analysed", extra={"series": trend.series_id})
        return None


def _was_only_imported(session: Session, symptom: Symptom, found: TrendAnalysis, had_a_step: bool) -> bool:
    """Whether the symptom has lost its evidence now that the imported samples are gone."""
    if any(is_step_of(symptom, found.points, change) for change in found.changes):
        return False
    its_point = exists().where(Point.series_id == symptom.series_id, Point.time == span_of(symptom).bad.time)
    return (had_a_step and symptom.kind != "creep") or not session.scalar(select(its_point))


def _remove_symptom(session: Session, symptom: Symptom) -> bool:
    """Deletes a symptom, and its alert if it has no other. Returns whether the alert was deleted."""
    alert = symptom.alert
    session.delete(symptom)
    session.flush()
    if session.scalar(select(exists().where(Symptom.alert_id == alert.id))):
        review(session, alert)
        return False
    abandon(session, alert, f"the import behind alert {alert.id} was undone")
    session.execute(update(Step).filter_by(alert_id=alert.id).values(alert_id=None))
    session.delete(alert)
    return True
