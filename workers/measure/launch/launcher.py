"""Launches a cell's variants on a phone, and records each launch. A launch that failed is never retried."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from shlex import quote
from typing import TypeVar

from workers.common.errors import CodeError, PhonerackError, UnsupportedOnPhone
from workers.common.text import bounded, plural, strip_colours, without
from workers.device.adb_device import NO_SPACE, OUTPUT_LIMIT, OutputFlood, StorageFull
from workers.device.flashing import is_full
from workers.device.launching import LaunchResult
from workers.device.logcat import Logcat, read_logcat
from workers.device.stalls import Stalled
from workers.device.vulkan_use import without_loader_lines
from workers.instruments import Collected, Launch, Outcome
from workers.instruments.energy import ENERGY
from workers.measure.checks.logs import check_log
from workers.measure.checks.output import check_patterns
from workers.measure.context import JobContext
from workers.measure.launch.driver_watch import DriverSeen
from workers.measure.launch.failures import Failure, NoVerdict, cannot_start, diagnosed, how_it_died, raised
from workers.measure.launch.instrumentation import InstrumentedLaunch
from workers.measure.launch.resident import Resident
from workers.measure.launch.setup import LaunchSetup
from workers.measure.launch.telemetry import Recorder
from workers.measure.launch.written_files import WrittenFiles
from workers.measure.named_metrics import MetricNames
from workers.measure.variant import Variant
from workers.protocol import Check, EnergyNote, LaunchRecord, Phase, Role, Sensors
from workers.protocol.expectations import Expect
from workers.runtimes import Output, Reading
from workers.runtimes.interface import ToolError
from workers.runtimes.metrics import LOAD, group_of
from workers.runtimes.registry import load_runtime, log_formats

ANSWERS = "answers.jsonl"
_TEXT_LIMIT = 250_000
_MOST_STALLS = 3
T = TypeVar("T")


@dataclass(frozen=True)
class Observation:
    """The outcome of one launch: its record, and either a `reading` or a `failure`.

    `files` holds the hashes of the files that the launch wrote. `checks` holds the checks that need its full output,
    which is not kept. `driver` is set if a build of the job carries a driver. `first_load_ms` has each case's load
    time, if this was its side's first launch in the cell.
    """

    launch: LaunchRecord
    reading: Reading | None = None
    failure: Failure | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    too_warm: str | None = None
    began_throttling: bool = False
    checks: Sequence[Check] = ()
    too_busy: str | None = None
    energy: EnergyNote | None = None
    driver: DriverSeen | None = None
    first_load_ms: Mapping[str, float] = field(default_factory=dict)


@dataclass
class LaunchUnderWay:
    """A launch from its start until it is examined.

    `output` replaces the launch's own for reading, if the program took turns. `figures` then has the medians of those.
    """

    setup: LaunchSetup
    phase: Phase
    rested: bool
    before: Sensors
    number: int
    warmup: bool
    recorder: Recorder
    planned: InstrumentedLaunch
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    command: str = ""
    ended: LaunchResult = field(default_factory=lambda: LaunchResult("", "", None, None, 0))
    failure: Failure | None = None
    unanswered: Exception | None = None
    output: Output | None = None
    figures: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    turns: int = 0


class Launcher:
    """Launches the variants of one cell, and collects an `Observation` for each launch.

    `handover` is the role that writes a file for the head to read, such as logits for KL divergence.
    """

    def __init__(
        self, context: JobContext, setups: Mapping[Role, LaunchSetup], handover: Role | None, warmup: int
    ) -> None:
        self._context = context
        self._runtime = load_runtime(context.order.runtime)
        self._pulled: set[str] = set()
        self._installable: set[Role] = set()
        self._warmup = warmup
        patterns = setups["head"].variant.cell.artifacts if setups else None  # a pytest suite has no setups
        self._written = WrittenFiles(context, patterns or ())
        self._names = MetricNames(context.order.redactor)
        self.setups = setups
        self.handover = handover
        self.observations: list[Observation] = []

    def notices(self) -> list[Check]:
        """What the launches wrote or printed that was not kept."""
        return [*self._written.notices(), *self._names.checks(self.setups["head"].variant.cell, self._context.order)]

    def of(self, role: Role, phase: Phase) -> list[Observation]:
        return [seen for seen in self.observations if (seen.launch.side, seen.launch.phase) == (role, phase)]

    def run(self, variant: Variant, phase: Phase, *, rested: bool = True) -> Observation:
        """Makes one launch. If it is to be `rested`, it first waits for the phone to cool."""
        setup, uninstallable, fresh = self.setups[variant.role], None, False
        try:
            fresh = self._install(setup)
        except Failure as failure:
            uninstallable = failure
        # An app's first launch compiles and fills caches, so it gives only the first load. Its failure still counts.
        seen = first = despite_stalls(partial(self._observe, setup, phase, rested, uninstallable))
        if fresh and not seen.failure:
            seen = despite_stalls(partial(self._observe, setup, phase, rested, None))
        if first.reading and all(one.launch.side != variant.role for one in self.observations):
            seen = replace(
                seen, first_load_ms={case: row[LOAD] for case, row in first.reading.metrics.items() if LOAD in row}
            )
        self.observations.append(seen)
        return seen

    def _install(self, setup: LaunchSetup) -> bool:
        """Installs a variant's APKs, and returns whether that changed the phone.

        A refused APK counts as that side's failure only if the phone accepts another side's.
        """
        role = setup.variant.role
        try:
            fresh = setup.install()
        except (Failure, UnsupportedOnPhone) as refusal:
            others = [other for other in self.setups.values() if other.variant.role not in (role, "reference")]
            takes_another = any(map(self._can_install, others))
            if takes_another and isinstance(refusal, Failure):
                raise
            why = str(refusal.__cause__ if isinstance(refusal, Failure) else refusal)
            if takes_another or self.observations:
                raise NoVerdict(
                    f"{setup.variant.title} was not installed, though an APK of this run was: {why};"
                    " fix that and `phonerack rerun`, or leave this phone out of the suite's `phones`"
                ) from refusal
            hint = "; a run with --base would tell whether the head is at fault"
            raise UnsupportedOnPhone(why + (hint if isinstance(refusal, Failure) and not others else "")) from refusal
        self._installable.add(role)
        return fresh

    def _can_install(self, setup: LaunchSetup) -> bool:
        if setup.variant.role not in self._installable:
            with suppress(Failure, UnsupportedOnPhone):
                setup.install()
                self._installable.add(setup.variant.role)
        return setup.variant.role in self._installable

    def _observe(self, setup: LaunchSetup, phase: Phase, rested: bool, failure: Failure | None) -> Observation:
        made = self.begin(setup, phase, rested, self.wait(phase, rested), failure)
        if not made.failure:
            self.run_to_its_end(made)
        return self.examine(made)

    def run_to_its_end(self, made: LaunchUnderWay) -> None:
        setup = made.setup
        try:
            if setup.is_resident and not setup.server:
                with self.resident(made) as program:
                    program.take_turn(last=True)
                    made.ended, made.unanswered = program.end()
            else:
                made.ended, made.unanswered = setup.start(made.planned)
        except CodeError as error:
            made.failure = cannot_start(error)

    def wait(self, phase: Phase, rested: bool) -> Sensors:
        """Waits until the phone is fit for a launch, and returns the reading that it starts from."""
        context, is_sustained = self._context, phase == "sustained"
        goes_on = is_sustained and not rested
        before = context.cooldown.current() if goes_on else context.cooldown.wait(context.budget.left_s, rested)
        done = plural(context.tally.launches, "launch")
        context.progress(f"{'sustaining' if is_sustained else 'measuring'}, {done} done")
        return before

    def begin(
        self,
        setup: LaunchSetup,
        phase: Phase,
        rested: bool,
        before: Sensors,
        failure: Failure | None = None,
        place: int | None = None,
    ) -> LaunchUnderWay:
        """Prepares a launch. `place` is 0 or 1 for the first or second of two programs that take turns."""
        context, role = self._context, setup.variant.role
        if wanted := [file.path for file in setup.variant.cell.expect.files or ()]:
            # Or a launch that wrote nothing would be credited with the last one's work.
            context.phone.ask(setup.shell_in_folder(f"rm -f -- {' '.join(map(quote, wanted))}"), "removing old output")
        number = len(self.of(role, phase)) + 1
        warmup = phase != "sustained" and number <= self._warmup
        handed_over = self.handover == phase and any(seen.reading for seen in self.of(self.handover, phase)[-1:])
        command = ""
        try:
            if not failure:
                command = setup.command(write=self.handover == phase == role, read=handed_over and role == "head")
                context.tally.note(setup.variant.role, self.setups["head"].variant.cell.index)
        except CodeError as error:
            failure = cannot_start(error)
        launch = Launch(setup.subject, setup.spec(command, second=bool(place)), warmup, takes_turns=place is not None)
        self._written.clear(setup.variant, launch.spec)
        recorder = Recorder(context.phone, before, launch.spec.marker)
        planned = InstrumentedLaunch(context.phone, setup.instruments, launch, recorder.read_if_due)
        return LaunchUnderWay(
            setup, phase, rested, before, number, warmup, recorder, planned, command=command, failure=failure
        )

    def resident(self, made: LaunchUnderWay) -> Resident:
        """A resident program, whose turns end once they have printed the metrics that the suite declares."""
        setup = made.setup
        earlier = [seen.reading for seen in self.observations if seen.launch.side == setup.variant.role]
        usual = next(filter(None, earlier), None)  # a base may be older than a metric
        declared = [(case.name, metric) for case in setup.variant.cell.cases for metric in case.metrics]
        wanted = [(case, metric) for case, metric in declared if not usual or metric in usual.metrics.get(case, {})]

        def is_whole(output: Output) -> bool:
            found = self.figures(setup, output)
            return all(metric in found.get(case, {}) for case, metric in wanted)

        return Resident(self._context.phone, setup, made.planned, is_whole)

    def figures(self, setup: LaunchSetup, output: Output) -> Mapping[str, Mapping[str, float]]:
        """The metrics in one turn's output. What cannot be read fails the launch later, when it is examined."""
        with suppress(CodeError, ValueError):
            return self._runtime.read(setup.options, output).metrics
        return {}

    def examine(self, made: LaunchUnderWay) -> Observation:
        """Reads what a launch printed and wrote, or diagnoses its failure."""
        context, setup, ended, failure = self._context, made.setup, made.ended, made.failure
        variant, app, recorder = setup.variant, setup.package or setup.options.run_as, made.recorder
        reading, files, checks, logcat, redactor = None, {}, [], None, context.order.redactor
        collected: dict[str, Collected] = {}
        try:
            if ended.marker:
                context.cooldown.note(recorder.finish())
            if failure:
                raise failure
            if (self._runtime.reads_logcat or variant.cell.expect.log) and not setup.follows_logcat:
                logcat = read_logcat(context.phone, ended, app)
            own = logcat.text if logcat and logcat.exact else ""
            reading = self.read(made, own)
            collected = made.planned.collect(Outcome(ended, recorder.trace, reading))
            reading = self._completed(made, reading, collected.values())
            if variant.role == "head":
                followed = Logcat(exact=setup.follows_logcat, whole=setup.follows_logcat)
                checks = list(_check_printed(variant.cell.expect, ended, logcat or followed, reading))
            reading = replace(reading, text=reading.text and bounded(redactor.output(reading.text), _TEXT_LIMIT))
            files = {file.path: self._pull(setup, file.path) for file in variant.cell.expect.files or ()}
        except Failure as failed:
            reading, failure = None, failed
            if ended.marker:
                logcat = logcat or read_logcat(context.phone, ended, app)
                used = partial(context.contents.cpu_features, made.command, variant.tree)
                if NO_SPACE in ended.stderr + ended.stdout or is_full(context.phone):
                    raise StorageFull(context.phone.adb_serial) from failed
                tools = log_formats(self._runtime)
                failure = diagnosed(failed, ended, logcat.text, tools, context.order.phone.features, used)
        if variant.role == "head" or not failure:  # a base that fails shows nothing about the phone
            context.tally.outlived[self.setups["head"].variant.cell.index, variant.role] += 1
        throttled = context.throttling.why(recorder.trace, setup.pinning.clusters)
        too_busy = context.cooldown.too_busy(made.before.load_percent)
        artifacts = self.keep_files(collected.values())
        if ended.marker:
            taken = [*artifacts, *[ANSWERS] * bool(variant.cell.quality)]
            artifacts |= self._written.keep(variant, made.planned.spec, bool(failure), taken)
        record = LaunchRecord(
            side=variant.role,
            phase=made.phase,
            pair=made.number,
            warmup=made.warmup,
            command=redactor.output(made.command),
            started_at=made.started_at,
            duration_s=ended.duration_s,
            exit_code=ended.exit_code,
            failure=failure.kind if failure else None,
            throttled=throttled or too_busy,
            trace=recorder.trace,
            log=self.keep_log(made, logcat),
            rested=made.rested,
            turns=made.turns,
            artifacts=artifacts,
        )
        too_warm = context.cooldown.too_warm(made.before) if made.rested else None
        began = bool(throttled and not context.throttling.why([made.before], setup.pinning.clusters))
        energy = EnergyNote(source=found.source, reason=found.problem) if (found := collected.get(ENERGY)) else None
        driver = setup.driver_watch.seen_in(ended) if setup.driver_watch else None
        if reading and driver and driver.names:
            reading = replace(reading, drivers={**reading.drivers, "loaded Vulkan": driver.names})
        return Observation(record, reading, failure, files, too_warm, began, checks, too_busy, energy, driver)

    def keep_log(self, made: LaunchUnderWay, logcat: Logcat | None = None) -> str:
        text = self._context.order.redactor.text(_log_text(made.command, made.ended, logcat))
        return self._context.blobs.publish([text.encode()])

    def keep_files(self, collected: Iterable[Collected]) -> dict[str, str]:
        return {name: self._context.blobs.publish([data]) for one in collected for name, data in one.files.items()}

    def read(self, made: LaunchUnderWay, logcat: str = "") -> Reading:
        """What the runtime makes of a launch's output. Raises Failure if the launch did not work."""
        setup, ended, unanswered = made.setup, made.ended, made.unanswered
        if failure := how_it_died(ended, self._context.order.measure.timeout_s):
            raise failure
        if isinstance(unanswered, CodeError):
            raise Failure("no_answer", str(unanswered))
        if isinstance(unanswered, PhonerackError):
            raise unanswered
        try:
            if unanswered:
                raise unanswered
            output = made.output or Output(ended.stdout, ended.stderr)
            if setup.driver_watch:  # a command may send the lines that we asked the loader for to its stdout
                output = replace(output, stdout=without_loader_lines(output.stdout))
            reading = self._runtime.read(setup.options, replace(output, logcat=logcat))
            metrics = {
                case: {name: value for name, value in values.items() if math.isfinite(value)}
                for case, values in reading.metrics.items()
            }
        except ToolError as error:
            raise Failure(error.kind, str(error)) from error
        except (CodeError, ValueError) as error:
            raise Failure("unreadable_output", f"printed what cannot be read: {error}") from error
        except Exception as error:  # a plugin's parser, such as `re.search(...)[1]` with no match
            raise Failure("unreadable_output", f"printed what cannot be read: {raised(error)}") from error
        return replace(reading, metrics=metrics)

    def _completed(self, made: LaunchUnderWay, reading: Reading, collected: Iterable[Collected]) -> Reading:
        """Adds the figures of instruments and of turns, and raises Failure if a declared one is still missing."""
        setup, ended = made.setup, made.ended
        metrics = {case: dict(values) for case, values in reading.metrics.items()}
        for row_name, values in (row for one in collected for row in one.metrics.items() if row[0] in metrics):
            metrics[row_name] |= {
                name: value for name, value in values.items() if name not in metrics[row_name] and math.isfinite(value)
            }
        for row_name, own in metrics.items():
            own |= made.figures.get(row_name, {})
        for case in setup.variant.cell.cases:
            missing = [name for name in case.metrics if name not in metrics.get(case.name, {})]
            if missing and not (
                len(missing) < len(case.metrics) and self._may_predate(setup.variant, case.name, missing)
            ):
                how = "exited 0 but reported" if ended.exit_code == 0 else "reported"
                raise Failure("missing_metric", f"{how} no {', '.join(missing)}")
            printed = {group_of(name, case.groups) for name in metrics.get(case.name, {})}
            if setup.variant.role == "head" and (empty := [group for group in case.groups if group not in printed]):
                raise Failure("missing_metric", f"printed no name and value for {', '.join(empty)}")
            if case.groups and case.name in metrics:
                metrics[case.name] = self._names.admit(metrics[case.name], case.groups)
        return replace(reading, metrics=metrics)

    def _may_predate(self, variant: Variant, case: str, metrics: Sequence[str]) -> bool:
        """Whether a base or baseline may be older than these metrics. Its other metrics can still be compared."""
        earlier = (seen.reading for seen in self.observations if seen.launch.side == variant.role and seen.reading)
        has_one = any(metric in reading.metrics.get(case, {}) for reading in earlier for metric in metrics)
        return variant.role in ("base", "baseline") and not has_one

    def _pull(self, setup: LaunchSetup, path: str) -> str:
        """Fetches a file that the launch wrote, unless an earlier one wrote the same bytes."""
        phone, file = self._context.phone, quote(f"./{path}")
        hashing = setup.shell_in_folder(f"if [ -f {file} ]; then sha256sum <{file}; fi")
        if not (sha256 := phone.ask(hashing, f"hashing {path}", 120)[:64]):
            raise Failure("missing_file", f"exited 0 but wrote no {path}")
        if sha256 not in self._pulled:
            try:
                pulled = phone.shell(setup.shell_in_folder(f"cat {file}"), phone.deadline(300, f"pulling {path}").check)
            except OutputFlood:
                raise Failure("output_flood", f"wrote more than {OUTPUT_LIMIT >> 20} MiB to {path}") from None
            sha256 = self._context.blobs.publish([bytes(pulled.stdout)])
            self._pulled.add(sha256)
        return sha256


def despite_stalls(launch: Callable[[], T]) -> T:
    """Makes a launch, and repeats it if the infrastructure stalled it, since that measures nothing."""
    for _ in range(_MOST_STALLS):
        with suppress(Stalled):
            return launch()
    return launch()


def _check_printed(expect: Expect, ended: LaunchResult, logcat: Logcat, reading: Reading) -> Iterator[Check]:
    if reading.text is not None:
        yield from check_patterns(expect.output, reading.text)
    if expect.log:
        # A model can say anything, so its words are no part of the log.
        said = reading.text.splitlines() if reading.generated and reading.text else []
        spoken = (without(stream, said) for stream in (ended.stdout, logcat.text if logcat.exact else ""))
        log = strip_colours("\n".join([*spoken, ended.stderr]))
        yield from check_log(expect.log, log, is_whole=logcat.exact and logcat.whole)


def _log_text(command: str, ended: LaunchResult, logcat: Logcat | None) -> str:
    extras = {**ended.sections, "logcat": logcat.text if logcat else ""}
    more = "".join(f"\n--- {name}\n{text}" for name, text in extras.items() if text)
    return f"$ {command}\n--- stdout\n{ended.stdout}\n--- stderr\n{ended.stderr}{more}"
