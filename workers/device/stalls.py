"""Measures infrastructure stalls: time during which the worker, the adb server or the link was frozen.

That time is never counted against the code under test.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from workers.common.errors import Cancelled, DeadlineExceeded, HostError, LabError, PhonerackError
from workers.device.adb_device import AdbDevice, LockLost
from workers.device.adb_server import AdbLost, AdbServer

_PING_EVERY_S = 0.5
_STALL_S = 1.0
# Phonerack's own commands have no deadline shorter than this, so a shorter stall cannot explain a timeout.
_LONG_STALL_S = 5.0


class Stalled(HostError):
    """An infrastructure stall caused a delay, so neither the phone nor the code is at fault."""


class StallMeter:
    """Adds up stalled time, from the long gaps between pings that a thread sends twice a second."""

    def __init__(self) -> None:
        self._heard, self._total_s = time.monotonic(), 0.0
        self._lock = threading.Lock()
        self.over = threading.Event()

    def _gap_s(self) -> float:
        gap_s = time.monotonic() - self._heard
        return gap_s if gap_s > _STALL_S else 0

    @property
    def stalled_s(self) -> float:
        """The total stalled time in seconds, including a stall in progress."""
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
    """Measures stalls on the whole path from this process to the phone."""

    def follow(meter: StallMeter) -> None:
        with phone.pinging(meter.check) as ping:
            meter.follow(ping)

    with _metered(follow) as meter:
        yield meter


@contextmanager
def blaming_the_host(server: AdbServer) -> Iterator[None]:
    """Turns an apparent phone fault into AdbLost or Stalled if this process or its adb server caused it."""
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
