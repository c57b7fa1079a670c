"""Reports this computer's phones when no worker is running, for a local `phonerack devices` or `plan`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fastapi import APIRouter
from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import DeviceView, Page
from orchestrator.api_models.plans import Forecast
from orchestrator.config.settings import Settings
from orchestrator.hosting.worker_host import own_adb
from orchestrator.planning.submission import Submission
from orchestrator.scheduling import phone_health, workers
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.estimates import Forecaster
from orchestrator.scheduling.runs import Origin, plan_submission
from orchestrator.store.phones import busy_phones, remember, view_phone, view_unusable
from orchestrator.store.tables import Phone, Worker, now
from orchestrator.web.auth import READ, Access, Who
from workers.build.tools import installed_tools, toolchain_identities
from workers.device.adb_server import private_server
from workers.device.discovery import survey
from workers.protocol import READY, DeviceStatus, Heartbeat
from workers.virtual.attach import virtual_phones

_WORKER = "(plan)"  # no real worker can have this name


def find_attached(settings: Settings, virtual: Sequence[str], scratch: Path) -> list[DeviceStatus]:
    """Returns the status of this computer's phones, or of virtual phones if `virtual` lists their profiles."""
    with ExitStack() as stack:
        if not virtual:
            return survey(stack.enter_context(own_adb()))
        adb = stack.enter_context(private_server(scratch / "adb.log"))
        storage = settings.virtual if settings.virtual.exists() else scratch / "virtual"
        stack.enter_context(virtual_phones(adb, storage, virtual))
        return survey(adb)


def attached_routes(coordinator: Coordinator, access: Access, phones: list[DeviceStatus], dry_run: bool) -> APIRouter:
    """Returns routes that override `/devices` and `/plans`. New phones are saved unless `dry_run` is set."""
    routes = access.router(READ, "devices")

    @contextmanager
    def transaction(*, keep: bool) -> Iterator[Session]:
        with coordinator.database.writing() as session:
            yield session
            if not keep:
                session.rollback()

    with transaction(keep=not dry_run) as session:
        busy = busy_phones(session)
        views = [_view(session, seen, busy) for seen in phones]

    @routes.get("/devices")
    def list_devices() -> Page[DeviceView]:
        return Page(items=views, next=None)

    @routes.post("/plans")
    def plan(submission: Submission, who: Who) -> Forecast:
        """Plans a run as if this computer's worker had sent a heartbeat, and then rolls the changes back."""
        beat = Heartbeat(phones=phones, tools=installed_tools(), toolchains=toolchain_identities())
        with transaction(keep=False) as session:
            for worker in session.scalars(select(Worker)).all():
                workers.lose(session, worker)
            for phone in session.scalars(select(Phone).where(Phone.held_until <= now())).all():
                phone_health.end_hold(phone)
            workers.heartbeat(session, _WORKER, beat, coordinator.timing)
            planned = plan_submission(
                session, coordinator.blobs, submission, Origin("cli", who.name), coordinator.timing
            )
            return Forecaster(session, coordinator.blobs, planned).forecast()

    return routes


def _view(session: Session, seen: DeviceStatus, busy: set[str | None]) -> DeviceView:
    if not seen.facts:
        return view_unusable(seen, None)
    phone = remember(session, seen.facts)
    view, held = view_phone(phone, busy=False), phone.held_until and phone.held_until > now()
    state = "busy" if phone.id in busy else "held" if held else READY
    news = {"state": state, "adb_serial": seen.adb_serial, "problem": view.problem if held else None}
    return view.model_copy(update=dict(seen.sensors) | news)
