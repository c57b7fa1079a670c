"""The group sequential test that decides one metric's verdict from paired samples.

Screening tests the data at a few fixed pair counts (interim analyses, or "looks"). Each spends a share of alpha, so
stopping early is valid. A suspected change is then confirmed the same way, on fresh pairs only. A metric is "same" or
"better" only once a slowdown as large as its bound is ruled out, and gets further pairs until then.
"""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from workers.measure.stats import signed_rank
from workers.protocol import Verdict

FIRST_LOOK = 8
_LOOK_EVERY = 4
_SCREEN_ALPHA = 0.05
_FAMILY_ALPHA = 0.05
_LOOSEST_CONFIRM_ALPHA = 0.1
_RULE_OUT_ALPHA = 0.02
_PAST_TOLERANCE_ALPHA = 0.05
# For each test of the bound. The tests share most of their pairs, so together they err about 2% of the time.
_BOUND_ALPHA, _BOUND_ALPHA_UNTIL = 0.005, 60
# Confirming is rare, so it can afford more pairs than screening.
CONFIRM_FACTOR = 2
MOST_PAIRS_FACTOR = 1 + CONFIRM_FACTOR
DEFAULT_TOLERANCE, DEFAULT_BOUND = 0.015, 0.05


@dataclass(frozen=True)
class Comparison:
    """The result of comparing one metric.

    `change` is head / base - 1, and is None where it cannot be known. `interval` is its 95% confidence interval. An
    inconclusive comparison's is wider, to allow for the repeated testing.
    """

    verdict: Verdict
    change: float | None
    interval: tuple[float, float] | None
    pairs: int


@dataclass(frozen=True)
class StoppingRule:
    """The thresholds for judging one metric.

    A change under `tolerance` is not reported, and a pass must rule out `bound`. Both are fractions. `slack` is an
    absolute change, in the metric's own unit, that is too small to matter. A metric that `must_settle` gets further
    pairs until its bound is ruled out.
    """

    higher_is_better: bool
    tolerance: float = DEFAULT_TOLERANCE
    bound: float = DEFAULT_BOUND
    slack: float = 0
    deterministic: bool = False
    zero_is_real: bool = False
    must_settle: bool = True


def drops_to_zero(base: float, head: float) -> bool:
    """Whether a figure vanished, as it does when a program skips its work or its timer breaks."""
    return head <= 0 < base


def _looks(counts: list[int]) -> dict[int, float]:
    """Maps the pair count of each interim analysis to its share of alpha. The last gets a double share."""
    weights = {count: 2 if count == counts[-1] else 1 for count in counts}
    return {count: weight / sum(weights.values()) for count, weight in weights.items()}


