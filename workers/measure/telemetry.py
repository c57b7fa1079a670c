"""Watches a phone during a launch, and tells whether it throttled."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from workers.device.phone import Phone
from workers.device.sensors import read_sensors
from workers.errors import PhonerackError
from workers.protocol import Probe, Sensors

# Each reading costs the phone a few short processes, so they are kept rare.
_FIRST_S, _EVERY_S = 0.5, 3.0
_CAPPED_BELOW = 0.95


class Recorder:
    def __init__(self, phone: Phone, before: Sensors) -> None:
        self._phone = phone
        self._started = time.monotonic()
        self._due = self._started + _FIRST_S
        self._reading: threading.Thread | None = None
        self.trace = [Probe(at_s=0, **dict(before))]

    def _read(self, marker: str | None) -> Sensors:
        sensors = read_sensors(self._phone, marker)
        self.trace.append(Probe(at_s=round(time.monotonic() - self._started, 2), **dict(sensors)))
        return sensors

    def _read_in_launch(self, marker: str) -> None:
        with suppress(PhonerackError):  # the launch's own stream decides whether the phone is gone
            self._read(marker)
        self._due = time.monotonic() + _EVERY_S

    def read_if_due(self, marker: str) -> None:
        """On a thread, because a slow `dumpsys` must not hold up the program's output."""
        if time.monotonic() >= self._due:
            self._due = math.inf
            self._reading = threading.Thread(target=self._read_in_launch, args=(marker,), daemon=True)
            self._reading.start()

    def finish(self) -> Sensors:
        if self._reading:
            self._reading.join()  # its own deadline bounds this
        return self._read(None)

    @property
    def peak_memory_mb(self) -> float | None:
        return max((probe.memory_mb for probe in self.trace if probe.memory_mb), default=None)


class ThrottleDetector:
    """Caps are judged against the highest seen in this job: many phones never allow their hardware's limit."""

    def __init__(self) -> None:
        self._best_caps: dict[int, int] = {}

    def why(self, readings: Sequence[Sensors]) -> str | None:
        caps = [(cluster, cap) for sensors in readings for cluster, cap in enumerate(sensors.caps_mhz) if cap]
        for cluster, cap in caps:
            self._best_caps[cluster] = max(cap, self._best_caps.get(cluster, 0))
        if status := max((sensors.thermal_status or 0 for sensors in readings), default=0):
            return f"thermal status {status}"
        share = min((cap / self._best_caps[cluster] for cluster, cap in caps), default=1)
        return f"clocks capped at {share:.0%}" if share < _CAPPED_BELOW else None
