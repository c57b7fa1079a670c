"""Intervals for a dataset's figure, and the paired test of two sides' figures. Items are added one at a time.

A score's interval is Wilson's. That of a change is Bonett and Price's for paired proportions, extended to partial
scores and word counts. A loss is proven at 0.5%, which all of a run's comparisons share. The intervals take the items
for independent samples of the task, so they are too narrow if many items nearly repeat each other.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

from workers.common.intervals import wilson
from workers.protocol import Verdict

# As fractions of the whole score.
DEFAULT_TOLERANCE, DEFAULT_BOUND = 0.01, 0.05
# The chance that noise proves a change, which all of a run's comparisons share.
_RUN_ALPHA = 0.005
_Z_95 = NormalDist().inv_cdf(0.975)


@dataclass
class Ratio:
    """The sums from which a ratio of two totals, and its standard error, follow."""

    count: int = 0
    nonzero: int = 0
    x: float = 0
    w: float = 0
    xx: float = 0
    xw: float = 0
    ww: float = 0

    def add(self, x: float, w: float) -> None:
        self.count, self.nonzero = self.count + 1, self.nonzero + bool(x)
        self.x, self.w = self.x + x, self.w + w
        self.xx, self.xw, self.ww = self.xx + x * x, self.xw + x * w, self.ww + w * w

    @property
    def value(self) -> float:
        return self.x / self.w

    def interval(self, z: float = _Z_95) -> tuple[float, float]:
        """A normal interval, after adding one typical item of each sign, so that few items cannot seem certain.

        For items that are right or wrong, this is Bonett and Price's interval for paired proportions.
        """
        size, weight = self.xx / self.nonzero if self.nonzero else 1, self.w / self.count
        total = self.w + 2 * weight
        centre = self.x / total
        squares = self.xx + 2 * size - 2 * centre * self.xw + centre**2 * (self.ww + 2 * weight**2)
        half = z * math.sqrt(max(squares, 0)) / total
        return min(centre - half, self.value), max(centre + half, self.value)


def share_interval(scores: Ratio) -> tuple[float, float]:
    """Wilson's 95% interval for the mean of scores from 0 to 1."""
    low, high = wilson(scores.x, scores.count, _Z_95)
    return max(0, min(scores.value, low)), min(1, max(scores.value, high))


def rate_interval(errors: Ratio) -> tuple[float, float]:
    """The 95% interval for a rate of errors. Their counts are skewed, so it is made for the logarithm."""
    low, high = errors.interval()
    if not errors.value:
        return 0, high
    factor = math.exp(min(3, (high - low) / 2 / errors.value))
    return errors.value / factor, errors.value * factor


def judge(gains: Ratio, tolerance: float, bound: float, family_size: int) -> Verdict:
    """Judges the items' gains of the head over another side.

    A change must be proven to pass the `tolerance`. The sides are the same if the loss on these items is within the
    tolerance, or if a loss of `bound` is ruled out.
    """
    low, high = gains.interval(NormalDist().inv_cdf(1 - _RUN_ALPHA / family_size))
    if high < -tolerance:
        return "worse"
    if low > tolerance:
        return "better"
    is_within = gains.value >= -tolerance - 1e-12 or gains.interval()[0] > -bound
    return "same" if is_within else "inconclusive"


def items_needed(gains: Ratio, tolerance: float, bound: float) -> int:
    """About how many items would settle an inconclusive loss, if it stayed as large."""
    low, high = gains.interval()
    distance = max((-gains.value - tolerance) * _Z_95 / NormalDist().inv_cdf(1 - _RUN_ALPHA), bound + gains.value)
    return math.ceil(gains.count * max(2, ((high - low) / 2 / max(distance, 0.005)) ** 2))
