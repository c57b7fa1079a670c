"""The time that a suite may spend on one phone."""

import time


class Budget:
    """A suite's time on one phone. What a comparison does not use passes to those after it."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def left_s(self) -> float:
        return max(0.0, self._end - time.monotonic())
