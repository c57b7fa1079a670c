"""The web dashboard's HTML pages."""

from fastapi import FastAPI

from orchestrator.projects.context import FarmContext
from orchestrator.web.auth import Access
from orchestrator.web.pages.alerts import alert_pages
from orchestrator.web.pages.assets import asset_routes
from orchestrator.web.pages.errors import show_errors_as_pages
from orchestrator.web.pages.login import signing_pages
from orchestrator.web.pages.logs import log_pages
from orchestrator.web.pages.overview import overview_page
from orchestrator.web.pages.phones import phone_page
from orchestrator.web.pages.runs import run_pages
from orchestrator.web.pages.trends import trend_pages


def add_pages(app: FastAPI, farm: FarmContext, access: Access) -> None:
    """Adds the dashboard to an app. Call it after the app's exception handlers are registered, since it wraps them."""
    database, blobs = farm.database, farm.coordinator.blobs
    for routes in (
        overview_page(farm, access),
        run_pages(database, farm.coordinator.timing, access),
        log_pages(database, blobs, access),
        trend_pages(database, access),
        *alert_pages(database, blobs, access),
        phone_page(database, access),
        signing_pages(access),
        asset_routes(access),
    ):
        app.include_router(routes, include_in_schema=False)
    show_errors_as_pages(app, access)
