"""Compares the head with one other variant, a launch at a time."""

import math
import time
from collections import Counter
from dataclasses import replace
from functools import partial

from workers.measure.checks import crashes
from workers.measure.checks.output_changes import OutputRules, Text, is_in_doubt
from workers.measure.context import JobContext
from workers.measure.launch.launcher import Launcher, Observation, despite_stalls
from workers.measure.metric_policy import MetricPolicy
from workers.measure.rounds import Round, is_within
from workers.measure.schedule import Need, Outlook, outlook_of
from workers.measure.stats.metric_tests import SIDES, Draw, MetricTests, opposite
from workers.measure.stats.rules import FEWEST_SAMPLES, most_launches
from workers.measure.stats.sequential_test import SequentialTest
from workers.measure.turns import Key, take_turns, why_no_turns
from workers.measure.variant import Variant
from workers.protocol import Phase, Role, Side
from workers.runtimes.metrics import LOAD

_ENOUGH_TO_LACK = 6  # a side that reports a metric in fewer than one of this many launches lacks it
# Load time and memory are not in a run's count of comparisons, so each gets a much smaller false-alarm allowance.
_INCIDENTAL_FAMILY_FACTOR = 20
_MOST_TO_INFORM = 40
_USUAL_MAX_PAIRS_IN_DOUBT = 20


