"""The dashboard's home page, which lists what needs attention first."""

from collections import Counter

from fastapi import APIRouter, Request, Response
from sqlalchemy import select

from orchestrator.alerts.loop import count_behind
from orchestrator.projects.context import FarmContext
from orchestrator.reports.charts.sparklines import draw_spark
from orchestrator.store import alerts, listings, trends
from orchestrator.store.farm_status import view_farm_status
from orchestrator.store.trigger_tables import RegisteredProject
from orchestrator.triggers.register_project import view_project
from orchestrator.web.auth import ANYONE, PAGES, READ, Access, Who
from orchestrator.web.pages import warnings
from orchestrator.web.pages.alerts import evidence_of
from orchestrator.web.pages.layout import show
from orchestrator.web.pages.trends import card

_ALERTS, _CONCERNS, _RUNS, _NIGHTS, _CARDS = 5, 12, 6, 5, 2


def overview_page(farm: FarmContext, access: Access) -> APIRouter:
    routes = access.router(READ, PAGES)

    @routes.get("/")
    def overview(request: Request, who: Who) -> Response:
        with farm.database.reading() as session:
            farm_status, now = view_farm_status(session), farm.clock.now()
            watched = session.scalars(select(RegisteredProject).order_by(RegisteredProject.name)).all()
            projects = [view_project(session, farm, row) for row in watched]
            found = [one for own in projects for one in warnings.of_project(session, own, now, who is not ANYONE)]
            found += warnings.of_farm(farm_status)
            open_alerts = alerts.count_alerts(session)["open"]
            latest = alerts.list_alerts(session, "open", None, _ALERTS)
            drops, drop_count = trends.drops_without_alert(session, _ALERTS)
            nights = sorted((one for one in projects if one.next_night), key=lambda one: one.next_night or now)
            return show(
                request,
                "overview",
                count=open_alerts + len(found),
                open_alerts=open_alerts,
                alerts=[(alert, draw_spark(evidence_of(session, alert, most_phones=2))) for alert in latest],
                behind=count_behind(session),
                drops=drops,
                drop_count=drop_count,
                concerns=found[:_CONCERNS],
                runs=listings.latest_runs(session, _RUNS),
                unfinished=listings.view_queue(session, 0)[1],
                farm_status=farm_status,
                standings=Counter(map(farm_status.standing, farm_status.phones)),
                nights=nights[:_NIGHTS],
                cards=[card(session, chart) for chart in trends.list_charts(session, trends.Filter(), _CARDS)],
            )

    return routes
