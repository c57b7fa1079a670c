"""Measures one cell in steps, between which other cells may use the phone."""

import itertools
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from workers.common.errors import HostError
from workers.instruments.counters import COUNTERS
from workers.instruments.energy import ENERGY
from workers.measure.case_results import CaseChecker, CellEvidence
from workers.measure.checks import acceleration, crashes
from workers.measure.checks.conditions import condition_notice
from workers.measure.choose_variants import Variants, choose_variants, set_up_variants
from workers.measure.context import JobContext
from workers.measure.launch.launcher import Launcher
from workers.measure.launch.setup import LaunchSetup
from workers.measure.metric_policy import MetricPolicy
from workers.measure.open_cell import OpenCell
from workers.measure.profile_plan import ProfilePlan, plan_profile
from workers.measure.schedule import Need, Outlook
from workers.measure.sweep import Sweep
from workers.measure.variant import Variant
from workers.protocol import CaseResult, Cell, Check, Role
from workers.runtimes.built_in.pytest_suite import PYTEST
from workers.runtimes.registry import load_runtime

if TYPE_CHECKING:
    from workers.measure.round_runner import RoundRunner


def prepare_cell(context: JobContext, cell: Cell, sweep: Sweep) -> OpenCell | list[CaseResult]:
    """Runs a cell's preflight checks. Returns its results at once if the head cannot run."""
    sides = choose_variants(context.order, cell)
    if context.order.runtime == PYTEST:
        from workers.measure.pytest_run.cell import PytestRun  # most jobs need none of its imports

        return PytestRun(context, sides)
    setups = set_up_variants(context, sides)
    if not isinstance(setups, Check) and cell.quality:
        from workers.measure.dataset_cell import DatasetRun  # most jobs need none of its imports

        return DatasetRun(context, sides, setups)
    if not isinstance(setups, Check):
        return CellRun(context, sides, setups, sweep)
    _rule_out_a_damaged_copy(context, sides.head)
    return cell.results(
        checks=[setups],
        failure=setups.failure,
        models=context.contents.model_facts(sides.head.files),
        acceleration=acceleration.answers(
            cell.expect.backend or context.asked_by(sides.head), setups.failure or "unfit", None
        ),
    )


def _rule_out_a_damaged_copy(context: JobContext, head: Variant) -> None:
    """Raises HostError if preflight read a damaged file. A power cut can truncate the host's copies."""
    files = (*head.files.values(), *head.tree.files)
    if damaged := [file.path for file in files if context.blobs.drop_if_damaged(file.sha256)]:
        raise HostError(f"{damaged[0]} was damaged in the host's store")


