"""Runs the worker of one host, until it is told to stop."""

import logging
import os
import shutil
import signal
import threading
import time
from contextlib import suppress
from typing import NoReturn

from workers.agent.attempts import Host, run_attempt
from workers.agent.client import Client, Refused, Unavailable
from workers.agent.leases import Leases
from workers.agent.outbox import Outbox, Rejected
from workers.agent.queue import consume_forever
from workers.agent.settings import STOP_TIMEOUT_S, WorkerSettings, pulse_file
from workers.agent.upkeep import Upkeep, repeat
from workers.blobs import BlobStore
from workers.device.server import AdbServer
from workers.errors import LabError, UsageError
from workers.process import hide_from_children
from workers.protocol import Renewal

_FAREWELL_S = 3
_PATIENCE_S = 20
_TELL_EVERY = 30

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        client, adb = (
            Client(settings.url, settings.token, _PATIENCE_S if settings.unattended else 2),
            AdbServer(settings.adb_port),
        )
        outbox = Outbox(settings.folder / "outbox", client, BlobStore(settings.blobs))
        self._upkeep = Upkeep(settings, adb, outbox)
        self._leases = Leases(settings.name, client, self._upkeep.describe)
        self._host = Host(settings, client, self._leases, outbox, adb, self._upkeep.watcher, self._upkeep.tools_changed)
        self._attempts: dict[int, threading.Thread] = {}
        self._signals = 0

    def run(self) -> None:
        """The first SIGTERM or Ctrl-C drains, and the second stops what is running."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._count_signal)
        hide_from_children()
        shutil.rmtree(self._settings.scratch, ignore_errors=True)
        self._settings.scratch.mkdir(parents=True)
        self._upkeep.start(lambda: {held.adb_serial for held in self._leases.held if held.adb_serial})
        if not self._join():
            return
        log.info("worker ready", extra={"worker": self._settings.name, "phones": len(self._upkeep.watcher.sightings)})
        repeat(self._leases.cancel_overdue, 0.25)
        threading.Thread(target=self._leases.beat_forever, args=(self._heard,), daemon=True).start()
        if broker_url := self._settings.broker_url:
            consuming = (broker_url, self._settings.name, lambda attempt: self._take(attempt, "broker"))
            threading.Thread(target=consume_forever, args=consuming, daemon=True).start()
        while not self._signals:
            time.sleep(0.05)
        self._drain()

    def _join(self) -> bool:
        """Reports from before a restart go first: a fresh worker's leases are ended at once."""
        tries = 0
        while not self._signals:
            try:
                self._host.outbox.deliver()
                self._require_apart(self._leases.beat(fresh=True))
                return True
            except Rejected as error:
                log.warning("%s", error)
            except Refused as refused:
                raise UsageError(f"the coordinator refuses this worker: {refused.detail}") from refused
            except Unavailable as error:
                if tries % _TELL_EVERY == 0:
                    log.warning("waiting for the coordinator: %s", error)
                tries += 1
                time.sleep(1)
        return False

    def _require_apart(self, renewal: Renewal) -> None:
        try:
            self._settings.require_apart_from(renewal.home_marker)
        except UsageError:
            self._leases.state = "stopped"
            self._say_farewell()
            raise

    def _count_signal(self, *_: object) -> None:
        self._signals += 1

    def _heard(self, renewal: Renewal) -> None:
        with suppress(OSError):
            if self._leases.state != "stopped":
                pulse_file(self._settings.folder).touch()
        for adb_serial, boot_id in renewal.duplicates.items():
            self._upkeep.watcher.note_duplicate(adb_serial, boot_id)
        for attempt in renewal.waiting:
            self._take(attempt, "heartbeat")

    def _take(self, attempt: int, source: str) -> None:
        def work() -> None:
            try:
                run_attempt(self._host, attempt, source)
            except Exception:  # its lease lapses, and the work is tried again
                log.exception("attempt abandoned", extra={"attempt": attempt})
            finally:
                del self._attempts[attempt]

        thread = threading.Thread(target=work, daemon=True)
        is_open = self._leases.state == "up" and not self._leases.is_refused
        if is_open and self._attempts.setdefault(attempt, thread) is thread:
            thread.start()

    def _drain(self) -> None:
        log.info("draining", extra={"attempts": len(self._attempts)})
        self._leases.state = "draining"
        patience_ends = time.monotonic() + self._settings.drain_s
        while self._attempts and self._signals < 2 and time.monotonic() < patience_ends:
            time.sleep(0.05)
        end = time.monotonic() + STOP_TIMEOUT_S - _FAREWELL_S
        while self._attempts and time.monotonic() < end:
            for held in self._leases.held:
                held.cancel.set()
            time.sleep(0.02)
        if not self._attempts:  # or its outbox is for the next start, while the leases last
            self._leases.state = "stopped"
            farewell = threading.Thread(target=self._say_farewell, daemon=True)
            farewell.start()
            farewell.join(_FAREWELL_S)
        pulse_file(self._settings.folder).unlink(missing_ok=True)
        log.info("worker stopped")

    def _say_farewell(self) -> None:
        with suppress(LabError):
            self._leases.beat()


def exit_at_once() -> NoReturn:
    """Python would wait for Celery's broker, and for a look at a phone that hangs. Neither holds anything of ours."""
    logging.shutdown()
    os._exit(0)
