"""Dashboard pages that list and show alerts, and the form that accepts, dismisses or reopens one."""

import logging
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy.orm import Session

from orchestrator.alerts.decisions import decide
from orchestrator.alerts.loop import count_behind
from orchestrator.api_models.history import MOST_REASON, AlertStatus, AlertView
from orchestrator.reports.history.timeline import Timeline, chart_data, lay_out
from orchestrator.store import alerts, listings, trends
from orchestrator.store.database import Database
from orchestrator.store.run_views import NotFound
from orchestrator.web.auth import PAGES, READ, SUBMIT, Access, Who
from orchestrator.web.pages.layout import MOST_FORM_BYTES, Before, Form, Number, Word, go_to, show
from orchestrator.web.pages.unsaved_note import show_unsaved
from workers.common.blobs import BlobStore
from workers.common.errors import UsageError

_ALERTS, _SYMPTOMS = 20, 50
_DAYS_AROUND, _POINTS_PER_PHONE = 60, 2000

log = logging.getLogger(__name__)


def evidence_of(session: Session, alert: AlertView, most_phones: int) -> Timeline:
    """Returns the timeline of the alert's worst symptom that has a chart, around the time that the alert began."""
    charted = [one for one in alert.symptoms if one.chart]
    if not (chart := charted[0].chart if charted else None):
        return lay_out([])
    phones = list(dict.fromkeys(one.phone for one in charted if one.chart == chart))[:most_phones]
    return lay_out(trends.view_around(session, chart, phones, alert.began_at, _DAYS_AROUND, _POINTS_PER_PHONE))


def alert_pages(database: Database, blobs: BlobStore, access: Access) -> list[APIRouter]:
    reading, deciding = access.router(READ, PAGES), access.router(SUBMIT, PAGES, MOST_FORM_BYTES)

    def show_alert(request: Request, number: int, problem: str | None = None, typed: str = "") -> Response:
        with database.reading() as session:
            alert = alerts.view_alert(session, alerts.find_alert(session, number), _SYMPTOMS)
            timeline = evidence_of(session, alert, most_phones=10)
            commits = listings.commits_of(session, [*alert.runs, *(one.run for one in alert.symptoms)])
        drawn = {line.trend.chart for line in timeline.lines}
        undrawn = len({one.phone for one in alert.symptoms if one.chart in drawn}) - len(timeline.lines)
        chart = {"timeline": timeline, "data": chart_data(timeline), "undrawn": undrawn, "commits": commits}
        return show(request, "alert", 400 if problem else 200, alert=alert, problem=problem, typed=typed, **chart)

    @reading.get("/alerts")
    def listing(
        request: Request, status: Annotated[AlertStatus, Query()] = "open", project: Word = "", before: Before = None
    ) -> Response:
        with database.reading() as session:
            found = alerts.list_alerts(session, status, project, _ALERTS + 1, before)
            return show(
                request,
                "alerts",
                alerts=found[:_ALERTS],
                counts=alerts.count_alerts(session, project),
                projects=sorted({*trends.projects(session), *listings.run_projects(session)}),
                behind=count_behind(session),
                status=status,
                project=project,
                before=before,
                older=found[_ALERTS - 1].id if found[_ALERTS:] else None,
            )

    @reading.get("/alerts/{number}")
    def one_alert(request: Request, number: Number) -> Response:
        return show_alert(request, number)

    @deciding.post("/alerts/{number}")
    def decide_alert(request: Request, number: Number, form: Form, who: Who) -> Response:
        status, reason, seen = (
            form.get("status", ""),
            form.get("reason", "").replace("\r\n", "\n"),
            form.get("seen", ""),
        )
        try:
            if len(reason) > MOST_REASON:
                raise UsageError(f"a reason has at most {MOST_REASON:,} characters")
            with database.writing() as session:
                decide(session, blobs, number, status, reason, who.name, int(seen[:9]) if seen.isdecimal() else None)
        except NotFound as error:
            return show_unsaved(request, HTTPStatus.NOT_FOUND, str(error), form)
        except UsageError as error:
            return show_alert(request, number, str(error), reason)
        log.info("alert decided", extra={"alert": number, "status": status, "by": who.name})
        return go_to(request, f"alerts/{number}")

    return [reading, deciding]
