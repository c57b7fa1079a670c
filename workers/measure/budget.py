"""The time that a suite may spend on one phone."""

import time


class Budget:
    """A countdown of the time left for a suite, which all of its cells share."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def left_s(self) -> float:
        return max(0.0, self._end - time.monotonic())
