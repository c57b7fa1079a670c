"""Compares two sides in randomly ordered pairs, and stops when the answer is known."""

import math
import random
import time
from collections.abc import Callable, Collection, Mapping

from workers.measure.stats.sequential_test import (
    DEFAULT_BOUND,
    DEFAULT_TOLERANCE,
    FIRST_LOOK,
    MOST_PAIRS_FACTOR,
    Comparison,
    SequentialTest,
    StoppingRule,
)
from workers.protocol import Side
from workers.protocol.expectations import Direction
from workers.runtimes.metrics import DETERMINISTIC, DIRECTIONS, SECONDARY

Measurer = Callable[[Side], Mapping[str, float]]


def random_order(toss: random.Random) -> tuple[Side, Side]:
    return ("base", "head") if toss.random() < 0.5 else ("head", "base")


def compare(
    measure: Measurer,
    *,
    family_size: int = 1,
    seed: int | None = None,
    direction: Mapping[str, Direction] | None = None,
    tolerance: float | Mapping[str, float] = DEFAULT_TOLERANCE,
    max_slowdown: float | None = None,
    max_pairs: int = 20,
    warmup: int = 1,
    informing: Collection[str] = SECONDARY,
    deterministic: Collection[str] = DETERMINISTIC,
    budget_s: float = math.inf,
    reserve_s: float = 0,
) -> dict[str, Comparison]:
    """Compare every metric that `measure("base" | "head")` returns; each call is one launch.

    A launch that lacks a metric, or gives NaN for it, loses that pair. The keywords are explained in
    docs/python.md.
    """
    if family_size < 1 or max_pairs < FIRST_LOOK:
        raise ValueError(f"need family_size >= 1 and max_pairs >= {FIRST_LOOK}")

    def new_trial(metric: str) -> SequentialTest:
        better = (direction or {}).get(metric) or DIRECTIONS.get(metric)
        if better not in ("higher", "lower"):
            raise ValueError(f"say whether higher or lower is better for '{metric}', with direction=")
        allowed = tolerance.get(metric, DEFAULT_TOLERANCE) if isinstance(tolerance, Mapping) else tolerance
        bound = max(DEFAULT_BOUND, allowed) if max_slowdown is None else max_slowdown
        for name, value in (("a tolerance", allowed), ("max_slowdown", bound)):
            if not 0 < value < 0.5:
                raise ValueError(f"{name} is a fraction above 0 and below 0.5, not {value}")
        rule = StoppingRule(better == "higher", min(allowed, bound), bound, deterministic=metric in deterministic)
        return SequentialTest(rule, max_pairs, family_size)

    def is_awaited(metric: str, _: int) -> bool:
        # If every metric is informing, wait for them all: there is nothing else to decide.
        return metric not in informing or all(name in informing for name in trials)

    trials: dict[str, SequentialTest] = {}
    pairs = MOST_PAIRS_FACTOR * max_pairs
    run_trials(measure, trials, new_trial, is_awaited, random.Random(seed), warmup, pairs, budget_s, reserve_s)
    return {metric: trial.result() for metric, trial in trials.items()}


def run_trials(
    measure: Measurer,
    trials: dict[str, SequentialTest],
    new_trial: Callable[[str], SequentialTest],
    is_awaited: Callable[[str, int], bool],
    toss: random.Random,
    warmup: int,
    most_pairs: int,
    budget_s: float,
    reserve_s: float,
) -> None:
    """Launches pairs and feeds them to the tests in `trials`, until each awaited metric has a verdict.

    `is_awaited` is given a metric and the number of pairs so far. The loop also ends when pairs or time run out.
    """
    started = time.monotonic()
    for done in range(1, warmup + most_pairs + 1):
        values = {side: dict(measure(side)) for side in random_order(toss)}
        for metric in {**values["head"], **values["base"]}:
            trial = trials[metric] = trials.get(metric) or new_trial(metric)
            base, head = values["base"].get(metric, math.nan), values["head"].get(metric, math.nan)
            if math.isfinite(base) and math.isfinite(head) and (done > warmup or trial.rule.deterministic):
                trial.add(base, head)
        waiting = [trial for metric, trial in trials.items() if trial.verdict is None and is_awaited(metric, done)]
        next_pair_ends_s = (time.monotonic() - started) * (done + 1) / done
        if not waiting:
            break
        if done > warmup and next_pair_ends_s > budget_s:
            for trial in waiting:
                if not trial.confirming:  # its final analysis may still find a change to confirm
                    trial.close()
            if next_pair_ends_s > budget_s + reserve_s or not any(trial.confirming for trial in waiting):
                break
    for trial in trials.values():
        trial.close()
