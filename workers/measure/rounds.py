"""The orders in which a cell's arms are launched: in pairs, alone, or without a pause."""

import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field

from workers.expectations import Direction
from workers.measure import error_checks
from workers.measure.bench import Arm, Bench, Budget
from workers.measure.launcher import Launcher, Observation
from workers.measure.output_checks import ENOUGH_ODD_LAUNCHES
from workers.measure.paired import compare, tossed_order
from workers.measure.policy import Policy
from workers.measure.trial import CONFIRM_FACTOR, Comparison, Trial
from workers.protocol import Phase, Side

_SEPARATOR = "\0"


class _Hopeless(Exception):
    """One side fails every time, so there is no speed to compare."""


@dataclass
class Round:
    """The head against one other arm. `comparisons` is by case name and metric."""

    other: Arm
    head_launches: list[Observation]
    other_launches: list[Observation]
    comparisons: dict[tuple[str, str], Comparison] = field(default_factory=dict)
    out_of_time: bool = False


class Pairing:
    def __init__(self, bench: Bench, launcher: Launcher, policy: Policy, head: Arm, other: Arm) -> None:
        assert other.role != "head"
        self._bench = bench
        self._launcher = launcher
        self._policy = policy
        self._arms: dict[Side, Arm] = {"head": head, "base": other}
        self._phase: Phase = other.role
        self._taken: dict[Side, int] = {"head": 0, "base": 0}
        self._toss = random.Random()
        # Which rows exist is known only once a launch has printed them, so these fill as the round goes.
        self._direction: dict[str, Direction] = {}
        self._tolerance: dict[str, float] = {}
        self._informing: set[str] = set()
        self._deterministic: set[str] = set()

    def _launches(self, side: Side) -> list[Observation]:
        return self._launcher.of(self._arms[side].role, self._phase)

    def _measure(self, side: Side) -> dict[str, float]:
        taken = self._taken
        if taken["head"] == taken["base"]:
            if taken["head"] and self._doomed():
                raise _Hopeless
            # The head needs what the other side leaves.
            if self._launcher.handover == self._phase and len(self._launches("base")) == taken["base"]:
                self._launcher.run(self._arms["base"], self._phase)
        if len(self._launches(side)) == taken[side]:
            self._launcher.run(self._arms[side], self._phase)
        taken[side] += 1
        return self._values(self._launches(side)[-1])

    def _doomed(self) -> bool:
        head, other = self._launches("head"), self._launches("base")
        if self._phase == "reference":
            return error_checks.hopeless(head) or error_checks.hopeless(other)
        return error_checks.doomed(head, other, self._bench.order.family_size)

    def _values(self, seen: Observation) -> dict[str, float]:
        policy = self._policy
        # A launch that failed still names the metrics that it owed, so that they are waited for.
        owed = {plan.name: dict.fromkeys(plan.metrics, math.nan) for plan in policy.cell.cases}
        rows = seen.reading.metrics if seen.reading else owed
        found = [(case, metric) for case in rows for metric in rows[case] if policy.direction(case, metric)]
        repeated = any(policy.is_timed(name) for _, name in found)
        values = {}
        for case, metric in found:
            if repeated or policy.is_deterministic(metric):
                key = f"{case}{_SEPARATOR}{metric}"
                values[key], self._tolerance[key] = rows[case][metric], policy.tolerance(metric)
                self._direction[key] = policy.direction(case, metric) or "higher"
                if policy.is_deterministic(metric):
                    self._deterministic.add(key)
                elif not policy.is_worth_launches(metric):
                    self._informing.add(key)
        return values

    def _pair(self) -> dict[Side, dict[str, float]]:
        return {side: self._measure(side) for side in tossed_order(self._toss)}

    def _round(self, found: dict[str, Comparison], out_of_time: bool) -> Round:
        comparisons = {key.partition(_SEPARATOR)[::2]: comparison for key, comparison in found.items()}
        return Round(self._arms["base"], self._launches("head"), self._launches("base"), comparisons, out_of_time)

    def _family_size(self) -> int:
        """The plan counted only the metrics that were declared, so the first launch is made early to count the rest."""
        first: Side = "base" if self._launcher.handover == self._phase else tossed_order(self._toss)[0]
        found = (
            self._values(self._launcher.run(self._arms[first], self._phase)).keys()
            - self._informing
            - self._deterministic
        )
        declared = sum(max(1, len(plan.metrics)) for plan in self._policy.cell.cases)
        return math.ceil(self._bench.order.family_size * max(1, len(found) / declared))

    def until_known(self, share_s: float, reserve_s: float) -> Round:
        """`reserve_s` is further time that only the confirmation of a suspicion may use."""
        settings, share, found = self._bench.order.measure, Budget(share_s), {}
        with suppress(_Hopeless):
            family_size = self._family_size()
            for _ in range(2):  # again only if a failure hid that there are metrics
                found = compare(
                    self._measure,
                    family_size=family_size,
                    direction=self._direction,
                    tolerance=self._tolerance,
                    max_pairs=settings.max_pairs,
                    warmup=settings.warmup,
                    informing=self._informing,
                    deterministic=self._deterministic,
                    budget_s=share.left_s,
                    reserve_s=reserve_s,
                )
                if found or not error_checks.failures(self._launches("head") + self._launches("base")):
                    break
            time_is_up = share.left_s <= (share_s - share.left_s) / self._taken["head"]  # no room for another pair
            extended = Budget(share.left_s + reserve_s)
            while self._needs_another_pair(extended):
                self._pair()
            return self._round(found, time_is_up)
        return self._round(found, False)

    def _needs_another_pair(self, time_allowed: Budget) -> bool:
        head, other = self._launches("head"), self._launches("base")
        unsettled = self._phase != "reference" and error_checks.unsettled(head, other, self._bench.order.family_size)
        if unsettled or self._text_is_sometimes_odd():
            return len(head) < CONFIRM_FACTOR * self._bench.order.measure.max_pairs and time_allowed.left_s > 0
        # One pair cannot tell a changed output from one that changes by itself.
        ours, theirs = ((seen.reading and seen.reading.text, seen.files) for seen in (head[0], other[0]))
        return len(head) == 1 and ours != theirs

    def _text_is_sometimes_odd(self) -> bool:
        ours, theirs = ([seen.reading.text for seen in self._launches(side) if seen.reading] for side in self._arms)
        odd = sum(text not in theirs for text in ours)
        undecided = 0 < odd < min(len(ours), ENOUGH_ODD_LAUNCHES)
        return self._policy.cell.expect.output.exact and len(set(theirs)) == 1 and undecided

    def fixed(self, pairs: int, share_s: float) -> Round:
        """A set number of pairs, to measure noise: stopping early would understate it."""
        settings, share = self._bench.order.measure, Budget(share_s)
        trials: dict[str, Trial] = {}
        with suppress(_Hopeless):
            for done in range(settings.warmup + pairs):
                if done > settings.warmup and not share.left_s:
                    break
                values = self._pair()
                for key, head in values["head"].items() if done >= settings.warmup else ():
                    higher, exact = self._direction[key] == "higher", key in self._deterministic
                    trial = trials.setdefault(key, Trial(higher, self._tolerance[key], settings.max_pairs, 1, exact))
                    if math.isfinite(base := values["base"].get(key, math.nan)) and math.isfinite(head):
                        trial.add(base, head)
        return self._round({key: trial.result() for key, trial in trials.items()}, False)


def run_alone(bench: Bench, launcher: Launcher, policy: Policy, head: Arm, share_s: float) -> None:
    settings, share = bench.order.measure, Budget(share_s)
    declared = [metric for plan in head.cell.cases for metric in plan.metrics]
    once = bool(declared) and all(map(policy.is_deterministic, declared))
    for done in range(1, settings.warmup + settings.launches + 1):
        seen = launcher.run(head, "alone")
        if (once and seen.reading) or error_checks.hopeless(launcher.of("head", "alone")):
            return
        if done > settings.warmup and not share.left_s:
            return


def run_sustained(launcher: Launcher, arm: Arm, seconds: float) -> None:
    """Only the first launch waits for the gate: the point is to let the heat build."""
    launcher.run(arm, "sustained")
    end = time.monotonic() + seconds - launcher.observations[-1].launch.duration_s
    while time.monotonic() < end and not error_checks.hopeless(launcher.of(arm.role, "sustained")[-3:]):
        launcher.run(arm, "sustained", gated=False)
