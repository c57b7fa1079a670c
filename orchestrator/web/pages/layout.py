"""Helpers that all dashboard pages share: rendering, response headers, links, and URL and form parameter types."""

from typing import Annotated
from urllib.parse import parse_qsl, urlencode

from fastapi import Depends, Path, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from orchestrator.reports.history.static_site import POLICY
from orchestrator.reports.templating import render
from orchestrator.web.auth import ANYONE, SUBMIT, Caller
from workers.common.errors import UsageError

MOST_FORM_BYTES = 128 << 10  # decoding one can take 200 times its size
_MOST_FIELDS = 20
HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

Word = Annotated[str, Query(max_length=500, pattern=r"^[^\x00]*$")]
Number = Annotated[int, Path(ge=1, lt=2**31)]
Before = Annotated[int | None, Query(ge=1, lt=2**31)]
PageNumber = Annotated[int, Query(ge=1, le=100_000)]


def _path(request: Request) -> str:
    return bytes(request.scope["raw_path"]).decode("latin-1").removeprefix("/")


def root_of(request: Request) -> str:
    """Returns the relative URL of the dashboard's root. Relative links let a proxy serve it under any path."""
    return "../" * _path(request).count("/") or "./"


def place_of(request: Request, **changes: object) -> str:
    """Returns this page's URL relative to the root, with `changes` applied to its query. None removes a key."""
    kept = [(key, value) for key, value in request.query_params.multi_items() if value and key not in changes]
    query = urlencode(kept + [(key, value) for key, value in changes.items() if value is not None])
    return _path(request) + (f"?{query}" if query else "")


def show(request: Request, template: str, http_status: int = 200, /, **context: object) -> HTMLResponse:
    """Renders a page template, with the variables and headers that every page needs."""
    caller: Caller = getattr(request.state, "caller", ANYONE)
    frame = {
        "root": root_of(request),
        "place": place_of(request),
        "link": lambda **changes: root_of(request) + place_of(request, **changes),
        "served": True,
        "visitor": None if caller is ANYONE else caller,
        "may_decide": caller.role in SUBMIT,
    }
    return HTMLResponse(render(f"pages/{template}.html", **frame | context), http_status, HEADERS)


def go_to(request: Request, place: str) -> RedirectResponse:
    """Redirects to a dashboard page. The URL starts with `./` or `../`, so `place` cannot name another site."""
    return RedirectResponse(root_of(request) + place.lstrip("/\\"), 303, HEADERS)


def go_to_run(request: Request, number: int) -> RedirectResponse:
    """Redirects a page of the last run to that run's number, so that a live page stays with one run."""
    return go_to(request, place_of(request).replace("runs/last", f"runs/{number}", 1))


async def _form(request: Request) -> dict[str, str]:
    try:
        return dict(parse_qsl((await request.body()).decode(), errors="strict", max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise UsageError(f"a form must be in UTF-8, with at most {_MOST_FIELDS} fields") from None


Form = Annotated[dict[str, str], Depends(_form)]
