"""Runs a farm's long-running coordinator for `phonerack serve`: API, dashboard, scheduler and background loops."""

import gc
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from fastapi import FastAPI

from orchestrator.alerts.loop import analysing
from orchestrator.api_models.farm import TokenRole
from orchestrator.config.settings import PRIVATE_NETWORK, USUAL_RATE_LIMIT, Settings
from orchestrator.hosting.find_coordinator import announcing, mark_home, sole_coordinator
from orchestrator.projects.context import FarmContext
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.dispatch import Dispatcher
from orchestrator.scheduling.timing import Timing
from orchestrator.store.database import Database, DatabaseUnwritable
from orchestrator.store.pruning import prune
from orchestrator.store.removal_lock import BlobsInUse
from orchestrator.store.tokens import adopt_token, new_secret
from orchestrator.triggers.loop import Triggers
from orchestrator.web.api import create_app
from orchestrator.web.auth import Access
from orchestrator.web.cookies import Cookies
from orchestrator.web.leases import lease_routes
from orchestrator.web.monitoring import monitoring_routes
from orchestrator.web.pages import add_pages
from orchestrator.web.projects import project_routes
from orchestrator.web.server import listen, serving
from orchestrator.web.storage import storage_routes
from workers.common.addresses import is_loopback
from workers.common.blobs import BlobStore
from workers.common.errors import UsageError
from workers.common.periodic import Periodic
from workers.common.process import user_name

_PRUNE_EVERY_S, _CAP_EVERY_S = 6 * 3600, 600
_DRAIN_S = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServeOptions:
    """The command-line options of `phonerack serve`."""

    host: str
    port: int
    open_reading: bool
    timing: Timing
    keep: timedelta
    rate_limit: int = USUAL_RATE_LIMIT
    proxies: Sequence[str] = ()


def _initial_tokens(settings: Settings) -> dict[TokenRole, str]:
    tokens: dict[TokenRole, str | None] = {"admin": settings.admin_token, "worker": settings.worker_token}
    given = {role: token for role, token in tokens.items() if token}
    if len(set(given.values())) < len(given):
        raise UsageError("PHONERACK_ADMIN_TOKEN and PHONERACK_WORKER_TOKEN must differ")
    return given


def farm_app(farm: FarmContext, access: Access) -> FastAPI:
    more = [*project_routes(farm, access), *lease_routes(farm.coordinator, access), storage_routes(farm, access)]
    app = create_app(farm.coordinator, access, *more)
    for routes in monitoring_routes(farm.coordinator, access):
        app.include_router(routes)
    add_pages(app, farm, access)
    return app


def check_address(settings: Settings, host: str, proxies: Sequence[str]) -> None:
    """Refuses to listen beyond loopback, unless there is a proxy or the network is declared private."""
    if not (is_loopback(host) or proxies or settings.private_network):
        raise UsageError(
            f"on {host}, tokens would reach `serve` unencrypted; put it behind a proxy with TLS, and name that with"
            f" --proxy, {PRIVATE_NETWORK}"
        )


@contextmanager
def coordinating(
    settings: Settings, options: ServeOptions, interrupted: Callable[[], bool] = lambda: False
) -> Iterator[Callable[[], None]]:
    """Runs the coordinator for the length of the `with` block. Yields a function that raises on a fatal failure."""
    check_address(settings, options.host, options.proxies)
    dispatcher, tokens, owner = Dispatcher(settings.require_broker("serve")), _initial_tokens(settings), new_secret()
    with ExitStack() as stack:
        stack.enter_context(sole_coordinator(settings, log.warning))
        listener = stack.enter_context(listen(options.host, options.port))
        database = stack.enter_context(Database(settings, interrupted))
        database.claim_coordination()
        with database.writing() as session:
            for role, token in tokens.items():
                if not adopt_token(session, role, token):
                    log.warning("PHONERACK_%s_TOKEN was revoked; put a new one there", role.upper())
        coordinator = Coordinator(database, BlobStore(settings.blobs), options.timing, dispatcher.send)
        coordinator.broker_works = lambda: dispatcher.working
        coordinator.home_marker = str(mark_home(settings))
        access = Access(
            database, {owner: user_name()}, options.open_reading, Cookies.of_home(settings), options.rate_limit
        )
        farm = FarmContext(coordinator, settings)
        app = farm_app(farm, access)
        # Each job makes thousands of short-lived objects. Collecting at Python's usual rate limits a large farm.
        gc.set_threshold(50_000)
        stack.enter_context(dispatcher.loop)
        stack.enter_context(coordinator.running())
        url = stack.enter_context(serving(app, listener, _DRAIN_S, options.proxies, web_sockets=True))
        stack.enter_context(analysing(database))
        stack.enter_context(Triggers(farm).running())
        stack.enter_context(announcing(settings, url, owner))
        # Pruning also runs at start-up, or a coordinator that is restarted often would never prune.
        stack.enter_context(Periodic("pruning", Pruner(database, settings, options.keep), _CAP_EVERY_S, stop_s=0))
        log.info("coordinator ready", extra={"url": url, "open_reading": options.open_reading})
        yield lambda: _check_database(database)
        log.info("draining")
    log.info("coordinator stopped")


def _check_database(database: Database) -> None:
    """Raises if the database is unwritable. A locked or unreachable one is not fatal, since it may recover."""
    if isinstance(database.failure, DatabaseUnwritable):
        raise database.failure


@dataclass
class Pruner:
    """Enforces the size cap each time that it is called, and removes old runs' files when that is due."""

    database: Database
    settings: Settings
    keep: timedelta
    due_at: float = 0

    def __call__(self) -> None:
        is_due = time.monotonic() >= self.due_at
        if not (is_due or self.settings.max_bytes):
            return
        with suppress(BlobsInUse):  # it stays due
            pruned = prune(self.database, self.settings, self.keep if is_due else None)
            if is_due:
                self.due_at = time.monotonic() + _PRUNE_EVERY_S
            if pruned.bytes:
                log.info("blobs pruned", extra={"blobs": pruned.blobs, "bytes": pruned.bytes})
            if pruned.over_cap:
                log.warning(pruned.over_cap)
