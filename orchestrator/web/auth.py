"""Who is calling, what they may do, and how often. All of it is settled before any of a request's body is read."""

import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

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
# For a route that checks its caller by other means.
SIGNED: Roles = ()
# The tag of routes for browsers. Only these take a cookie in place of a token.
PAGES = "pages"

# The tags of routes that honest callers use in bulk. Each has a limit of its own, so no upload holds up a heartbeat.
_IN_BULK, _BULK_FACTOR, _BURST_S = ("blobs", "workers"), 10, 10
# A revocation through this coordinator holds at once, and one made straight in the database within twice this.
_REMEMBER_S = 2.0


@dataclass(frozen=True)
class Caller:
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
    """`owners` are tokens that exist only in this process, each with the name that it acts under."""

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
        # Only failures meet these two, so a stranger cannot lock out whoever shares its address.
        self.wrong_secrets = RateLimit("wrong tokens or signatures from this address", 1, 120)
        self.failed_sign_ins = RateLimit("failed sign-ins from this address", 0.1, 10)

    def forget(self) -> None:
        self._known = {}

    async def admit(self, request: Request, roles: Roles, tag: str) -> Caller:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        reads = request.method in ("GET", "HEAD")
        by_cookie = tag == PAGES and not scheme
        bearer = digest(secret.strip()) if scheme.lower() == "bearer" else None
        sha256 = self.cookies.read(request) if by_cookie else bearer
        caller = await self.identify(sha256) if sha256 else None
        if caller and by_cookie and not reads:
            require_own_page(request)
        if caller is None and not scheme and self._open_reading and "read" in roles and reads:
            self._count(address_of(request), tag)
            return ANYONE
        if caller is None:
            if scheme:
                self.wrong_secrets.count(address_of(request))
            detail = "the token is unknown or revoked" if scheme else "a token is needed: set PHONERACK_TOKEN"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        if sha256 not in self._owners:  # who could as well open the database
            self._count(caller.name, tag)
        caller.require(roles)
        return caller

    def _count(self, who: str, tag: str) -> None:
        if tag in _IN_BULK:
            self._bulk.count((who, tag))
        else:
            self._usual.count(who)

    async def visitor(self, request: Request) -> Caller | None:
        """Whoever signed in with this browser."""
        sha256 = self.cookies.read(request)
        return await self.identify(sha256) if sha256 else None

    async def identify(self, sha256: str) -> Caller | None:
        if sha256 in self._owners:
            return self._owners[sha256]
        known = self._known  # so that an answer from before a revocation is not kept after it
        caller, until = known.get(sha256, (None, 0.0))
        if time.monotonic() < until:
            return caller
        if caller and time.monotonic() < until + _REMEMBER_S:  # of the many requests that find it stale, one asks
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
        """The only way that routes are made, so that none can be without a role."""
        admit = self.admit

        class Guarded(APIRoute):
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

        return APIRouter(route_class=Guarded, tags=[tag])


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Who = Annotated[Caller, Depends(_caller)]
