"""Launches a cell's variants in one of three patterns: in pairs, alone, or back to back."""

import math
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from workers.measure.budget import Budget
from workers.measure.checks import crashes
from workers.measure.checks.output_changes import OutputRules, is_in_doubt
from workers.measure.context import JobContext
from workers.measure.launch.launcher import Launcher, Observation
from workers.measure.metric_policy import MetricPolicy
from workers.measure.stats.compare import random_order, run_trials
from workers.measure.stats.sequential_test import MOST_PAIRS_FACTOR, Comparison, SequentialTest, StoppingRule
from workers.measure.variant import Variant
from workers.protocol import Phase, Role, Side
from workers.runtimes.metrics import MEMORY

_SEPARATOR = "\0"
_ENOUGH_TO_LACK = 4  # launches without a metric, after which a side is taken not to have it
# Load time and memory are not in a run's count of comparisons, so each gets a much smaller false-alarm allowance.
_INCIDENTAL_FAMILY_FACTOR = 20


class _AlwaysFails(Exception):
    """Raised when one side fails every time, so that there is no speed to compare."""


@dataclass
class Round:
    """The launches and results of comparing the head with one other variant.

    `comparisons` is keyed by case name and metric.
    """

    other: Variant
    head_launches: list[Observation]
    other_launches: list[Observation]
    comparisons: dict[tuple[str, str], Comparison] = field(default_factory=dict)
    out_of_time: bool = False


class Pairing:
    """Launches the head and one other variant in randomly ordered pairs, to produce a `Round`."""

    def __init__(
        self, context: JobContext, launcher: Launcher, policy: MetricPolicy, head: Variant, other: Variant
    ) -> None:
        assert other.role != "head"
        self._context = context
        self._launcher = launcher
        self._policy = policy
        self._variants: dict[Side, Variant] = {"head": head, "base": other}
        self._phase: Phase = other.role
        self._role: Role = other.role
        self._taken: dict[Side, int] = {"head": 0, "base": 0}
        self._toss = context.order.random_for(head.cell, other.role)
        self._family = 1
        # Updated after each launch, because _is_awaited reads them for every case and metric after each pair.
        self._base_worked, self._base_reported = 0, set[str]()

    def _launches(self, side: Side) -> list[Observation]:
        return self._launcher.of(self._variants[side].role, self._phase)

    def _measure(self, side: Side) -> dict[str, float]:
        taken = self._taken
        if taken["head"] == taken["base"]:
            if taken["head"] and self._should_stop():
                raise _AlwaysFails
            # The other side goes first if the head needs the file that it writes.
            if self._launcher.handover == self._phase and len(self._launches("base")) == taken["base"]:
                self._launcher.run(self._variants["base"], self._phase)
        if len(self._launches(side)) == taken[side]:
            self._launcher.run(self._variants[side], self._phase)
        taken[side] += 1
        values = self._values(seen := self._launches(side)[-1])
        if side == "base" and seen.reading:
            self._base_worked += 1
            self._base_reported.update(values)
        return values

    def _should_stop(self) -> bool:
        head, other = self._launches("head"), self._launches("base")
        if self._phase == "reference":
            return crashes.always_fails(head) or crashes.always_fails(other)
        return crashes.should_stop(head, other, self._context.order.family_size)

    def _values(self, seen: Observation) -> dict[str, float]:
        policy = self._policy
        # A launch that failed gives NaN for its declared metrics, so that their tests wait for more pairs.
        owed = {plan.name: dict.fromkeys(plan.metrics, math.nan) for plan in policy.cell.cases}
        rows = seen.reading.metrics if seen.reading else owed
        return {
            f"{case}{_SEPARATOR}{metric}": value
            for case, row in rows.items()
            for metric, value in row.items()
            if policy.direction(case, metric)
        }

    def _new_trial(self, key: str) -> SequentialTest:
        case, _, metric = key.partition(_SEPARATOR)
        family = self._family * (_INCIDENTAL_FAMILY_FACTOR if self._policy.is_incidental(metric) else 1)
        return SequentialTest(
            self._policy.rule(case, metric, self._role), self._context.order.measure.max_pairs, family
        )

    def _is_awaited(self, key: str, pairs: int) -> bool:
        """Whether the metric's verdict is worth more pairs."""
        policy, (case, _, metric) = self._policy, key.partition(_SEPARATOR)
        if not policy.is_incidental(metric):
            return self._base_worked < _ENOUGH_TO_LACK or key in self._base_reported
        if not policy.decides(metric, self._role):
            return False
        head, other = (
            [value for seen in self._launches(side) if (value := _figure(seen, case, metric)) is not None]
            for side in self._variants
        )
        if 2 * min(len(head), len(other)) <= pairs:
            return False
        # Memory hardly varies, so a first pair that is within its limit is enough.
        return metric != MEMORY or not is_within(policy.rule(case, metric, self._role), other, head)

    def _pair(self) -> dict[Side, dict[str, float]]:
        return {side: self._measure(side) for side in random_order(self._toss)}

    def _round(self, trials: dict[str, SequentialTest], out_of_time: bool) -> Round:
        comparisons = {key.partition(_SEPARATOR)[::2]: trial.result() for key, trial in trials.items()}
        return Round(self._variants["base"], self._launches("head"), self._launches("base"), comparisons, out_of_time)

    def _family_size(self) -> int:
        """The number of comparisons to correct for.

        The plan counted only declared metrics, so the first launch is made early to count the rest.
        """
        first: Side = "base" if self._launcher.handover == self._phase else random_order(self._toss)[0]
        keys = self._values(self._launcher.run(self._variants[first], self._phase))
        found = sum(self._policy.is_timed(key.partition(_SEPARATOR)[2]) for key in keys)
        declared = sum(max(1, len(plan.metrics)) for plan in self._policy.cell.cases)
        return math.ceil(self._context.order.family_size * max(1, found / declared))

    def until_known(self, share_s: float, reserve_s: float) -> Round:
        """Launches pairs until the verdicts are known, or the pairs or `share_s` seconds run out.

        `reserve_s` is extra time that may be used only to confirm a suspected change.
        """
        settings, share = self._context.order.measure, Budget(share_s)
        trials: dict[str, SequentialTest] = {}
        with suppress(_AlwaysFails):
            self._family = self._family_size()
            for _ in range(2):  # again only if a failure hid that there are metrics
                run_trials(
                    self._measure,
                    trials,
                    self._new_trial,
                    self._is_awaited,
                    self._toss,
                    settings.warmup,
                    MOST_PAIRS_FACTOR * settings.max_pairs,
                    share.left_s,
                    reserve_s,
                )
                if trials or not crashes.failures(self._launches("head") + self._launches("base")):
                    break
            time_is_up = share.left_s <= (share_s - share.left_s) / self._taken["head"]  # no room for another pair
            extended = Budget(share.left_s + reserve_s)
            while self._needs_another_pair(extended):
                self._pair()
            return self._round(trials, time_is_up)
        return self._round({}, False)

    def _needs_another_pair(self, time_allowed: Budget) -> bool:
        head, other = self._launches("head"), self._launches("base")
        unsettled = self._phase != "reference" and crashes.unsettled(head, other, self._context.order.family_size)
        ours, theirs = ((seen.reading and seen.reading.text, seen.files) for seen in (head[0], other[0]))
        # One pair cannot tell a changed output from one that changes by itself.
        if len(head) == 1 and ours != theirs:
            return True
        most = MOST_PAIRS_FACTOR * self._context.order.measure.max_pairs
        return (unsettled or self._text_is_in_doubt()) and len(head) < most and time_allowed.left_s > 0

    def _text_is_in_doubt(self) -> bool:
        ours, theirs = ([seen.reading for seen in self._launches(side) if seen.reading] for side in self._variants)
        rules = OutputRules.of(self._policy.cell, self._context.order.runtime, ours)
        return is_in_doubt(rules, self._role, rules.texts(ours), rules.texts(theirs))

    def fixed(self, pairs: int, share_s: float) -> Round:
        """Launches a fixed number of pairs, to measure noise. Stopping early would understate it."""
        settings, share = self._context.order.measure, Budget(share_s)
        trials: dict[str, SequentialTest] = {}
        with suppress(_AlwaysFails):
            for done in range(settings.warmup + pairs):
                if done > settings.warmup and not share.left_s:
                    break
                values = self._pair()
                for key, head in values["head"].items() if done >= settings.warmup else ():
                    trial = trials[key] = trials.get(key) or self._new_trial(key)
                    if math.isfinite(base := values["base"].get(key, math.nan)) and math.isfinite(head):
                        trial.add(base, head)
        for trial in trials.values():
            trial.close()
        return self._round(trials, False)


