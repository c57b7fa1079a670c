"""The page that shows a user's note on an alert again after its form was rejected, so that the text is not lost."""

from collections.abc import Mapping
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from orchestrator.web.cookies import require_own_page
from orchestrator.web.pages.layout import show

_MOST_BYTES = 32 << 10  # the longest note, with every character escaped


def show_unsaved(request: Request, status: int, problem: str, form: Mapping[str, str]) -> Response:
    fields = {name: form.get(name, "") for name in ("status", "reason", "seen")}
    return show(request, "unsaved", status, problem=problem, form=fields, is_gone=status == 404)


async def refused_note(request: Request) -> dict[str, str] | None:
    """Reads the form of a request that was rejected unread. Returns None unless it is same-origin and has a note."""
    if request.method != "POST":
        return None
    body = b""
    try:
        require_own_page(request)
        async for piece in request.stream():
            if len(body := body + piece) > _MOST_BYTES:
                return None
    except (HTTPException, ClientDisconnect):
        return None
    form = dict(parse_qsl(body.decode(errors="replace")))
    return form if form.get("reason", "").strip() else None
