"""Follows the cells of a job that have nothing to be compared with, so that clear losers can stop early."""

from collections.abc import Mapping

from workers.measure.metric_policy import MetricPolicy
from workers.protocol import JobOrder
from workers.protocol.expectations import fraction

_FEWEST_SAMPLES, _FEWEST_FOR_A_TREND = 3, 5


class Sweep:
    """The samples of each timed metric, by cell."""

    def __init__(self, order: JobOrder) -> None:
        self._tolerance = fraction(order.measure.tolerance)
        self._fewest = _FEWEST_FOR_A_TREND if order.feeds_trends else _FEWEST_SAMPLES
        # By case, metric and whether higher is better.
        self._timelines: dict[tuple[str, str, bool], dict[int, list[tuple[int, float]]]] = {}
        self._lost: set[int] = set()

    def add(self, policy: MetricPolicy, launch: int, rows: Mapping[str, Mapping[str, float]]) -> None:
        cell = policy.cell.index
        for case, row in rows.items():
            for metric, value in row.items():
                if (better := policy.direction(case, metric)) and policy.is_timed(metric):
                    cells = self._timelines.setdefault((case, metric, better == "higher"), {})
                    cells.setdefault(cell, []).append((launch, value))
        own = [(key[2], cells) for key, cells in self._timelines.items() if cell in cells]
        if own and all(len(cells) > 1 and len(cells[cell]) >= self._fewest for _, cells in own):
            from workers.measure.stats.ranking import beats, by_median  # numpy takes a tenth of a second to import

            rivals = ((cells[by_median(cells, higher)[0]], cells[cell], higher) for higher, cells in own)
            if all(best is not ours and beats(best, ours, higher, self._tolerance) for best, ours, higher in rivals):
                self._lost.add(cell)

    def has_lost(self, cell: int) -> bool:
        """Whether another cell has clearly beaten this one in every metric."""
        return cell in self._lost

    def forget(self, cell: int) -> None:
        self._lost.discard(cell)
        for cells in self._timelines.values():
            cells.pop(cell, None)
