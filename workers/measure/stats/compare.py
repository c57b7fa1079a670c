"""Compares two sides with a coin toss for each launch, and stops when the answer is known."""

import math
import random
import time
from collections.abc import Callable, Collection, Mapping

from workers.measure.stats.rules import DEFAULT_BOUND, DEFAULT_TOLERANCE, Comparison, StoppingRule, most_launches
from workers.protocol import Side
from workers.protocol.expectations import LEAST_MAX_PAIRS, Direction
from workers.runtimes.metrics import DETERMINISTIC, DIRECTIONS, SECONDARY

Measurer = Callable[[Side], Mapping[str, float]]
_SUSPECT = 0.5


def compare(
    measure: Measurer,
    *,
    family_size: int = 1,
    seed: int | None = None,
    direction: Mapping[str, Direction] | None = None,
    tolerance: float | Mapping[str, float] = DEFAULT_TOLERANCE,
    max_slowdown: float | None = None,
    max_pairs: int | None = None,
    warmup: int = 1,
    informing: Collection[str] = SECONDARY,
    deterministic: Collection[str] = DETERMINISTIC,
    budget_s: float = math.inf,
    reserve_s: float = 0,
) -> dict[str, Comparison]:
    """Compare every metric that `measure("base" | "head")` returns; each call is one launch.

    A launch that lacks a metric, or gives NaN for it, is no sample of it.

    - `family_size` is the number of comparisons in the whole run, and `seed` is for the coin.
    - `direction` says which way is better, as in `{"gops": "higher"}`. The standard metrics need none.
    - `tolerance` is a fraction, or one for each metric. Smaller changes are not reported.
    - `max_slowdown` is the change that "same" and "better" rule out: by default 0.05, or the tolerance if that is more.
    - `max_pairs` and `warmup` are as under `measure` in a config.
    - `informing` metrics get no further launch, unless there are no others.
    - `deterministic` metrics are decided by one launch of each side.
    - No launch starts that should end after `budget_s`, except each side's warm-up and first sample. `reserve_s` is
      further time, only for a metric that looks worse.
    """
    # numpy takes a tenth of a second to import, which commands that compare nothing need not spend.
    from workers.measure.stats.metric_tests import MetricTests
    from workers.measure.stats.sequential_test import SequentialTest

    if family_size < 1 or (max_pairs is not None and max_pairs < LEAST_MAX_PAIRS):
        raise ValueError(f"need family_size >= 1 and max_pairs >= {LEAST_MAX_PAIRS}")

    def new_test(metric: str) -> SequentialTest:
        better = (direction or {}).get(metric) or DIRECTIONS.get(metric)
        if better not in ("higher", "lower"):
            raise ValueError(f"say whether higher or lower is better for '{metric}', with direction=")
        allowed = tolerance.get(metric, DEFAULT_TOLERANCE) if isinstance(tolerance, Mapping) else tolerance
        bound = max(DEFAULT_BOUND, allowed) if max_slowdown is None else max_slowdown
        for name, value in (("a tolerance", allowed), ("max_slowdown", bound)):
            if not 0 < value < 0.5:
                raise ValueError(f"{name} is a fraction above 0 and below 0.5, not {value}")
        rule = StoppingRule(better == "higher", min(allowed, bound), bound, deterministic=metric in deterministic)
        return SequentialTest(rule, family_size)

    def is_awaited(metric: str) -> bool:
        # If every metric is informing, wait for them all: there is nothing else to decide.
        return metric not in informing or all(name in informing for name in tests.tests)

    tests: MetricTests[str] = MetricTests(new_test, is_awaited, random.Random(seed), warmup, most_launches(max_pairs))
    started = time.monotonic()
    while True:
        draw = tests.draw()
        tests.add(draw, {draw.side: measure(draw.side)})
        if not tests.has_begun:
            continue
        spent_s = time.monotonic() - started
        is_suspect = any(test.chance_worse() > _SUSPECT for test in tests.undecided())
        left_s = budget_s + (reserve_s if is_suspect else 0) - spent_s
        if not tests.unsampled() and not tests.in_reach(left_s * tests.launched.total() / max(spent_s, 1e-9)):
            return tests.results()
