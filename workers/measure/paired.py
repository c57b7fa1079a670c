"""Compares two sides in randomly ordered pairs, and stops when the answer is known."""

import math
import random
import time
from collections.abc import Callable, Collection, Mapping

from workers.expectations import Direction
from workers.measure.trial import CONFIRM_FACTOR, FIRST_LOOK, Comparison, Trial
from workers.protocol import Side
from workers.runtimes.metrics import DETERMINISTIC, DIRECTIONS, INFORMING

DEFAULT_TOLERANCE = 0.015


def tossed_order(toss: random.Random) -> tuple[Side, Side]:
    return ("base", "head") if toss.random() < 0.5 else ("head", "base")


def compare(
    measure: Callable[[Side], Mapping[str, float]],
    *,
    family_size: int = 1,
    seed: int | None = None,
    direction: Mapping[str, Direction] | None = None,
    tolerance: float | Mapping[str, float] = DEFAULT_TOLERANCE,
    max_pairs: int = 20,
    warmup: int = 1,
    informing: Collection[str] = INFORMING,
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
    toss, started = random.Random(seed), time.monotonic()
    trials: dict[str, Trial] = {}

    def new_trial(metric: str) -> Trial:
        better = (direction or {}).get(metric) or DIRECTIONS.get(metric)
        if better not in ("higher", "lower"):
            raise ValueError(f"say whether higher or lower is better for '{metric}', with direction=")
        allowed = tolerance.get(metric, DEFAULT_TOLERANCE) if isinstance(tolerance, Mapping) else tolerance
        if not 0 < allowed < 0.5:
            raise ValueError(f"a tolerance is a fraction above 0 and below 0.5, not {allowed}")
        return Trial(better == "higher", allowed, max_pairs, family_size, metric in deterministic)

    for done in range(1, warmup + (1 + CONFIRM_FACTOR) * max_pairs + 1):
        values = {side: dict(measure(side)) for side in tossed_order(toss)}
        for metric in {**values["head"], **values["base"]}:
            trial = trials[metric] = trials.get(metric) or new_trial(metric)
            base, head = values["base"].get(metric, math.nan), values["head"].get(metric, math.nan)
            if math.isfinite(base) and math.isfinite(head) and (done > warmup or trial.deterministic):
                trial.add(base, head)
        # With only informing metrics, they are what was asked for.
        deciding = [trial for metric, trial in trials.items() if metric not in informing] or list(trials.values())
        waiting = [trial for trial in deciding if trial.verdict is None]
        next_pair_ends_s = (time.monotonic() - started) * (done + 1) / done
        if not waiting:
            break
        if done > warmup and next_pair_ends_s > budget_s:
            for trial in waiting:
                if not trial.suspect:  # its last look may yet raise a suspicion
                    trial.close()
            if next_pair_ends_s > budget_s + reserve_s or all(trial.verdict or not trial.suspect for trial in waiting):
                break
    for trial in trials.values():
        trial.close()
    return {metric: trial.result() for metric, trial in trials.items()}
