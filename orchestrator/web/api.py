"""Assembles the FastAPI app from its routers, and maps exceptions to HTTP responses."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy import exc
from starlette.requests import ClientDisconnect

from orchestrator.scheduling.attempts import LeaseRefused, WrongProtocol
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.runs import QueueFull
from orchestrator.store.database import DatabaseBusy
from orchestrator.store.run_views import NotFound
from orchestrator.web.admin import admin_routes
from orchestrator.web.attempts import worker_routes
from orchestrator.web.auth import FETCH, Access
from orchestrator.web.blobs import blob_routes
from orchestrator.web.devices import device_routes
from orchestrator.web.history import history_routes
from orchestrator.web.housekeeping import housekeeping_routes
from orchestrator.web.runs import run_routes
from orchestrator.web.untrusted import Confinement
from workers.common.blobs import BlobBusy, HashMismatch
from workers.common.errors import UsageError
from workers.common.text import printable, shorten
from workers.protocol import API

_MOST_DETAIL = 10_000  # a message may quote the request
_DESCRIPTION = """
A list comes as `{"items": [...], "next": ...}`, with 100 items by default and at most 500. Give `next` as `after` for
the following page, until it is null. An error is `{"detail": "its cause"}`: 401 for a missing or unknown token, 403 for
the wrong role, and 503 while the database is away. Each route lists its roles in `x-roles`. The routes that submit
runs, store blobs and serve workers are for Phonerack's own programs, and may change.

The limits, with the answer past each:

- 64 MiB of JSON in a request, and 64 GiB in a blob: 413.
- JSON that would take more than 30 MB plus 18 times its size once parsed, as `[{},{},...]` does: 413.
- 128 KiB in a form: 413.
- 200 headers, and 64 KiB of them: 400.
- 2,000 phones on one worker: 422.
- A worker that speaks another version of the protocol: 426.
- 4 MiB in a webhook's delivery, and 10 s for it to arrive: 413, 408.
- 100,000 unfinished jobs, or 200 leases for one token: 429.
- An upload that is silent for 60 s: 408.
- An upload that would leave under 64 MiB of the disk: 507.

The rates:

- Requests with one token, or from one address under `--open-reading`. At once: 1,000. Then: 100 a second.
- Its requests for blobs, and those of its workers, each counted apart. At once: 10,000. Then: 1,000 a second.
- Wrong tokens and webhook signatures from one address. At once: 120. Then: 1 a second.
- Failed sign-ins from one address. At once: 10. Then: 1 in 10 s.

`serve --rate-limit` scales the first two. Past a limit the answer is 429 with `Retry-After`; the commands and the
workers wait for that long, and for up to 5 min in all. Failures never lock out a valid token from the same address. An
IPv6 /64 counts as one address. `X-Forwarded-For` counts only from a proxy that `serve --proxy` names.
"""
_STATUSES: dict[type[Exception], int] = {
    UsageError: 400,
    HashMismatch: 400,
    ClientDisconnect: 400,
    NotFound: 404,
    LeaseRefused: 409,
    BlobBusy: 423,
    WrongProtocol: 426,
    QueueFull: 429,
    DatabaseBusy: 503,
}
# These errors get fixed messages, because their own can contain SQL and addresses.
_REWORDED: dict[type[Exception], tuple[int, str]] = {
    exc.DataError: (400, "the request has a value that cannot be stored, such as a NUL character"),
    UnicodeEncodeError: (400, "the request has text that is not valid Unicode"),
    exc.OperationalError: (503, "the database does not answer"),
    exc.InterfaceError: (503, "the database does not answer"),
    exc.TimeoutError: (503, "the database does not answer"),
}


def create_app(coordinator: Coordinator, access: Access, *more: APIRouter) -> FastAPI:
    """Builds the API. `more` are extra routers, which are matched first and so can override the standard routes."""
    app = FastAPI(title="Phonerack", description=_DESCRIPTION, openapi_url=None, redirect_slashes=False)
    confinement = Confinement(coordinator.database, coordinator.blobs)
    for routes in (
        *more,
        *worker_routes(coordinator, access, confinement),
        *blob_routes(coordinator.blobs, access, confinement),
        *run_routes(coordinator, access),
        *history_routes(coordinator, access),
        *housekeeping_routes(coordinator, access),
        *device_routes(coordinator, access),
        *admin_routes(coordinator, access),
        _description(app, access),
    ):
        app.include_router(routes, prefix=API)
    answer_errors(app)
    return app


def answer_errors(app: FastAPI) -> None:
    """Registers the exception handlers that turn errors into JSON responses."""
    for error, status in _STATUSES.items():
        app.add_exception_handler(error, _answer_with(status))
    for error, (status, detail) in _REWORDED.items():
        app.add_exception_handler(error, _answer_with(status, detail))
    app.add_exception_handler(RequestValidationError, _name_the_mistake)


def _description(app: FastAPI, access: Access) -> APIRouter:
    routes = access.router(FETCH, "monitoring")

    @routes.get("/openapi.json")
    def describe() -> dict[str, Any]:
        app.version = version("phonerack")
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["components"]["schemas"]["HTTPValidationError"]["properties"] = {"detail": {"type": "string"}}
        return schema

    return routes


def _answer_with(status: int, detail: str | None = None) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def answer(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": detail or printable(shorten(str(error), _MOST_DETAIL))}, status)

    return answer


async def _name_the_mistake(_: Request, error: Exception) -> Response:
    """Responds with the first validation error only. FastAPI's default response echoes the input, however large."""
    assert isinstance(error, RequestValidationError)
    first = error.errors()[0]
    return JSONResponse({"detail": printable(shorten(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", 500))}, 422)