def _figure(seen: Observation, case: str, metric: str) -> float | None:
    return seen.reading.metrics.get(case, {}).get(metric) if seen.reading else None


def is_within(rule: StoppingRule, base: Sequence[float], head: Sequence[float]) -> bool:
    """Whether the head's median exceeds the base's by no more than the rule tolerates."""
    usual = statistics.median(base)
    return statistics.median(head) - usual <= max(rule.slack, rule.tolerance * usual)


def run_alone(context: JobContext, launcher: Launcher, policy: MetricPolicy, head: Variant, share_s: float) -> None:
    """Launches the head by itself, when there is no working side to compare it with."""
    settings, share = context.order.measure, Budget(share_s)
    declared = [metric for plan in head.cell.cases for metric in plan.metrics]
    once = bool(declared) and all(map(policy.is_deterministic, declared))
    for done in range(1, settings.warmup + settings.launches + 1):
        seen = launcher.run(head, "alone")
        if (once and seen.reading) or crashes.always_fails(launcher.of("head", "alone")):
            return
        if done > settings.warmup and not share.left_s:
            return


def run_sustained(launcher: Launcher, variant: Variant, seconds: float) -> None:
    """Launches a variant back to back for `seconds`. Only the first launch waits to cool, so heat builds up."""
    launcher.run(variant, "sustained")
    end = time.monotonic() + seconds - launcher.observations[-1].launch.duration_s
    while time.monotonic() < end and not crashes.always_fails(launcher.of(variant.role, "sustained")[-3:]):
        launcher.run(variant, "sustained", gated=False)
