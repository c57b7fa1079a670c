"""Records a phone's sensors during a launch, and detects throttling.

The sensors are read 0.5 s into a launch, then every 3 s, and at its end. A launch is throttled if any of these held:

- The thermal status was above 0, or battery saver was on.
- It started on a phone that was busy, or at 43 °C or more.
- A cluster that it could use was capped 5% under the highest cap that the job has seen, or 30% under the hardware's
  limit on a phone at 38 °C or more.

Throttled launches stay in the test, because dropping them would hide a head that causes the throttling.
"""

import math
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from workers.common.errors import PhonerackError
from workers.device.adb_device import AdbDevice
from workers.device.sensors import HOT_C, read_sensors
from workers.protocol import Cluster, Sensors, SensorSample

# Each reading costs the phone a few short processes, so they are kept rare.
_FIRST_S, _EVERY_S = 0.5, 3.0

_CAPPED_BELOW = 0.95
# On a warm phone, a cap this far under the hardware's limit is throttling even if the job has seen no higher.
_WARM_C, _HELD_DOWN_TO = 38, 0.7


class Recorder:
    """Records the sensor readings of the launch with this marker."""

    def __init__(self, phone: AdbDevice, before: Sensors, marker: str) -> None:
        self._phone = phone
        self._marker = marker
        self._started = time.monotonic()
        self._due = self._started + _FIRST_S
        self._reading: threading.Thread | None = None
        self.trace = [SensorSample(at_s=0, **dict(before))]

    def _read(self, marker: str | None) -> Sensors:
        sensors = read_sensors(self._phone, marker)
        self.trace.append(SensorSample(at_s=round(time.monotonic() - self._started, 2), **dict(sensors)))
        return sensors

    def _read_in_launch(self) -> None:
        with suppress(PhonerackError):  # the launch's own stream decides whether the phone is gone
            self._read(self._marker)
        self._due = time.monotonic() + _EVERY_S

    def read_if_due(self) -> None:
        """Takes a reading if one is due. It uses a thread, so that a slow `dumpsys` does not block the output."""
        if time.monotonic() >= self._due:
            self._due = math.inf
            self._reading = threading.Thread(target=self._read_in_launch, daemon=True)
            self._reading.start()

    def finish(self) -> Sensors:
        if self._reading:
            self._reading.join()  # its own deadline bounds this
        return self._read(None)


class ThrottleDetector:
    """Detects from one job's readings whether the phone was running below its ordinary speed.

    Clock caps are judged against the highest seen in the job, because many phones never allow their hardware's limit.
    """

    def __init__(self, clusters: Sequence[Cluster] = ()) -> None:
        self._limits = {index: cluster.max_mhz or 0 for index, cluster in enumerate(clusters)}
        self._best_caps: dict[int, int] = {}

    def why(self, readings: Sequence[Sensors], clusters: Collection[int] | None = None) -> str | None:
        """Describes the evidence that a launch was throttled, or returns None.

        `readings` start just before the launch. `clusters` has the indexes of the clusters that it could use.
        """
        caps = [(sensors, index, cap) for sensors in readings for index, cap in enumerate(sensors.caps_mhz) if cap]
        for _, index, cap in caps:
            self._best_caps[index] = max(cap, self._best_caps.get(index, 0))
        if status := max((sensors.thermal_status or 0 for sensors in readings), default=0):
            return f"thermal status {status}"
        shares = [self._share(*cap) for cap in caps if clusters is None or cap[1] in clusters]
        if (share := min(shares, default=1)) < _CAPPED_BELOW:
            return f"clocks capped at {share:.0%}"
        if any(sensors.battery_saver for sensors in readings):
            return "battery saver"
        start_c = readings[0].temperature_c or 0 if readings else 0
        return f"started at {start_c:.1f} °C" if start_c >= HOT_C else None

    def _share(self, sensors: Sensors, index: int, cap: int) -> float:
        """A cap as a share of what the cluster should be allowed."""
        limit = self._limits.get(index, 0)
        if (sensors.temperature_c or 0) >= _WARM_C and cap <= _HELD_DOWN_TO * limit:
            return cap / limit
        return cap / self._best_caps[index]
