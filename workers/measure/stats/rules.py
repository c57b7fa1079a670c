"""The thresholds of a comparison, its result, and how many launches it can be expected to take."""

import math
from dataclasses import dataclass

from workers.protocol import Verdict
from workers.protocol.expectations import MOST_BUDGET_S, MOST_MAX_PAIRS, Measure

DEFAULT_TOLERANCE, DEFAULT_BOUND = 0.015, 0.05
# The chances that noise turns a whole run red, that a slowdown at the bound passes, and that an interval misses.
_RUN_ALPHA, PASS_ALPHA, INTERVAL_ALPHA = 0.04, 0.015, 0.05
_LOOSEST_CHANGE_ALPHA = 0.01
FEWEST_SAMPLES = {"base": 2, "head": 3}
# No fewer tosses can rule out the bound, since each at most doubles a stake.
FEWEST_TOSSES = math.ceil(-math.log2(PASS_ALPHA))
_DEFAULT_MAX_PAIRS, _PAIRS_FACTOR = 100, 3
# The logarithm of what a launch multiplies a stake by when the sides are easy to tell apart, and the share of the
# theoretical growth that bets reach when they are not.
_BEST_GROWTH, _EFFICIENCY = 0.6, 0.8


@dataclass(frozen=True)
class Comparison:
    """The result of comparing one metric.

    `change` is head / base - 1, and is None where it cannot be known. `interval` is its 95% confidence interval, which
    holds whenever the comparison stopped. `launches` counts the samples of both sides, and `pairs` those of the side
    that has fewer. `noise` is the spread of one launch, as a fraction.
    """

    verdict: Verdict
    change: float | None
    interval: tuple[float, float] | None
    pairs: int
    launches: int = 0
    noise: float | None = None


@dataclass(frozen=True)
class StoppingRule:
    """The thresholds for judging one metric.

    A change under `tolerance` is not reported, and a pass must rule out `bound`. Both are fractions. `slack` is an
    absolute change, in the metric's own unit, that is too small to matter.
    """

    higher_is_better: bool
    tolerance: float = DEFAULT_TOLERANCE
    bound: float = DEFAULT_BOUND
    slack: float = 0
    deterministic: bool = False
    zero_is_real: bool = False

    def loss(self, fraction: float) -> float:
        """A change of `fraction` for the worse, as a logarithm."""
        return -math.log1p(-fraction) if self.higher_is_better else math.log1p(fraction)


def drops_to_zero(base: float, head: float) -> bool:
    """Whether a figure vanished, as it does when a program skips its work or its timer breaks."""
    return head <= 0 < base


def change_alpha(family_size: int) -> float:
    """The chance of a false alarm that one comparison gets, in a run that has this many."""
    return min(_LOOSEST_CHANGE_ALPHA, _RUN_ALPHA / family_size)


def most_launches(max_pairs: int | None) -> int:
    return 2 * _PAIRS_FACTOR * (max_pairs or _DEFAULT_MAX_PAIRS)


def lengthened(settings: Measure, times: int) -> Measure:
    """The settings with that many times the time, and the launches."""
    pairs = min(times * (settings.max_pairs or _DEFAULT_MAX_PAIRS), MOST_MAX_PAIRS)
    return settings.model_copy(update={"max_pairs": pairs, "budget_s": min(times * settings.budget_s, MOST_BUDGET_S)})


def max_pairs_for(launches: float) -> int:
    return math.ceil(launches / (2 * _PAIRS_FACTOR))


def tosses_to_gain(evidence: float, distance: float, noise: float) -> float:
    """The tosses that multiply a stake by exp(`evidence`), if the truth is `distance` from the shift it is against."""
    information = _EFFICIENCY * (max(distance, 1e-9) / max(noise, 1e-9)) ** 2 / 8
    return evidence / (-_BEST_GROWTH * math.expm1(-information / _BEST_GROWTH))


def launches_to_pass(rule: StoppingRule, noise: float) -> float:
    """The usual number of samples after which an unchanged metric passes."""
    return tosses_to_gain(-math.log(PASS_ALPHA), rule.loss(rule.bound), noise)


def launches_to_find(rule: StoppingRule, slowdown: float, noise: float, family_size: int) -> float:
    """The usual number of samples after which a slowdown is proven."""
    return tosses_to_gain(-math.log(change_alpha(family_size)), rule.loss(slowdown), noise)
