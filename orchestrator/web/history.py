"""API routes for points, trends, commits and alerts."""

import logging
import time
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field
from sqlalchemy import select

from orchestrator.alerts import loop
from orchestrator.alerts.decisions import decide
from orchestrator.api_models.farm import Page
from orchestrator.api_models.history import (
    MOST_NAME,
    MOST_RECORDS,
    AlertStatus,
    AlertView,
    Bisection,
    Decision,
    Imported,
    KnownCommit,
    LineReport,
    OfferedSeries,
    SeriesRecord,
    TrendView,
)
from orchestrator.bisection.automatic_state import conclude
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.store import alerts, commits, points, trends
from orchestrator.store.history_tables import Trend
from orchestrator.store.imports import start_import, unfinished_import
from orchestrator.triggers.force_pushes import apply_report
from orchestrator.web.auth import READ, SUBMIT, Access, Who
from orchestrator.web.body_limits import parse_body
from orchestrator.web.imports import import_routes
from orchestrator.web.paging import USUAL_LIMIT, Limit, first_page
from workers.common.errors import UsageError

Wanted = Annotated[trends.Filter, Depends()]
Number = Annotated[int | None, Query(ge=0, lt=2**31)]
Word = Annotated[str, Query(max_length=MOST_NAME, pattern=r"^[^\x00]*$")]
_RECORDS = Annotated[list[OfferedSeries], Field(max_length=MOST_RECORDS)]
# A page of trends ends early once it reaches this analysis time or this many points.
_WORK_S, _MOST_POINTS = 3.0, 50_000

log = logging.getLogger(__name__)


def history_routes(coordinator: Coordinator, access: Access) -> list[APIRouter]:
    reading, submitting = access.router(READ, "history"), access.router(SUBMIT, "history")
    database = coordinator.database

    def store_points(body: bytes, number: int | None, who: str) -> Imported:
        records = parse_body(body, _RECORDS)
        if sum(len(record.points) for record in records) > MOST_RECORDS:
            raise UsageError(f"send at most {MOST_RECORDS:,} points at a time")
        with database.writing() as session:
            if number is None:
                return points.import_points(session, records, start_import(session, "POST /points", who, "finished").id)
            return points.import_points(session, records, unfinished_import(session, number).id)

    @submitting.post("/points")
    async def add_points(
        request: Request, who: Who, number: Annotated[int | None, Query(alias="import")] = None
    ) -> Imported:
        """Stores a list of series, in the format of `GET /points`.

        Either all are stored or none. Samples that are already stored count as duplicates.
        """
        # FastAPI would parse the body more slowly, and would block the event loop.
        return await run_in_threadpool(store_points, await request.body(), number, who.name)

    @reading.get("/points")
    def list_points(
        wanted: Wanted,
        limit: Annotated[int, Query(ge=1, le=MOST_RECORDS)] = USUAL_LIMIT,
        after: Annotated[str | None, Query(pattern=r"^[0-9]{1,9}:[0-9]{1,18}$")] = None,
    ) -> Page[SeriesRecord]:
        """Lists points by series. `limit` counts points, so a series may continue on the next page."""
        series, _, point = (after or "").partition(":")
        with database.reading() as session:
            records, last = points.read_points(session, wanted, limit, (int(series), int(point)) if after else None)
        return Page(items=records, next=f"{last[0]}:{last[1]}" if last else None)

    @reading.get("/trends")
    def list_trends(
        wanted: Wanted, days: Number = None, limit: Limit = USUAL_LIMIT, after: Number = None
    ) -> Page[TrendView]:
        """Lists trends with their change points. `days` counts back from each series' newest point."""
        loop.pass_over_short(database)
        with database.reading() as session:
            found = trends.matching_trends(session, wanted, limit + 1, after)
        ready, until = [], time.monotonic() + _WORK_S
        for trend in found[:limit]:
            ready.append(trend.series_id)
            if trend.touched_at:
                loop.analyse(database, trend.series_id)
                if time.monotonic() >= until:
                    break
        views: list[TrendView] = []
        count = 0
        with database.reading() as session:
            rows = session.scalars(select(Trend).where(Trend.series_id.in_(ready)).order_by(Trend.series_id)).all()
            for view in trends.each_view(session, rows, lambda trend: trends.last_days_of(session, trend, days)):
                views.append(view)
                if (count := count + len(view.points)) >= _MOST_POINTS:
                    ready = [row.series_id for row in rows[: len(views)]]
                    break
        return Page(items=views, next=str(ready[-1]) if ready and ready[-1] != found[-1].series_id else None)

    @reading.get("/trends/behind")
    def count_trends_behind() -> dict[str, int]:
        """Analyses pending trends for a few seconds, and returns how many remain. Alerts are up to date at zero."""
        until = time.monotonic() + _WORK_S
        loop.catch_up(database, enough=lambda: time.monotonic() >= until)
        with database.reading() as session:
            return {"behind": loop.count_behind(session)}

    @reading.get("/commits")
    def list_commits(project: Word, limit: Limit = USUAL_LIMIT, after: Word = "") -> Page[KnownCommit]:
        """Lists the commits that have points, and whether a force-push dropped each."""
        with database.reading() as session:
            return first_page(commits.list_commits(session, project, limit + 1, after), lambda one: one.commit, limit)

    @submitting.post("/commits", status_code=204)
    def report_main_line(report: LineReport) -> None:
        with coordinator.changing() as session:
            apply_report(session, report)

    @reading.get("/alerts")
    def list_alerts(
        status: AlertStatus | None = None, project: str | None = None, limit: Limit = USUAL_LIMIT, after: Number = None
    ) -> Page[AlertView]:
        """Lists alerts, the latest first."""
        with database.reading() as session:
            return first_page(
                alerts.list_alerts(session, status, project, limit + 1, after), lambda one: str(one.id), limit
            )

    @reading.get("/alerts/{alert}")
    def get_alert(alert: int) -> AlertView:
        with database.reading() as session:
            return alerts.view_alert(session, alerts.find_alert(session, alert))

    @submitting.post("/alerts/{alert}/decide")
    def decide_alert(alert: int, decision: Decision, who: Who) -> AlertView:
        with database.writing() as session:
            view = alerts.view_alert(
                session,
                decide(session, coordinator.blobs, alert, decision.status, decision.reason, who.name, decision.seen),
            )
        log.info("alert decided", extra={"alert": alert, "status": view.status, "by": who.name})
        return view

    @submitting.post("/alerts/{alert}/bisection")
    def record_bisection(alert: int, result: Bisection) -> AlertView:
        """Records the result of `phonerack bisect --alert`, and ends the alert's automatic bisection."""
        with coordinator.changing() as session:
            conclude(session, found := alerts.find_alert(session, alert), result)
            return alerts.view_alert(session, found)

    return [reading, submitting, *import_routes(coordinator, access)]
