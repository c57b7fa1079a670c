"""One metric's pairs, and the sequential test that decides when they are enough.

Screening looks at a few fixed counts of pairs, each with a share of its alpha, so stopping early is
valid. A suspected change is then tested the same way on fresh pairs only.
"""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from workers.measure import ranks
from workers.protocol import Verdict

FIRST_LOOK = 8
_LOOK_EVERY = 4
_SCREEN_ALPHA = 0.05
_FAMILY_ALPHA = 0.05
_LOOSEST_CONFIRM_ALPHA = 0.1
_RULE_OUT_ALPHA = 0.02
_PAST_TOLERANCE_ALPHA = 0.05
# Confirming is rare, so it can afford more pairs than screening.
CONFIRM_FACTOR = 2


@dataclass(frozen=True)
class Comparison:
    """`change` is head / base - 1 and `interval` its 95% interval; None where they cannot be known."""

    verdict: Verdict
    change: float | None
    interval: tuple[float, float] | None
    pairs: int


def _looks(counts: list[int]) -> dict[int, float]:
    """Pair counts with their shares of alpha. The last look gets a double share."""
    weights = {count: 2 if count == counts[-1] else 1 for count in counts}
    return {count: weight / sum(weights.values()) for count, weight in weights.items()}


@dataclass
class Trial:
    higher_is_better: bool
    tolerance: float
    max_pairs: int
    family_size: int = 1
    deterministic: bool = False
    pairs: list[tuple[float, float]] = field(default_factory=list)
    verdict: Verdict | None = None
    suspect: Verdict | None = None
    _stage_start: int = 0

    def __post_init__(self) -> None:
        self._screening = _looks([*range(FIRST_LOOK, self.max_pairs, _LOOK_EVERY), self.max_pairs])
        most = CONFIRM_FACTOR * self.max_pairs
        self._confirming = _looks([*range(FIRST_LOOK, most, 2 * _LOOK_EVERY), most])
        # Screening passes at most family_size * alpha false suspects, which share the run's alpha.
        self._confirm_alpha = min(_LOOSEST_CONFIRM_ALPHA, _FAMILY_ALPHA / (self.family_size * _SCREEN_ALPHA))

    @property
    def _schedule(self) -> dict[int, float]:
        return self._confirming if self.suspect else self._screening

    def _is_ratio(self) -> bool:
        return all(base > 0 and head > 0 for base, head in self.pairs)

    def _scale(self) -> float:
        return statistics.median(abs(base) for base, _ in self.pairs)

    def _differences(self) -> list[float]:
        """Log ratios. A metric that reaches zero has none, so its differences are scaled by its size."""
        if self._is_ratio():
            return [math.log(head) - math.log(base) for base, head in self.pairs]
        scale = self._scale() or max(abs(value) for pair in self.pairs for value in pair) or 1.0
        return [(head - base) / scale for base, head in self.pairs]

    def _losses(self) -> list[float]:
        return [-value if self.higher_is_better else value for value in self._differences()]

    def _loss(self, fraction: float) -> float:
        """A change of `fraction` for the worse, on the scale of losses."""
        return -math.log1p(-fraction) if self.higher_is_better else math.log1p(fraction)

    def _past_tolerance(self, estimate: float) -> Verdict | None:
        if estimate > self._loss(self.tolerance):
            return "worse"
        return "better" if estimate < self._loss(-self.tolerance) else None

    def add(self, base: float, head: float) -> None:
        self.pairs.append((base, head))
        count = len(self.pairs) - self._stage_start
        if self.deterministic:
            self.verdict = self._past_tolerance(ranks.estimate(self._losses())) or "same"
        elif self.verdict is None and count in self._schedule:
            self._look(self._schedule[count], last=count == max(self._schedule))

    def close(self) -> None:
        """Time is up: one last look, with the alpha of the looks that will not happen."""
        count = len(self.pairs) - self._stage_start
        if self.verdict is None and count:
            self._look(sum(share for look, share in self._schedule.items() if look > count), last=True)

    def _look(self, share: float, last: bool) -> None:
        losses = self._losses()
        estimate = ranks.estimate(losses)
        leaning = self._past_tolerance(estimate)
        beyond = ranks.p_below if leaning == "better" else ranks.p_above
        alpha = share * (self._confirm_alpha if self.suspect else _SCREEN_ALPHA)
        significant = leaning is not None and beyond(losses[self._stage_start :], 0) <= alpha
        harmless = ranks.p_below(losses, self._loss(2 * self.tolerance)) <= _RULE_OUT_ALPHA
        # A real change just inside the tolerance is estimated past it nearly half the time. So a slowdown
        # is reported early only if it is clearly past, and never if it is both unclear and harmless.
        clear = leaning == "better" or ranks.p_above(losses, self._loss(self.tolerance)) <= _PAST_TOLERANCE_ALPHA
        if significant and not self.suspect:
            self.suspect, self._stage_start = leaning, len(self.pairs)
        elif significant and leaning == self.suspect and (clear or (last and not harmless)):
            self.verdict = leaning
        elif harmless and (last or not self._promising(estimate)):
            self.verdict = "same"
        elif last:
            self.verdict = "inconclusive"

    def _promising(self, estimate: float) -> bool:
        """Whether a change past the tolerance is still worth more pairs, though no harm is possible."""
        if self.suspect:
            return self._past_tolerance(estimate) == self.suspect
        return estimate < self._loss(-2 * self.tolerance)

    def result(self) -> Comparison:
        verdict = self.verdict or "inconclusive"
        if not self.pairs or not self._scale():
            return Comparison(verdict, None, None, len(self.pairs))
        differences = self._differences()
        to_change: Callable[[float], float] = _ratio_change if self._is_ratio() else float
        limits = (min(differences), max(differences)) if self.deterministic else ranks.interval(differences)
        interval = (to_change(limits[0]), to_change(limits[1])) if limits else None
        return Comparison(verdict, to_change(ranks.estimate(differences)), interval, len(self.pairs))


def _ratio_change(log_ratio: float) -> float:
    return math.expm1(min(log_ratio, 700))  # a larger exponent overflows
