"""Runs the worker of one host, until it is told to stop."""

import logging
import os
import shutil
import signal
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NoReturn

from workers.agent.attempts import Host, run_attempt
from workers.agent.celery_task import CeleryWorker
from workers.agent.heartbeat import Leases
from workers.agent.maintenance import HostMaintenance
from workers.agent.outbox import ReportOutbox, ReportRejected
from workers.agent.settings import STOP_TIMEOUT_S, WorkerSettings, pulse_file
from workers.client.http import Client, Refused, Unavailable
from workers.common.blobs import BlobStore
from workers.common.deadline import POLL_S, Deadline
from workers.common.errors import LabError, UsageError
from workers.common.process import hide_from_children
from workers.common.text import plural
from workers.device.adb_server import AdbServer
from workers.protocol import HeartbeatReply

_FAREWELL_S = 3
_PATIENCE_S = 20
_PHONES_S = 120
_TELL_EVERY = 30

log = logging.getLogger(__name__)


class WorkerAgent:
    """A worker process: registers with the coordinator, runs attempts, and drains when it is signalled."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        client, adb = (
            Client(settings.url, settings.token, _PATIENCE_S if settings.unattended else 2),
            AdbServer(settings.adb_port),
        )
        outbox = ReportOutbox(settings.folder / "outbox", client, BlobStore(settings.blobs))
        self._maintenance = HostMaintenance(settings, adb, outbox)
        self._leases = Leases(settings.name, client, self._maintenance.describe)
        self._host = Host(
            settings, client, self._leases, outbox, adb, self._maintenance.watcher, self._maintenance.tools_changed
        )
        self._celery = CeleryWorker(settings.name, settings.broker_url, self._run_attempt, settings.unattended)
        self._attempts: dict[int, object] = {}  # each with a token of the task that runs it
        self._signals = 0
        self._signalled: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it is safe in a signal handler

    def run(self) -> None:
        """Works until SIGTERM or Ctrl-C. The first drains the worker, and the second stops what is running."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._count_signal)
        hide_from_children()
        shutil.rmtree(self._settings.scratch, ignore_errors=True)
        self._settings.scratch.mkdir(parents=True)
        self._celery.load()
        self._await_phones()
        self._maintenance.start(lambda: {held.adb_serial for held in self._leases.held if held.adb_serial})
        if not self._join():
            return
        log.info(
            "worker ready", extra={"worker": self._settings.name, "phones": len(self._maintenance.watcher.statuses)}
        )
        self._leases.start_heartbeat(self._heard)
        self._celery.start()
        while not self._signals:
            with suppress(Empty):  # a signal that another thread received is handled only when this one wakes
                self._signalled.get(timeout=POLL_S)
        self._drain()

    def _await_phones(self) -> None:
        """Waits for virtual phones that are starting, because a run is planned for those of the first heartbeat."""
        count, deadline = self._settings.awaited_phones, Deadline(_PHONES_S, "starting the virtual phones")
        while count and not self._signals and not self._host.adb.has_online(count):
            deadline.check()
            time.sleep(0.02)

    def _join(self) -> bool:
        """Registers with the coordinator, retrying until it answers. Returns False if a signal came first.

        Reports from before a restart are sent first, because registering ends the worker's old leases.
        """
        tries = 0
        while not self._signals:
            try:
                self._host.outbox.deliver()
                self._require_apart(self._leases.beat(fresh=True))
                return True
            except ReportRejected as error:
                log.warning("%s", error)
            except Refused as refused:
                raise UsageError(f"the coordinator refuses this worker: {refused.detail}") from refused
            except Unavailable as error:
                if tries % _TELL_EVERY == 0:
                    log.warning("waiting for the coordinator: %s", error)
                tries += 1
                time.sleep(1)
        return False

    def _require_apart(self, renewal: HeartbeatReply) -> None:
        try:
            self._settings.require_apart_from(renewal.home_marker)
        except UsageError:
            self._leases.state = "stopped"
            self._send_last_heartbeat()
            raise

    def _count_signal(self, *_: object) -> None:
        self._signals += 1
        self._signalled.put(None)

    def _heard(self, renewal: HeartbeatReply) -> None:
        with suppress(OSError):
            if self._leases.state != "stopped":
                pulse_file(self._settings.folder).touch()
        for adb_serial, boot_id in renewal.duplicates.items():
            self._maintenance.watcher.note_duplicate(adb_serial, boot_id)
        for attempt in renewal.waiting:
            self._celery.run_undelivered(attempt)

    def _run_attempt(self, attempt: int, via: str) -> str:
        """The body of the Celery task. If it raises, the lease lapses and the work is tried again."""
        token = object()
        if self._leases.state != "up" or self._leases.is_refused:
            return "not claimed: the worker takes no work now"
        if self._attempts.setdefault(attempt, token) is not token:
            return "not claimed: another task is running it"
        try:
            return run_attempt(self._host, attempt, via)
        finally:
            del self._attempts[attempt]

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
        if not self._attempts:  # otherwise keep the leases, so that the next start can deliver the outbox
            self._leases.state = "stopped"
            farewell = threading.Thread(target=self._send_last_heartbeat, daemon=True)
            farewell.start()
            farewell.join(_FAREWELL_S)
        pulse_file(self._settings.folder).unlink(missing_ok=True)
        if self.unsent:
            log.error("%s not sent; start this worker again before you upgrade it", plural(self.unsent, "report"))
        log.info("worker stopped")

    @property
    def unsent(self) -> int:
        """How many reports the coordinator does not have yet."""
        return len(self._host.outbox)

    def _send_last_heartbeat(self) -> None:
        with suppress(LabError):
            self._leases.beat()


def exit_at_once(status: int = 0) -> NoReturn:
    """Exits without waiting for other threads.

    Python would wait for Celery's broker connection, and for a poll of a hung phone. Neither has state to save.
    """
    logging.shutdown()
    os._exit(status)
