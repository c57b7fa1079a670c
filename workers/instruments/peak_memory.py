"""Determines each launch's peak memory, in the same way for all sides of a cell.

Unless the program reports its own, `peak_memory_mb` is the largest of these:

- The peak resident size of the launch's largest process: from the kernel when the launch ends, by `toybox time -v`. It
  is sampled if the phone's toybox lacks that.
- A process's resident size plus its swap, which on Android is zram: in samples.
- The sum over all of the launch's processes, with swap, and shared pages counted once: in samples, while at least two
  hold 10 MB.

Warm-ups are sampled every 0.1 to 1 s. So is the rest of a cell, on both sides, once a sample has exceeded the kernel's
figure. Other launches are sampled with the sensors, so as not to disturb them.

A cell whose launches all take under 0.5 s and 16 MB has no `peak_memory_mb`, unless `expect` names it. Apps have none.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

from workers.device.adb_device import AdbDevice
from workers.device.launch_spec import LaunchSpec, Wrapper
from workers.device.memory import read_memory
from workers.instruments.interface import Collected, Instrument, Launch, Outcome, Poll, Subject
from workers.instruments.sampler import Sampler
from workers.runtimes.metrics import MEMORY

# The shell's own `time` does not report memory. A child that outlived the program can write among the rows.
RUSAGE = Wrapper("rusage", prefix="toybox time -v", own_lines=r"[A-Z][A-Za-z ()]+: [\d.]+")
_MAX_RSS = re.compile(r"^Max RSS \(KiB\): (\d{1,12})$", re.M)
# Below this a launch is mostly the shells that start it.
_WORTH_TELLING_MB, _WORTH_TELLING_S = 16, 0.5
_SAME_WITHIN = 1.05


class PeakMemory(Instrument):
    """Combines the kernel's record of the largest process with sampled readings.

    The record is exact and costs nothing, but leaves out swap and other processes. Sampling disturbs the program, so it
    is frequent only in warm-ups, and in a cell where the record has proved too low.
    """

    metrics = {MEMORY: "lower"}

    def __init__(self, phone: AdbDevice, cleanup: ExitStack) -> None:
        super().__init__(phone, cleanup)
        self._needs_samples: set[int] = set()
        self._is_reported: set[int] = set()

    def applies(self, subject: Subject) -> bool:
        return not subject.app

    @cached_property
    def _has_rusage(self) -> bool:
        trial = self.phone.sections({"rusage": f"{RUSAGE.prefix} true 2>&1"}, "checking time")
        return bool(_MAX_RSS.search(trial["rusage"]))

    def wrap(self, launch: Launch) -> LaunchSpec:
        return launch.spec.wrapped(RUSAGE) if self._has_rusage else launch.spec

    @contextmanager
    def observe(self, launch: Launch) -> Iterator[Poll | None]:
        if not (launch.warmup or launch.subject.cell.index in self._needs_samples):
            yield None
            return
        sampler = Sampler(lambda: read_memory(self.phone, launch.spec.marker) or 0)
        yield sampler.poll
        launch.notes[MEMORY] = max(sampler.finish(), default=0)

    def collect(self, launch: Launch, outcome: Outcome) -> Collected:
        """Unless the suite names the metric, there is none until a launch of any side is large or long enough."""
        subject, cell = launch.subject, launch.subject.cell.index
        row = _MAX_RSS.search(outcome.result.sections.get(RUSAGE.name, ""))
        recorded = round(int(row[1]) / 1024, 1) if row else 0
        peak = max(recorded, launch.notes.get(MEMORY, 0), *(sensors.memory_mb or 0 for sensors in outcome.trace))
        if peak >= _WORTH_TELLING_MB and peak > _SAME_WITHIN * recorded:
            self._needs_samples.add(cell)
        if peak >= _WORTH_TELLING_MB or outcome.result.duration_s >= _WORTH_TELLING_S:
            self._is_reported.add(cell)
        is_reported = cell in self._is_reported or subject.names(MEMORY) or subject.declares(MEMORY)
        return Collected(outcome.in_every_case({MEMORY: peak} if peak and is_reported else {}))
