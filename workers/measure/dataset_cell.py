"""Measures a cell that has a dataset: each side answers every item, and the answers are scored and compared."""

import math
import posixpath
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from workers.common.blobs import hash_json
from workers.common.errors import CodeError, PhonerackError, UsageError
from workers.common.text import shorten
from workers.measure.case_results import CaseChecker, CellEvidence
from workers.measure.checks import crashes
from workers.measure.checks.quality import as_comparison, check_some_are_right, judge_change
from workers.measure.choose_variants import Variants
from workers.measure.context import JobContext
from workers.measure.dataset_failures import DatasetFailures
from workers.measure.launch.answering import AnsweringLaunch
from workers.measure.launch.driver_watch import DriverSeen
from workers.measure.launch.failures import Failure, NoVerdict, cannot_start
from workers.measure.launch.launcher import ANSWERS, Launcher, LaunchUnderWay, Observation, despite_stalls
from workers.measure.launch.setup import LaunchSetup
from workers.measure.metric_policy import MetricPolicy
from workers.measure.open_cell import OpenCell
from workers.measure.rounds import Round
from workers.measure.schedule import Need, Outlook
from workers.measure.variant import Variant
from workers.protocol import CaseResult, Check, Phase, Quality, Role
from workers.protocol.quality import DATASET
from workers.quality.dataset import Dataset
from workers.quality.paired_test import Ratio
from workers.quality.resuming import Resumption
from workers.quality.saved_answers import Answers
from workers.quality.scorers import check_dataset, load_scorer
from workers.quality.scoring import Scoring
from workers.runtimes import Reading
from workers.runtimes.datasets import CASE, DatasetProgram, DatasetRuntime
from workers.runtimes.registry import load_runtime

_PROGRESS_EVERY_S = 0.5
_PROGRAM_ADVICE = {
    "timeout": "If it buffers its output, flush each answer. If an item needs longer, raise measure.timeout_s.",
    "no_answer": "It must print exactly one answer for each prompt; `phonerack logs` shows the lines that were none.",
}


def _evidence(reading: Reading, driver: DriverSeen | None) -> str:
    """A digest of what a launch showed of where its work ran."""
    offload = sorted({entry.model_dump_json() for entry in reading.offload})
    use = driver.use if driver and driver.carried else None
    return hash_json([offload, reading.cpu_only, use and [sorted(use.used), sorted(use.loaded), bool(use.error)]])