class RoundRunner:
    """Launches the head and one other variant, with a coin toss for each launch, to produce a `Round`."""

    def __init__(self, context: JobContext, launcher: Launcher, policy: MetricPolicy, other: Variant) -> None:
        assert other.role != "head"
        order, head = context.order, launcher.setups["head"].variant
        self._context = context
        self._launcher = launcher
        self._policy = policy
        self._variants: dict[Side, Variant] = {"head": head, "base": other}
        self._phase: Phase = other.role
        self._role: Role = other.role
        self._fixed = order.noise_pairs and 2 * (policy.warmup + order.noise_pairs)
        coin, most = order.random_for(head.cell, other.role), most_launches(order.measure.max_pairs)
        self._tests = MetricTests(self._new_test, self._is_awaited, coin, policy.warmup, most)
        self._launches: dict[Side, list[Observation]] = {"head": [], "base": []}
        self._worked, self._reported = Counter[Side](), Counter[tuple[Side, Key]]()
        self._family = order.family_size
        self._named: set[Key] = set()
        self._spent_s = 0.0
        self._last_at, self._last_c = context.tally.launches, context.cooldown.current().temperature_c
        self._takes_turns: bool | None = None if launcher.setups["head"].is_resident and not self._fixed else False
        self._has_taken_turns = self._in_doubt = self._is_hopeless = False
        self._no_turns: str | None = None

    @property
    def has_begun(self) -> bool:
        return self._tests.has_begun or self._is_hopeless

    @property
    def launch_s(self) -> float:
        """The time of one launch, with its wait."""
        return self._spent_s / max(1, self._tests.launched.total())

    @property
    def owed(self) -> int:
        """The launches that must be made even if time has run out, so that each side has a sample."""
        if self._is_hopeless:
            return 0
        return max(len(self._tests.unsampled()), not self.has_begun, self._outputs_differ_at_first())

    @property
    def is_conclusive(self) -> bool:
        """Whether the checks that need no statistics can be trusted already."""
        return not self.owed and not self._in_doubt and not self._lacks_rested()

    @property
    def worse(self) -> int:
        """How many metrics that can fail the case are proven worse."""
        tests = self._tests.tests.items()
        return sum(test.verdict == "worse" and self._policy.decides(key[1], self._role) for key, test in tests)

    def outlook(self, seconds: float) -> Outlook | None:
        """What further launches are for, or None if none is worth making within `seconds`."""
        tests, launches, launch_s = self._tests, self._tests.launched.total(), self.launch_s
        if self._is_hopeless or (seconds <= 0 and not self.owed):
            return None
        if self._fixed:
            return (
                Outlook(Need.VERDICT, (self._fixed - launches) * launch_s, 0, self._fixed)
                if launches < self._fixed
                else None
            )
        if self._in_doubt or self._outputs_differ_at_first():
            return Outlook(Need.VERDICT, 2 * launch_s, suspicion=1 if launches < _MOST_TO_INFORM else 0, visit=2)
        in_reach = set(tests.in_reach(seconds / max(launch_s, 1e-9)))
        if not (in_reach or self.owed or self._lacks_rested()):
            return None
        deciding = [test for key, test in tests.tests.items() if test in in_reach and self._decides(key)]
        outlook = outlook_of(deciding, launches, launch_s)
        return replace(outlook, need=Need.VERDICT) if self.owed or self._lacks_rested() else outlook

    def step(self, only_owed: bool = False) -> None:
        """Makes one launch, or one session of turns. With `only_owed`, it launches a side that has no sample."""
        started, tests = time.monotonic(), self._tests
        rested = self._should_rest()
        if self._launcher.handover == self._phase and not self._launches["base"]:
            self._launch(Draw("base", False), rested)  # the head needs the file that it writes
        elif only_owed and self.has_begun:
            self._launch(tests.catch_up(), rested)
        elif rested or not self._may_take_turns() or not self._take_turns():
            has_no_bets = bool(self._fixed or self._in_doubt or not tests.undecided())
            self._launch(self._draw(has_no_bets), rested)
        self._spent_s += time.monotonic() - started
        head, other, family = self._launches["head"], self._launches["base"], self._context.order.family_size
        if self._role == "reference":
            self._is_hopeless = crashes.always_fails(head) or crashes.always_fails(other)
        else:
            self._is_hopeless = crashes.should_stop(head, other, family)
        self._in_doubt = self._needs_more_pairs()

    def _draw(self, in_pairs: bool) -> Draw:
        if self.has_begun and not self._tests.undecided() and not self._fixed:
            if self._outputs_differ_at_first():
                return self._tests.catch_up()
            if self._lacks_rested() and not self._in_doubt:
                return Draw("head", False)
        return self._tests.draw(in_pairs)

    def _launch(self, draw: Draw, rested: bool) -> None:
        seen = self._launcher.run(self._variants[draw.side], self._phase, rested=rested)
        self._add(draw, {draw.side: self._note(draw.side, seen)}, seen)

    def _note(self, side: Side, seen: Observation) -> dict[Key, float]:
        """Counts a launch, and returns its values. A failed one gives NaN for the declared metrics, so they wait."""
        policy = self._policy
        self._launches[side].append(seen)
        owed = {plan.name: dict.fromkeys(plan.metrics, math.nan) for plan in policy.cell.cases}
        rows = seen.reading.metrics if seen.reading else owed
        values = {(case, name): row[name] for case, row in rows.items() for name in row if policy.direction(case, name)}
        if seen.reading:
            self._worked[side] += 1
            self._reported.update((side, key) for key in values)
        if not self._tests.tests:  # the plan counted only the declared metrics
            found = sum(policy.is_timed(metric) and not policy.group(metric) for _, metric in values)
            declared = sum(max(1, len(plan.metrics)) for plan in policy.cell.cases)
            self._family = math.ceil(self._context.order.family_size * max(1, found / declared))
        self._named |= {key for key in values if policy.group(key[1])}
        if len(self._launches[side]) == 1 and not policy.warmup and not policy.is_exact:  # a first load is no sample
            values |= {key: math.nan for key in values if key[1] == LOAD and not policy.is_deterministic(LOAD)}
        number = self._tests.launched.total() + 1
        return {key: value for key, value in values.items() if policy.is_sampled(key[1], number)}

    def _add(self, draw: Draw, values: dict[Side, dict[Key, float]], seen: Observation) -> None:
        context, now_c = self._context, seen.launch.trace[0].temperature_c
        skipped = max(0, context.tally.launches - self._last_at - len(values))
        warmed_c = 0 if now_c is None or self._last_c is None else now_c - self._last_c
        self._tests.add(draw, values, skipped, warmed_c, lambda key: context.noise.get(key[1]))
        self._last_at, self._last_c = context.tally.launches, now_c
        context.noise.update({key[1]: noise for key, test in self._tests.tests.items() if (noise := test.noise())})

    def _may_take_turns(self) -> bool:
        if self._takes_turns is None and all(self._worked[side] for side in SIDES) and self.has_begun:
            setups = [self._launcher.setups[variant.role] for variant in self._variants.values()]
            alone = [next(seen for seen in own if seen.reading) for own in self._launches.values()]
            self._no_turns = why_no_turns(self._context, setups, alone)
            self._takes_turns = not self._no_turns
        return bool(self._takes_turns and (self._has_taken_turns or self._tests.undecided()))

    def _take_turns(self) -> bool:
        """Runs one session, with a toss for which side starts first. False if the two cannot be loaded at once."""
        draw, tests = self._tests.toss(), self._tests
        sides = draw.side, opposite(draw.side)
        setups = [self._launcher.setups[self._variants[side].role] for side in sides]
        undecided = set(tests.undecided())
        awaited = [key for key, test in tests.tests.items() if test in undecided]
        precision = {key: tests.tests[key].precision() for key in list(filter(self._decides, awaited)) or awaited}
        session = despite_stalls(partial(take_turns, self._context, self._launcher, setups, self._phase, precision))
        failures = crashes.failures(session.observations)
        # Each has worked alone, so a failure beside the other is the phone's limit, such as an NPU's one session.
        was_killed = any(one.kind in ("killed", "out_of_memory") for one in failures)
        is_crowded = (was_killed or not session.loaded_together) and not self._has_taken_turns
        # Android can also take the stopped one's memory in any later session.
        if failures and (is_crowded or (was_killed and session.lost_while_stopped)):
            self._takes_turns, self._no_turns = False, f"with both loaded, one {failures[0]}"
            return False
        self._has_taken_turns = True
        self._launcher.observations += session.observations
        values = {side: self._note(side, seen) for side, seen in zip(sides, session.observations, strict=False)}
        if len(values) == 1:
            values[draw.side] = dict.fromkeys(values[draw.side], math.nan)
        for key, ratio in () if failures else session.ratios.items():
            if key in values[sides[0]] and key in values[sides[1]]:
                values[sides[0]][key] = ratio * values[sides[1]][key]
        self._add(draw, values, session.observations[0])
        return True

    def _lacks_rested(self) -> bool:
        """Whether the head needs more launches on a cool phone, for its bounds."""
        return self._policy.has_bounds and not self._fixed and self._rested_samples() < self._policy.settings.launches

    def _rested_samples(self) -> int:
        """The head's rested samples in all rounds of the cell."""
        launches = (seen.launch for seen in self._launcher.observations)
        return sum(made.side == "head" and made.rested and not made.warmup for made in launches)

    def _should_rest(self) -> bool:
        """Whether the next launch waits to cool. It is decided before the toss, so both sides are treated alike."""
        if self._policy.cell.expect.temperature_c or self._lacks_rested():
            return True
        wanted = self._policy.settings.launches
        wanted = wanted if self._takes_turns is False else min(wanted, FEWEST_SAMPLES["head"])
        return self._context.order.feeds_trends and self._rested_samples() < wanted

    def _new_test(self, key: Key) -> SequentialTest:
        family = self._family * (_INCIDENTAL_FAMILY_FACTOR if self._policy.is_incidental(key[1]) else 1)
        if self._policy.group(key[1]):  # all names share half of one metric's allowance, so they cost the others none
            family = self._family * 2 * len(self._named)
        return SequentialTest(self._policy.rule(*key), family)

    def _decides(self, key: Key) -> bool:
        return self._policy.decides(key[1], self._role)

    def _is_awaited(self, key: Key) -> bool:
        """Whether the metric's verdict is worth more launches."""
        policy, (case, metric) = self._policy, key
        if policy.only_explains(metric):
            is_shared = all(2 * self._reported[s, key] >= len(self._launches[s]) for s in SIDES)
            return is_shared and self._tests.launched.total() < _MOST_TO_INFORM and self._wants_explaining()
        if not policy.is_incidental(metric):
            is_lacking = any(len(self._launches[s]) >= _ENOUGH_TO_LACK * (1 + self._reported[s, key]) for s in SIDES)
            most = _MOST_TO_INFORM // 2 if self._has_taken_turns else _MOST_TO_INFORM
            return not is_lacking and (self._decides(key) or self._tests.launched.total() < most)
        if not self._decides(key) or any(2 * self._reported[s, key] <= len(self._launches[s]) for s in SIDES):
            return False
        if not policy.first_look_may_do(metric):
            return True
        rows = {s: [seen.reading.metrics.get(case, {}) for seen in self._launches[s] if seen.reading] for s in SIDES}
        base, head = ([row[metric] for row in rows[side] if metric in row] for side in SIDES)
        return not is_within(policy.rule(case, metric), base, head)

    def _wants_explaining(self) -> bool:
        """Whether names that decide nothing are worth launches: a metric got worse, or no other needs any."""
        tests, declared = (
            self._tests.tests,
            [(plan.name, name) for plan in self._policy.cell.cases for name in plan.metrics],
        )
        timed = [tests[key] for key in declared if key in tests and self._policy.is_timed(key[1])]
        return not timed or any(test.verdict == "worse" for test in timed)

    def _texts(self) -> tuple[OutputRules, list[Text], list[Text]]:
        ours, theirs = ([seen.reading for seen in self._launches[side] if seen.reading] for side in ("head", "base"))
        rules = OutputRules.of(self._policy.cell, self._context.order.runtime, ours)
        return rules, rules.texts(ours), rules.texts(theirs)

    def _outputs_differ_at_first(self) -> bool:
        """Whether a side has had one launch, which cannot tell a changed output from one that changes by itself."""
        head, other = self._launches["head"], self._launches["base"]
        if min(len(head), len(other)) != 1:
            return False
        _, ours, theirs = self._texts()
        texts_agree = ours[0].agrees(theirs[0]) if ours and theirs else not (ours or theirs)
        return not texts_agree or head[0].files != other[0].files

    def _needs_more_pairs(self) -> bool:
        """Whether failed launches or a changed output leave a doubt that more launches of both sides may settle."""
        head, other, order = self._launches["head"], self._launches["base"], self._context.order
        if not (head and other) or self._fixed:
            return False
        if len(head) + len(other) >= most_launches(order.measure.max_pairs or _USUAL_MAX_PAIRS_IN_DOUBT):
            return False
        if self._role != "reference" and crashes.unsettled(head, other, order.family_size):
            return True
        rules, ours, theirs = self._texts()
        return is_in_doubt(rules, self._role, ours, theirs)

    def result(self) -> Round:
        """The round as it stands."""
        tests = self._tests
        found = Round(self._variants["base"], self._launches["head"], self._launches["base"], no_turns=self._no_turns)
        if not self._is_hopeless:
            in_reach, undecided, found.comparisons = set(tests.in_reach()), set(tests.undecided()), tests.results()
            unproven = {key: test for key, test in tests.tests.items() if test in undecided and not test.is_bounded()}
            found.needed = {key: test.launches_needed(luck=0.25) for key, test in unproven.items()}
            found.out_of_time = {key for key, test in unproven.items() if test in in_reach}
        return found
