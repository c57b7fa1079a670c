"""Starts the coordinator, a broker, adb and a Celery worker, and stops them in the reverse order."""

import fcntl
import hashlib
import logging
import secrets
import shutil
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from orchestrator.config.settings import Settings, configured_adb_port
from orchestrator.local.broker import declare_queue, local_broker
from orchestrator.planning.plan import Candidate
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.timing import Timing
from orchestrator.store.database import Database
from orchestrator.store.phones import as_candidate
from orchestrator.store.tables import Phone, Worker, now
from orchestrator.web.api import create_app
from orchestrator.web.server import serving
from workers.agent.client import Client
from workers.agent.queue import make_celery
from workers.agent.worker import STOP_TIMEOUT_S, WorkerSettings
from workers.blobs import BlobStore
from workers.device.server import AdbServer
from workers.device.survey import READY
from workers.errors import LabError
from workers.process import Service, environment_without_secrets, free_port

_MOST_TROUBLE_S = 60


@dataclass
class LocalFarm:
    client: Client
    worker: str
    coordinator: Coordinator
    services: list[Service]
    started_at: datetime
    _fine_at: datetime | None = None

    def wait_until_ready(self) -> None:
        """The worker's first heartbeat brings its phones."""

        def reported() -> bool:
            with self.coordinator.database.reading() as session:
                worker = session.get(Worker, self.worker)
                return worker is not None and worker.seen_at >= self.started_at

        self.services[-1].wait_until(reported, seconds=180)

    def phones(self) -> list[Candidate]:
        self.wait_until_ready()
        with self.coordinator.database.reading() as session:
            attached = session.scalars(select(Phone).filter_by(worker=self.worker, state=READY))
            return [as_candidate(phone, ready=True) for phone in attached]

    def check(self) -> None:
        """Raises if the farm can no longer finish a run."""
        for service in self.services:
            service.check_running()
        trouble = self.coordinator.trouble
        if trouble is None or self._fine_at is None:
            self._fine_at = now()
        elif (now() - self._fine_at).total_seconds() > _MOST_TROUBLE_S:
            raise LabError(f"the coordinator keeps failing: {trouble}")


@contextmanager
def local_farm(settings: Settings, virtual: Sequence[str], tell: Callable[[str], None]) -> Iterator[LocalFarm]:
    """`virtual` lists profiles. With any, the farm has a private adb server and sees no real phone."""
    with ExitStack() as stack:
        stack.enter_context(_sole_coordinator(settings, tell))
        stack.enter_context(_logging_to_file(settings))
        blobs, started_at = BlobStore(settings.blobs), now()
        for_this_home = hashlib.sha256(f"{socket.gethostname()}:".encode() + bytes(settings.home)).hexdigest()
        name, token = f"local-{for_this_home[:8]}", secrets.token_urlsafe(32)
        database = stack.enter_context(Database(settings))
        broker_url = stack.enter_context(local_broker(settings))
        declare_queue(broker_url, name)
        coordinator = Coordinator(database, blobs, stack.enter_context(make_celery(broker_url)), Timing())

        def tidy() -> None:
            coordinator.forget_local_worker(name)
            blobs.discard_partial()
            shutil.rmtree(settings.scratch, ignore_errors=True)

        tidy()  # after an owner that was killed
        stack.callback(tidy)
        settings.scratch.mkdir(exist_ok=True)
        stack.enter_context(coordinator.running())
        url = stack.enter_context(serving(create_app(coordinator, token)))
        adb = AdbServer(free_port() if virtual else configured_adb_port())
        stack.enter_context(adb.running(settings.logs / "adb.log", private=bool(virtual)))
        services = [_start_virtual_phones(stack, settings, adb, virtual)] if virtual else []
        worker = WorkerSettings(
            name=name,
            url=url,
            token=token,
            broker_url=broker_url,
            adb_port=adb.port,
            # The worker's cache is the coordinator's store, so that a model is on this disk once.
            blobs=settings.blobs,
            mirrors=settings.mirrors,
            scratch=settings.scratch,
        )
        env = environment_without_secrets() | {"PHONERACK_WORKER_SETTINGS": worker.model_dump_json()}
        log = settings.logs / "worker.log"
        services.append(stack.enter_context(Service("the worker", _module("workers.agent"), log, env, STOP_TIMEOUT_S)))
        yield LocalFarm(stack.enter_context(Client(url, token)), name, coordinator, services, started_at)


def _module(name: str) -> list[str]:
    return [sys.executable, "-P", "-m", name]


def _start_virtual_phones(stack: ExitStack, settings: Settings, adb: AdbServer, profiles: Sequence[str]) -> Service:
    argv = [*_module("workers.virtual"), str(adb.port), str(settings.virtual), *profiles]
    rack = Service("the virtual phones", argv, settings.logs / "virtual.log", environment_without_secrets())
    stack.enter_context(rack)
    rack.wait_until(lambda: list(adb.devices().values()) == ["device"] * len(profiles))
    return rack


@contextmanager
def _sole_coordinator(settings: Settings, tell: Callable[[str], None]) -> Iterator[None]:
    with (settings.home / "coordinator.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            tell(f"waiting for another run in {settings.home} to end")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _logging_to_file(settings: Settings) -> Iterator[None]:
    settings.logs.mkdir(exist_ok=True)
    handler = logging.FileHandler(settings.logs / "coordinator.log", "w", encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        handler.close()
