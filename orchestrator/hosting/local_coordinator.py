"""The coordinator of a local farm, which runs on threads of the command's own process."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy.exc import OperationalError

from orchestrator.config.settings import Settings
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.dispatch import Dispatcher, declare_queue
from orchestrator.scheduling.timing import Timing
from orchestrator.store.database import Database, DatabaseBusy
from orchestrator.store.tables import Worker, now
from orchestrator.web.api import create_app
from orchestrator.web.auth import Access
from orchestrator.web.server import serving
from workers.agent.settings import STOP_TIMEOUT_S, WorkerSettings
from workers.client.http import Client
from workers.common.blobs import BlobStore
from workers.common.errors import LabError
from workers.common.loading import loading
from workers.common.process import Service, user_name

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

    def pause(self, seconds: float) -> None:
        """Sleeps, but only until a run gets its verdict."""
        if self.coordinator.judged.wait(seconds):
            self.coordinator.judged.clear()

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
def coordinating(
    settings: Settings,
    worker: WorkerSettings,
    listener: socket.socket,
    services: list[Service],
    interrupted: Callable[[], bool],
) -> Iterator[LocalFarm]:
    """Runs the coordinator for the worker, which is the last of `services` and is already waiting on `listener`."""
    assert worker.broker_url
    with ExitStack() as stack:
        blobs, started_at = BlobStore(settings.blobs), now()
        database = stack.enter_context(Database(settings, interrupted))
        database.claim_coordination()
        declare_queue(worker.broker_url, worker.name)
        dispatcher = Dispatcher(worker.broker_url)
        coordinator = Coordinator(database, blobs, Timing(), dispatcher.send)
        coordinator.broker_works = lambda: dispatcher.working

        def tidy() -> None:
            blobs.discard_partial()
            coordinator.forget_local_worker(worker.name)

        def tidy_if_possible() -> None:
            with suppress(DatabaseBusy, OperationalError):  # the next start cleans up instead
                tidy()

        tidy()  # in case the previous command was killed
        stack.callback(tidy_if_possible)
        stack.enter_context(dispatcher.loop)
        stack.enter_context(coordinator.running())
        with loading():
            app = create_app(coordinator, Access(database, {worker.token: user_name()}))
        stack.enter_context(serving(app, listener))
        stack.callback(services[-1].stop, STOP_TIMEOUT_S)  # while the routes still answer
        stack.callback(setattr, database, "hurried", True)
        client = stack.enter_context(Client(worker.url, worker.token))
        yield LocalFarm(client, worker.name, coordinator, services, started_at)
