"""A cell of the pytest runtime: the head's tests run once, and another side's only to explain a failure."""

import shlex
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from pytest_phonerack.excerpts import ends
from workers.common.text import printable
from workers.device.adb_device import StorageFull
from workers.device.flashing import is_full
from workers.device.launch_spec import new_marker
from workers.measure.checks import conditions
from workers.measure.choose_variants import Variants
from workers.measure.context import JobContext
from workers.measure.launch.failures import NoVerdict
from workers.measure.launch.launcher import Launcher, Observation
from workers.measure.launch.telemetry import Recorder
from workers.measure.open_cell import OpenCell
from workers.measure.pytest_run.cases import CaseMaker
from workers.measure.pytest_run.outcomes import Outcomes, read_outcomes
from workers.measure.pytest_run.process import PytestProcess
from workers.measure.pytest_run.records import Records
from workers.measure.variant import Variant
from workers.protocol import CaseResult, Check, LaunchRecord, Phase
from workers.runtimes.built_in.pytest_suite import PYTEST, PytestOptions, is_under

_LONGEST_OUTPUTS = 8_000_000
_PROGRESS_EVERY_S = 0.5


class PytestRun(OpenCell):
    """Runs all of a cell's tests at its first look. Nothing is timed against another side, so no coin is tossed."""

    def __init__(self, context: JobContext, sides: Variants) -> None:
        if not context.host:
            raise NoVerdict("tests run on the worker's host, which takes no builds; start it without --no-builds")
        super().__init__(sides, {}, Launcher(context, {}, None, 0))
        self._context = context
        self._host = context.host
        self._sides = sides
        self._options = PytestOptions.model_validate(self.cell.options)
        self._outcomes: list[Outcomes] = []
        self._told_at = 0.0

    def outlook(self, seconds: float) -> None:
        return None

    def run_control(self) -> None:
        for other in self._sides.others[:1]:
            for _ in range(self._context.order.control):
                self._run(other, only_listed=False)
        self._launcher.observations.clear()

    def first_look(self) -> None:
        self.step(0)

    def step(self, seconds: float) -> None:
        head = self._run(self._sides.head, only_listed=False)
        # Another side runs whole, because a test may fail only after others. Its list shows which tests have gone.
        self._outcomes = [head, *(self._run(other, only_listed=not head.has_failed) for other in self._sides.others)]

    def _run(self, variant: Variant, *, only_listed: bool) -> Outcomes:
        context, is_head, tests = self._context, variant.role == "head", self._options.tests or []
        paths = tests if is_head else _paths_in(variant, tests)
        if tests and not paths:
            return Outcomes(variant)
        arguments = [*self._options.args, *["--collect-only", "-q"] * only_listed, *paths]
        before = context.cooldown.wait(context.budget.left_s, not only_listed)
        recorder, started_at, began = Recorder(context.phone, before, new_marker()), datetime.now(UTC), time.monotonic()

        def watch(records: Records) -> None:
            recorder.read_if_due()
            if time.monotonic() > self._told_at + _PROGRESS_EVERY_S:
                self._told_at, done = time.monotonic(), f"{len(records.results):,} of {len(records.ids or ()):,}"
                is_running = records.ids and not only_listed
                context.progress(f"{variant.title} has run {done} tests" if is_running else "collecting tests")

        context.tally.note(variant.role, self.cell.index)
        ended = PytestProcess(context, variant, watch).run(self._host.scratch, arguments, only=[] if is_head else tests)
        context.cooldown.note(recorder.finish())
        context.tally.outlived[self.cell.index, variant.role] += not only_listed
        found = read_outcomes(variant, ended, self._mask, only_listed=only_listed)
        if found.has_failed and is_full(context.phone):
            raise StorageFull(context.phone.adb_serial)
        command, trace = shlex.join([PYTEST, *arguments]), recorder.trace
        log = self._mask(f"$ {command}\n{printable(ended.console)}") + _outputs(found)
        throttled, too_busy = context.throttling.why(trace), context.cooldown.too_busy(before.load_percent)
        # Every test's case repeats its launches, so they keep few readings.
        hottest = max(trace[1:], key=lambda reading: reading.temperature_c or 0)
        phase: Phase = "alone" if variant.role == "head" else variant.role
        launch = LaunchRecord(
            side=variant.role,
            phase=phase,
            pair=1,
            warmup=False,
            command=context.order.redactor.output(command),
            started_at=started_at,
            duration_s=time.monotonic() - began,
            exit_code=ended.exit_code,
            failure=failure.kind if (failure := found.failure or ended.failure) else None,
            throttled=throttled or too_busy,
            trace=[trace[0], hottest],
            log=context.blobs.publish([log.encode()]),
        )
        began_throttling = bool(throttled and not context.throttling.why([before]))
        too_warm = None if only_listed else context.cooldown.too_warm(before)
        seen = Observation(
            launch, None, failure, too_warm=too_warm, began_throttling=began_throttling, too_busy=too_busy
        )
        self._launcher.observations.append(seen)
        return found

    def _mask(self, text: str) -> str:
        return self._context.order.redactor.text(self._host.masker.text(text))

    def cases(self, job_lacks_s: float = 0) -> list[CaseResult]:
        (head, *others), seen = self._outcomes, self._launcher.observations
        gaps = [*self._sides.gaps, *self._notices(others)]
        return CaseMaker(head, others, seen, gaps, self._sides.identical, list(self._context.conditions.held)).cases()

    def _notices(self, others: Sequence[Outcomes]) -> Iterator[Check]:
        yield from conditions.check_heat(self._launcher.observations[:1])
        for refused in self._context.conditions.refused:
            yield conditions.condition_notice("setting_refused", f"the phone could not be set to {refused}")
        for other in others:
            if not other.is_collected:
                message = f"the tests of {other.variant.title} could not be listed: pytest {other.failure}"
                yield Check(
                    name="base", status="notice", code="side_unusable", side=other.variant.role, message=message
                )


def _paths_in(variant: Variant, tests: Sequence[str]) -> list[str]:
    """The files and folders of these node ids that a side has. It may be older than a test, which pytest refuses."""
    wanted = dict.fromkeys(test.partition("::")[0] for test in tests)
    links = variant.tree.links
    return [
        path
        for path in wanted
        if any(is_under(own, path) for own in variant.paths) or any(is_under(path, link) for link in links)
    ]


def _outputs(found: Outcomes) -> str:
    parts = (f"\n=== {name} ({one.outcome})\n{one.output}" for name, one in found.tests.items() if one.output)
    return ends("".join(parts), _LONGEST_OUTPUTS)
