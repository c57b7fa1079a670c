"""Measures the power of each launch, and from it the energy of a token.

The sources:

- `rails` needs power rails, as on a Pixel 6 or later, and a charger does not matter. They are read through Perfetto,
  and added up, except for one at the battery.
- `battery` needs a phone that nothing powers. It is read through Perfetto, or else sysfs, or else `cmd battery`.

A plugged-in phone without rails gives no figure, because its battery does not show what the charger supplies. `dumpsys
battery unplug` only pretends, and is refused.

Two sources are never compared. A job uses one for all its launches, the Compare page leaves such figures apart, and a
trend looks for changes only among the points of its latest source.

For `llama-bench`, each case's power is that of its own repetitions. For other runtimes it is that of the whole launch,
loading included, so make the work much longer than the loading. If such a launch has several rows of tokens, they get
no energy per token.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from workers.common.errors import DeadlineExceeded
from workers.device.adb_device import AdbDevice
from workers.device.power import GaugeHistory, GaugeRecording, NoFigure
from workers.device.power_meters import Meter, Recording, find_meter, why_not_on_battery
from workers.instruments.interface import Collected, Instrument, Launch, Outcome, Subject
from workers.runtimes.metrics import ENERGY_PER_TOKEN, POWER, TOKEN_RATES

ENERGY = "energy"
_NO_ANSWER = "the phone's power meter did not answer in time"


class Energy(Instrument):
    """Uses one meter for a whole job, so that both sides of a comparison have the same source."""

    metrics = {ENERGY_PER_TOKEN: "lower", POWER: "lower"}

    def __init__(self, phone: AdbDevice, cleanup: ExitStack) -> None:
        super().__init__(phone, cleanup)
        self._meter: Meter | str | None = None
        self._gauge = GaugeHistory()

    def applies(self, subject: Subject) -> bool:
        return not (subject.declares(*self.metrics) or subject.cell.quality)

    def check(self, subject: Subject) -> str | None:
        if self._meter is None:
            try:
                self._meter = find_meter(self.phone)
            except DeadlineExceeded:
                self._meter = _NO_ANSWER
        return self._meter if isinstance(self._meter, str) else None

    @contextmanager
    def observe(self, launch: Launch) -> Iterator[None]:
        with ExitStack() as stack:
            stop = None
            if launch.takes_turns:
                launch.notes[ENERGY] = "programs that take turns share the phone's power"
            elif isinstance(self._meter, Meter):
                with self._noting_faults(launch):
                    stop = stack.enter_context(self._meter.recording(self.phone, launch.spec.timeout_s))
            yield
            if stop:
                with self._noting_faults(launch):
                    launch.notes[ENERGY] = stop()

    @contextmanager
    def _noting_faults(self, launch: Launch) -> Iterator[None]:
        try:
            yield
        except NoFigure as error:
            launch.notes[ENERGY] = str(error)
        except DeadlineExceeded:  # if the phone itself hangs, the launch finds out
            self._meter = _NO_ANSWER

    def collect(self, launch: Launch, outcome: Outcome) -> Collected:
        meter, recording = self._meter, launch.notes.get(ENERGY, _NO_ANSWER)
        if isinstance(recording, str) or not isinstance(meter, Meter):
            return Collected(problem=recording if isinstance(recording, str) else _NO_ANSWER)
        if meter.source == "battery" and (why := next(filter(None, map(why_not_on_battery, outcome.trace)), None)):
            return Collected(problem=why)
        if isinstance(recording, GaugeRecording):
            recording = self._gauge.add(recording)
        metrics, problem = {}, None
        rates = {case: rate for case, row in outcome.reading.metrics.items() if (rate := _token_rate(row))}
        for case in outcome.reading.metrics:
            try:
                metrics[case] = _figures(case, recording, outcome, rates)
            except NoFigure as error:
                problem = str(error)
        return Collected(metrics, source=meter.source, problem=problem)


def _token_rate(row: Mapping[str, float]) -> float | None:
    return next((row[name] for name in TOKEN_RATES if row.get(name, 0) > 0), None)


def _figures(case: str, recording: Recording, outcome: Outcome, rates: Mapping[str, float]) -> Mapping[str, float]:
    """A case's power over its own work if the runtime says when that was, and else over the whole launch."""
    result, reading = outcome.result, outcome.reading
    if not result.uptime_s:
        raise NoFigure("the phone did not say when the launch ran")
    (start_s, end_s), span = result.uptime_s, reading.spans.get(case)
    if is_timed := bool(span and span.line < len(result.lines_at_s)):
        assert span
        end_s -= result.duration_s - result.lines_at_s[span.line]
        start_s = max(start_s, end_s - span.seconds)
    watts = recording.watts(start_s, end_s)
    # The mean power of several cases is not the power of any of them.
    is_its_own = is_timed or len(rates) == 1
    per_token = {ENERGY_PER_TOKEN: float(f"{1000 * watts / rates[case]:.5g}")} if case in rates and is_its_own else {}
    return {POWER: round(watts, 4), **per_token}
