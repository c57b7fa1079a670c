"""Runs a Celery worker for one host."""

import logging
import os
import threading
from pathlib import Path

from celery import signals
from pydantic import BaseModel

from workers.agent.attempts import Host, run_attempt
from workers.agent.client import BlobCache, Client
from workers.agent.leases import Leases
from workers.agent.queue import make_celery
from workers.device.server import AdbServer
from workers.protocol import TASK, queue_of

# Threads only wait on phones and builds. The coordinator decides how many work at once.
_THREADS = 140
STOP_TIMEOUT_S = 25


class WorkerSettings(BaseModel):
    name: str
    url: str
    token: str
    broker_url: str
    adb_port: int
    blobs: Path
    mirrors: Path
    scratch: Path


def run_worker(settings: WorkerSettings) -> None:
    client, adb = Client(settings.url, settings.token), AdbServer(settings.adb_port)
    leases = Leases(settings.name, client, adb)
    host = Host(client, leases, BlobCache(settings.blobs, client), adb, settings.mirrors, settings.scratch)
    app = make_celery(settings.broker_url)
    logging.getLogger("httpx").setLevel(logging.WARNING)  # or every heartbeat is logged

    @app.task(name=TASK)
    def attempt(number: int) -> None:
        run_attempt(host, number)

    def stop() -> None:
        # Celery would wait for jobs to end, and then for its broker. Nothing of ours is kept there.
        leases.stop(STOP_TIMEOUT_S)
        os._exit(0)

    signals.worker_ready.connect(lambda **_: leases.start(), weak=False)
    signals.worker_shutting_down.connect(lambda **_: threading.Thread(target=stop).start(), weak=False)
    flags = f"--pool threads --concurrency {_THREADS} --without-gossip --without-mingle --without-heartbeat"
    app.worker_main(["--quiet", "worker", *flags.split(), "--loglevel", "INFO", "-Q", queue_of(settings.name)])
