"""API routes that lend a phone to a user, and the WebSockets that carry its adb traffic."""

import asyncio
from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, WebSocket
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import Page
from orchestrator.api_models.leases import LeaseRequest, LeaseView
from orchestrator.scheduling import leases
from orchestrator.scheduling.attempts import LeaseRefused
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.lease_views import view_lease
from orchestrator.store.phones import WITH_PHONE
from orchestrator.store.run_views import NotFound
from orchestrator.store.tables import Attempt, PhoneLease, now
from orchestrator.web.attempts import Id
from orchestrator.web.auth import READ, SUBMIT, WORK, Access, Caller, Who
from orchestrator.web.paging import USUAL_LIMIT, After, Limit, page_of
from orchestrator.web.tunnels import Tunnels, is_shutdown
from workers.protocol.leases import OWNER_HEADER

# How long a holder has to connect again, after its presence has closed.
_GRACE_S = 5


def _own_lease(session: Session, lease_id: int, who: Caller, *, or_admin: bool = False) -> PhoneLease:
    if not (lease := session.get(PhoneLease, lease_id)):
        raise NotFound(f"there is no lease {lease_id}")
    if lease.holder != who.name and not (or_admin and who.role == "admin"):
        raise HTTPException(403, f"lease {lease_id} is {lease.holder}'s")
    return lease


def lease_routes(coordinator: Coordinator, access: Access) -> list[APIRouter]:
    reading, holding, working = (access.router(roles, "leases") for roles in (READ, SUBMIT, WORK))
    database, timing, tunnels = coordinator.database, coordinator.timing, Tunnels()
    present = Counter[int]()

    @reading.get("/leases")
    def list_leases(limit: Limit = USUAL_LIMIT, after: After = None) -> Page[LeaseView]:
        """Lists the leases that have a phone or wait for one."""
        with database.reading() as session:
            found = [view_lease(session, lease) for lease in session.scalars(leases.LIVE).all()]
        return page_of(found, lambda one: f"{one.id:010}", limit, after)

    @holding.post("/leases", status_code=201)
    def request_lease(request: LeaseRequest, who: Who) -> LeaseView:
        """Joins the queue for a phone. The lease must be renewed while it waits, too."""
        with coordinator.changing() as session:
            return view_lease(session, leases.request_lease(session, request, who.name, timing))

    @holding.post("/leases/{lease}/renew")
    def renew_lease(lease: Id, who: Who) -> LeaseView:
        """Keeps a lease from expiring, and returns its status. It does not move `until`."""
        with database.reading() as session:
            row = _own_lease(session, lease, who)
            view, is_due = view_lease(session, row), row.expires_at < now() + 0.9 * timing.lease
        if is_due:
            with database.writing() as session:
                session.get_one(PhoneLease, lease).expires_at = now() + timing.lease
        return view

    def end(lease: int, who: Caller, why: str | None = None) -> LeaseView:
        with coordinator.changing() as session:
            row = _own_lease(session, lease, who, or_admin=True)
            leases.end(row, why or f"{who.name} ended it")
            return view_lease(session, row)

    @holding.post("/leases/{lease}/end")
    async def end_lease(lease: Id, who: Who) -> LeaseView:
        """Gives the phone back, or leaves the queue. An admin may end anyone's lease."""
        view = await run_in_threadpool(end, lease, who)
        tunnels.check_now()
        return view

    def status_of(lease: int, who: Caller) -> str:
        with database.reading() as session:
            return _own_lease(session, lease, who).status

    @holding.websocket("/leases/{lease}/presence")
    async def presence(socket: WebSocket, lease: Id, who: Who) -> None:
        """Carries nothing. It closes when its process dies, so the phone is free long before the lease expires."""
        await run_in_threadpool(status_of, lease, who)
        await socket.accept()
        present[lease] += 1
        try:
            closing = await socket.receive()
        finally:
            present.subtract([lease])
        if not is_shutdown(closing) and await run_in_threadpool(status_of, lease, who) != "ended":
            await asyncio.sleep(_GRACE_S)
            if not present[lease]:
                await run_in_threadpool(end, lease, who, "its holder's process ended")
                tunnels.check_now()
        if not present[lease]:
            del present[lease]

    def attempt_of(lease: int, who: Caller) -> int:
        with database.reading() as session:
            row = _own_lease(session, lease, who)
            if row.status != "held" or not row.attempt_id:
                raise LeaseRefused(
                    f"the lease has ended: {row.why_ended}" if row.why_ended else "the lease has no phone yet"
                )
            return row.attempt_id

    @holding.websocket("/leases/{lease}/adb")
    async def users_stream(socket: WebSocket, lease: Id, who: Who) -> None:
        async def check() -> int:
            await access.require_still_valid(socket)
            return await run_in_threadpool(attempt_of, lease, who)

        await tunnels.connect_user(socket, await check(), check)

    def check_attempt(attempt_id: int, owner: str) -> None:
        with database.reading() as session:
            attempt = session.get(Attempt, attempt_id)
            lease = attempt.lease if attempt and attempt.owner == owner and not attempt.ended_at else None
            if not lease or lease.status not in WITH_PHONE:
                raise LeaseRefused(f"attempt {attempt_id} is not an open lease of yours")
        if lease.status == "starting":
            with database.writing() as session:
                leases.note_ready(session.get_one(PhoneLease, lease.id), attempt_id)

    @working.websocket("/attempts/{attempt}/adb")
    async def workers_stream(socket: WebSocket, attempt: Id, owner: Annotated[str, Header(alias=OWNER_HEADER)]) -> None:
        async def check() -> None:
            await run_in_threadpool(check_attempt, attempt, owner)

        await check()
        await tunnels.connect_worker(socket, attempt, check)

    @holding.get("/leases/{lease}/presence", include_in_schema=False)
    @holding.get("/leases/{lease}/adb", include_in_schema=False)
    @working.get("/attempts/{attempt}/adb", include_in_schema=False)
    def without_upgrade() -> None:
        raise HTTPException(426, "a lease needs WebSockets: the farm's proxy must pass on `Upgrade` and `Connection`")

    return [reading, holding, working]
