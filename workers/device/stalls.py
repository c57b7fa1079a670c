"""Measures how long the lab stood still: a frozen worker, adb server or link. That time is never the code's."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from workers.common.errors import Cancelled, DeadlineExceeded, HostError, LabError, PhonerackError
from workers.device.adb_device import AdbDevice, LockLost
from workers.device.adb_server import AdbLost, AdbServer

_PING_EVERY_S = 0.5
_STALL_S = 1.0
# No deadline of our own commands is shorter.
_LONG_STALL_S = 5.0


class Stalled(HostError):
    """The lab held something up, so its lateness says nothing of the phone or the code."""


class StallMeter:
    """Adds up the gaps between round trips that a thread makes twice a second."""

    def __init__(self) -> None:
        self._heard, self._total_s = time.monotonic(), 0.0
        self._lock = threading.Lock()
        self.over = threading.Event()

    def _gap_s(self) -> float:
        gap_s = time.monotonic() - self._heard
        return gap_s if gap_s > _STALL_S else 0

    @property
    def stalled_s(self) -> float:
        """Includes a stall that has not ended."""
        with self._lock:
            return self._total_s + self._gap_s()

    def follow(self, ping: Callable[[], object]) -> None:
        while True:
            ping()
            with self._lock:
                self._total_s, self._heard = self._total_s + self._gap_s(), time.monotonic()
            if self.over.wait(_PING_EVERY_S):
                return

    def check(self) -> None:
        if self.over.is_set():
            raise Cancelled


@contextmanager
def _metered(follow: Callable[[StallMeter], None]) -> Iterator[StallMeter]:
    meter = StallMeter()

    def keep_following() -> None:
        while not meter.over.wait(_PING_EVERY_S):
            with suppress(PhonerackError):  # the gap goes on until a ping is answered
                follow(meter)

    threading.Thread(target=keep_following, daemon=True).start()
    try:
        yield meter
    finally:
        meter.over.set()


@contextmanager
def stalls_to(phone: AdbDevice) -> Iterator[StallMeter]:
    """Meters the whole way from this process to the phone."""

    def follow(meter: StallMeter) -> None:
        with phone.pinging(meter.check) as ping:
            meter.follow(ping)

    with _metered(follow) as meter:
        yield meter


@contextmanager
def blaming_the_host(server: AdbServer) -> Iterator[None]:
    """Turns what looks like a phone's fault into NotThePhone, if this process or its adb server was the cause."""
    with (
        server.watched() as has_ended,
        _metered(lambda meter: meter.follow(lambda: server.ask("host:version"))) as meter,
    ):
        try:
            yield
        except HostError:
            raise
        except LabError as error:
            if has_ended():
                raise AdbLost(f"the adb server on {server} stopped") from error
            is_lateness = isinstance(error, DeadlineExceeded | LockLost) or isinstance(
                error.__cause__, TimeoutError | BlockingIOError
            )
            if is_lateness and (stalled_s := meter.stalled_s) >= _LONG_STALL_S:
                raise Stalled(f"the worker or its adb server stood still for {stalled_s:.0f} s: {error}") from error
            raise
