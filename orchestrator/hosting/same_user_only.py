"""Middleware that refuses connections from other users of this computer.

A browser sends a host's cookies to all of its ports, so another user's server could capture the dashboard's cookie.
"""

from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from workers.common.same_user import is_another_users


async def refuse_other_users(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    if is_another_users(request.scope["client"][1], request.scope["server"][1]):
        return PlainTextResponse("This dashboard answers only the user who started it.\n", 403)
    return await answer(request)
