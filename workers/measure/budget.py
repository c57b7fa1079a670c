"""The time that a suite may spend on one phone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    """A countdown of the time left for a suite, which all of its cells share."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self.paused_s = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the countdown, for work that must not take time from any verdict."""
        started = time.monotonic()
        try:
            yield
        finally:
            self.paused_s += time.monotonic() - started

    @property
    def left_s(self) -> float:
        return max(0.0, self._end + self.paused_s - time.monotonic())
