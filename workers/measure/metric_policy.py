"""The rules for judging each metric of a cell."""

import sys
from dataclasses import dataclass
from functools import cached_property

from workers.instruments.registry import metrics_of
from workers.logs.records import COUNTER
from workers.measure.stats.rules import DEFAULT_BOUND, StoppingRule
from workers.protocol import Cell, Role
from workers.protocol.expectations import Direction, Measure, fraction, holds
from workers.runtimes.metrics import (
    DEFAULT_LIMITS,
    DETERMINISTIC,
    ENERGY_METRICS,
    MEMORY,
    RELATIVE,
    direction_of,
    group_of,
)

_MOST_TO_EXPLAIN = 60


@dataclass(frozen=True)
class MetricPolicy:
    """Gives each metric's direction and tolerance, and whether it needs repeated launches or can fail a case."""

    cell: Cell
    settings: Measure

    def direction(self, case: str, metric: str) -> Direction | None:
        """Whether higher or lower is better, or None for a metric that is not compared."""
        declared = (plan.metrics.get(metric) for plan in self.cell.cases if plan.name == case)
        own = next(declared, None) or self.groups.get(self.group(metric) or "")
        return own or direction_of(metric) or self._of_plugins.get(metric)

    @cached_property
    def groups(self) -> dict[str, Direction]:
        return {name: better for plan in self.cell.cases for name, better in plan.groups.items()}

    def group(self, metric: str) -> str | None:
        """The group of a metric that the program's output named."""
        return group_of(metric, self.groups) if self.groups else None

    def limit(self, metric: str) -> str | None:
        limits = self.cell.expect.limit
        return limits.get(metric) or limits.get(self.group(metric) or "")

    def _is_informing(self, metric: str) -> bool:
        return not {metric, self.group(metric)}.isdisjoint(self.settings.informing or ())

    def only_explains(self, metric: str) -> bool:
        """Whether it is one of a group that cannot fail the case. A group decides if it has a limit or stands alone."""
        if not self.group(metric) or self.limit(metric):
            return False
        return self._is_informing(metric) or any(plan.metrics for plan in self.cell.cases)

    def is_sampled(self, metric: str, launch: int) -> bool:
        """Whether a round's launch gives a sample. Hundreds of names in hundreds of launches would explain no more."""
        return launch <= _MOST_TO_EXPLAIN or not self.only_explains(metric)

    @cached_property
    def _of_plugins(self) -> dict[str, Direction]:
        of_the_runtime = {name: better for plan in self.cell.cases for name, better in plan.informing.items()}
        return metrics_of(self.settings.instruments) | of_the_runtime

    def _is_an_instruments(self, metric: str) -> bool:
        """Whether the metric is a counter, an energy figure or a plugin's, all of which only inform by default."""
        return metric.startswith(COUNTER) or metric in ENERGY_METRICS or metric in self._of_plugins

    def is_deterministic(self, metric: str) -> bool:
        name = self.group(metric) or metric
        return name in DETERMINISTIC | RELATIVE or any(name in plan.deterministic for plan in self.cell.cases)

    @property
    def is_exact(self) -> bool:
        """Whether every metric that the cell declares is deterministic, so that one launch of each side is enough."""
        declared = [metric for plan in self.cell.cases for metric in plan.metrics | plan.groups]
        return bool(declared) and all(map(self.is_deterministic, declared))

    @property
    def warmup(self) -> int:
        return 0 if self.is_exact else self.settings.warmup

    @property
    def has_bounds(self) -> bool:
        """Whether `expect` bounds the temperature, or a figure that depends on it."""
        heat_matters = (not self.is_deterministic(name) and name != MEMORY for name in self.cell.expect.metric_bounds)
        return bool(self.cell.expect.temperature_c) or any(heat_matters)

    def _was_asked_for(self, metric: str) -> bool:
        return metric in self.cell.expect.limit or any(metric in plan.metrics for plan in self.cell.cases)

    def is_incidental(self, metric: str) -> bool:
        """Whether the metric is a load time, memory figure or instrument's figure that the suite did not ask for."""
        if self.group(metric):
            return self.only_explains(metric)
        is_extra = metric in DEFAULT_LIMITS or self._is_an_instruments(metric)
        return is_extra and not self.is_deterministic(metric) and not self._was_asked_for(metric)

    def is_optional(self, metric: str) -> bool:
        """Whether a side may lack the metric. Phonerack reads memory itself, but not for a brief, small program."""
        return metric == MEMORY and self.is_incidental(metric)

    def first_look_may_do(self, metric: str) -> bool:
        """Whether figures within the metric's limit need no proof: it hardly varies, or no other launch is needed."""
        is_standard = not (self._is_an_instruments(metric) or self.group(metric))
        return self.is_incidental(metric) and is_standard and (metric == MEMORY or self.is_exact)

    def is_timed(self, metric: str) -> bool:
        """Whether the metric is a noisy figure that launches are repeated for."""
        return not self.is_incidental(metric) and not self.is_deterministic(metric)

    def decides(self, metric: str, against: Role) -> bool:
        """Whether a change in the metric against that side can fail the case."""
        if self.limit(metric):
            return True
        informs = self.only_explains(metric) or (self._is_an_instruments(metric) and self.is_incidental(metric))
        return not (informs or self._is_informing(metric) or against == "reference")

    def has_default_limit(self, metric: str) -> bool:
        """Whether a built-in limit applies. A timed metric that the suite declares uses the suite's tolerance."""
        return metric in DEFAULT_LIMITS and metric not in self.cell.expect.limit and not self.is_timed(metric)

    def tolerance(self, metric: str) -> float:
        if limit := self.limit(metric):
            return fraction(limit)
        own = fraction(self.settings.tolerance)
        if self.has_default_limit(metric):
            # A tolerance that was widened for noise must not loosen a deterministic metric's limit.
            return max(DEFAULT_LIMITS[metric][0], 0 if self.is_deterministic(metric) else own)
        return min(own, fraction(self.settings.max_slowdown or self.settings.tolerance))

    def bound(self, metric: str) -> float:
        """The change for the worse that a pass must rule out."""
        tolerance = self.tolerance(metric)
        if self.limit(metric):
            return tolerance
        if self.has_default_limit(metric):
            return 2 * tolerance
        return fraction(self.settings.max_slowdown) if self.settings.max_slowdown else max(DEFAULT_BOUND, tolerance)

    def zero_is_real(self, metric: str) -> bool:
        """Whether the suite expects exactly zero, as it may of a count of errors."""
        bound = self.cell.expect.metric_bounds.get(metric)
        return bound is not None and holds(bound, 0) and not holds(bound, sys.float_info.min)

    def rule(self, case: str, metric: str) -> StoppingRule:
        higher = self.direction(case, metric) == "higher"
        return StoppingRule(
            higher,
            self.tolerance(metric),
            self.bound(metric),
            slack=DEFAULT_LIMITS[metric][1] if self.has_default_limit(metric) and not higher else 0,
            deterministic=self.is_deterministic(metric),
            zero_is_real=self.zero_is_real(metric),
        )
