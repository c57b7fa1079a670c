"""Authenticates, authorises and rate-limits requests, before any of the body is read."""

import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response, WebSocket
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from starlette.requests import HTTPConnection

from orchestrator.api_models.farm import ROLE_HEADER, TokenRole
from orchestrator.config.settings import USUAL_RATE_LIMIT
from orchestrator.store.database import Database
from orchestrator.store.tokens import digest, find_token
from orchestrator.web.body_limits import MOST_JSON_BYTES, LimitedRequest
from orchestrator.web.cookies import Cookies, require_own_page
from orchestrator.web.rate_limits import RateLimit, address_of

Roles = tuple[TokenRole, ...]
ADMIN: Roles = ("admin",)
SUBMIT: Roles = ("submit", *ADMIN)
READ: Roles = ("read", *SUBMIT)
_WORKERS: Roles = ("worker", "untrusted")
WORK: Roles = (*_WORKERS, *ADMIN)
FETCH: Roles = (*_WORKERS, *READ)
STORE: Roles = (*_WORKERS, *SUBMIT)
# No token is required: the route is public, or checks its caller by other means.
SIGNED: Roles = ()
# The tag of routes for browsers. Only these take a cookie in place of a token.
PAGES = "pages"

# The tags of high-volume routes. Each tag has its own rate limit, so that uploads cannot hold up heartbeats.
_IN_BULK, _BULK_FACTOR, _BURST_S = ("blobs", "workers", "leases"), 10, 10
# How long a token is cached. Revoking it through the API works at once, and in the database within twice this time.
_REMEMBER_S = 2.0


@dataclass(frozen=True)
class Caller:
    """The identity behind a request: a token's name and role."""

    name: str
    role: TokenRole

    @property
    def trusted(self) -> bool:
        return self.role != "untrusted"

    def require(self, roles: Roles) -> None:
        if self.role not in roles:
            detail = f"this needs the role {' or '.join(roles)}, and the token's is {self.role}"
            raise HTTPException(403, detail, {ROLE_HEADER: self.role})


ANYONE = Caller("anyone", "read")


class Access:
    """The access control of an app: identifies callers, checks roles and applies rate limits.

    `owners` maps admin tokens that exist only in this process to the names that they act under.
    """

    def __init__(
        self,
        database: Database,
        owners: Mapping[str, str],
        open_reading: bool = False,
        cookies: Cookies | None = None,
        rate_limit: int = USUAL_RATE_LIMIT,
    ) -> None:
        self.cookies = cookies or Cookies()
        self._database = database
        self._owners = {digest(secret): Caller(name, "admin") for secret, name in owners.items()}
        self._open_reading = open_reading
        self._known: dict[str, tuple[Caller, float]] = {}
        self._usual = RateLimit("requests", rate_limit, _BURST_S * rate_limit)
        self._bulk = RateLimit("requests", _BULK_FACTOR * rate_limit, _BURST_S * _BULK_FACTOR * rate_limit)
        # These two limits apply only to failures, so an attacker cannot lock out users who share its address.
        self.wrong_secrets = RateLimit("wrong tokens or signatures from this address", 1, 120)
        self.failed_sign_ins = RateLimit("failed sign-ins from this address", 0.1, 10)

    def forget(self) -> None:
        """Clears the token cache, so that a revocation takes effect at once."""
        self._known = {}

    async def admit(self, request: Request | WebSocket, roles: Roles, tag: str) -> Caller:
        """Returns the request's caller, or raises a 401, 403 or 429."""
        scheme, sha256 = _credentials(request)
        reads = isinstance(request, Request) and request.method in ("GET", "HEAD")
        if isinstance(request, Request) and tag == PAGES and not scheme:
            sha256 = self.cookies.read(request)
        caller = await self.identify(sha256) if sha256 else None
        if isinstance(request, Request) and caller and not scheme and not reads:
            require_own_page(request)
        if caller is None and not scheme and self._open_reading and "read" in roles and reads:
            self._count(address_of(request), tag)
            return ANYONE
        if caller is None:
            if scheme:
                self.wrong_secrets.count(address_of(request))
            detail = "the token is unknown or revoked" if scheme else "a token is needed: set PHONERACK_TOKEN"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        if sha256 not in self._owners:  # owners have no rate limit: they could open the database directly
            self._count(caller.name, tag)
        caller.require(roles)
        return caller

    async def require_still_valid(self, socket: WebSocket) -> None:
        """Raises a 401 if the token with which a WebSocket was opened has since been revoked."""
        if not await self.identify(_credentials(socket)[1] or ""):
            raise HTTPException(401, "the token is revoked")

    def _count(self, who: str, tag: str) -> None:
        if tag in _IN_BULK:
            self._bulk.count((who, tag))
        else:
            self._usual.count(who)

    async def visitor(self, request: Request) -> Caller | None:
        """Returns the caller that the browser's session cookie identifies, if any."""
        sha256 = self.cookies.read(request)
        return await self.identify(sha256) if sha256 else None

    async def identify(self, sha256: str) -> Caller | None:
        """Returns the caller whose token has this hash, if any. Valid tokens are cached briefly."""
        if sha256 in self._owners:
            return self._owners[sha256]
        known = self._known  # `forget` replaces the dict, so a lookup that races with a revocation is discarded
        caller, until = known.get(sha256, (None, 0.0))
        if time.monotonic() < until:
            return caller
        if caller and time.monotonic() < until + _REMEMBER_S:  # only one request refreshes a stale entry
            known[sha256] = caller, until + _REMEMBER_S
        if caller := await run_in_threadpool(self._look_up, sha256):
            known[sha256] = caller, time.monotonic() + _REMEMBER_S
        else:
            known.pop(sha256, None)
        return caller

    def _look_up(self, sha256: str) -> Caller | None:
        with self._database.reading() as session:
            token = find_token(session, sha256)
        return Caller(token.name, token.role) if token else None

    def router(self, roles: Roles, tag: str, most_bytes: int = MOST_JSON_BYTES) -> APIRouter:
        """Creates a router whose routes require one of `roles`, and limit the body's size.

        Routers are created here so that no route is left without a role by mistake.
        """
        admit = self.admit

        class Guarded(APIRoute):
            """A route that checks the caller and the body's limits before its handler runs."""

            def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
                options["openapi_extra"] = {"security": [{"token": []}] if roles else [], "x-roles": list(roles)}
                super().__init__(path, endpoint, **options)

            def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
                handle = super().get_route_handler()

                async def guarded(request: Request) -> Response:
                    if roles:
                        request.state.caller = await admit(request, roles, tag)
                    limited = LimitedRequest(request, most_bytes)
                    if self.body_field:
                        await limited.parse(self.body_field.field_info.annotation)
                    return await handle(limited)

                return guarded

        async def guard_socket(socket: WebSocket) -> None:
            socket.state.caller = await admit(socket, roles, tag)

        class GuardedRouter(APIRouter):
            """A router whose WebSockets check their caller too."""

            def add_api_websocket_route(self, *arguments: Any, **options: Any) -> None:
                options["dependencies"] = [Depends(guard_socket)]
                super().add_api_websocket_route(*arguments, **options)

        return GuardedRouter(route_class=Guarded, tags=[tag])


def _credentials(request: HTTPConnection) -> tuple[str, str | None]:
    """The scheme of a request's Authorization header, and the hash of its token if it has one."""
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return scheme, digest(secret.strip()) if scheme.lower() == "bearer" else None


async def _caller(request: HTTPConnection) -> Caller:
    caller: Caller = request.state.caller
    return caller


Who = Annotated[Caller, Depends(_caller)]
