"""Measures a phone's CPU load."""

import re

from workers.device.adb_device import AdbDevice

# user, nice, system, idle, iowait, irq, softirq and steal, in ticks since the boot.
_TICKS = re.compile(r"cpu((?: +\d+){8})")
_IDLE = slice(3, 5)


def _ticks(phone: AdbDevice) -> list[int]:
    found = _TICKS.match(phone.sections({"stat": 'read -r line </proc/stat; echo "$line"'}, "reading the load")["stat"])
    return [int(count) for count in found[1].split()] if found else []


def read_load(phone: AdbDevice, window_s: float) -> int | None:
    """The percentage of all cores' time that is spent working during the next `window_s`. None if unreadable."""
    if not (before := _ticks(phone)):
        return None
    phone.pause(window_s)
    # A count can fall when a core goes offline, and then the window shows nothing.
    spent = [late - early for early, late in zip(before, _ticks(phone), strict=False)]
    idle, total = sum(spent[_IDLE]), sum(spent)
    return round(100 * (total - idle) / total) if total > 0 and 0 <= idle <= total else None
