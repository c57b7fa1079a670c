"""Launches a cell's arms on a phone, and keeps what each launch showed. Nothing is ever retried here."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from shlex import quote

from workers.device.flashing import build_folder, model_path
from workers.device.launching import Ended, launch
from workers.device.phone import OUTPUT_LIMIT, ROOT, OutputFlood
from workers.errors import CodeError, LabError
from workers.measure.bench import Arm, Bench
from workers.measure.telemetry import Recorder
from workers.protocol import Launch, Phase, Role
from workers.runtimes import Options, Output, Place, Reading
from workers.runtimes.metrics import MEMORY
from workers.runtimes.registry import load_runtime
from workers.text import bounded, last_lines, plural

# Android's numbers, which are not every host's.
_SIGNALS = {1: "SIGHUP", 2: "SIGINT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE"}
_SIGNALS |= {9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
_SENT_BY_OTHERS = ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM")
_TEXT_LIMIT = 250_000
# Beside the models' links, so that the next flash removes it.
_HANDOVER = f"{ROOT}/models/handover"


class Failure(CodeError):
    """`message` completes "the program ..."."""

    def __init__(self, kind: str, message: str, detail: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.detail = detail or None


class LostInLaunch(LabError):
    def __init__(self, role: Role, cause: LabError) -> None:
        super().__init__(str(cause))
        self.role = role


@dataclass(frozen=True)
class Observation:
    """Has a `reading` or a `failure`. `files` holds the hashes of what the launch wrote."""

    launch: Launch
    reading: Reading | None = None
    failure: Failure | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    too_warm: str | None = None
    began_throttling: bool = False


class Launcher:
    """`masks` pins each role to cores. `handover` is the role that leaves a file for the head."""

    def __init__(self, bench: Bench, masks: Mapping[Role, str], handover: Role | None) -> None:
        self._bench = bench
        self._masks = masks
        self._runtime = load_runtime(bench.order.runtime)
        self._pulled: set[str] = set()
        self.handover = handover
        self.observations: list[Observation] = []

    def of(self, role: Role, phase: Phase) -> list[Observation]:
        return [seen for seen in self.observations if (seen.launch.side, seen.launch.phase) == (role, phase)]

    def run(self, arm: Arm, phase: Phase, *, gated: bool = True) -> Observation:
        bench = self._bench
        before = bench.gatekeeper.wait(bench.budget.left_s) if gated else bench.gatekeeper.current()
        bench.progress(
            f"{'sustaining' if phase == 'sustained' else 'measuring'}, {plural(len(self.observations), 'launch')} done"
        )
        wanted = [file.path for file in arm.cell.expect.files or ()]
        if wanted:  # or a launch that wrote nothing would be credited with the last one's work
            bench.phone.ask(
                f"cd {build_folder(arm.tree)} && rm -f -- {' '.join(map(quote, wanted))}", "removing old output"
            )
        options = self._runtime.options.model_validate(arm.cell.options)
        recorder, started_at = Recorder(bench.phone, before), datetime.now(UTC)
        command, ended = "", Ended("", "", None, None, 0)
        reading, failure, files = None, None, {}
        try:
            command, ended = self._start(arm, options, phase, recorder)
            bench.gatekeeper.note(recorder.finish())
            reading = self._read(arm, options, ended, recorder.peak_memory_mb)
            files = {path: self._pull(arm, path) for path in wanted}
        except Failure as failed:
            reading, failure = None, failed
        number = len(self.of(arm.role, phase)) + 1
        throttled = bench.throttling.why(recorder.trace)
        made = Launch(
            side=arm.role,
            phase=phase,
            pair=number,
            warmup=phase != "sustained" and number <= bench.order.measure.warmup,
            command=command,
            started_at=started_at,
            duration_s=ended.duration_s,
            exit_code=ended.exit_code,
            failure=failure.kind if failure else None,
            throttled=throttled,
            trace=recorder.trace,
            log=bench.blobs.publish([f"$ {command}\n--- stdout\n{ended.stdout}\n--- stderr\n{ended.stderr}".encode()]),
        )
        too_warm = bench.gatekeeper.too_warm(before) if gated else None
        began = bool(throttled and not bench.throttling.why([before]))
        self.observations.append(Observation(made, reading, failure, files, too_warm, began))
        return self.observations[-1]

    def _start(self, arm: Arm, options: Options, phase: Phase, recorder: Recorder) -> tuple[str, Ended]:
        folder = build_folder(arm.tree)
        handed_over = self.handover == phase and any(seen.reading for seen in self.of(self.handover, phase)[-1:])
        place = Place(
            files=[*(file.path for file in arm.tree.files), *arm.tree.links],
            paths={option: model_path(arm.folder_of(option), file) for option, file in arm.files.items()},
            values=arm.cell.params,
            write=_HANDOVER if self.handover == phase == arm.role else None,
            read=_HANDOVER if handed_over and arm.role == "head" else None,
        )
        libraries = {"LD_LIBRARY_PATH": f"{folder}/lib:{folder}", "ADSP_LIBRARY_PATH": f"{folder}/lib;{folder}"}
        try:
            command = self._runtime.command(options, place)
            return command, launch(
                self._bench.phone,
                command,
                folder=folder,
                env=libraries | options.env,
                timeout_s=self._bench.order.measure.timeout_s,
                cores=self._masks.get(arm.role),
                watch=recorder.read_if_due,
            )
        except CodeError as error:
            raise Failure("cannot_start", f"cannot start: {error}") from error
        except LabError as error:
            raise LostInLaunch(arm.role, error) from error

    def _read(self, arm: Arm, options: Options, ended: Ended, memory_mb: float | None) -> Reading:
        detail = last_lines(ended.stderr, 12) or last_lines(ended.stdout, 12)
        if trouble := _how_it_died(ended, self._bench.order.measure.timeout_s):
            raise Failure(*trouble, detail)
        try:
            reading = self._runtime.read(options, Output(ended.stdout, ended.stderr))
        except (CodeError, ValueError) as error:
            raise Failure("unreadable_output", f"printed what cannot be read: {error}", detail) from error
        watched = {} if memory_mb is None else {MEMORY: memory_mb}
        metrics = {
            case: {name: value for name, value in values.items() if math.isfinite(value)}
            | ({} if MEMORY in values else watched)
            for case, values in reading.metrics.items()
        }
        for case in arm.cell.cases:
            if missing := [name for name in case.metrics if name not in metrics.get(case.name, {})]:
                raise Failure("missing_metric", f"exited 0 but reported no {', '.join(missing)}", detail)
        return replace(reading, metrics=metrics, text=reading.text and bounded(reading.text, _TEXT_LIMIT))

    def _pull(self, arm: Arm, path: str) -> str:
        """Fetches a file that the launch wrote, unless an earlier one wrote the same bytes."""
        phone, file = self._bench.phone, quote(f"{build_folder(arm.tree)}/{path}")
        sha256 = phone.ask(f"[ ! -f {file} ] || sha256sum <{file}", f"hashing {path}", 120)[:64]
        if not sha256:
            raise Failure("missing_file", f"exited 0 but wrote no {path}")
        if sha256 not in self._pulled:
            try:
                content = phone.shell(f"cat {file}", phone.deadline(300, f"pulling {path}").check).stdout
            except OutputFlood:
                raise Failure("output_flood", f"wrote more than {OUTPUT_LIMIT >> 20} MiB to {path}") from None
            sha256 = self._bench.blobs.publish([bytes(content)])
            self._pulled.add(sha256)
        return sha256


def _how_it_died(ended: Ended, timeout_s: float) -> tuple[str, str] | None:
    """A class of failure, and words for it."""
    if ended.stopped == "timeout":
        return "timeout", f"did not finish within {timeout_s:g} s"
    if ended.stopped:
        return ended.stopped, str(OutputFlood())
    if not ended.exit_code:
        return None
    if name := _SIGNALS.get(ended.exit_code - 128):
        kind = "illegal_instruction" if name == "SIGILL" else "killed" if name in _SENT_BY_OTHERS else "crash"
        return kind, f"died of {name}"
    if ended.exit_code in (1, 2, 126) and re.search(r"Exec format error|not executable: \d\d-bit ELF", ended.stderr):
        return "wrong_architecture", "was built for another kind of processor"
    return "exit_status", f"exited with status {ended.exit_code}"
