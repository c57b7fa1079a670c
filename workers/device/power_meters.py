"""Finds the best meter of power that a phone has, and records it. None of them needs root."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from shlex import quote

from workers.common.text import decode
from workers.device.adb_device import ROOT, AdbDevice, OutputFlood
from workers.device.power import GaugeReading, GaugeRecording, NoFigure, RailRecording
from workers.device.sensors import parse_sensors
from workers.protocol import EnergySource, Sensors

Recording = RailRecording | GaugeRecording

_BATTERY = "/sys/class/power_supply/battery"
_FROM_SYSFS = f"read -r current <{_BATTERY}/current_now; read -r voltage <{_BATTERY}/voltage_now"
_FROM_CMD = (
    "current=$(cmd battery get -f current_now); voltage=$(dumpsys battery | sed -n 's/^ *voltage: //p' | head -n 1)"
)
_PRINT = 'read -r now _ </proc/uptime; echo "$now $current $voltage"'
_READING = re.compile(r"^(\d{1,12}\.\d{1,9}) (-?\d{1,12}) (\d{1,12})\r?$", re.M)
_READINGS_FILE = f"{ROOT}/power"
# Perfetto may write nowhere else.
_TRACE_FILE = "/data/misc/perfetto-traces/phonerack-power"
_TRACE_CONFIG = """buffers {{ size_kb: 16384 fill_policy: DISCARD }}
duration_ms: {duration_ms}
data_sources {{ config {{ name: "android.power" android_power_config {{ battery_poll_ms: 200 {wanted} }} }} }}
"""
_WANTED = {
    "rails": "collect_power_rails: true",
    "battery": "battery_counters: BATTERY_COUNTER_CURRENT battery_counters: BATTERY_COUNTER_VOLTAGE",
}
# AOSP's example HAL invents Rail1 to Rail3. A rail at the battery repeats the others, and sees the charger.
_NO_REAL_RAIL = re.compile(r"Rail\d+|.*VBATT(ERY)?")
_TRIAL_S, _SPARE_S = 0.7, 120


@dataclass(frozen=True)
class Meter:
    """One way to record power.

    `start` is a shell command that starts recording to `file` and sets `$pid`, given the longest time in ms as `$1`.
    """

    source: EnergySource
    start: str
    file: str
    parse: Callable[[bytes], Recording]

    @contextmanager
    def recording(self, phone: AdbDevice, seconds: float) -> Iterator[Callable[[], Recording]]:
        """Starts to record, and yields a function that stops and returns the recording.

        The phone stops and removes it by itself if the link or this process dies.
        """
        waiting = 'n=0; while kill -0 "$pid" && [ $((n += 1)) -lt 200 ]; do sleep 0.05; done'
        script = (
            f"exec 2>/dev/null; set -- {round(1000 * (seconds + _SPARE_S))}; rm -f {self.file}; {self.start}; echo;"
            f' read -r _; kill "$pid"; wait; {waiting}; echo; read -r _; rm -f {self.file}; echo'
        )
        with phone.dialogue(script, "recording power") as shell:

            def stop() -> Recording:
                shell.say("")
                shell.hear()
                try:
                    data = phone.shell(f"cat {self.file}", phone.deadline(60, "reading power").check).stdout
                except OutputFlood:
                    raise NoFigure("the recording is too large") from None
                shell.say("")
                shell.hear()  # or it might remove the next recording
                return self.parse(bytes(data))

            shell.hear()
            yield stop


def why_not_on_battery(sensors: Sensors) -> str | None:
    if sensors.plugged_in or sensors.charging:
        return "the phone is plugged in and has no power rails, and a battery does not show what a charger supplies"
    if sensors.plugged_in is None:
        return "the phone has no power rails, and does not say truly whether it is plugged in"
    return None


def find_meter(phone: AdbDevice) -> Meter | str:
    """Returns the phone's best meter, or the reason that it has none."""
    found = phone.sections({"rails": "dumpsys powerstats", "battery": "dumpsys battery"}, "looking for a power meter")
    names = re.findall(r"ChannelName: ([^\s,]+)", found["rails"])
    if not all(map(_NO_REAL_RAIL.fullmatch, names)) and _gives_readings(phone, meter := _perfetto("rails")):
        return meter
    if why := why_not_on_battery(parse_sensors(battery=found["battery"])):
        return why
    if _gives_readings(phone, meter := _perfetto("battery")):
        return meter
    # Each `cmd` starts a process and asks the system server, so that one is read less often.
    for read, pause_s in ((_FROM_SYSFS, 0.1), (_FROM_CMD, 0.5)):
        if _parse_readings(
            phone.sections({"gauge": f"{read}; {_PRINT}"}, "reading the battery")["gauge"].encode()
        ).readings:
            return _polling(read, pause_s)
    return "the phone has no power rails, and does not let adb read its battery's current"


def _gives_readings(phone: AdbDevice, meter: Meter) -> bool:
    if not phone.sections({"perfetto": "command -v perfetto"}, "looking for Perfetto")["perfetto"].strip():
        return False
    try:
        with meter.recording(phone, _TRIAL_S) as stop:
            phone.pause(_TRIAL_S)
            recording = stop()
    except NoFigure:
        return False
    return bool(recording.rails if isinstance(recording, RailRecording) else recording.readings)


def _polling(read: str, pause_s: float) -> Meter:
    # The first reading is taken before the launch can start.
    start = (
        f"reading() {{ current= voltage=; {read}; {_PRINT}; }}; reading >{_READINGS_FILE};"
        f" while sleep {pause_s}; do reading; done >>{_READINGS_FILE} </dev/null & pid=$!"
    )
    return Meter("battery", start, _READINGS_FILE, _parse_readings)


def _parse_readings(data: bytes) -> GaugeRecording:
    return GaugeRecording([GaugeReading(*map(float, row)) for row in _READING.findall(decode(data))])


def _perfetto(source: EnergySource) -> Meter:
    config = quote(_TRACE_CONFIG.format(duration_ms="%s", wanted=_WANTED[source]))
    start = f'pid=$(printf {config} "$1" | perfetto --background --txt -c - -o {_TRACE_FILE})'
    return Meter(source, start, _TRACE_FILE, lambda data: parse_trace(data, source))


def parse_trace(data: bytes, source: EnergySource) -> Recording:
    # These take a tenth of a second to import, and most phones never get here.
    from google.protobuf.message import DecodeError
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    try:
        packets = Trace.FromString(data).packet
    except DecodeError:
        raise NoFigure("Perfetto's trace is cut or damaged") from None
    if source == "battery":
        whole = (one for one in packets if one.battery.HasField("current_ua") and one.battery.HasField("voltage_uv"))
        readings = (GaugeReading(one.timestamp / 1e9, one.battery.current_ua, one.battery.voltage_uv) for one in whole)
        return GaugeRecording(sorted(readings))
    names = {rail.index: rail.rail_name for packet in packets for rail in packet.power_rails.rail_descriptor}
    rails: dict[str, list[tuple[float, float]]] = {}
    for reading in (reading for packet in packets for reading in packet.power_rails.energy_data):
        if reading.index in names and not _NO_REAL_RAIL.fullmatch(names[reading.index]):
            rails.setdefault(f"{reading.index} {names[reading.index]}", []).append(
                (reading.timestamp_ms / 1000, reading.energy)
            )
    return RailRecording(rails)
