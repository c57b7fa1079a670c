"""Reads a phone's temperatures, clocks, memory and battery. A missing or implausible reading is None."""

import re

from workers.device.adb_device import AdbDevice
from workers.device.memory import memory_command, parse_memory
from workers.protocol import Sensors

# Phones are throttling at this skin temperature, whether or not a sensor says so.
HOT_C = 43

_CHARGING, _UNKNOWN_STATUS = 2, 1
# AOSP's default thermal service, as on emulators, reports a constant under this name.
_MOCK_SENSOR = "test temperature sensor"
_CPU_TYPE, _GPU_TYPE, _SKIN_TYPE = 0, 1, 3
# An allow-list, because other zones hold trip points, voltages and percentages.
_SKIN_ZONE = re.compile(r"(virtual-)?skin([-_]therm)?([-_](usr|adc))?|quiet[-_]therm([-_](usr|adc))?", re.I)
_CPU_ZONE = re.compile(r"cpu-\d+-\d+(-\d+|-usr)?|cpuss-\d+(-usr)?|mtktscpu")
_GPU_ZONE = re.compile(r"gpuss-\d+(-usr)?")
# Absent sensors read 0; dead ones -40, or a constant above what the part can reach.
_HOTTEST_SKIN_C, _HOTTEST_CHIP_C = 90, 120
_HAL_ROW = re.compile(r"Temperature\{mValue=(-?\d+(?:\.\d+)?), mType=(-?\d+), mName=([^,}]*)(?:, mStatus=(\d))?")
_COMMANDS = {
    "thermal": "dumpsys thermalservice",
    "battery": "dumpsys battery",
    "saver": "settings get global low_power",
    # Reading a zone can wake its sensor, so only likely ones are read.
    "zones": 'for z in /sys/class/thermal/thermal_zone*; do read -r type <$z/type; case "$type" in'
    " *[sS][kK][iI][nN]*|quiet*|cpu-[0-9]*|[cg]puss-*|mtktscpu)"
    ' read -r temp <$z/temp && echo "$type $temp";; esac; done',
    "clocks": "for p in /sys/devices/system/cpu/cpufreq/policy*; do now= cap=;"
    ' read -r now <$p/scaling_cur_freq; read -r cap <$p/scaling_max_freq; echo "${p##*policy}:$now:$cap"; done',
}
_TIMEOUT_S = 30  # each dumpsys may take 10 s


def read_sensors(phone: AdbDevice, marker: str | None = None) -> Sensors:
    """Reads all sensors in one round trip. Given a launch's marker, also reads that launch's memory use."""
    memory = {"memory": memory_command(marker)} if marker else {}
    return parse_sensors(**phone.sections(_COMMANDS | memory, "reading sensors", _TIMEOUT_S))


def parse_sensors(
    thermal: str = "", battery: str = "", zones: str = "", clocks: str = "", memory: str = "", saver: str = ""
) -> Sensors:
    fields = _battery_fields(battery)
    from_battery = [(fields["temperature"] / 10, "battery")] if "temperature" in fields else []
    skins = [
        [(value, f"skin:{name}") for value, name in rows]
        for rows in (_hal(thermal, _SKIN_TYPE), _zones(zones, _SKIN_ZONE))
    ]
    temperature, source = _first_plausible(_HOTTEST_SKIN_C, *skins, from_battery)
    level, scale = fields.get("level", -1), fields.get("scale", 100)
    status = fields.get("status", _UNKNOWN_STATUS)
    policies = sorted(re.findall(r"^(\d+):(\d*):(\d*)\r?$", clocks, re.M), key=lambda row: int(row[0]))
    return Sensors(
        temperature_c=temperature,
        temperature_source=source,
        thermal_status=_thermal_status(thermal),
        battery_percent=round(100 * level / scale) if scale > 0 and 0 <= level <= scale else None,
        plugged_in=is_plugged_in(battery),
        charging=None if status == _UNKNOWN_STATUS else status == _CHARGING,
        battery_saver={"0": False, "1": True}.get(saver.strip()),
        cpu_c=_first_plausible(_HOTTEST_CHIP_C, _hal(thermal, _CPU_TYPE), _zones(zones, _CPU_ZONE))[0],
        gpu_c=_first_plausible(_HOTTEST_CHIP_C, _hal(thermal, _GPU_TYPE), _zones(zones, _GPU_ZONE))[0],
        clocks_mhz=[int(now or 0) // 1000 or None for _, now, _ in policies],
        caps_mhz=[int(cap or 0) // 1000 or None for _, _, cap in policies],
        memory_mb=parse_memory(memory),
    )


def is_plugged_in(battery: str) -> bool | None:
    """Whether `dumpsys battery` shows a power supply connected. None if unknown."""
    supplies = re.findall(r"^\s+\w+ powered: (true|false)", battery, re.M)
    return "true" in supplies if supplies and _is_live(battery) else None


def _thermal_status(dump: str) -> int | None:
    """Returns the highest of the overall and skin thermal statuses, since some phones leave the overall one at 0."""
    overall = [] if "IsStatusOverride: true" in dump else re.findall(r"^Thermal Status: (\d)", dump, re.M)
    skins = [status for value, _, status in _hal_rows(dump, _SKIN_TYPE) if status and 0 < value < _HOTTEST_SKIN_C]
    return max(map(int, overall + skins), default=None)


def _first_plausible(limit: float, *sources: list[tuple[float, str]]) -> tuple[float | None, str | None]:
    """The hottest reading of the first source that has a believable one."""
    for readings in sources:
        if plausible := [(value, name) for value, name in readings if 0 < value < limit and "trip" not in name]:
            value, name = max(plausible)
            return round(value, 1), name
    return None, None


def _hal(dump: str, wanted: int) -> list[tuple[float, str]]:
    return [(value, name) for value, name, _ in _hal_rows(dump, wanted)]


def _hal_rows(dump: str, wanted: int) -> list[tuple[float, str, str]]:
    # The cached block that comes first can be hours old.
    current = re.search(r"^Current temperatures from HAL:\r?\n((?:[ \t].*\n?)*)", dump, re.M)
    rows = _HAL_ROW.findall(current[1]) if current else []
    return [
        (float(value), name, status)
        for value, kind, name, status in rows
        if int(kind) == wanted and name != _MOCK_SENSOR
    ]


def _zones(listing: str, wanted: re.Pattern[str]) -> list[tuple[float, str]]:
    rows = [(int(text), name) for name, text in re.findall(r"^(\S+) (-?\d{1,9})\r?$", listing, re.M)]
    # Millidegrees by the kernel's rules, but some vendors use tenths or whole degrees.
    return [
        (value / (1000 if value >= 1500 else 10 if value >= 150 else 1), name)
        for value, name in rows
        if wanted.fullmatch(name)
    ]


def _is_live(battery: str) -> bool:
    # Not frozen or faked values; and not a board with no battery, whose level reads 0.
    return "UPDATES STOPPED" not in battery and not re.search(r"^\s+present: false", battery, re.M)


def _battery_fields(dump: str) -> dict[str, int]:
    if not _is_live(dump):
        return {}
    rows = re.findall(r"^\s+(level|scale|temperature|status): (-?\d{1,9})\s*$", dump, re.M)
    return {name: int(value) for name, value in reversed(rows)}  # vendors repeat keys; the first is right
