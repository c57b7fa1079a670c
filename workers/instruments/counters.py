"""Counts hardware events in each launch, with `simpleperf stat`."""

from collections.abc import Sequence
from contextlib import ExitStack

from workers.device import simpleperf
from workers.device.adb_device import AdbDevice
from workers.device.launch_spec import LaunchSpec
from workers.instruments.interface import Collected, Instrument, Launch, Outcome, Subject
from workers.logs.reader import Log

COUNTERS = "counters"


def counting(spec: LaunchSpec, events: Sequence[str], app: str | None) -> LaunchSpec:
    file = f"{spec.scratch}/counters"
    return spec.wrapped(simpleperf.wrapper(COUNTERS, f"stat -e {','.join(events)} -o {file}", app, f"cat {file}"))


class Counters(Instrument):
    """Counts the events that a suite lists under `counters`."""

    def __init__(self, phone: AdbDevice, cleanup: ExitStack) -> None:
        super().__init__(phone, cleanup)
        self._refusals: dict[tuple[str, str | None], str | None] = {}

    def applies(self, subject: Subject) -> bool:
        return bool(subject.options.counters)

    def check(self, subject: Subject) -> str | None:
        if not self._refusals:
            self.cleanup.enter_context(simpleperf.restoring_settings(self.phone))
        trial = f"stat -e {','.join(subject.options.counters or ())}", subject.options.run_as
        if trial not in self._refusals:
            self._refusals[trial] = simpleperf.refusal(self.phone, *trial)
        return self._refusals[trial]

    def wrap(self, launch: Launch) -> LaunchSpec:
        return counting(launch.spec, launch.subject.options.counters or (), launch.subject.app)

    def collect(self, launch: Launch, outcome: Outcome) -> Collected:
        return Collected(outcome.in_every_case(Log.of(outcome.result.sections[COUNTERS]).metrics))
