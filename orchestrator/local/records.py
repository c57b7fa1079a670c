"""This home's records and phones, for commands that need no worker."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware

from orchestrator.alerting.analysis import analysing
from orchestrator.config.settings import Settings
from orchestrator.inventory import DeviceView
from orchestrator.local.other_users import refuse_other_users
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.timing import Timing
from orchestrator.service.host import own_adb
from orchestrator.store.database import Database
from orchestrator.store.phones import busy_phones, remember, view_phone, view_unusable
from orchestrator.store.tables import now
from orchestrator.store.tokens import new_secret
from orchestrator.triggers.lab import Lab
from orchestrator.web.access import Access
from orchestrator.web.api import answer_errors, create_app
from orchestrator.web.cookies import Cookies
from orchestrator.web.pages import add_pages
from orchestrator.web.projects import project_routes
from orchestrator.web.server import listen, serving
from workers.agent.client import Client
from workers.blobs import BlobStore
from workers.device.survey import survey
from workers.errors import UsageError
from workers.process import user_name
from workers.protocol import READY

_DASHBOARD_PORT = 8471


@contextmanager
def own_api(settings: Settings) -> Iterator[Client]:
    """The farm's routes, with no scheduler behind them, for the length of one command."""
    token = new_secret()
    with Database(settings) as database:
        coordinator, access = (
            Coordinator(database, BlobStore(settings.blobs), Timing()),
            Access(database, {token: user_name()}),
        )
        app = create_app(coordinator, access, *project_routes(Lab(coordinator, settings), access))
        with serving(app) as url, Client(url, token, patience_s=0) as client:
            yield client


def _listener(port: int | None) -> socket.socket:
    if port is None:
        with suppress(UsageError):
            return listen(port=_DASHBOARD_PORT)
    return listen(port=port or 0)


@contextmanager
def own_pages(settings: Settings, port: int | None) -> Iterator[tuple[str, str]]:
    """The dashboard, without the API. Yields its URL, and the token that its pages need.

    It is no coordinator, so runs come and go in this home while it serves.
    """
    token = new_secret()
    with _listener(port) as listener, Database(settings) as database, analysing(database):
        lab = Lab(Coordinator(database, BlobStore(settings.blobs), Timing()), settings)
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        # Any site can point a name of its own at loopback, and then read what answers to it.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
        app.middleware("http")(refuse_other_users)
        answer_errors(app)
        add_pages(app, lab, Access(database, {token: user_name()}, cookies=Cookies.of_home(settings)))
        with serving(app, listener) as url:
            yield url, token


def attached_phones(settings: Settings) -> list[DeviceView]:
    """With no worker to tell, adb is asked. A phone that is new gets its row."""
    with own_adb() as server:
        sightings = survey(server)
    found = []
    with Database(settings) as database, database.writing() as session:
        busy = busy_phones(session)
        for seen in sightings:
            if not seen.facts:
                found.append(view_unusable(seen, None))
                continue
            phone = remember(session, seen.facts)
            view, held = view_phone(phone, busy=False), phone.held_until and phone.held_until > now()
            state = "busy" if phone.id in busy else "held" if held else READY
            news = {"state": state, "adb_serial": seen.adb_serial, "problem": view.problem if held else None}
            found.append(view.model_copy(update=dict(seen.sensors) | news))
    return found
