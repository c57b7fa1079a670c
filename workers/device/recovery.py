"""Checks a phone after a fault, and tries increasingly strong remedies to recover it."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from workers.common.deadline import Deadline
from workers.common.errors import DeadlineExceeded, LabError
from workers.common.process import Child, fixed_environment, variables_in
from workers.common.secret_masking import SecretMasker
from workers.common.text import decode, last_lines
from workers.device.adb_device import AdbDevice, StorageFull
from workers.device.adb_server import AdbServer, is_address
from workers.device.discovery import read_status
from workers.device.flashing import clear_if_full
from workers.device.launching import stop_leftovers
from workers.device.lock import PhoneBusy, locked
from workers.device.watcher import Watcher
from workers.protocol import RepairOrder

_COMMAND_S = 300
_LOOK_EVERY_S = 0.5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Remedies:
    """The recovery steps that a host may use. After each step, the phone has `boot_s` seconds to come back."""

    reboot: bool = False
    command: str | None = None
    boot_s: float = 120


@dataclass(frozen=True)
class _Trouble:
    state: str
    problem: str


def _tidy(phone: AdbDevice) -> None:
    try:
        with locked(phone):
            stop_leftovers(phone)
            clear_if_full(phone)
    except StorageFull:  # perhaps too full even for the lock, which nobody holds then
        clear_if_full(phone)
        with locked(phone):
            stop_leftovers(phone)


class Recovery:
    """One attempt to repair a phone: a health check, then a reconnect, a reboot and the recovery command."""

    def __init__(
        self,
        server: AdbServer,
        watcher: Watcher,
        order: RepairOrder,
        remedies: Remedies,
        cancel: threading.Event,
        progress: Callable[[str], None],
    ) -> None:
        self._watcher = watcher
        self._order = order
        self._remedies = remedies
        self._progress = progress
        self._phone = AdbDevice(server, order.adb_serial, cancel)
        self.rebooted = False

    def run(self) -> str:
        """Tries remedies until the phone is healthy, and says which one worked. Raises LabError if none did."""
        self._progress("checking its health")
        trouble, tried = self._check(), []
        for remedy in (self._reconnect, self._reboot, self._run_command):
            if trouble and (done := remedy(trouble)):
                tried.append(done)
                self._progress(f"waiting for it after {done}")
                trouble = self._await()
        if trouble:
            raise LabError(trouble.problem + (f" (tried {', '.join(tried)})" if tried else ""))
        return f"it came back after {tried[-1]}" if tried else "it passed its health check"

    def _check(self) -> _Trouble | None:
        order, phone = self._order, self._phone
        watched = self._watcher.find(order.phone_id, order.adb_serial)
        phone.adb_serial = watched.adb_serial if watched else order.adb_serial
        try:
            state = phone.server.devices().get(phone.adb_serial)
            seen = read_status(phone.server, phone.adb_serial, state) if state else None
            if not (seen and seen.facts):
                seen = watched if watched and watched.state == "boot-looping" else seen
                return _Trouble(seen.state, str(seen.problem)) if seen else _Trouble("absent", "it is not attached")
            if seen.facts.id != order.phone_id:
                return _Trouble("replaced", f"another phone is at {phone.adb_serial}")
            self.rebooted = bool(order.boot_id and seen.boot_id and order.boot_id != seen.boot_id)
            with suppress(PhoneBusy):  # a phone that another run is using counts as healthy
                _tidy(phone)
        except LabError as error:
            return _Trouble("full" if isinstance(error, StorageFull) else "unresponsive", str(error))
        return None

    def _await(self) -> _Trouble | None:
        """Polls the phone until it is healthy or `boot_s` has passed. Returns the remaining problem, if any."""
        end = time.monotonic() + self._remedies.boot_s
        while (trouble := self._check()) and time.monotonic() < end:
            self._phone.pause(_LOOK_EVERY_S)
            if trouble.state == "absent" and is_address(self._phone.adb_serial):
                self._phone.server.connect(self._phone.adb_serial)
        return trouble

    def _reconnect(self, trouble: _Trouble) -> str | None:
        if trouble.state in ("full", "replaced"):
            return None
        self._phone.server.reconnect(self._phone.adb_serial)
        return "reconnecting"

    def _reboot(self, trouble: _Trouble) -> str | None:
        if not self._remedies.reboot or trouble.state in ("full", "replaced", "absent"):
            return None
        try:
            self._phone.reboot()
        except LabError as error:
            log.info("%s could not be rebooted: %s", self._order.alias, error)
            return None
        return "a reboot"

    def _run_command(self, trouble: _Trouble) -> str | None:
        if not self._remedies.command or trouble.state == "replaced":
            return None
        self._progress("running the recovery command")
        named = fixed_environment(*variables_in(self._remedies.command))
        env = named | {
            "PHONE_ALIAS": self._order.alias,
            "PHONE_SERIAL": self._order.serial or "",
            "PHONE_STATE": trouble.state,
            "ANDROID_SERIAL": self._phone.adb_serial,
            **self._phone.server.environment,
        }
        with (
            tempfile.TemporaryFile() as said,
            Child(["sh", "-c", self._remedies.command], stdout=said, env=env) as child,
        ):
            try:
                status = child.wait(Deadline(_COMMAND_S, "the recovery command", self._phone.cancel))
            except DeadlineExceeded:
                return "the recovery command, which timed out"
            said.seek(max(0, said.seek(0, 2) - 100_000))
            text = SecretMasker(named.items()).text(decode(said.read()))
            log.info("the recovery command exited with %d: %s", status, last_lines(text, 10))
        return f"the recovery command, which exited with {status}" if status else "the recovery command"
