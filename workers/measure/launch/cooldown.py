"""Waits before a launch until the phone's sensors show that it is cool, charged and idle.

A comparison is fair on a warm phone, so its launches wait only for charge, for an idle phone, and for a thermal status
under 4. Waiting to cool is for figures that stand alone, and those figures use only the launches that waited:

- every launch that has nothing to be compared with, and the first of a sustained run;
- in a comparison that has a bound or enters the trends, both sides' launches until the head has `measure.launches`
  samples;
- every launch of a cell that has a bound on temperature.

The idle temperature is the lowest that was read between jobs, allowed to rise by 2 °C an hour. The load is read over
0.1 s, at most once in 3 s. A busy phone is then watched a second at a time.

A battery that stays low ends the job as inconclusive. A phone that stays warm or busy, or has not cooled at all for 30
s, is measured anyway, because both sides of a comparison meet the same conditions. The gate then accepts that
temperature for the rest of the job, and does not wait for the load again for 5 minutes. The report says how many
launches started so.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from workers.common.errors import JobAborted
from workers.device.adb_device import AdbDevice
from workers.device.load import read_load
from workers.device.sensors import read_sensors
from workers.protocol import Sensors
from workers.protocol.expectations import Gate

_FRESH_S = 1.0
_WATCH_EVERY_S = 1.0
# A phone that has not cooled at all for this long is as cool as it will get. Battery readings lag more.
PLATEAU_S = 30.0
# CPU load is sampled briefly, and the value is reused for a few seconds. Only a busy phone is sampled for longer.
_GLANCE_S, _LOAD_FRESH_S = 0.1, 3.0
_WAIT_FOR_IDLE_AGAIN_S = 300.0
_SEVERE = 3  # the last of Android's thermal statuses before "critical"


class _Heat(NamedTuple):
    """The highest temperatures and thermal status at which a launch may start."""

    skin_c: float
    cpu_c: float
    status: int

    def excess(self, sensors: Sensors) -> str | None:
        if sensors.temperature_c is not None and sensors.temperature_c > self.skin_c:
            return f"{sensors.temperature_c:.1f} °C, over {self.skin_c:.1f}"
        if sensors.thermal_status is not None and sensors.thermal_status > self.status:
            return f"thermal status {sensors.thermal_status}, over {self.status}"
        if sensors.cpu_c is not None and sensors.cpu_c > self.cpu_c:
            return f"CPU at {sensors.cpu_c:.1f} °C, over {self.cpu_c:.1f}"
        return None

    def raised_to(self, sensors: Sensors) -> "_Heat":
        """Returns limits that admit this reading, with a margin for noise. CPU sensors vary far more than skin."""
        return _Heat(
            max(self.skin_c, (sensors.temperature_c or 0) + 1),
            max(self.cpu_c, (sensors.cpu_c or 0) + 5),
            max(self.status, sensors.thermal_status or 0),
        )


class CooldownGate:
    """Delays each launch until the phone meets `measure.gate`, by polling its sensors.

    If the phone stays warm or busy, the launch goes ahead. A battery that stays too low aborts the job.
    """

    def __init__(self, phone: AdbDevice, gate: Gate, idle_c: float | None, progress: Callable[[str], None]) -> None:
        self._phone = phone
        self._gate = gate
        self._progress = progress
        wanted_c = gate.temperature_c or (math.inf if idle_c is None else idle_c + gate.margin_c)
        self._wanted = self._accepted = _Heat(wanted_c, gate.cpu_c or math.inf, gate.thermal_status)
        self._latest: Sensors | None = None
        self._latest_at = 0.0
        self._load: int | None = None
        self._load_at = self._stayed_busy_at = -math.inf

    def note(self, sensors: Sensors) -> None:
        """Stores a reading, so that one from the end of a launch can serve for the start of the next."""
        self._latest, self._latest_at = sensors, time.monotonic()

    def current(self) -> Sensors:
        if self._latest is None or time.monotonic() - self._latest_at >= _FRESH_S:
            self.note(read_sensors(self._phone))
        assert self._latest
        return self._latest

    def too_warm(self, sensors: Sensors) -> str | None:
        """Says how a reading exceeds the configured heat limits, even if the gate has since relaxed them."""
        return self._wanted.excess(sensors)

    def too_busy(self, load_percent: int | None) -> str | None:
        most = self._gate.load_percent
        return f"CPU load {load_percent}%, over {most}%" if load_percent and load_percent > most else None

    def _too_flat(self, sensors: Sensors) -> str | None:
        level, least = sensors.battery_percent, self._gate.battery_percent
        return f"battery at {level}%, under {least}%" if level is not None and level < least else None

    def wait(self, most_s: float, to_cool: bool = True) -> Sensors:
        """Waits for the phone, and returns the reading that the launch starts from. Missing sensors are ignored.

        Without `to_cool`, only a phone that is near shutting down waits for its heat.
        """
        end = time.monotonic() + min(most_s, self._gate.wait_s)
        self._wait_until_cool_and_charged(end, to_cool)
        self._wait_until_idle(min(end, time.monotonic() + self._gate.idle_wait_s))
        return self.current().model_copy(update={"load_percent": self._load})

    def _wait_until_cool_and_charged(self, end: float, to_cool: bool) -> None:
        started = cooled_at = time.monotonic()
        sensors, coolest_c, coolest_cpu_c = self.current(), math.inf, math.inf
        limit = self._accepted if to_cool else _Heat(math.inf, math.inf, max(_SEVERE, self._accepted.status))
        while reason := self._too_flat(sensors) or limit.excess(sensors):
            now, skin_c, cpu_c = time.monotonic(), sensors.temperature_c or 0, sensors.cpu_c or 0
            if sensors.temperature_source == "battery" or skin_c < coolest_c or cpu_c < coolest_cpu_c:
                coolest_c, coolest_cpu_c, cooled_at = min(skin_c, coolest_c), min(cpu_c, coolest_cpu_c), now
            if self._too_flat(sensors):
                if now >= end:
                    advice = "charge the phone, or lower measure.gate.battery_percent"
                    raise JobAborted(f"{reason}, after waiting {round(now - started)} s; {advice}")
            elif now >= end or now - cooled_at >= PLATEAU_S:
                # A comparison stays fair on a warm phone. Such a wait before every launch would use up the budget.
                self._accepted = self._accepted.raised_to(sensors)
                break
            self._progress(f"waiting: {reason}")
            self._phone.pause(min(_WATCH_EVERY_S, end - now))
            self.note(sensors := read_sensors(self._phone))

    def _wait_until_idle(self, end: float) -> None:
        if time.monotonic() - self._load_at < _LOAD_FRESH_S:
            return
        self._load = read_load(self._phone, _GLANCE_S)
        # A comparison stays fair on a busy phone too, so after a wait times out, there is none for a while.
        may_wait = time.monotonic() >= self._stayed_busy_at + _WAIT_FOR_IDLE_AGAIN_S
        while may_wait and (reason := self.too_busy(self._load)):
            if (left_s := end - time.monotonic()) < _GLANCE_S:
                self._stayed_busy_at = time.monotonic()
                break
            self._progress(f"waiting: {reason}")
            self._load = read_load(self._phone, min(_WATCH_EVERY_S, left_s))
        self._load_at = time.monotonic()
