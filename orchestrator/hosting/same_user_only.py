"""Middleware that refuses connections from other users of this computer.

A browser sends a host's cookies to all of its ports, so another user's server could capture the dashboard's cookie.
"""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

# Linux lists each socket with its owner. An IPv6 socket can also connect to an IPv4 address.
_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ROOT = 0  # root is allowed: it can read the home anyway, and it owns the port relays of WSL and Docker


def _owners(from_port: int, to_port: int) -> set[int]:
    rows = (line.split() for table in _TABLES if table.exists() for line in table.read_text().splitlines()[1:])
    return {int(row[7]) for row in rows if row[1].endswith(f":{from_port:04X}") and row[2].endswith(f":{to_port:04X}")}


async def refuse_other_users(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    if _owners(request.scope["client"][1], request.scope["server"][1]) - {_ROOT, os.getuid()}:
        return PlainTextResponse("This dashboard answers only the user who started it.\n", 403)
    return await answer(request)
