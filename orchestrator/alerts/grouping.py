"""Groups symptoms into alerts, so that one change raises one alert.

What moves within the same commits, on any phone or case of a project, shares an alert. So do steps that are up to two
points apart, since noise can misplace one, unless the later step is very distinct. A trend that misses a step and later
falls short of its baseline joins that step's alert. A change that is found later joins a closed alert, unless it is
over twice as large or is a failed check.
"""

from collections.abc import Container, Iterator, Sequence

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from orchestrator.analysis.change_causes import NO_NEW_COMMIT, Cause
from orchestrator.analysis.commit_order import Position, Span
from orchestrator.api_models.history import Suspect
from orchestrator.store.alerts import gravest
from orchestrator.store.history_tables import Alert, Symptom
from orchestrator.store.tables import now
from orchestrator.store.trends import fraction_changed

_VOTERS, _MOST_CANDIDATES = 15, 100


def span_of(symptom: Symptom) -> Span:
    return Span.model_validate({"good": symptom.good, "bad": symptom.bad})


def rests_on(symptom: Symptom, commits: Container[str]) -> bool:
    """Whether the symptom's span begins or ends at one of these commits."""
    return any(end and end["commit"] in commits for end in (symptom.good, symptom.bad))


def describe(symptom: Symptom, span: Span, run: int | None, before: float | None, after: float | None) -> None:
    """Sets a symptom's span, run and levels, and computes its severity (`gravity`)."""
    stored = span.model_dump(mode="json")
    symptom.good, symptom.bad, symptom.run_id = stored["good"], stored["bad"], run
    symptom.before, symptom.after = before, after
    # What a night's job proved outranks what a trend suggests, and a wrong result outranks a slow one.
    size = fraction_changed(before, after)
    symptom.gravity = 4 * symptom.nightly + (
        2 if symptom.kind == "failure" else min(1, 1 if size is None else abs(size))
    )


def new_symptom(kind: str, suspect: Suspect, label: str, series_id: int | None, nightly: bool = False) -> Symptom:
    where = {"phone_id": suspect.phone_id, "suite": suspect.suite, "label": label, "series_id": series_id}
    return Symptom(kind=kind, nightly=nightly, suspect=suspect.model_dump(mode="json"), recovered=False, **where)


def _voters(session: Session, alert: Alert) -> Sequence[Symptom]:
    """Returns the alert's first few symptoms, which decide whether a new one belongs to it."""
    return session.scalars(select(Symptom).filter_by(alert_id=alert.id).order_by(Symptom.id).limit(_VOTERS)).all()


def _standing(session: Session, project: str, *conditions: ColumnElement[bool]) -> Sequence[Alert]:
    """Returns the project's newest alerts that have not recovered and meet the conditions."""
    query = select(Alert).where(Alert.project == project, Alert.status != "recovered", *conditions)
    return session.scalars(query.order_by(Alert.id.desc()).limit(_MOST_CANDIDATES)).all()


def _most_overlap(span: Span, voters: Sequence[Symptom]) -> bool:
    """Whether the span overlaps most voters. One is not enough: a long-absent phone's span overlaps everything."""
    return 2 * sum(span.overlaps(span_of(one)) for one in voters) > len(voters)


def _is_more_of(symptom: Symptom, other: Symptom) -> bool:
    """Whether a symptom has the same metric as `other`, and is at most twice as large."""
    same = other.suspect["metric"] == symptom.suspect["metric"] is not None
    return same and symptom.gravity % 4 <= 2 * (other.gravity % 4)


def covers(session: Session, alert: Alert, symptom: Symptom) -> bool:
    """Whether the alert may take this symptom. A decided alert takes none that is much worse or of another metric."""
    return alert.status == "open" or any(_is_more_of(symptom, one) for one in _voters(session, alert))


def _belongs(session: Session, symptom: Symptom, alert: Alert) -> bool:
    if alert.cause and alert.cause_key != NO_NEW_COMMIT.key and alert.status == "open":
        return True  # an update can reach each phone on a different night
    voters, span = _voters(session, alert), span_of(symptom)
    if not span.good and not any(one.good is None for one in voters):
        return False
    return _most_overlap(span, voters) and covers(session, alert, symptom)


def _is_misplaced(session: Session, symptom: Symptom, alert: Alert, near: Span, is_sharp: bool) -> bool:
    """Whether the symptom is this alert's step, although one of the two was placed a night or two off."""
    voters, span = _voters(session, alert), span_of(symptom)
    if alert.kind == "failure" or alert.inquiry == "unconfirmed" or not _most_overlap(near, voters):
        return False
    # A night can be slow by accident, but not much too fast. So this trend was still good after the alert began.
    if is_sharp and all(other.bad.precedes(span.bad) and not other.overlaps(span) for other in map(span_of, voters)):
        phones = {one.phone_id for one in voters}
        if alert.inquiry != "suspected" or len(phones) > 1 or symptom.phone_id in phones:
            return False
    return covers(session, alert, symptom)