class DatasetRun(OpenCell):
    """Launches each side once, and again from where it stopped if it fails. Nothing is timed, so no coin is tossed.

    The checks see only this cell's launches that worked. So the answers of any other launch are scored only if its
    evidence equals that of the launch that finished the dataset.
    """

    def __init__(self, context: JobContext, sides: Variants, setups: dict[Role, LaunchSetup]) -> None:
        super().__init__(sides, setups, Launcher(context, setups, None, 0))
        assert self.cell.quality
        self._context = context
        self._sides = sides
        self._task, self._file = self.cell.quality, self.cell.files["head"][DATASET]
        try:
            dataset = Dataset(context.blobs.fetch(self._file.sha256), self._file.path)
            self._scoring = Scoring(dataset, load_scorer(self._task))
            self._items = check_dataset(dataset, self._scoring.scorer)
            self._require_named_files()
        except UsageError as error:
            raise NoVerdict(str(error)) from error
        self._waiting = [sides.head, *sides.others]
        self._totals: dict[Role, Ratio] = {}
        self._failures = defaultdict[Role, DatasetFailures](DatasetFailures)
        self._started_again: list[Variant] = []
        self._item_s, self._told_at = 0.0, 0.0

    def _require_named_files(self) -> None:
        runtime, scoring = load_runtime(self._context.order.runtime), self._scoring
        if not (isinstance(runtime, DatasetRuntime) and runtime.prompts_are_files):
            return
        for variant in [self._sides.head, *self._sides.others]:
            paths = {path for path in variant.paths if "\n" not in path}
            for item in scoring.dataset:
                if posixpath.normpath(path := scoring.scorer.prompt(item)) not in paths:
                    problem = f"the build of {variant.title} has no {shorten(path, 100)}; put it there with `add`"
                    raise scoring.dataset.error(item.line, problem)

    def _answers(self, variant: Variant) -> Answers:
        cell, files = variant.cell, {option: file.model_dump() for option, file in variant.files.items()}
        apart = variant.role if self._context.order.noise_pairs else None
        prompts = [self._file.sha256, self._task.model_dump()]
        return self._context.answers.of([variant.tree.model_dump(), files, cell.options, cell.params, prompts, apart])

    def _launches_of(self, role: Role) -> list[Observation]:
        return [seen for seen in self._launcher.observations if seen.launch.side == role]

    def _seconds_needed(self) -> float:
        return self._item_s * sum(self._items - self._answers(one).count for one in self._waiting)

    def outlook(self, seconds: float) -> Outlook | None:
        # Half of a dataset gives no verdict, so a cell that has begun may use the others' share of the budget.
        return Outlook(Need.VERDICT, self._seconds_needed()) if self._waiting and self._context.budget.left_s else None

    def first_look(self) -> None:
        self.step(0)

    def step(self, seconds: float) -> None:
        while self.outlook(seconds):
            variant = self._waiting[0]
            try:
                seen = despite_stalls(partial(self._launch, variant))
            except UsageError as error:
                raise NoVerdict(f"{error}; fix the scorer or the dataset, and run again") from error
            if not seen:
                continue
            self._launcher.observations += [seen]
            gives_up = self._failures[variant.role].gives_up or self._started_again.count(variant) > 1
            if variant.role in self._totals or gives_up:
                self._waiting.pop(0)
            if variant.role == "head" and gives_up:
                # Only a base or a baseline can show that the fault is older than the head.
                self._waiting = [one for one in self._waiting if one.role != "reference"]

    def _launch(self, variant: Variant) -> Observation | None:
        """Returns None for a launch that was ended because it did not repeat the answers before it."""
        launcher, answers, scoring = self._launcher, self._answers(variant), self._scoring
        if variant.role == "head" and self.cell.expect.log:  # that is checked only on a launch that works
            answers.keep_first(0)
        resumed = Resumption(answers, self._items)
        first, count = resumed.first, self._items - resumed.first
        phase: Phase = "alone" if variant.role == "head" else variant.role
        made = launcher.begin(self.setups[variant.role], phase, True, launcher.wait(phase, True))
        began = time.monotonic()

        def keep(answer: str) -> None:
            resumed.take(self._context.order.redactor.output(answer))
            if resumed.disagrees:
                raise CodeError("did not repeat its answers")
            if count > 1:
                self._item_s = (time.monotonic() - began) / (asking.answered + 1)
            if time.monotonic() > self._told_at + _PROGRESS_EVERY_S:
                self._told_at = time.monotonic()
                self._context.progress(f"{variant.title} has answered {answers.count:,} of {self._items:,} items")

        prompts = map(scoring.scorer.prompt, islice(scoring.dataset, first, None))
        asking, seen = AnsweringLaunch(self._context, made, prompts, count, keep), None
        try:
            try:
                if not made.failure:
                    asking.run()
            except CodeError as error:
                made.failure = cannot_start(error)
            if resumed.disagrees:
                return None
            made.ended = replace(made.ended, duration_s=time.monotonic() - began)
            if not (asking.answered_all or made.unanswered or asking.ran_out_of_time):
                made.unanswered = CodeError(f"gave {asking.answered:,} answers to {count:,} prompts")
            made.figures = {CASE: {self._task.metric: 0}}  # a stand-in, until the answers are scored
            seen = launcher.examine(made)
        finally:  # also when the phone is lost
            if evidence := None if asking.miscounted else self._evidence_of(made, asking, seen):
                answers.close(evidence, in_step=asking.in_step)
            else:
                answers.drop_open()
        if seen.failure:
            self._note_failure(variant, seen.failure, first + asking.answered, asking.miscounted)
        elif asking.answered_all:
            self._score(variant, evidence)
        return self._with_answers(variant, seen)

    def _evidence_of(self, made: LaunchUnderWay, asking: AnsweringLaunch, seen: Observation | None) -> str | None:
        """A launch's evidence, however it ended. None if it has left too little."""
        if seen and seen.reading:
            return _evidence(seen.reading, seen.driver)
        log, watch = replace(asking.so_far(), exit_code=None, stopped=None), made.setup.driver_watch
        driver = seen.driver if seen else watch.seen_in(log) if watch else None
        if driver and driver.carried and not driver.use.used:
            return None
        with suppress(PhonerackError):
            return _evidence(self._launcher.read(replace(made, ended=log, unanswered=None)), driver)
        return None

    def _note_failure(self, variant: Variant, failure: Failure, stopped_at: int, miscounted: bool) -> None:
        self._failures[variant.role].add(failure, stopped_at)
        if isinstance(load_runtime(self._context.order.runtime), DatasetProgram):
            failure.advice = _PROGRAM_ADVICE.get(failure.kind, failure.advice)
        failure.quotes_stdout = True  # a log may quote the prompts
        for item in islice(self._scoring.dataset, stopped_at, stopped_at + 1) if stopped_at and not miscounted else ():
            failure.args = (f"{failure}, at line {item.line} of {self._file.path}",)

    def _score(self, variant: Variant, evidence: str | None) -> None:
        """Scores a side that has answered every item, or starts it again if this evidence does not back them all."""
        answers = self._answers(variant)
        if any(part.evidence != evidence for part in answers.parts):
            answers.keep_first(0)
            self._started_again.append(variant)
            self._failures[variant.role].start_again()
        else:
            self._totals[variant.role] = self._scoring.total(answers)

    def _with_answers(self, variant: Variant, seen: Observation) -> Observation:
        """Gives a launch its side's score, if that is known, and the answers as a file."""
        answers, scoring, total = self._answers(variant), self._scoring, self._totals.get(variant.role)
        figures = {} if total is None else {self._task.metric: 100 * total.value}
        lines = (line.encode() for line in scoring.lines(answers))
        files = {ANSWERS: self._context.blobs.publish(lines)} if answers.count else {}
        return replace(
            seen,
            launch=seen.launch.model_copy(update={"artifacts": {**seen.launch.artifacts, **files}}),
            # Memory would depend on where the launch began.
            reading=seen.reading and replace(seen.reading, metrics={CASE: figures}),
        )

    def cases(self, job_lacks_s: float = 0) -> list[CaseResult]:
        context, sides, seen = self._context, self._sides, self._launcher.observations
        if "head" not in self._totals and not crashes.failures(self._launches_of("head")):
            return self.cell.results(checks=list(self._unfinished()))
        # The head's failures are judged by themselves, since the sides' launches are not pairs.
        worked = [one for one in self._launches_of("head") if one.reading]
        rounds = [Round(other, worked, self._launches_of(other.role)) for other in sides.others]
        head = self.setups["head"]
        evidence = CellEvidence(
            sides.head,
            seen,
            [one for one in rounds if one.other_launches],
            [*sides.gaps, *head.pinning.notices, *self._launcher.notices()],
            [*context.conditions.held, *head.pinning.conditions],
            sides.identical,
            head.pinning.mask,
        )
        [case] = CaseChecker(context, MetricPolicy(self.cell, context.order.measure), evidence).cases()
        kept = self._with_interruptions(case.checks)
        if "head" not in self._totals:
            return [case.model_copy(update={"checks": [*kept, *self._unfinished()]})]
        quality, checks = self._quality()
        comparisons = [as_comparison(quality.metric, change) for change in quality.changes]
        # The common checks know nothing of the paired test, and would miss a comparison for a limit.
        kept = [one for one in kept if (one.code, one.metric) != ("not_compared", quality.metric) or not rounds]
        if self.cell.files.get("baseline", {}).get(DATASET) != self._file:  # its own score was on other items
            kept = [one for one in kept if one.code != "baseline_drifted"]
        checks = [*kept, *checks, *self._unfinished()]
        return [case.model_copy(update={"checks": checks, "comparisons": comparisons, "quality": quality})]

    def _with_interruptions(self, checks: list[Check]) -> list[Check]:
        """Judges the head's failed launches again. The common rule takes any second failure for the program's."""
        head, failures = self._launches_of("head"), self._failures["head"]
        if len(crashes.failures(head)) < 2 or not failures.interruptions:
            return checks
        own = crashes.check_unpaired_errors(
            [seen for seen in head if seen.failure not in failures.interruptions],
            self._launches_of("base") + self._launches_of("baseline"),
            same_as_base="base" in self._sides.identical,
        )
        others = [one for one in checks if (one.code, one.side) != ("launch_failed", None)]
        return [*own, failures.check(len(head)), *others]

    def _quality(self) -> tuple[Quality, list[Check]]:
        order, total = self._context.order, self._totals["head"]
        low, high = self._scoring.interval(total)
        quality = Quality(
            metric=self._task.metric,
            scorer=self._task.scorer,
            items=self._items,
            score=100 * total.value,
            interval=(100 * low, 100 * high),
        )
        policy, ours = MetricPolicy(self.cell, order.measure), self._answers(self._sides.head)
        judged = [
            judge_change(policy, quality, other, self._scoring.compare(self._answers(other), ours), order.family_size)
            for other in self._sides.others
            if other.role in self._totals
        ]
        quality = quality.model_copy(update={"changes": [change for change, _ in judged]})
        return quality, [*(check for _, check in judged), *check_some_are_right(quality)]

    def _unfinished(self) -> Iterator[Check]:
        """Reports the sides whose answers lack evidence, and the first that the budget kept from answering all."""
        for variant in (one for one in [self._sides.head, *self._sides.others] if one in self._started_again):
            # A driver's proof in the launch whose answers were dropped would satisfy the common check.
            drivers = [seen.driver for seen in self._launches_of(variant.role) if seen.reading and seen.driver]
            lost_proof = drivers and drivers[0].carried and drivers[0].use.used and not drivers[-1].use.used
            if (lost_proof or variant.role not in self._totals) and variant not in self._waiting:
                yield Check(
                    name="quality",
                    status="unknown",
                    code="no_evidence",
                    metric=self._task.metric,
                    side=None if variant.role == "head" else variant.role,
                    message=f"the launches of {variant.title} differ in where their logs say that the work ran",
                    advice="run it again; if it recurs, have the program log its backend before its first answer",
                )
        for variant in self._waiting[:1]:
            done, budget_s = self._answers(variant).count, self._context.order.measure.budget_s
            yield Check(
                name="quality",
                status="unknown",
                code="out_of_time",
                metric=self._task.metric,
                message=f"{variant.title} had answered {done:,} of {self._items:,} items when the time ran out",
                advice=f"raise measure.budget_s to {math.ceil(budget_s + max(budget_s, 2 * self._seconds_needed()))}",
            )
