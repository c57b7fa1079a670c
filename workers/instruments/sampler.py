"""Takes readings of a running launch on a thread, so that its output is never held up."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from workers.common.errors import PhonerackError

T = TypeVar("T")
# Samples are a tenth of the launch's age apart, within these bounds.
_SOONEST_S, _LATEST_S = 0.1, 1.0


class Sampler(Generic[T]):
    """Calls `read` when it is polled and a reading is due. `read` must have a deadline of its own."""

    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._started = time.monotonic()
        self._due = self._started + _SOONEST_S
        self._thread: threading.Thread | None = None
        self._readings: list[T] = []

    def poll(self) -> None:
        if not (self._thread and self._thread.is_alive()) and time.monotonic() >= self._due:
            self._thread = threading.Thread(target=self._take, daemon=True)
            self._thread.start()

    def _take(self) -> None:
        with suppress(PhonerackError):  # the launch's own stream decides whether the phone is gone
            self._readings.append(self._read())
        now = time.monotonic()
        self._due = now + min(max((now - self._started) / 10, _SOONEST_S), _LATEST_S)

    def finish(self) -> list[T]:
        if self._thread:
            self._thread.join()
        return self._readings
