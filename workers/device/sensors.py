"""Temperature and battery. A missing or implausible sensor is unknown, never a number."""

import re

from workers.device.phone import Phone
from workers.protocol import Sensors

_SKIN_TYPE = 3
# An allow-list, because other zones hold trip points, voltages and percentages.
_SKIN_ZONE = re.compile(r"(virtual-)?skin([-_]therm)?([-_](usr|adc))?|quiet[-_]therm([-_](usr|adc))?", re.I)
_HAL_ROW = re.compile(r"Temperature\{mValue=(-?\d+(?:\.\d+)?), mType=(-?\d+), mName=([^,}]*)")
_COMMANDS = {
    "thermal": "dumpsys thermalservice",
    "battery": "dumpsys battery",
    # Reading a zone can wake its sensor, so only likely ones are read.
    "zones": 'for z in /sys/class/thermal/thermal_zone*; do read -r type <$z/type; case "$type" in'
    ' *[sS][kK][iI][nN]*|quiet*) read -r temp <$z/temp && echo "$type $temp";; esac; done',
}


def read_sensors(phone: Phone) -> Sensors:
    return parse_sensors(**phone.sections(_COMMANDS, "reading sensors"))


def parse_sensors(thermal: str = "", battery: str = "", zones: str = "") -> Sensors:
    fields = _battery_fields(battery)
    from_battery = [(fields["temperature"] / 10, "battery")] if "temperature" in fields else []
    temperature, source = None, None
    for candidates in (_hal_skin(thermal), _zone_skin(zones), from_battery):
        # Absent sensors read 0; dead ones -40 or a constant far above what a skin can reach.
        if plausible := [reading for reading in candidates if 0 < reading[0] < 90]:
            temperature, source = max(plausible)
            break
    level, scale = fields.get("level", -1), fields.get("scale", 100)
    status = re.search(r"^Thermal Status: (\d)", thermal, re.M)
    return Sensors(
        temperature_c=None if temperature is None else round(temperature, 1),
        temperature_source=source,
        thermal_status=int(status[1]) if status and "IsStatusOverride: true" not in thermal else None,
        battery_percent=round(100 * level / scale) if scale > 0 and 0 <= level <= scale else None,
    )


def _hal_skin(dump: str) -> list[tuple[float, str]]:
    # The cached block that comes first can be hours old.
    current = re.search(r"^Current temperatures from HAL:\r?\n((?:[ \t].*\n?)*)", dump, re.M)
    rows = _HAL_ROW.findall(current[1]) if current else []
    return [(float(value), f"skin:{name}") for value, kind, name in rows if int(kind) == _SKIN_TYPE]


def _zone_skin(listing: str) -> list[tuple[float, str]]:
    readings = []
    for name, text in re.findall(r"^(\S+) (-?\d{1,9})\r?$", listing, re.M):
        if _SKIN_ZONE.fullmatch(name):
            # Millidegrees by the kernel's rules, but some vendors use tenths or whole degrees.
            value = int(text)
            readings.append((value / (1000 if value >= 1000 else 10 if value >= 150 else 1), f"skin:{name}"))
    return readings


def _battery_fields(dump: str) -> dict[str, int]:
    if "UPDATES STOPPED" in dump:  # frozen or faked values
        return {}
    rows = re.findall(r"^\s+(level|scale|temperature): (-?\d{1,9})\s*$", dump, re.M)
    return {name: int(value) for name, value in reversed(rows)}  # vendors repeat keys; the first is right
