"""Starts a broker, adb, a Celery worker and the coordinator for one command, and stops them afterwards."""

import hashlib
import logging
import secrets
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.config.settings import Settings
from orchestrator.hosting.find_coordinator import sole_coordinator
from orchestrator.hosting.local_broker import local_broker
from orchestrator.hosting.worker_host import local_adb, module, virtual_phones_process, wait_for_virtual_phones
from orchestrator.web.server import listen, url_of
from workers.agent.settings import WorkerSettings
from workers.common.blobs import make_private_folder, privately
from workers.common.errors import PhonerackError
from workers.common.loading import loading
from workers.common.logging import log_to
from workers.common.process import Service, environment_without_secrets
from workers.common.text import byte_size
from workers.device.adb_server import private_server

if TYPE_CHECKING:
    from orchestrator.hosting.local_coordinator import LocalFarm


@contextmanager
def local_farm(
    settings: Settings,
    virtual: Sequence[str],
    tell: Callable[[str], None],
    interrupted: Callable[[], bool] = lambda: False,
) -> Iterator["LocalFarm"]:
    """Runs a farm on this computer for the length of the `with` block.

    `virtual` lists the profiles of virtual phones. With any, the farm has a private adb server and sees no real phone.
    """
    with ExitStack() as stack:
        stack.enter_context(sole_coordinator(settings, tell))
        stack.enter_context(_logging_to_file(settings))
        for_this_home = hashlib.sha256(f"{socket.gethostname()}:".encode() + bytes(settings.home)).hexdigest()
        broker_url = stack.enter_context(local_broker(settings))
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=settings.scratch, ignore_cleanup_errors=True))
        listener = stack.enter_context(listen())
        adb_log = settings.logs / "adb.log"
        adb = stack.enter_context(private_server(adb_log) if virtual else local_adb().running(adb_log))
        services = []
        if virtual:
            phones = virtual_phones_process(adb, settings.virtual, virtual, settings.logs / "virtual.log")
            services.append(stack.enter_context(phones))
        worker = WorkerSettings(
            name=f"local-{for_this_home[:8]}",
            url=url_of(listener),
            token=secrets.token_hex(32),
            broker_url=broker_url,
            adb_port=adb.address,
            private_adb=bool(virtual),
            awaited_phones=len(virtual),
            # The worker's cache is the coordinator's store, so that a model is on this disk once.
            blobs=settings.blobs,
            mirrors=settings.mirrors,
            folder=Path(folder),
        )
        env = environment_without_secrets() | {"PHONERACK_WORKER_SETTINGS": worker.model_dump_json()}
        # It gets no time to stop here: it has no work until there is a coordinator, which stops it gently.
        log = settings.logs / "worker.log"
        services.append(stack.enter_context(Service("the worker", module("workers.agent"), log, env, grace_s=0)))
        with loading():
            # Imported only now, so that the other processes load meanwhile.
            from orchestrator.hosting.local_coordinator import coordinating
        if virtual:
            wait_for_virtual_phones(services[0], adb, len(virtual))
        yield stack.enter_context(coordinating(settings, worker, listener, services, interrupted))
    if settings.max_bytes and not interrupted():
        _keep_under_cap(settings, tell)


def _keep_under_cap(settings: Settings, tell: Callable[[str], None]) -> None:
    from orchestrator.store.database import Database
    from orchestrator.store.pruning import prune

    try:
        with Database(settings) as database:
            pruned = prune(database, settings, keep=None)
    except (PhonerackError, OSError) as error:  # the run's verdict matters more
        tell(f"warning: the size cap was not applied: {error}")
        return
    if pruned.bytes:
        tell(f"Removed {byte_size(pruned.bytes)} of older files, for the size cap.")
    if pruned.over_cap:
        tell(pruned.over_cap)


@contextmanager
def _logging_to_file(settings: Settings) -> Iterator[None]:
    make_private_folder(settings.logs)
    with open(settings.logs / "coordinator.log", "w", encoding="utf-8", opener=privately) as file:
        handler = log_to(file)
        try:
            yield
        finally:
            logging.root.removeHandler(handler)
