"""Serves the API or the dashboard inside a command's own process, for commands that need no worker."""

import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware

from orchestrator.alerts.loop import analysing
from orchestrator.config.settings import Settings
from orchestrator.hosting.attached_phones import attached_routes, find_attached
from orchestrator.hosting.find_coordinator import sole_coordinator
from orchestrator.hosting.same_user_only import refuse_other_users
from orchestrator.projects.context import FarmContext
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.timing import Timing
from orchestrator.store.database import Database
from orchestrator.store.restore import revoke_tokens_and_posts
from orchestrator.store.tokens import new_secret
from orchestrator.web.api import answer_errors, create_app
from orchestrator.web.auth import Access
from orchestrator.web.cookies import Cookies
from orchestrator.web.pages import add_pages
from orchestrator.web.projects import project_routes
from orchestrator.web.server import listen, serving
from orchestrator.web.storage import storage_routes
from workers.client.http import Client
from workers.common.blobs import BlobStore
from workers.common.errors import UsageError
from workers.common.process import user_name

_DASHBOARD_PORT = 8471


@contextmanager
def own_api(settings: Settings, virtual: Sequence[str] | None = None, dry_run: bool = False) -> Iterator[Client]:
    """Serves the API, without a scheduler, for the length of one command. Yields a client for it.

    Unless `virtual` is None, the API also reports this computer's phones, or virtual ones with these profiles. With
    `dry_run`, no phone is saved, and no database is created in a home that has none.
    """
    token = new_secret()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="phonerack-")))
        is_new = not (settings.database_url or (settings.home / "phonerack.db").exists())
        database = stack.enter_context(Database(replace(settings, home=scratch) if dry_run and is_new else settings))
        coordinator = Coordinator(database, BlobStore(settings.blobs), Timing())
        access = Access(database, {token: user_name()})
        farm = FarmContext(coordinator, settings)
        routes = [*project_routes(farm, access), storage_routes(farm, access)]
        if virtual is not None:
            routes.append(attached_routes(coordinator, access, find_attached(settings, virtual, scratch), dry_run))
        url = stack.enter_context(serving(create_app(coordinator, access, *routes)))
        yield stack.enter_context(Client(url, token, patience_s=0))


def _listener(port: int | None) -> socket.socket:
    if port is None:
        with suppress(UsageError):
            return listen(port=_DASHBOARD_PORT)
    return listen(port=port or 0)


@contextmanager
def own_pages(settings: Settings, port: int | None) -> Iterator[tuple[str, str]]:
    """Serves the dashboard without the API. Yields its URL and the token for signing in.

    It does not take the coordinator lock, so other commands can start runs in this home meanwhile.
    """
    token = new_secret()
    with _listener(port) as listener, Database(settings) as database, analysing(database):
        farm = FarmContext(Coordinator(database, BlobStore(settings.blobs), Timing()), settings)
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        # Prevents DNS rebinding: any site can point its own host name at loopback, and then read the responses.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
        app.middleware("http")(refuse_other_users)
        answer_errors(app)
        add_pages(app, farm, Access(database, {token: user_name()}, cookies=Cookies.of_home(settings)))
        with serving(app, listener) as url:
            yield url, token


def after_restore(settings: Settings, tell: Callable[[str], None]) -> tuple[int, int]:
    """Revokes a restored database's tokens and empties its outbox, under the coordinator lock. Returns both counts."""
    with sole_coordinator(settings, tell), Database(settings) as database:
        database.claim_coordination()
        with database.writing() as session:
            return revoke_tokens_and_posts(session)