class CellRun(OpenCell):
    """The launches of one cell: against each other side, alone if none of those works, and then sustained."""

    def __init__(self, context: JobContext, sides: Variants, setups: dict[Role, LaunchSetup], sweep: Sweep) -> None:
        order, variants = context.order, [sides.head, *sides.others]
        self._context = context
        self._sides = sides
        self._sweep = sweep
        self._policy = MetricPolicy(sides.head.cell, order.measure)
        # KL divergence needs the other side's logits. With several other sides, use only the last one's, so that all
        # samples measure the same thing.
        hands_over = sides.others and load_runtime(order.runtime).hands_over(setups["head"].options)
        launcher = Launcher(context, setups, sides.others[-1].role if hands_over else None, self._policy.warmup)
        super().__init__(sides, setups, launcher)
        self._rounds: list[RoundRunner] = []
        self._sustain_s = 60 * (order.measure.sustained_minutes or 0) if order.noise_pairs is None else 0
        self._sustaining = [one for one in variants if one.role != "reference" and self._sustain_s]
        self._alone_s = 0.0
        self._looks_wrong = False

    @property
    def reserved_s(self) -> float:
        """The time of the launches that the cell makes whatever happens: its first samples and sustained runs."""
        owed_s = sum(one.owed * one.launch_s for one in self._rounds) + self._is_owed_alone() * self._alone_s
        return owed_s + self._sustain_s * len(self._sustaining)

    @property
    def signs_of_failure(self) -> int:
        if not self._rounds or not all(one.is_conclusive for one in self._rounds):
            return 0
        return self._looks_wrong + bool(self.failures) + sum(one.worse for one in self._rounds)

    def run_control(self) -> None:
        launcher = Launcher(self._context, self.setups, None, self._policy.warmup)
        for base in [variant for variant in self._sides.others if variant.role != "reference"][:1]:
            for _ in range(self._context.order.control):
                launcher.run(base, "alone", rested=False)

    def first_look(self) -> None:
        """Makes the warm-ups, or else the first launch of each side."""
        if self._sides.others:
            from workers.measure.round_runner import RoundRunner  # it imports numpy, which takes a tenth of a second

            self._rounds = [RoundRunner(self._context, self._launcher, self._policy, one) for one in self._sides.others]
            while not self._rounds[0].has_begun:
                self._rounds[0].step()
        else:
            for _ in range(max(1, self._policy.warmup)):
                if not self._head_is_hopeless():
                    self._launch_alone()
        # Wrong output or lost offload shows at once, and then this cell should be the first to be finished.
        self._looks_wrong = len(self._context.order.cells) + len(self._rounds) > 1 and has_failed(self.cases())

    def _head_is_hopeless(self) -> bool:
        launches = [seen for seen in self._launcher.observations if seen.launch.side == "head"]
        return crashes.always_fails(launches)

    def _open_rounds(self, seconds: float) -> list[tuple[Outlook, "RoundRunner"]]:
        # Only the first round finds out whether it is the head that always fails.
        rounds = self._rounds[:1] if self._head_is_hopeless() else self._rounds
        return [(outlook, one) for one in rounds if (outlook := one.outlook(seconds))]

    def _runs_alone(self) -> bool:
        others = (self._launcher.of(other.role, other.role) for other in self._sides.others if other.role != "head")
        return all(map(crashes.never_works, others)) and not self._head_is_hopeless()

    def _samples_alone(self) -> int:
        return len(self._launcher.of("head", "alone")) - self._policy.warmup

    def _is_owed_alone(self) -> bool:
        return self._runs_alone() and self._samples_alone() < 1

    def _launches_left_alone(self, seconds: float) -> int:
        if not self._runs_alone() or (seconds <= 0 and not self._is_owed_alone()):
            return 0
        if self._policy.is_exact and any(seen.reading for seen in self._launcher.of("head", "alone")):
            return 0
        if not self._policy.has_bounds and not self.failures and self._sweep.has_lost(self.cell.index):
            return 0
        return max(0, self._policy.settings.launches - self._samples_alone())

    def _launch_alone(self) -> None:
        started = time.monotonic()
        seen = self._launcher.run(self._sides.head, "alone")
        self._alone_s = time.monotonic() - started
        if seen.reading and not seen.launch.warmup:
            self._sweep.add(self._policy, self._context.tally.launches, seen.reading.metrics)

    def outlook(self, seconds: float) -> Outlook | None:
        if outlooks := [outlook for outlook, _ in self._open_rounds(seconds)]:
            first = min(outlooks, key=_urgency)
            outlook = replace(first, seconds=sum(one.seconds for one in outlooks))
        elif left := self._launches_left_alone(seconds):
            outlook = Outlook(Need.VERDICT, left * self._alone_s)
        else:
            return None
        is_unproven = self._looks_wrong and not self.signs_of_failure
        return replace(outlook, need=Need.VERDICT, suspicion=1) if is_unproven else outlook

    def step(self, seconds: float) -> None:
        if rounds := self._open_rounds(seconds):
            _, chosen = min(rounds, key=lambda both: _urgency(both[0]))
            chosen.step(only_owed=seconds < chosen.launch_s and bool(chosen.owed))
        else:
            self._launch_alone()

    def lacking_s(self) -> float:
        rounds = ((one.launch_s, one.result()) for one in self._rounds)
        return sum(s * max((found.needed[key] for key in found.out_of_time), default=0) for s, found in rounds)

    def sustain(self) -> None:
        """Launches each side back to back. Only the first launch waits to cool, so heat builds up."""
        launcher, sustaining, self._sustaining = self._launcher, self._sustaining, []
        for variant in self._context.order.random_for(self.cell, "sustained").sample(sustaining, len(sustaining)):
            has_worked = any(seen.reading and seen.launch.side == variant.role for seen in launcher.observations)
            if not has_worked or self._head_is_hopeless():
                continue
            first = launcher.run(variant, "sustained")
            end = time.monotonic() + self._sustain_s - first.launch.duration_s
            while time.monotonic() < end and not crashes.always_fails(launcher.of(variant.role, "sustained")[-3:]):
                launcher.run(variant, "sustained", rested=False)

    def plan_profile(self, cases: list[CaseResult]) -> ProfilePlan | None:
        order, worked = self._context.order, [seen.launch.side for seen in self._launcher.observations if seen.reading]
        return plan_profile(cases, order.profile, worked, load_runtime(order.runtime).runs_for_a_set_time)

    def with_profile(self, plan: ProfilePlan, cases: list[CaseResult]) -> list[CaseResult]:
        from workers.measure.profiler import Profiler  # it imports protobuf, which most runs never need

        self._context.tally.last = None  # a phone that is lost under the profiler says nothing about the head
        with self._context.budget.paused():
            return plan.attach(Profiler(self._context, self._launcher, plan.other, plan.cases).run(), cases)

    def cases(self, job_lacks_s: float = 0) -> list[CaseResult]:
        context, sides, head = self._context, self._sides, self.setups["head"]
        rounds = [found for one in self._rounds if (found := one.result()).head_launches or found.other_launches]
        gaps = [*sides.gaps, *head.pinning.notices, *self._launcher.notices()]
        if refusal := head.instruments.refusals.get(COUNTERS):
            gaps.append(condition_notice("counters_refused", f"simpleperf cannot count here: {refusal}"))
        for name in context.order.measure.instruments or ():
            if refusal := head.instruments.refusals.get(name):
                gaps.append(
                    condition_notice("instrument_refused", f"the instrument {name} cannot work here: {refusal}")
                )
        for why in itertools.islice(filter(None, (found.no_turns for found in rounds)), 1):
            message = f"the sides were launched in turn, not kept loaded: {why}"
            gaps.append(Check(name="turns", status="notice", code="no_turns", message=message))
        conditions = [*context.conditions.held, *head.pinning.conditions]
        evidence = CellEvidence(
            sides.head,
            self._launcher.observations,
            rounds,
            gaps,
            conditions,
            sides.identical,
            head.pinning.mask,
            job_lacks_s,
            head.instruments.refusals.get(ENERGY),
        )
        return CaseChecker(context, self._policy, evidence).cases()


def has_failed(cases: list[CaseResult]) -> bool:
    return any(check.status == "failed" for case in cases for check in case.checks)


def _urgency(outlook: Outlook) -> tuple[Need, float]:
    return outlook.need, -outlook.suspicion
