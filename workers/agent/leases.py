"""The attempts that this host holds, and the heartbeat that keeps them and reports its phones."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from workers.agent.client import Client
from workers.build.tools import installed_tools
from workers.device.server import AdbServer
from workers.device.survey import survey
from workers.errors import LabError
from workers.protocol import Heartbeat, Lease, Renewal, Sighting

_SURVEY_INTERVAL_S = 5.0
# Work stops a little before the coordinator may give the phone to someone else.
_LEASE_MARGIN = 0.9

log = logging.getLogger(__name__)


@dataclass
class Held:
    attempt: int
    expires: float
    adb_serial: str | None
    owner: str
    progress: str = "starting"
    cancel: threading.Event = field(default_factory=threading.Event)

    def report(self, progress: str) -> None:
        self.progress = progress


class Leases:
    def __init__(self, name: str, client: Client, adb: AdbServer) -> None:
        self._name = name
        self._client = client
        self._adb = adb
        self._held: dict[int, Held] = {}
        self._phones: list[Sighting] | None = None
        self._tools: list[str] = []
        self._stopping = False

    def start(self) -> None:
        self._look_around()
        for loop in (self._beat_forever, self._survey_forever, self._expire_forever):
            threading.Thread(target=loop, daemon=True).start()

    def stop(self, seconds: float) -> None:
        """Cancel all work, and wait for it to clean up."""
        self._stopping = True
        end = time.monotonic() + seconds
        while self._held and time.monotonic() < end:
            for held in list(self._held.values()):
                held.cancel.set()
            time.sleep(0.02)

    @contextmanager
    def holding(self, attempt: int, owner: str, lease_s: float, adb_serial: str | None) -> Iterator[Held]:
        held = self._held[attempt] = Held(attempt, time.monotonic() + _LEASE_MARGIN * lease_s, adb_serial, owner)
        if self._stopping:
            held.cancel.set()
        try:
            yield held
        finally:
            del self._held[attempt]

    def _look_around(self) -> None:
        self._tools = installed_tools()
        in_use = {held.adb_serial for held in list(self._held.values())}
        busy = {seen.adb_serial: seen for seen in self._phones or [] if seen.adb_serial in in_use}
        try:
            self._phones = survey(self._adb, busy)
        except LabError as error:
            self._phones = [Sighting(adb_serial="adb", state="unresponsive", problem=str(error))]

    def _survey_forever(self) -> None:
        while not self._stopping:
            time.sleep(_SURVEY_INTERVAL_S)
            self._look_around()

    def _expire_forever(self) -> None:
        # Apart from the heartbeat, which can be stuck in a request when the lease runs out.
        while True:
            for held in list(self._held.values()):
                if time.monotonic() > held.expires:
                    held.cancel.set()
            time.sleep(0.5)

    def _beat_forever(self) -> None:
        interval_s, reported = 1.0, None
        while True:
            phones = self._phones
            try:
                interval_s = self._beat(None if phones is reported else phones)
                reported = phones
            except LabError as error:
                log.warning("heartbeat failed: %s", error)
            time.sleep(interval_s)

    def _beat(self, phones: list[Sighting] | None) -> float:
        sent, asked = time.monotonic(), list(self._held.values())
        leases = [Lease(attempt=held.attempt, owner=held.owner, progress=held.progress) for held in asked]
        beat = Heartbeat(leases=leases, phones=phones, tools=self._tools)
        renewal = Renewal.model_validate_json(
            self._client.call("POST", f"/workers/{self._name}/heartbeat", beat, repeatable=False)
        )
        for held in asked:
            if held.attempt in renewal.attempts:
                held.expires = sent + _LEASE_MARGIN * renewal.lease_s
            else:
                held.cancel.set()
        return renewal.interval_s
