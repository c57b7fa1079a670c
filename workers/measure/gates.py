"""Waits, before a launch, for the phone to be fit: by watching its sensors, never by a fixed sleep."""

import math
import time
from collections.abc import Callable

from workers.device.phone import Phone
from workers.device.sensors import read_sensors
from workers.errors import CutShort
from workers.expectations import Gate
from workers.protocol import Sensors

_FRESH_S = 1.0
_WATCH_EVERY_S = 1.0
# A skin that has not cooled at all for this long is as cool as it will get. Battery readings lag more.
PLATEAU_S = 30.0


class Gatekeeper:
    def __init__(self, phone: Phone, gate: Gate, idle_c: float | None, progress: Callable[[str], None]) -> None:
        self._phone = phone
        self._gate = gate
        self._progress = progress
        wanted_c = gate.temperature_c or (math.inf if idle_c is None else idle_c + gate.margin_c)
        self._wanted = self._accepted = (wanted_c, gate.thermal_status)
        self._latest: Sensors | None = None
        self._latest_at = 0.0

    def note(self, sensors: Sensors) -> None:
        """A reading from the end of a launch can open the gate for the next."""
        self._latest, self._latest_at = sensors, time.monotonic()

    def current(self) -> Sensors:
        if self._latest is None or time.monotonic() - self._latest_at >= _FRESH_S:
            self.note(read_sensors(self._phone))
        assert self._latest
        return self._latest

    def too_warm(self, sensors: Sensors) -> str | None:
        """Why this reading would not have passed the gate as it was set."""
        return _excess(sensors, *self._wanted)

    def _too_flat(self, sensors: Sensors) -> str | None:
        level, least = sensors.battery_percent, self._gate.battery_percent
        return f"battery at {level}%, under {least}%" if level is not None and level < least else None

    def wait(self, most_s: float) -> Sensors:
        """Returns the reading that the launch starts from. An unknown sensor holds nothing up."""
        sensors, now = self.current(), time.monotonic()
        end, coolest, cooled_at = now + min(most_s, self._gate.wait_s), math.inf, now
        while reason := self._too_flat(sensors) or _excess(sensors, *self._accepted):
            now = time.monotonic()
            if not (sensors.temperature_source or "").startswith("skin") or (sensors.temperature_c or 0) < coolest:
                coolest, cooled_at = sensors.temperature_c or 0, now
            if self._too_flat(sensors):
                if now >= end:
                    raise CutShort(f"{reason}, after waiting {self._gate.wait_s:g} s")
            elif now >= end or now - cooled_at >= PLATEAU_S:
                # Pairs stay fair on a warm phone. Waiting this long before every launch would leave none.
                warm_c = (sensors.temperature_c or 0) + 1
                self._accepted = (max(self._accepted[0], warm_c), max(self._accepted[1], sensors.thermal_status or 0))
                break
            self._progress(f"waiting: {reason}")
            self._phone.pause(min(_WATCH_EVERY_S, end - now))
            sensors = read_sensors(self._phone)
        return sensors


def _excess(sensors: Sensors, most_c: float, most_status: int) -> str | None:
    if sensors.temperature_c is not None and sensors.temperature_c > most_c:
        return f"{sensors.temperature_c:.1f} °C, over {most_c:.1f}"
    if sensors.thermal_status is not None and sensors.thermal_status > most_status:
        return f"thermal status {sensors.thermal_status}, over {most_status}"
    return None
