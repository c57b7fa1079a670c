"""An exact signed-rank test and its interval. Ranks are capped, which limits what one outlier can do.

The test needs no model of the noise: it holds because the order within each pair was a coin toss.
"""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from functools import cache


def _scores(count: int) -> list[int]:
    return [min(rank, (count + 1) // 2) for rank in range(1, count + 1)]


@cache
def _tail(count: int) -> list[float]:
    """The probability of each total score or a higher one, when every sign is random."""
    chances = [1.0]
    for score in _scores(count):
        padding = [0.0] * score
        chances = [(a + b) / 2 for a, b in zip(chances + padding, padding + chances, strict=True)]
    return list(itertools.accumulate(reversed(chances)))[::-1]


def p_above(differences: Sequence[float], level: float) -> float:
    """The p-value for the differences lying above `level`. Ties count against it."""
    ranked = sorted((abs(value - level), value <= level) for value in differences)
    score = sum(score for score, (_, below) in zip(_scores(len(ranked)), ranked, strict=True) if not below)
    return _tail(len(ranked))[score]


def p_below(differences: Sequence[float], level: float) -> float:
    return p_above([-value for value in differences], -level)


def p_more_often(ours: int, theirs: int) -> float:
    """The one-sided sign test's p-value, from the counts of pairs in which an event hit only one side."""
    total = ours + theirs
    return float(sum(math.comb(total, count) for count in range(ours, total + 1)) / 2**total)


def _pair_means(differences: Sequence[float]) -> list[float]:
    return sorted((a + b) / 2 for a, b in itertools.combinations_with_replacement(differences, 2))


def estimate(differences: Sequence[float]) -> float:
    """The Hodges-Lehmann estimate of the centre."""
    return statistics.median(_pair_means(differences))


def interval(differences: Sequence[float], confidence: float = 0.95) -> tuple[float, float] | None:
    """The confidence interval of the centre, or None when there are too few pairs to reject any value."""
    alpha = (1 - confidence) / 2
    if 0.5 ** len(differences) > alpha:
        return None
    return _lower_limit(differences, alpha), -_lower_limit([-value for value in differences], alpha)


def _lower_limit(differences: Sequence[float], alpha: float) -> float:
    # The p-value changes only at the mean of two differences, so it is tried between those.
    steps = _pair_means(differences)
    between = [(a + b) / 2 for a, b in itertools.pairwise(steps)]
    return steps[bisect.bisect_left(between, True, key=lambda level: p_above(differences, level) > alpha)]