@dataclass
class SequentialTest:
    """The sequential test of one metric. Call `add` with each pair until `verdict` is set, or `close` to stop."""

    rule: StoppingRule
    max_pairs: int
    family_size: int = 1
    pairs: list[tuple[float, float]] = field(default_factory=list)
    verdict: Verdict | None = None
    suspect: Verdict | None = None
    _stage_start: int = 0
    _settling: bool = False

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

    def _unit(self) -> float:
        return self._scale() or max(abs(value) for pair in self.pairs for value in pair) or 1.0

    def _differences(self) -> list[float]:
        """Each pair's log ratio or, if any value is not positive, its difference scaled by the metric's size."""
        if self._is_ratio():
            return [math.log(head) - math.log(base) for base, head in self.pairs]
        unit = self._unit()
        return [(head - base) / unit for base, head in self.pairs]

    def _losses(self) -> list[float]:
        """The differences, signed so that positive is worse."""
        return [-value if self.rule.higher_is_better else value for value in self._differences()]

    def _loss(self, fraction: float) -> float:
        """A change of `fraction` for the worse, on the scale of losses."""
        return -math.log1p(-fraction) if self.rule.higher_is_better else math.log1p(fraction)

    def _beyond_slack(self, fraction: float) -> float:
        """As `_loss`, but at least the slack, which only a metric where lower is better has."""
        if not self.rule.slack:
            return self._loss(fraction)
        if self._is_ratio():
            return max(self._loss(fraction), math.log1p(self.rule.slack / self._scale()))
        return max(fraction, self.rule.slack / self._unit())

    def _past_tolerance(self, estimate: float) -> Verdict | None:
        if estimate > self._beyond_slack(self.rule.tolerance):
            return "worse"
        return "better" if estimate < self._loss(-self.rule.tolerance) and not self._within_slack() else None

    def _levels(self) -> tuple[float, float]:
        return statistics.median(base for base, _ in self.pairs), statistics.median(head for _, head in self.pairs)

    def _within_slack(self) -> bool:
        base, head = self._levels()
        return abs(head - base) < self.rule.slack

    def _vanished(self) -> bool:
        lower_is_better = not self.rule.higher_is_better and not self.rule.zero_is_real
        return lower_is_better and drops_to_zero(*self._levels()) and not self._within_slack()

    def _bound_alpha(self) -> float:
        """The alpha for ruling out the bound. It is smaller for long comparisons, which test it more often."""
        return _BOUND_ALPHA * min(1, _BOUND_ALPHA_UNTIL / len(self.pairs)) ** 2

    def _is_bounded(self, losses: list[float]) -> bool:
        # A comparison that ends before its first interim analysis is tested only once.
        alpha = _RULE_OUT_ALPHA if len(losses) < FIRST_LOOK else self._bound_alpha()
        return signed_rank.p_below(losses, self._beyond_slack(self.rule.bound)) <= alpha

    def add(self, base: float, head: float) -> None:
        self.pairs.append((base, head))
        count, most = len(self.pairs) - self._stage_start, MOST_PAIRS_FACTOR * self.max_pairs
        if self.rule.deterministic:
            found = self._past_tolerance(signed_rank.estimate(self._losses())) or "same"
            self.verdict = "inconclusive" if self._vanished() else found
        elif self.verdict is None and not self._settling and count in self._schedule:
            self._look(self._schedule[count], last=count == max(self._schedule))
        elif self.verdict is None and self._settling and len(self.pairs) % (2 * _LOOK_EVERY) == 0:
            self.verdict = "same" if self._is_bounded(self._losses()) else None
        if len(self.pairs) >= most or (self._settling and not self.rule.must_settle):
            self.close()

    @property
    def confirming(self) -> bool:
        return bool(self.suspect) and not self._settling and self.verdict is None

    def close(self) -> None:
        """Runs a final analysis when pairs or time run out, with the alpha of the analyses that will not happen."""
        count = len(self.pairs) - self._stage_start
        if self.verdict is None and count and not self._settling:
            self._look(sum(share for look, share in self._schedule.items() if look > count), last=True)
        if self.verdict is None and self._settling:
            self.verdict = "same" if self._is_bounded(self._losses()) else "inconclusive"

    def _look(self, share: float, last: bool) -> None:
        """Runs one interim analysis with this share of alpha."""
        if self._vanished():
            self.verdict = "inconclusive"
            return
        losses, tolerance = self._losses(), self.rule.tolerance
        estimate = signed_rank.estimate(losses)
        leaning = self._past_tolerance(estimate)
        beyond = signed_rank.p_below if leaning == "better" else signed_rank.p_above
        alpha = share * (self._confirm_alpha if self.suspect else _SCREEN_ALPHA)
        significant = leaning is not None and beyond(losses[self._stage_start :], 0) <= alpha
        bounded = self._is_bounded(losses)
        harmless = signed_rank.p_below(losses, self._beyond_slack(2 * tolerance)) <= _RULE_OUT_ALPHA
        # A real change just inside the tolerance is estimated past it nearly half the time. So a slowdown
        # is reported early only if it is clearly past, and never if it is both unclear and harmless.
        clear = signed_rank.p_above(losses, self._beyond_slack(tolerance)) <= _PAST_TOLERANCE_ALPHA
        proven = bounded if leaning == "better" else clear or (last and not harmless)
        if significant and not self.suspect:
            self.suspect, self._stage_start = leaning, len(self.pairs)
        elif significant and leaning == self.suspect and proven:
            self.verdict = leaning
        elif bounded and (last or (harmless and not self._promising(estimate))):
            self.verdict = "same"
        elif last:
            self._settling = True

    def _promising(self, estimate: float) -> bool:
        """Whether a change past the tolerance is still worth more pairs, though no harm is possible."""
        if self.suspect:
            return self._past_tolerance(estimate) == self.suspect
        return estimate < self._loss(-2 * self.rule.tolerance) and not self._within_slack()

    def result(self) -> Comparison:
        verdict = self.verdict or "inconclusive"
        if not self.pairs or not self._scale():
            return Comparison(verdict, None, None, len(self.pairs))
        differences = self._differences()
        to_change: Callable[[float], float] = _ratio_change if self._is_ratio() else float
        if self.rule.deterministic:
            limits: tuple[float, float] | None = min(differences), max(differences)
        elif verdict == "inconclusive" and len(differences) >= FIRST_LOOK:
            limits = signed_rank.interval(differences, 1 - 2 * self._bound_alpha())
        else:
            limits = signed_rank.interval(differences)
        interval = (to_change(limits[0]), to_change(limits[1])) if limits else None
        return Comparison(verdict, to_change(signed_rank.estimate(differences)), interval, len(self.pairs))


def _ratio_change(log_ratio: float) -> float:
    return math.expm1(min(log_ratio, 700))  # a larger exponent overflows