def _alike(session: Session, project: str, cause: Cause | None, is_creep: bool) -> Sequence[Alert]:
    same_cause = Alert.cause_key.is_not_distinct_from(cause.key if cause else None)
    return _standing(session, project, same_cause, (Alert.kind == "creep") == is_creep)


def file_symptom(session: Session, project: str, symptom: Symptom, cause: Cause | None) -> None:
    """Adds a symptom to the alert that it belongs to, or to a new alert."""
    alike = _alike(session, project, cause, symptom.kind == "creep")
    alert = next((one for one in alike if _belongs(session, symptom, one)), None)
    attach(session, alert or _new_alert(session, project, symptom, cause), symptom)


def file_step(
    session: Session, project: str, symptom: Symptom, cause: Cause | None, near: Span, is_sharp: bool
) -> Alert:
    """Adds a step's symptom to a matching or new alert, and returns the alert.

    If the step is only part of a known creep, the symptom is not stored, and the creep's alert is returned.
    """
    alike = _alike(session, project, cause, is_creep=False)
    alert = next((one for one in alike if _belongs(session, symptom, one)), None)
    alert = alert or next((one for one in alike if _is_misplaced(session, symptom, one, near, is_sharp)), None)
    if not alert and not is_sharp:
        for creep in _alike(session, project, cause, is_creep=True):
            crept = (one for one in _voters(session, creep) if not one.recovered and _is_more_of(symptom, one))
            if any(span_of(one).overlaps(span_of(symptom)) for one in crept):
                return creep
    attach(session, alert or _new_alert(session, project, symptom, cause), symptom)
    return symptom.alert


def slowdowns_since(session: Session, project: str, pin: Position) -> Iterator[tuple[Alert, Span]]:
    """Yields the slowdown alerts after `pin` that a commit may have caused, each with its worst symptom's span."""
    for alert in _standing(session, project, Alert.kind == "slowdown", Alert.cause.is_(None)):
        if alert.inquiry != "unconfirmed" and pin.precedes((span := span_of(gravest(session, alert, 1)[0])).bad):
            yield alert, span


def _new_alert(session: Session, project: str, first: Symptom, cause: Cause | None) -> Alert:
    key, text = cause or (None, None)
    session.add(alert := Alert(project=project, status="open", kind=first.kind, cause=text, cause_key=key))
    _follow(alert, first, [])
    return alert


def attach(session: Session, alert: Alert, symptom: Symptom) -> None:
    symptom.alert = alert
    session.add(symptom)
    session.flush()
    review(session, alert)


def withdraw(session: Session, symptom: Symptom) -> None:
    """Deletes a symptom. An alert's last symptom is marked recovered instead, to show what the alert was about."""
    alert = symptom.alert
    if len(_voters(session, alert)) > 1:
        session.delete(symptom)
    else:
        symptom.recovered = True
    review(session, alert)


def revive(symptom: Symptom) -> None:
    symptom.recovered = False
    if symptom.alert.status == "recovered":
        symptom.alert.status, symptom.alert.decided_at = "open", None


def _follow(alert: Alert, lead: Symptom, voters: Sequence[Symptom]) -> None:
    """Sets the alert's kind, suspect and commit range from its leading symptom."""
    span = span_of(lead)
    # Widen the range: the leading symptom may be misplaced, and testing the wrong commits would dismiss the alert.
    for other in () if lead.nightly or alert.cause else map(span_of, voters):
        span = span if other.overlaps(span_of(lead)) else span.widened(other)
    alert.kind = "slowdown" if lead.kind == "creep" != alert.kind else lead.kind
    alert.began_at, alert.suspect = span.bad.time, lead.suspect
    alert.good, alert.bad = span.good.commit if span.good else None, span.bad.commit
    # A nightly comparison is already paired, so it counts as confirmed. Other checks may have failed by chance.
    is_paired = lead.nightly and lead.kind == "slowdown" and lead.run_id
    alert.inquiry, alert.runs = ("confirmed", [lead.run_id or 0]) if is_paired else ("suspected", [])


def review(session: Session, alert: Alert) -> None:
    """Updates an open alert from its symptoms, and closes it if all have recovered. Call it when one changes."""
    if alert.status != "open":
        return
    [lead] = gravest(session, alert, 1)
    if lead.recovered:
        alert.status, alert.reason, alert.decided_by, alert.decided_at = "recovered", None, None, now()
    elif alert.hunt is None and alert.finding is None:
        _follow(alert, lead, [one for one in _voters(session, alert) if not one.recovered])
