"""Determines each launch's peak memory, in the same way for all sides of a cell."""

from workers.protocol import Cell
from workers.runtimes.metrics import MEMORY

# Below this a launch is mostly the shells that start it.
_WORTH_TELLING_MB = 16
_WORTH_TELLING_S = 0.5
_SAME_WITHIN = 1.05


class PeakMemory:
    """Combines the kernel's record of the largest process with sampled readings into a launch's peak memory.

    The record is exact and costs nothing, but leaves out swap and other processes. Sampling disturbs the program, so it
    is frequent only in warm-ups, and in a cell where the record has proved too low.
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
        """Returns a launch's peak memory in MB.

        Unless the suite names the metric, it is None until a launch of any side is large or long enough to matter.
        """
        peak = max(recorded_mb or 0, sampled_mb or 0)
        self.needs_samples |= peak >= _WORTH_TELLING_MB and peak > _SAME_WITHIN * (recorded_mb or 0)
        self._is_reported |= peak >= _WORTH_TELLING_MB or duration_s >= _WORTH_TELLING_S
        return peak if peak and self._is_reported else None
