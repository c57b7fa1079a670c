"""Queries alerts, and converts them to the views that the API returns."""

from collections.abc import Sequence
from typing import get_args

from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload

from orchestrator.api_models.history import AlertStatus, AlertView, DecisionView, SymptomView
from orchestrator.store.history_tables import Alert, Symptom
from orchestrator.store.run_views import NotFound
from orchestrator.store.tables import Phone
from orchestrator.store.trends import fraction_changed
from orchestrator.store.trigger_tables import RegisteredProject
from workers.common.text import magnitude, number, plural

_LISTED_SYMPTOMS = 5


def find_alert(session: Session, alert_id: int) -> Alert:
    if 0 < alert_id < 2**31 and (alert := session.get(Alert, alert_id)):
        return alert
    raise NotFound(f"there is no alert {alert_id}; `phonerack alerts --all` lists them")


def count_alerts(session: Session, project: str | None = None) -> dict[str, int]:
    query = select(Alert.status, func.count()).group_by(Alert.status)
    counts = session.execute(query.where(Alert.project == project) if project else query).all()
    return dict.fromkeys(get_args(AlertStatus), 0) | dict(counts)


def list_alerts(
    session: Session, status: str | None, project: str | None, limit: int, before: int | None = None
) -> list[AlertView]:
    """List alerts, newest first."""
    query = select(Alert).filter_by(
        **{name: value for name, value in (("status", status), ("project", project)) if value}
    )
    query = query if before is None else query.where(Alert.id < before)
    return [
        view_alert(session, one, _LISTED_SYMPTOMS)
        for one in session.scalars(query.order_by(Alert.id.desc()).limit(limit)).all()
    ]


def gravest(session: Session, alert: Alert, most: int) -> Sequence[Symptom]:
    """Return up to `most` of an alert's symptoms, most severe first, with recovered ones last."""
    # Turn off the trend's own eager joins: nested in this outer join, they make SQLite join every trend first.
    loading = joinedload(Symptom.phone), joinedload(Symptom.trend).lazyload("*")
    query = select(Symptom).filter_by(alert_id=alert.id).options(*loading)
    return session.scalars(query.order_by(Symptom.recovered, Symptom.gravity.desc(), Symptom.id).limit(most)).all()


def view_alert(session: Session, alert: Alert, most_symptoms: int = 200) -> AlertView:
    by_phone = select(Phone.alias, func.count()).join(Symptom).where(Symptom.alert_id == alert.id).group_by(Phone.alias)
    counts = dict(session.execute(by_phone).all())
    rows = gravest(session, alert, most_symptoms)
    symptoms = list(map(_view_symptom, rows))
    stored = {name: getattr(alert, name) for name in AlertView.model_fields if name in Alert.__table__.columns}
    total = sum(counts.values())
    own = {"title": _title(alert.kind, symptoms[0], len(counts), total), "phones": sorted(counts)}
    changes = (view.change for row, view in zip(rows, symptoms, strict=True) if row.suspect == alert.suspect)
    stored |= {"change": next(changes, None), "finding": alert.finding or _why_untried(session, alert)}
    stored["decisions"] = [DecisionView.model_validate(one, from_attributes=True) for one in alert.decisions]
    return AlertView.model_validate(stored | own | {"symptom_count": total, "symptoms": symptoms})


def _why_untried(session: Session, alert: Alert) -> str | None:
    """Explain why an open alert is not being bisected. The reason is not stored, since it may still change."""
    if alert.status != "open" or alert.cause:
        return None
    if not (alert.good and alert.bad):
        return "It cannot be bisected: no commit is known to be " + ("bad." if alert.good else "good.")
    if not session.get(RegisteredProject, alert.project):
        return f"Its project is not registered, so it is left to `phonerack bisect --alert {alert.id}`."
    return None


def _view_symptom(symptom: Symptom) -> SymptomView:
    return SymptomView(
        phone=symptom.phone.alias,
        virtual=symptom.phone.facts["virtual"],
        suite=symptom.suite,
        label=symptom.trend.chart.label if symptom.trend else symptom.label,  # it grows as similar cases arrive
        metric=symptom.suspect["metric"],
        check=symptom.suspect["check"],
        message=symptom.message,
        before=symptom.before,
        after=symptom.after,
        change=fraction_changed(symptom.before, symptom.after),
        chart=symptom.trend.chart_id if symptom.trend else None,
        run=symptom.run_id,
        recovered=symptom.recovered,
    )


def _title(kind: str, lead: SymptomView, phones: int, symptoms: int) -> str:
    if lead.before is None or lead.after is None:
        what = (lead.message or f"the {lead.check} check fails").partition("\n")[0]
    elif lead.change is None:
        what = f"{lead.metric} went from 0 to {number(lead.after)}"
    else:
        size = magnitude(lead.change)
        moved = {"slowdown": "is {} worse", "creep": "has crept {} from its baseline"}
        what = f"{lead.metric} " + moved.get(kind, "rose {}" if lead.change > 0 else "fell {}").format(size)
    others = f" ({symptoms} symptoms on {plural(phones, 'phone')})" if symptoms > 1 else ""
    return f"{what} in {lead.case_name} on {lead.phone}{others}"
