"""The worker's heartbeat, which renews the leases on its attempts and reports its phones."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from workers.client.http import Client, Refused
from workers.common.periodic import Periodic
from workers.protocol import DeviceStatus, Heartbeat, HeartbeatReply, Lease, WorkerState

# Work stops a little before the coordinator may give the phone to someone else.
LEASE_MARGIN = 0.9
_PHONES_AGAIN_S = 15.0
_RETRY_S = 1.0


@dataclass
class HeldAttempt:
    """An attempt that this worker has a lease on. Setting `cancel` stops the work."""

    attempt: int
    expires: float
    adb_serial: str | None
    owner: str
    progress: str = "starting"
    cancel: threading.Event = field(default_factory=threading.Event)
    ends: float | None = None  # when it expects to end
    must_yield: bool = False

    def report(self, progress: str) -> None:
        self.progress = progress

    def lease(self) -> Lease:
        left_s = None if self.ends is None else max(0, self.ends - time.monotonic())
        return Lease(attempt=self.attempt, owner=self.owner, progress=self.progress, left_s=left_s)


class Leases:
    """Tracks this worker's leases, renews them by heartbeat, and cancels the work of those that are lost.

    `describe` returns the host's part of a heartbeat, with all of its phones.
    """

    def __init__(self, name: str, client: Client, describe: Callable[[], Heartbeat]) -> None:
        self._name = name
        self._client = client
        self._describe = describe
        self._held: dict[int, HeldAttempt] = {}
        self._beating = threading.Lock()
        self._reported: list[object] | None = None
        self._reported_at = 0.0
        self.state: WorkerState = "up"
        # Set if the coordinator has another protocol version, or another host has taken this worker's name and queue.
        self.is_refused = False

    @property
    def held(self) -> list[HeldAttempt]:
        return list(self._held.values())

    @contextmanager
    def holding(self, attempt: int, owner: str, lease_s: float, adb_serial: str | None) -> Iterator[HeldAttempt]:
        held = self._held[attempt] = HeldAttempt(attempt, time.monotonic() + LEASE_MARGIN * lease_s, adb_serial, owner)
        try:
            yield held
        finally:
            del self._held[attempt]

    def cancel_overdue(self) -> None:
        """Cancels attempts whose lease has run out. It has its own thread, as a heartbeat can hang in a request."""
        for held in self.held:
            if time.monotonic() > held.expires:
                held.cancel.set()

    def start_heartbeat(self, heard: Callable[[HeartbeatReply], None]) -> None:
        """Renews the leases from now on. `heard` is given each of the coordinator's replies."""

        def renew() -> None:
            try:
                renewal = self.beat()
            except Refused:
                self.is_refused = True
                raise
            self.is_refused, loop.every_s = False, renewal.interval_s
            heard(renewal)

        loop = Periodic("the heartbeat", renew, _RETRY_S, retry_s=_RETRY_S)
        loop.start()
        Periodic("watching leases", self.cancel_overdue, 0.25).start()

    def beat(self, *, fresh: bool = False) -> HeartbeatReply:
        """Sends one heartbeat, extends the leases that the reply lists, and cancels the other attempts."""
        with self._beating:
            sent, asked, about = time.monotonic(), self.held, self._describe()
            outline = _outline(about.phones or [])
            is_news = outline != self._reported or sent - self._reported_at > _PHONES_AGAIN_S
            leases = [held.lease() for held in asked]
            news = {"leases": leases, "fresh": fresh, "state": self.state, "phones": about.phones if is_news else None}
            self._reported = None  # if this fails, the coordinator may have lost track of the phones
            answer = self._client.call(
                "POST", f"/workers/{self._name}/heartbeat", about.model_copy(update=news), patience_s=0
            )
            renewal = HeartbeatReply.model_validate_json(answer)
            self._reported = None if renewal.wants_phones else outline
            self._reported_at = sent if is_news else self._reported_at
        for held in asked:
            if held.attempt in renewal.attempts:
                held.expires = sent + LEASE_MARGIN * renewal.lease_s
                held.must_yield = held.attempt in renewal.yielding
            else:
                held.cancel.set()
        return renewal


def _outline(phones: list[DeviceStatus]) -> list[object]:
    """The phone fields whose changes are reported at once. Sensor readings change all the time, and can wait."""
    return [(seen.adb_serial, seen.state, seen.boot_id, seen.holds, seen.facts) for seen in phones]
