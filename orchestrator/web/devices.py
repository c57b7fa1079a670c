"""API routes that list phones and workers, and hold, release, tag, name or forget a phone."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path
from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import DeviceView, HoldRequest, Page, TagRequest, WorkerView
from orchestrator.api_models.housekeeping import AliasRequest
from orchestrator.scheduling import leases, phone_health
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.store.phones import (
    busy_phones,
    current_leases,
    find_phone,
    leased_to,
    rename_phone,
    retag,
    view_phone,
    view_phones,
    why_unavailable,
)
from orchestrator.store.tables import Phone, Worker
from orchestrator.web.auth import ADMIN, READ, SUBMIT, Access, Caller, Who
from orchestrator.web.paging import USUAL_LIMIT, After, Limit, page_of

PhoneName = Annotated[str, Path(max_length=200, description="Its alias, serial or id.")]

log = logging.getLogger(__name__)


def _unless_anothers(who: Caller, phone: Phone) -> Phone:
    """Returns the phone, or raises a 403 if someone else holds it and the caller is not an admin."""
    if who.role != "admin" and phone_health.holder_of(phone) not in (None, who.name):
        raise HTTPException(403, f"{why_unavailable(phone)}; only they or an admin may change that")
    return phone


def device_routes(coordinator: Coordinator, access: Access) -> list[APIRouter]:
    reading, lending, managing = (access.router(roles, "devices") for roles in (READ, SUBMIT, ADMIN))

    def change(name: str, who: Caller, done: str, action: Callable[[Session, Phone], None]) -> DeviceView:
        with coordinator.changing() as session:
            action(session, phone := find_phone(session, name))
            view = view_phone(phone, phone.id in busy_phones(session), current_leases(session).get(phone.id))
        log.info("phone %s", done, extra={"phone": view.alias, "by": who.name})
        return view

    @reading.get("/devices")
    def list_devices(limit: Limit = USUAL_LIMIT, after: After = None) -> Page[DeviceView]:
        with coordinator.database.reading() as session:
            return page_of(view_phones(session), lambda one: f"{one.alias} {one.worker}", limit, after)

    @reading.get("/workers")
    def list_workers(limit: Limit = USUAL_LIMIT, after: After = None) -> Page[WorkerView]:
        with coordinator.database.reading() as session:
            found = [WorkerView.model_validate(one, from_attributes=True) for one in session.scalars(select(Worker))]
        return page_of(found, lambda one: one.name, limit, after)

    @lending.post("/devices/{phone}/hold")
    def hold(phone: PhoneName, request: HoldRequest, who: Who) -> DeviceView:
        """Reserves a phone. It stays `busy` until its running cell ends, and is then `held`."""

        def action(_: Session, row: Phone) -> None:
            phone_health.hold(_unless_anothers(who, row), timedelta(seconds=request.seconds), who.name, request.reason)

        return change(phone, who, "held", action)

    @lending.post("/devices/{phone}/release")
    def release(phone: PhoneName, who: Who) -> DeviceView:
        """Ends the caller's own hold, or else a lease or a hold, or has a quarantined phone checked immediately."""

        def action(session: Session, row: Phone) -> None:
            if not (lease := current_leases(session).get(row.id)) or phone_health.holder_of(row) == who.name:
                phone_health.release(_unless_anothers(who, row))
            elif who.role == "admin" or who.name == lease.holder:
                leases.end(lease, f"{who.name} released the phone")
            else:
                raise HTTPException(403, f"{leased_to(row, lease)}; only they or an admin may change that")

        return change(phone, who, "released", action)

    @managing.post("/devices/{phone}/tags")
    def tag(phone: PhoneName, request: TagRequest, who: Who) -> DeviceView:
        def action(session: Session, row: Phone) -> None:
            retag(session, row, {*row.tags, *request.add} - set(request.remove))

        return change(phone, who, "tagged", action)

    @managing.post("/devices/{phone}/name")
    def name(phone: PhoneName, request: AliasRequest, who: Who) -> DeviceView:
        """Sets a phone's alias. Its history follows, since that is kept by its id."""
        with coordinator.changing() as session:
            row = rename_phone(session, phone, request.name)
            view = view_phone(row, row.id in busy_phones(session), current_leases(session).get(row.id))
        log.info("phone named", extra={"phone": view.alias, "by": who.name})
        return view

    @managing.post("/devices/{phone}/forget")
    def forget(phone: PhoneName, who: Who) -> DeviceView:
        """Stops runs from reporting a phone as missing. Its results stay, and it rejoins if it is attached again."""
        return change(phone, who, "forgotten", lambda _, row: phone_health.forget(row))

    return [reading, lending, managing]
