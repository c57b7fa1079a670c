"""Compares many times at once, each measured in a few launches of two sides.

A time varies in two ways: by counting, as the square root of its samples, and with the phone's speed, in proportion to
itself. On the scale of `asinh(sqrt(samples / 100))` both are about the same for every size, so Student's t applies
there. The rows share an error rate of 5% in proportion to their time, so thousands of small ones cost little.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from workers.protocol import Verdict

_ALPHA = 0.05
_KNEE_SAMPLES = 100  # where the noise of counting equals a spread of 10%
_LEAST_SPREAD, _WIDE_SPREAD = 0.005, 0.5
# As shares of all the time. A verdict of worse or better rules out the first, and `same` rules out the second.
_WORTH_TELLING, _SAME_WITHIN = 0.005, 0.05
_ANGLES = [math.pi * step / 16 for step in range(9)]


@dataclass(frozen=True)
class TimeChange:
    """A row's mean on each side, and bounds on their difference."""

    base_ms: float
    head_ms: float
    low_ms: float
    high_ms: float
    verdict: Verdict


def student_t(alpha: float, freedom: int) -> float:
    """The value that Student's t exceeds in either direction with chance `alpha`, for even degrees of freedom."""

    def within(sine: float) -> float:
        term = total = 1.0
        for step in range(1, freedom // 2):
            term *= (1 - sine * sine) * (2 * step - 1) / (2 * step)
            total += term
        return sine * total

    low, high = 0.0, 1.0
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if within(middle) < 1 - alpha else (low, middle)
    return low * math.sqrt(freedom / (1 - low * low))


def compare_times(base: Sequence[float], head: Sequence[float], all_ms: float, sample_ms: float | None) -> TimeChange:
    """Compares one row's times in equally many launches of each side, at least two.

    `all_ms` is the mean of both sides' sums over all rows. `sample_ms` is the time that a sample stands for, or None if
    the times come from a clock.
    """
    base_ms, head_ms, count = statistics.fmean(base), statistics.fmean(head), len(base)
    knee_ms = _KNEE_SAMPLES * sample_ms if sample_ms else max(all_ms, 1e-9) / 1000

    def scaled(time_ms: float) -> float:
        return math.asinh(math.sqrt(time_ms / knee_ms))

    def unscaled(value: float) -> float:
        return knee_ms * math.sinh(min(max(value, 0), scaled(1000 * all_ms))) ** 2

    # A side that never ran it shows nothing about its spread.
    spread = math.sqrt(
        statistics.fmean([statistics.variance(map(scaled, own)) for own in (base, head) if any(own)] or [0])
    )
    middle_ms = (base_ms + head_ms) / 2
    alpha = _ALPHA * min(1, max(middle_ms / all_ms if all_ms else 1, 1e-6))
    normal, margin = statistics.NormalDist().inv_cdf(1 - alpha / 2), student_t(alpha, 2 * count - 2) * spread
    if sample_ms:
        counting = 0.5 * math.sqrt(sample_ms / (knee_ms + middle_ms))
        # For a row of a few samples, t allows for spreads that no function has.
        widest = math.hypot(1.5 * counting, _WIDE_SPREAD / 2 * math.sqrt(middle_ms / (knee_ms + middle_ms)))
        # And few launches can agree by chance more closely than counting allows.
        margin = max(min(margin, normal * max(widest, 2 * spread)), normal * counting)
    margin = max(margin, normal * _LEAST_SPREAD / 2)
    radius, old, new = margin / math.sqrt(count), scaled(base_ms), scaled(head_ms)
    # The margin can be shared between the sides in any way, and each way gives another difference in milliseconds.
    shifts = [(radius * math.cos(angle), radius * math.sin(angle)) for angle in _ANGLES]
    low = min(unscaled(new - ours) - unscaled(old + theirs) for ours, theirs in shifts)
    high = max(unscaled(new + ours) - unscaled(old - theirs) for ours, theirs in shifts)
    verdict: Verdict = "same" if max(-low, high) <= _SAME_WITHIN * all_ms else "inconclusive"
    if max(low, -high) > _WORTH_TELLING * all_ms:
        verdict = "worse" if low > 0 else "better"
    return TimeChange(base_ms, head_ms, low, high, verdict)
