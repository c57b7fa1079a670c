"""What each metric of a cell means: its direction, whether it is worth launches, and whether it can fail."""

from dataclasses import dataclass

from workers.expectations import Direction, Measure, fraction
from workers.protocol import Cell, Role
from workers.runtimes.metrics import DETERMINISTIC, RELATIVE, direction_of, only_informs


@dataclass(frozen=True)
class Policy:
    cell: Cell
    settings: Measure

    def direction(self, case: str, metric: str) -> Direction | None:
        """None for what is not compared."""
        declared = (plan.metrics.get(metric) for plan in self.cell.cases if plan.name == case)
        return next(declared, None) or direction_of(metric)

    def is_deterministic(self, metric: str) -> bool:
        return metric in DETERMINISTIC | RELATIVE or any(metric in plan.deterministic for plan in self.cell.cases)

    def is_worth_launches(self, metric: str) -> bool:
        return not only_informs(metric) or metric in self.cell.expect.limit

    def is_timed(self, metric: str) -> bool:
        """Whether it is a noisy figure that launches are repeated for."""
        return self.is_worth_launches(metric) and not self.is_deterministic(metric)

    def decides(self, metric: str, against: Role) -> bool:
        informs = only_informs(metric) or metric in (self.settings.informing or ()) or against == "reference"
        return metric in self.cell.expect.limit or not informs

    def tolerance(self, metric: str) -> float:
        return fraction(self.cell.expect.limit.get(metric, self.settings.tolerance))
