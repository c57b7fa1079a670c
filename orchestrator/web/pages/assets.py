"""Serves the dashboard's styles, scripts and icon. They need no token, because the sign-in page uses them."""

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

from orchestrator.resources import resource
from orchestrator.web.auth import PAGES, SIGNED, Access
from orchestrator.web.pages.layout import HEADERS


def asset_routes(access: Access) -> APIRouter:
    routes, files = access.router(SIGNED, PAGES), StaticFiles(directory=resource("templates") / "static")

    @routes.get("/static/{name:path}")
    async def asset(request: Request, name: str, v: str = "") -> Response:
        response = await files.get_response(name, request.scope)
        response.headers.update(HEADERS | {"Cache-Control": "max-age=31536000, immutable" if v else "no-cache"})
        return response

    @routes.get("/favicon.ico")
    async def icon(request: Request) -> Response:
        """Serves the favicon, which browsers request when they show a plain-text log."""
        return await asset(request, "icon.svg")

    return routes
