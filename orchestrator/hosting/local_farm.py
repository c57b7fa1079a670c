"""Starts the coordinator, a broker, adb and a Celery worker, and stops them in the reverse order."""

import hashlib
import logging
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy.exc import OperationalError

from orchestrator.config.settings import Settings
from orchestrator.hosting.find_coordinator import sole_coordinator
from orchestrator.hosting.local_broker import declare_queue, local_broker
from orchestrator.hosting.worker_host import local_adb, module, virtual_phones_process
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.dispatch import Dispatcher
from orchestrator.scheduling.timing import Timing
from orchestrator.store.database import Database, DatabaseBusy
from orchestrator.store.tables import Worker, now
from orchestrator.store.tokens import new_secret
from orchestrator.web.api import create_app
from orchestrator.web.auth import Access
from orchestrator.web.server import listen, serving, url_of
from workers.agent.settings import STOP_TIMEOUT_S, WorkerSettings
from workers.client.http import Client
from workers.common.blobs import BlobStore, make_private_folder, privately
from workers.common.errors import LabError
from workers.common.logging import log_to
from workers.common.process import Service, environment_without_secrets, user_name
from workers.device.adb_server import private_server

_MOST_TROUBLE_S = 60


@dataclass
class LocalFarm:
    """A running farm that lasts for one command: its API client, coordinator and child processes."""

    client: Client
    worker: str
    coordinator: Coordinator
    services: list[Service]
    started_at: datetime
    _fine_at: datetime | None = None

    def wait_until_ready(self) -> None:
        """Waits for the worker's first heartbeat, which reports its phones."""

        def reported() -> bool:
            self.check_database()
            with self.coordinator.database.reading() as session:
                worker = session.get(Worker, self.worker)
                return worker is not None and worker.seen_at >= self.started_at

        self.services[-1].wait_until(reported, seconds=180)

    def check_database(self) -> None:
        if failure := self.coordinator.database.failure:
            raise failure

    def check(self) -> None:
        """Raises if the farm can no longer finish a run."""
        self.check_database()
        for service in self.services:
            service.check_running()
        trouble = self.coordinator.trouble
        if trouble is None or self._fine_at is None:
            self._fine_at = now()
        elif (now() - self._fine_at).total_seconds() > _MOST_TROUBLE_S:
            raise LabError(f"the coordinator keeps failing: {str(trouble).partition(chr(10))[0]}")


@contextmanager
def local_farm(
    settings: Settings,
    virtual: Sequence[str],
    tell: Callable[[str], None],
    interrupted: Callable[[], bool] = lambda: False,
) -> Iterator[LocalFarm]:
    """Runs a farm on this computer for the length of the `with` block.

    `virtual` lists the profiles of virtual phones. With any, the farm has a private adb server and sees no real phone.
    """
    with ExitStack() as stack:
        stack.enter_context(sole_coordinator(settings, tell))
        stack.enter_context(_logging_to_file(settings))
        blobs, started_at = BlobStore(settings.blobs), now()
        for_this_home = hashlib.sha256(f"{socket.gethostname()}:".encode() + bytes(settings.home)).hexdigest()
        name, token = f"local-{for_this_home[:8]}", new_secret()
        database = stack.enter_context(Database(settings, interrupted))
        database.claim_coordination()
        broker_url = stack.enter_context(local_broker(settings))
        declare_queue(broker_url, name)
        dispatcher = Dispatcher(broker_url)
        coordinator = Coordinator(database, blobs, Timing(), dispatcher.send)
        coordinator.broker_works = lambda: dispatcher.working

        def tidy() -> None:
            blobs.discard_partial()
            coordinator.forget_local_worker(name)

        def tidy_if_possible() -> None:
            with suppress(DatabaseBusy, OperationalError):  # the next start cleans up instead
                tidy()

        tidy()  # in case the previous command was killed
        stack.callback(tidy_if_possible)
        folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(dir=settings.scratch, ignore_cleanup_errors=True))
        )
        listener = stack.enter_context(listen())
        url = url_of(listener)
        adb_log = settings.logs / "adb.log"
        adb = stack.enter_context(private_server(adb_log) if virtual else local_adb().running(adb_log))
        phones = virtual_phones_process(adb, settings.virtual, virtual, settings.logs / "virtual.log")
        services = [stack.enter_context(phones)] if virtual else []
        worker = WorkerSettings(
            name=name,
            url=url,
            token=token,
            broker_url=broker_url,
            adb_port=adb.address,
            private_adb=bool(virtual),
            # The worker's cache is the coordinator's store, so that a model is on this disk once.
            blobs=settings.blobs,
            mirrors=settings.mirrors,
            folder=folder,
        )
        env = environment_without_secrets() | {"PHONERACK_WORKER_SETTINGS": worker.model_dump_json()}
        log = settings.logs / "worker.log"
        # The worker loads while the routes are made, and is stopped while they still answer.
        coordinating = stack.enter_context(ExitStack())
        services.append(stack.enter_context(Service("the worker", module("workers.agent"), log, env, STOP_TIMEOUT_S)))
        coordinating.enter_context(dispatcher.loop)
        coordinating.enter_context(coordinator.running())
        coordinating.enter_context(serving(create_app(coordinator, Access(database, {token: user_name()})), listener))
        stack.callback(setattr, database, "hurried", True)
        yield LocalFarm(stack.enter_context(Client(url, token)), name, coordinator, services, started_at)


@contextmanager
def _logging_to_file(settings: Settings) -> Iterator[None]:
    make_private_folder(settings.logs)
    with open(settings.logs / "coordinator.log", "w", encoding="utf-8", opener=privately) as file:
        handler = log_to(file)
        try:
            yield
        finally:
            logging.root.removeHandler(handler)
