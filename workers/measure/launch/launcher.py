"""Launches a cell's variants on a phone, and records each launch. A launch that failed is never retried."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from shlex import quote

from workers.common.errors import CodeError, PhonerackError, UnsupportedOnPhone
from workers.common.text import bounded, plural, strip_colours, without
from workers.device.adb_device import NO_SPACE, OUTPUT_LIMIT, OutputFlood, StorageFull
from workers.device.flashing import is_full
from workers.device.launching import LaunchResult
from workers.device.logcat import Logcat, read_logcat
from workers.device.stalls import Stalled
from workers.logs.reader import Log
from workers.measure.checks.logs import check_log
from workers.measure.checks.output import check_patterns
from workers.measure.context import JobContext
from workers.measure.launch.failures import Failure, NoVerdict, cannot_start, diagnosed, how_it_died, raised
from workers.measure.launch.peak_memory import PeakMemory
from workers.measure.launch.setup import LaunchSetup
from workers.measure.launch.telemetry import Recorder
from workers.measure.variant import Variant
from workers.protocol import Check, LaunchRecord, Phase, Role
from workers.protocol.expectations import Expect
from workers.runtimes import Output, Reading
from workers.runtimes.interface import ToolError
from workers.runtimes.metrics import MEMORY
from workers.runtimes.registry import load_runtime

_TEXT_LIMIT = 250_000
_MOST_STALLS = 3


@dataclass(frozen=True)
class Observation:
    """The outcome of one launch: its record, and either a `reading` or a `failure`.

    `files` holds the hashes of the files that the launch wrote. `checks` holds the checks that need its full output,
    which is not kept.
    """

    launch: LaunchRecord
    reading: Reading | None = None
    failure: Failure | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    too_warm: str | None = None
    began_throttling: bool = False
    checks: Sequence[Check] = ()
    too_busy: str | None = None


class Launcher:
    """Launches the variants of one cell, and collects an `Observation` for each launch.

    `handover` is the role that writes a file for the head to read, such as logits for KL divergence.
    """

    def __init__(self, context: JobContext, setups: Mapping[Role, LaunchSetup], handover: Role | None) -> None:
        self._context = context
        self._setups = setups
        self._runtime = load_runtime(context.order.runtime)
        self._pulled: set[str] = set()
        self._memory = PeakMemory(setups["head"].variant.cell)
        self._installable: set[Role] = set()
        self.handover = handover
        self.observations: list[Observation] = []

    def of(self, role: Role, phase: Phase) -> list[Observation]:
        return [seen for seen in self.observations if (seen.launch.side, seen.launch.phase) == (role, phase)]

    def run(self, variant: Variant, phase: Phase, *, gated: bool = True) -> Observation:
        setup, uninstallable, fresh = self._setups[variant.role], None, False
        try:
            fresh = self._install(setup)
        except Failure as failure:
            uninstallable = failure
        # An app's first launch compiles and fills caches, so it gives no sample. Its failure still counts.
        seen = self._observe(setup, phase, gated, uninstallable)
        self.observations.append(self._observe(setup, phase, gated, None) if fresh and not seen.failure else seen)
        return self.observations[-1]

    def _install(self, setup: LaunchSetup) -> bool:
        """Installs a variant's APKs, and returns whether that changed the phone.

        A refused APK counts as that side's failure only if the phone accepts another side's.
        """
        role = setup.variant.role
        try:
            fresh = setup.install()
        except (Failure, UnsupportedOnPhone) as refusal:
            others = [other for other in self._setups.values() if other.variant.role not in (role, "reference")]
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

    def _observe(self, setup: LaunchSetup, phase: Phase, gated: bool, failure: Failure | None) -> Observation:
        """Makes one launch, and repeats it if the infrastructure stalled it, since that measures nothing."""
        for _ in range(_MOST_STALLS):
            with suppress(Stalled):
                return self._observe_once(setup, phase, gated, failure)
        return self._observe_once(setup, phase, gated, failure)

    def _observe_once(self, setup: LaunchSetup, phase: Phase, gated: bool, failure: Failure | None) -> Observation:
        context, variant, app = self._context, setup.variant, setup.package or setup.options.run_as
        before = context.cooldown.wait(context.budget.left_s) if gated else context.cooldown.current()
        context.progress(
            f"{'sustaining' if phase == 'sustained' else 'measuring'}, {plural(len(self.observations), 'launch')} done"
        )
        wanted = [file.path for file in variant.cell.expect.files or ()]
        if wanted:  # or a launch that wrote nothing would be credited with the last one's work
            context.phone.ask(setup.shell_in_folder(f"rm -f -- {' '.join(map(quote, wanted))}"), "removing old output")
        number = len(self.of(variant.role, phase)) + 1
        warmup = phase != "sustained" and number <= context.order.measure.warmup
        sample_memory = not setup.package and (warmup or self._memory.needs_samples)
        recorder, started_at = Recorder(context.phone, before, sample_memory), datetime.now(UTC)
        command, ended, logcat = "", LaunchResult("", "", None, None, 0), None
        reading, files, checks, redactor = None, {}, [], context.order.redactor
        try:
            if failure:
                raise failure
            command, ended, unanswered = self._start(setup, phase, recorder)
            context.cooldown.note(recorder.finish())
            if (self._runtime.reads_logcat or variant.cell.expect.log) and not setup.follows_logcat:
                logcat = read_logcat(context.phone, ended, app)
            own = logcat.text if logcat and logcat.exact else ""
            memory_mb = self._memory.of(ended.largest_process_mb, recorder.peak_memory_mb, ended.duration_s)
            reading = self._read(setup, ended, own, unanswered, None if setup.package else memory_mb)
            if variant.role == "head":
                followed = Logcat(exact=setup.follows_logcat, whole=setup.follows_logcat)
                checks = list(_check_printed(variant.cell.expect, ended, logcat or followed, reading))
            reading = replace(reading, text=reading.text and bounded(redactor.output(reading.text), _TEXT_LIMIT))
            files = {path: self._pull(setup, path) for path in wanted}
        except Failure as failed:
            reading, failure = None, failed
            if ended.marker:
                logcat = logcat or read_logcat(context.phone, ended, app)
                used = partial(context.contents.cpu_features, command, variant.tree)
                if NO_SPACE in ended.stderr + ended.stdout or is_full(context.phone):
                    raise StorageFull(context.phone.adb_serial) from failed
                failure = diagnosed(failed, ended, logcat.text, context.order.phone.features, used)
        # A base that fails shows nothing about the phone.
        context.outlived[variant.role] += variant.role == "head" or not failure
        throttled = context.throttling.why(recorder.trace, setup.pinning.clusters)
        too_busy = context.cooldown.too_busy(before.load_percent)
        made = LaunchRecord(
            side=variant.role,
            phase=phase,
            pair=number,
            warmup=warmup,
            command=redactor.output(command),
            started_at=started_at,
            duration_s=ended.duration_s,
            exit_code=ended.exit_code,
            failure=failure.kind if failure else None,
            throttled=throttled or too_busy,
            trace=recorder.trace,
            log=context.blobs.publish([redactor.text(_log_text(command, ended, logcat)).encode()]),
        )
        too_warm = context.cooldown.too_warm(before) if gated else None
        began = bool(throttled and not context.throttling.why([before], setup.pinning.clusters))
        return Observation(made, reading, failure, files, too_warm, began, checks, too_busy)

    def _start(
        self, setup: LaunchSetup, phase: Phase, recorder: Recorder
    ) -> tuple[str, LaunchResult, Exception | None]:
        role = setup.variant.role
        handed_over = self.handover == phase and any(seen.reading for seen in self.of(self.handover, phase)[-1:])
        try:
            command = setup.command(write=self.handover == phase == role, read=handed_over and role == "head")
            self._context.launched.append(role)
            return command, *setup.start(command, recorder.read_if_due)
        except CodeError as error:
            raise cannot_start(error) from error

    def _read(
        self,
        setup: LaunchSetup,
        ended: LaunchResult,
        logcat: str,
        unanswered: Exception | None,
        memory_mb: float | None,
    ) -> Reading:
        if failure := how_it_died(ended, self._context.order.measure.timeout_s):
            raise failure
        if isinstance(unanswered, CodeError):
            raise Failure("no_answer", str(unanswered))
        if isinstance(unanswered, PhonerackError):
            raise unanswered
        watched = {} if memory_mb is None else {MEMORY: memory_mb}
        if ended.counters:
            watched |= Log.of(ended.counters).metrics
        try:
            if unanswered:
                raise unanswered
            reading = self._runtime.read(setup.options, Output(ended.stdout, ended.stderr, logcat))
            metrics = {
                case: {name: value for name, value in values.items() if math.isfinite(value)}
                | {name: value for name, value in watched.items() if name not in values}
                for case, values in reading.metrics.items()
            }
        except ToolError as error:
            raise Failure(error.kind, str(error)) from error
        except (CodeError, ValueError) as error:
            raise Failure("unreadable_output", f"printed what cannot be read: {error}") from error
        except Exception as error:  # a plugin's parser, such as `re.search(...)[1]` with no match
            raise Failure("unreadable_output", f"printed what cannot be read: {raised(error)}") from error
        for case in setup.variant.cell.cases:
            missing = [name for name in case.metrics if name not in metrics.get(case.name, {})]
            if missing and not (
                len(missing) < len(case.metrics) and self._may_predate(setup.variant, case.name, missing)
            ):
                how = "exited 0 but reported" if ended.exit_code == 0 else "reported"
                raise Failure("missing_metric", f"{how} no {', '.join(missing)}")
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
    extras = {"counters": ended.counters, "logcat": logcat.text if logcat else ""}
    more = "".join(f"\n--- {name}\n{text}" for name, text in extras.items() if text)
    return f"$ {command}\n--- stdout\n{ended.stdout}\n--- stderr\n{ended.stderr}{more}"
