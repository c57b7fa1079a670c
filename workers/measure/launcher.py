"""Launches one cell's sides on a phone, and keeps what each launch showed."""

import hashlib
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from workers.device.flashing import build_folder, model_path
from workers.device.launching import Ended, launch
from workers.device.phone import OutputFlood, Phone
from workers.device.sensors import read_sensors
from workers.errors import CodeError, LabError
from workers.protocol import Cell, JobOrder, Launch, Sensors, Side, Tree
from workers.runtimes import Output, Place, Reading
from workers.runtimes.registry import load_runtime
from workers.text import last_lines, plural

_SENSOR_INTERVAL_S = 3.0
_TEXT_LIMIT = 250_000
# A busy phone can cause these too, so they count only when the next launch does the same.
_MUST_REPEAT = ("timeout", "killed", "missing_metric")


@dataclass(frozen=True)
class Bench:
    """What a job lends to each of its cells."""

    order: JobOrder
    phone: Phone
    save_log: Callable[[bytes], str]
    progress: Callable[[str], None]


@dataclass(frozen=True)
class Observation:
    launch: Launch
    reading: Reading | None


class SideFailed(CodeError):
    def __init__(self, side: Side, failure: str, message: str, detail: str | None = None) -> None:
        super().__init__(message)
        self.side = side
        self.failure = failure
        self.detail = detail or None


class Launcher:
    def __init__(self, bench: Bench, cell: Cell, trees: Mapping[Side, Tree]) -> None:
        self._bench = bench
        self._cell = cell
        self._trees = trees
        self._runtime = load_runtime(bench.order.runtime)
        self._options = self._runtime.options.model_validate(cell.options)
        self.observations: list[Observation] = []
        self.hiccups: list[SideFailed] = []

    def successes(self, side: Side) -> int:
        return sum(1 for seen in self.observations if seen.launch.side == side and seen.reading)

    def run(self, side: Side) -> Reading:
        try:
            return self._once(side)
        except SideFailed as failed:
            if failed.failure not in _MUST_REPEAT:
                raise
            reading = self._once(side)
            self.hiccups.append(failed)
            return reading

    def _once(self, side: Side) -> Reading:
        bench, tree, model = self._bench, self._trees[side], self._cell.models.get(side)
        bench.progress(f"measuring, {plural(len(self.observations), 'launch')} done")
        folder = build_folder(tree)
        libraries = {
            "LD_LIBRARY_PATH": f"{folder}/lib:{folder}",
            "ADSP_LIBRARY_PATH": f"{folder}/lib;{folder}",
        }
        place = Place(
            files=[*(file.path for file in tree.files), *tree.links],
            model=model_path(side, model) if model else None,
            values=self._cell.params,
        )
        thermometer, started_at = _Thermometer(bench.phone), datetime.now(UTC)
        try:
            command = self._runtime.command(self._options, place)
            ended = launch(
                bench.phone,
                command,
                folder=folder,
                env=libraries | self._options.env,
                timeout_s=bench.order.measure.timeout_s,
                watch=thermometer.read_if_due,
            )
        except CodeError as error:
            raise SideFailed(side, "cannot_start", f"cannot start: {error}") from error
        thermometer.read()

        def record(reading: Reading | None, failure: str | None) -> None:
            log = f"$ {command}\n--- stdout\n{ended.stdout}\n--- stderr\n{ended.stderr}"
            made = Launch(
                side=side,
                warmup=self.successes(side) < bench.order.measure.warmup,
                command=command,
                started_at=started_at,
                duration_s=ended.duration_s,
                exit_code=ended.exit_code,
                failure=failure,
                sensors=thermometer.hottest,
                log=bench.save_log(log.encode()),
            )
            self.observations.append(Observation(made, reading))

        try:
            reading = self._read(side, ended)
        except SideFailed as failed:
            record(None, failed.failure)
            raise
        record(reading, None)
        return reading

    def _read(self, side: Side, ended: Ended) -> Reading:
        detail = last_lines(ended.stderr, 12) or last_lines(ended.stdout, 12)
        if trouble := _how_it_died(ended, self._bench.order.measure.timeout_s):
            raise SideFailed(side, *trouble, detail)
        try:
            reading = self._runtime.read(self._options, Output(ended.stdout, ended.stderr))
        except (CodeError, ValueError) as error:
            raise SideFailed(side, "unreadable_output", f"printed what cannot be read: {error}", detail) from error
        metrics = {
            case: {name: value for name, value in values.items() if math.isfinite(value)}
            for case, values in reading.metrics.items()
        }
        for case in self._cell.cases:
            if missing := [name for name in case.metrics if name not in metrics.get(case.name, {})]:
                raise SideFailed(side, "missing_metric", f"exited 0 but reported no {', '.join(missing)}", detail)
        return replace(reading, metrics=metrics, text=_bounded(reading.text))


def _how_it_died(ended: Ended, timeout_s: float) -> tuple[str, str] | None:
    """A class of failure, and words for it."""
    if ended.stopped == "timeout":
        return "timeout", f"did not finish within {timeout_s:g} s"
    if ended.stopped:
        return ended.stopped, str(OutputFlood())
    if not ended.exit_code:
        return None
    # Android's numbers, which are not every host's.
    signals = {4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
    if name := signals.get(ended.exit_code - 128):
        return {"SIGILL": "illegal_instruction", "SIGKILL": "killed"}.get(name, "crash"), f"died of {name}"
    return "exit_status", f"exited with status {ended.exit_code}"


def _bounded(text: str | None) -> str | None:
    """Long text ends in its hash, so that texts which differ late still differ."""
    if text is None or len(text) <= _TEXT_LIMIT:
        return text
    return f"{text[:_TEXT_LIMIT]}… (sha256 {hashlib.sha256(text.encode()).hexdigest()})"


class _Thermometer:
    def __init__(self, phone: Phone) -> None:
        self._phone = phone
        self._due = time.monotonic() + _SENSOR_INTERVAL_S
        self.hottest = Sensors()

    def read(self) -> None:
        sensors = read_sensors(self._phone)
        if (sensors.temperature_c or 0) >= (self.hottest.temperature_c or 0):
            self.hottest = sensors

    def read_if_due(self) -> None:
        if time.monotonic() >= self._due:
            with suppress(LabError):  # the launch's own stream decides whether the phone is gone
                self.read()
            self._due = time.monotonic() + _SENSOR_INTERVAL_S
