"""Compares two sides in randomly ordered pairs, and stops when the answer is known."""

import math
import random
import statistics
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from workers.expectations import Direction
from workers.measure import ranks
from workers.protocol import Side, Verdict
from workers.runtimes.metrics import DIRECTIONS, INFORMING

_FIRST_LOOK, _LOOK_EVERY = 8, 4
_SCREEN_ALPHA = 0.05
_CONFIRM_ALPHA = 0.05
_RULE_OUT_ALPHA = 0.02


@dataclass(frozen=True)
class Comparison:
    """`change` is head / base - 1 and `interval` its 95% interval; None where they cannot be known."""

    verdict: Verdict
    change: float | None
    interval: tuple[float, float] | None
    pairs: int


def _looks(max_pairs: int) -> dict[int, float]:
    """The pair counts at which to test, with shares of alpha that sum to 1, so stopping early is valid."""
    early = range(_FIRST_LOOK, max_pairs, _LOOK_EVERY)
    return {pairs: 1 / (len(early) + 2) for pairs in early} | {max_pairs: 2 / (len(early) + 2) if early else 1}


@dataclass
class _Trial:
    """One metric's pairs. A suspected change is tested again, on fresh pairs only."""

    higher_is_better: bool
    tolerance: float
    looks: dict[int, float]
    confirm_alpha: float
    pairs: list[tuple[float, float]] = field(default_factory=list)
    verdict: Verdict | None = None
    suspect: Verdict | None = None
    stage_start: int = 0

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

    def _loss(self, fraction: float) -> float:
        """A change of `fraction` for the worse, on the scale of losses."""
        return -math.log1p(-fraction) if self.higher_is_better else math.log1p(fraction)

    def add(self, base: float, head: float) -> None:
        self.pairs.append((base, head))
        count = len(self.pairs) - self.stage_start
        if self.verdict is None and count in self.looks:
            self._look(self.looks[count], last=count == max(self.looks))

    def _look(self, share: float, last: bool) -> None:
        losses = [-value if self.higher_is_better else value for value in self._differences()]
        fresh, estimate = losses[self.stage_start :], ranks.estimate(losses)
        alpha = share * (self.confirm_alpha if self.suspect else _SCREEN_ALPHA)
        found: Verdict | None = None
        if estimate > self._loss(self.tolerance) and ranks.p_above(fresh, 0) <= alpha:
            found = "worse"
        elif estimate < self._loss(-self.tolerance) and ranks.p_below(fresh, 0) <= alpha:
            found = "better"
        harmless = ranks.p_below(losses, self._loss(2 * self.tolerance)) <= _RULE_OUT_ALPHA
        if found and not self.suspect:
            self.suspect, self.stage_start = found, len(self.pairs)
        elif found and found == self.suspect:
            self.verdict = found
        elif harmless and (last or not self._promising(estimate)):
            self.verdict = "same"
        elif last:
            self.verdict = "inconclusive"

    def _promising(self, estimate: float) -> bool:
        """Whether a change past the tolerance is still worth more pairs, though no harm is possible."""
        if self.suspect:
            return abs(estimate) > self._loss(self.tolerance)
        return estimate < self._loss(-2 * self.tolerance)

    def result(self) -> Comparison:
        verdict = self.verdict or "inconclusive"
        if not self.pairs or not self._scale():
            return Comparison(verdict, None, None, len(self.pairs))
        differences = self._differences()
        to_change: Callable[[float], float] = _ratio_change if self._is_ratio() else float
        limits = ranks.interval(differences)
        interval = (to_change(limits[0]), to_change(limits[1])) if limits else None
        return Comparison(verdict, to_change(ranks.estimate(differences)), interval, len(self.pairs))


def _ratio_change(log_ratio: float) -> float:
    return math.expm1(min(log_ratio, 700))  # a larger exponent overflows


def compare(
    measure: Callable[[Side], Mapping[str, float]],
    *,
    family_size: int = 1,
    seed: int | None = None,
    direction: Mapping[str, Direction] | None = None,
    tolerance: float = 0.015,
    max_pairs: int = 20,
    warmup: int = 1,
    informing: Collection[str] = INFORMING,
) -> dict[str, Comparison]:
    """Compare every metric that `measure("base" | "head")` returns; each call is one launch.

    `family_size` is the number of comparisons in the whole run. `direction` says whether "higher" or
    "lower" is better, for metrics that are not standard. A suspected change gets up to `max_pairs` more
    to confirm it. The first `warmup` pairs are discarded. No pair is spent only on `informing` metrics.
    """
    if family_size < 1 or not 0 < tolerance < 0.5 or max_pairs < _FIRST_LOOK:
        raise ValueError(f"need family_size >= 1, 0 < tolerance < 0.5 and max_pairs >= {_FIRST_LOOK}")
    toss = random.Random(seed)
    # Screening lets about family_size * alpha false suspects through; they share the confirmation's alpha.
    confirm_alpha = _CONFIRM_ALPHA / max(1, family_size * _SCREEN_ALPHA)
    trials: dict[str, _Trial] = {}

    def pair() -> dict[Side, Mapping[str, float]]:
        order: tuple[Side, Side] = ("base", "head") if toss.random() < 0.5 else ("head", "base")
        return {side: dict(measure(side)) for side in order}

    for _ in range(warmup):
        pair()
    for done in range(1, 2 * max_pairs + 1):
        values = pair()
        for metric, head in values["head"].items():
            if metric not in trials:
                better = (direction or {}).get(metric) or DIRECTIONS.get(metric)
                if better not in ("higher", "lower"):
                    raise ValueError(f"say whether higher or lower is better for '{metric}', with direction=")
                trials[metric] = _Trial(better == "higher", tolerance, _looks(max_pairs), confirm_alpha)
            base = values["base"].get(metric, math.nan)
            if math.isfinite(base) and math.isfinite(head):
                trials[metric].add(base, head)
        # Two pairs show whether output repeats, even where there is no metric to wait for.
        if done >= 2 and all(trial.verdict for metric, trial in trials.items() if metric not in informing):
            break
    return {metric: trial.result() for metric, trial in trials.items()}
