"""Shows errors to browsers as HTML pages, where the API would respond with JSON."""

import json
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from orchestrator.web.auth import PAGES, Access
from orchestrator.web.pages.layout import go_to, place_of, show
from orchestrator.web.pages.unsaved_note import refused_note, show_unsaved
from workers.protocol import API

Handler = Callable[[Request, Any], Awaitable[Response]]
_NOT_ADMITTED = {
    HTTPStatus.UNAUTHORIZED: "your sign-in has ended",
    HTTPStatus.FORBIDDEN: "the token that you are signed in with may not decide",
}


def _wants_a_page(request: Request) -> bool:
    if route := request.scope.get("route"):
        return request.scope["type"] == "http" and PAGES in route.tags
    return "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith(API)


def _page(request: Request, status: int, detail: str) -> Response:
    if status == HTTPStatus.NOT_FOUND and not request.scope.get("route"):
        detail = "there is no page at this address"
    detail = detail.removeprefix("query.").removeprefix("path.")
    title = "That address has a mistake" if status == HTTPStatus.UNPROCESSABLE_ENTITY else HTTPStatus(status).phrase
    return show(request, "error", status, heading=title, detail=detail, place="")


def show_errors_as_pages(app: FastAPI, access: Access) -> None:
    def as_page(as_json: Any) -> Handler:
        async def answer(request: Request, error: Exception) -> Response:
            response: Response = await as_json(request, error)
            if not _wants_a_page(request):
                return response
            if not request.scope.get("route") and (path := request.scope["path"]).endswith("/") and path.strip("/"):
                bare, mark, query = place_of(request).partition("?")
                return go_to(request, bare.rstrip("/") + mark + query) if bare.endswith("/") else response
            if (status := response.status_code) in _NOT_ADMITTED and (form := await refused_note(request)):
                return show_unsaved(request, status, _NOT_ADMITTED[HTTPStatus(status)], form)
            if response.status_code == HTTPStatus.UNAUTHORIZED and "authorization" not in request.headers:
                return go_to(request, f"sign-in?{urlencode({'next': place_of(request)})}")
            if response.status_code < HTTPStatus.INTERNAL_SERVER_ERROR and (visitor := await access.visitor(request)):
                request.state.caller = visitor
            page = _page(request, response.status_code, json.loads(bytes(response.body))["detail"])
            if wait := response.headers.get("retry-after"):
                page.headers["retry-after"] = wait
            return page

        return answer

    async def crashed(request: Request, _: Exception) -> Response:
        if _wants_a_page(request):
            return _page(request, 500, "this is a fault in Phonerack; the coordinator's log has it")
        return PlainTextResponse("Internal Server Error", 500)

    for kind, handler in list(app.exception_handlers.items()):
        app.add_exception_handler(kind, as_page(handler))
    app.add_exception_handler(Exception, crashed)
