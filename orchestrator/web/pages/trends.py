"""Dashboard pages that list trend charts and show one chart."""

import itertools
import re
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from sqlalchemy.orm import Session

from orchestrator.api_models.history import ChartSummary
from orchestrator.reports.history.cards import MOST_DRAWN, Card, card_of
from orchestrator.reports.history.timeline import Timeline, chart_data, lay_out
from orchestrator.store import listings, trends
from orchestrator.store.database import Database
from orchestrator.store.run_views import NotFound
from orchestrator.web.auth import PAGES, READ, Access
from orchestrator.web.pages.layout import Number, PageNumber, Word, go_to, place_of, show

_USUAL_DAYS = 90
_CARDS, _TABLE_ROWS = 9, 50
_CARD_POINTS = 1200
_MOST_POINTS = 100_000

Days = Annotated[str, Query(max_length=100)]


def card(session: Session, chart: ChartSummary, phone: str = "") -> Card:
    phones = [phone] if phone else []
    found = trends.latest_to_change(session, chart.chart, phones, MOST_DRAWN)
    drawn = trends.view_trends(session, found, _USUAL_DAYS, _CARD_POINTS)
    return card_of(chart, lay_out(drawn), trends.states_of_chart(session, chart.chart, phones))


def _zoomed(timeline: Timeline, *keys: str) -> range:
    first, last = map(timeline.find, keys)
    low, high = sorted((first or 0, len(timeline.columns) - 1 if last is None else last))
    return range(low, high + 1)


def trend_pages(database: Database, access: Access) -> APIRouter:
    routes = access.router(READ, PAGES)

    @routes.get("/trends")
    def charts(
        request: Request,
        project: Word = "",
        suite: Word = "",
        phone: Word = "",
        case: Word = "",
        metric: Word = "",
        search: Word = "",
        page: PageNumber = 1,
    ) -> Response:
        wanted = trends.Filter(project, suite, phone, case, metric, search)
        with database.reading() as session:
            found = trends.list_charts(session, wanted, _CARDS + 1, (page - 1) * _CARDS)
            return show(
                request,
                "trends",
                cards=[card(session, chart, phone) for chart in found[:_CARDS]],
                projects=trends.projects(session),
                phones=trends.phones(session),
                filters=wanted,
                days=_USUAL_DAYS,
                page=page,
                has_more=len(found) > _CARDS,
            )

    @routes.get("/trends/{chart}")
    def one_chart(
        request: Request,
        chart: Number,
        phones: Annotated[list[str], Query(alias="phone", max_length=500, default_factory=list)],
        days: Days = str(_USUAL_DAYS),
        first: Annotated[str, Query(alias="from", max_length=600)] = "",
        last: Annotated[str, Query(alias="to", max_length=600)] = "",
        page: PageNumber = 1,
    ) -> Response:
        if not re.fullmatch(r"all|[1-9][0-9]{0,4}", days):
            raise HTTPException(422, "days: give a number from 1 to 99999, or 'all'")
        with database.reading() as session:
            timeline = lay_out(
                trends.view_chart(session, chart, None if days == "all" else int(days), (), _MOST_POINTS)
            )
            around = (line.trend.points[max(0, one.index - 1) : one.index + 1] for line, one in timeline.changes())
            commits = listings.commits_of(session, (point.run for points in around for point in points))
        # An old link keeps its zoom, though the period has moved on.
        if days != "all" and any(key and timeline.find(key) is None for key in (first, last)):
            return go_to(request, place_of(request, days="all"))
        if not timeline.lines:
            raise NotFound(f"chart {chart} has no points to show: its runs are hidden, or off the main line")
        phones = [line.trend.phone for line in timeline.lines if line.trend.phone in phones]
        span, start = _zoomed(timeline, first, last), (page - 1) * _TABLE_ROWS
        points = list(itertools.islice(timeline.latest(phones, span), start, start + _TABLE_ROWS + 1))
        return show(
            request,
            "trend",
            subject=timeline.lines[0].trend,
            timeline=timeline,
            data=chart_data(timeline),
            phones=phones,
            commits=commits,
            days=days,
            cut=any(len(line.xs) >= _MOST_POINTS // len(timeline.lines) for line in timeline.lines),
            changes=[
                (line, change)
                for line, change in timeline.changes()
                if line.xs[change.index] in span and (not phones or line.trend.phone in phones)
            ],
            points=points[:_TABLE_ROWS],
            page=page,
            is_paging="page" in request.query_params,
            has_more=len(points) > _TABLE_ROWS,
        )

    return routes
