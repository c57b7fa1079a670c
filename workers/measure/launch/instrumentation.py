"""Chooses the instruments of each side, and runs a launch inside them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from workers.device.adb_device import AdbDevice, Transcript
from workers.device.launching import LaunchResult, Remote, launch
from workers.instruments import Collected, Instrument, Launch, Outcome, Subject
from workers.instruments.registry import BUILT_IN, load_instrument


@dataclass
class Chosen:
    """The instruments that a side's launches use, and why each of the others that applies cannot work, by name."""

    instruments: dict[str, Instrument] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)


class JobInstruments:
    """One of each instrument, for a job. What they changed on the phone is restored when `cleanup` closes."""

    def __init__(self, phone: AdbDevice, added: Sequence[str], cleanup: ExitStack) -> None:
        self._all = {name: load_instrument(name)(phone, cleanup) for name in dict.fromkeys([*BUILT_IN, *added])}

    def choose(self, subject: Subject, for_profile: bool = False) -> Chosen:
        chosen = Chosen()
        for name, instrument in self._all.items():
            if instrument.disturbs_timing == for_profile and instrument.applies(subject):
                if why := instrument.check(subject):
                    chosen.refusals[name] = why
                else:
                    chosen.instruments[name] = instrument
        return chosen


class InstrumentedLaunch:
    """One launch, with its instruments. `watch` is called often while the program works."""

    def __init__(self, phone: AdbDevice, chosen: Chosen, planned: Launch, watch: Callable[[], object]) -> None:
        self._phone = phone
        self._instruments = chosen.instruments
        self._launch = planned
        self._watch = watch
        self.spec = planned.spec
        self.marker = planned.spec.marker

    def add_env(self, **env: str) -> None:
        spec = self._launch.spec
        self._launch = replace(self._launch, spec=replace(spec, env={**spec.env, **env}))

    def run(
        self, is_done: Callable[[Transcript], bool] = lambda _: False, remote: Remote | None = None
    ) -> LaunchResult:
        for instrument in self._instruments.values():
            self._launch = replace(self._launch, spec=instrument.wrap(self._launch))
        with ExitStack() as stack:
            polls = [stack.enter_context(one.observe(self._launch)) for one in self._instruments.values()]

            def watch() -> None:
                for poll in filter(None, (self._watch, *polls)):
                    poll()

            return launch(self._phone, self._launch.spec, watch=watch, is_done=is_done, remote=remote)

    def collect(self, outcome: Outcome) -> dict[str, Collected]:
        return {name: one.collect(self._launch, outcome) for name, one in self._instruments.items()}
