"""Settles each launch's peak memory in one cell, in the same way for all sides."""

from workers.protocol import Cell
from workers.runtimes.metrics import MEMORY

# Below this a launch is mostly the shells that start it.
_WORTH_TELLING_MB = 16
_WORTH_TELLING_S = 0.5
_SAME_WITHIN = 1.05


class PeakMemory:
    """The peak memory of a cell's launches, from the kernel's record of the largest process and from samples.

    The record is exact and costs nothing, but leaves out swap and other processes. Samples disturb the program,
    so they are frequent only in warm-ups, and in a cell that has shown that the record falls short.
    """

    def __init__(self, cell: Cell) -> None:
        named = {
            *cell.expect.metric_bounds,
            *cell.expect.limit,
            *(name for case in cell.cases for name in case.metrics),
        }
        self._is_reported = MEMORY in named
        self.needs_samples = False

    def of(self, recorded_mb: float | None, sampled_mb: float | None, duration_s: float) -> float | None:
        """None until a launch of any side has been large or long enough for its memory to be of interest."""
        peak = max(recorded_mb or 0, sampled_mb or 0)
        self.needs_samples |= peak >= _WORTH_TELLING_MB and peak > _SAME_WITHIN * (recorded_mb or 0)
        self._is_reported |= peak >= _WORTH_TELLING_MB or duration_s >= _WORTH_TELLING_S
        return peak if peak and self._is_reported else None
