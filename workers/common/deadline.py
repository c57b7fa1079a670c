"""Timeouts and cancellation for every wait on a phone or a process."""

import threading
import time

from workers.common.errors import Cancelled, DeadlineExceeded

POLL_S = 0.1


class Deadline:
    """A time limit with an optional cancel event. `check` raises once time is up or the event is set."""

    def __init__(self, seconds: float, what: str, cancel: threading.Event | None = None) -> None:
        self._seconds = seconds
        self._what = what
        self._cancel = cancel
        self.restart()

    def restart(self) -> None:
        self._end = time.monotonic() + self._seconds

    def check(self) -> None:
        if self._cancel is not None and self._cancel.is_set():
            raise Cancelled
        if time.monotonic() >= self._end:
            raise DeadlineExceeded(f"{self._what} did not finish within {self._seconds:g} s")
