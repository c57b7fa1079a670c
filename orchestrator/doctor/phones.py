"""Checks the adb program, the adb server and each phone that it lists."""

import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from orchestrator.config.settings import Settings
from orchestrator.doctor.runner import Pending, installing, said_by
from orchestrator.hosting.worker_host import local_adb, own_adb
from workers.checkup.results import DoctorCheck, failure, ok, warning
from workers.common.errors import LabError
from workers.device.adb_device import ROOT, AdbDevice
from workers.device.adb_server import AdbServer, adb_program, private_server
from workers.device.conditions import ALLOW_SETTINGS, refuses_settings
from workers.device.discovery import LINK_ADVICE, describe_link, one_per_phone, read_status, told_apart
from workers.device.flashing import free_and_reserve, is_full
from workers.device.load import read_load
from workers.device.sensors import HOT_C
from workers.protocol import DeviceStatus, PhoneFacts, Sensors, is_wireless
from workers.protocol.expectations import Gate
from workers.virtual.attach import virtual_phones

_ROOMY_BYTES = 2 * 10**9
_LOAD_WINDOW_S = 0.5
_INSTALL = "Install adb. " + installing("adb", "brew install --cask android-platform-tools")
_SERVER = "Stop what is on that port (`{adb} kill-server`, if it is adb), or set ANDROID_ADB_SERVER_PORT to a free one."
_AUTHORISE = (
    'Unlock the phone, run `{adb} devices`, and accept the prompt with "Always allow". If none shows, revoke the USB'
    " debugging authorisations in Developer options and plug it in again."
)
_RECONNECT = "Plug it in again, or run `{adb} reconnect`. If that repeats, try another cable or port, with no hub."
_MAKE_ROOM = f"Delete something on the phone. Between runs, `{{adb}} shell rm -rf {ROOT}` removes Phonerack's files."
_BY_STATE = {
    "unauthorized": _AUTHORISE,
    "authorizing": _AUTHORISE,
    "no permissions": (
        "Linux: `sudo apt install android-sdk-platform-tools-common` for its udev rules, `sudo usermod -aG plugdev"
        " $USER`, log in again, run `{adb} kill-server` and plug the phone in again. macOS: allow the accessory."
    ),
    "offline": _RECONNECT,
    "connecting": _RECONNECT,
    "unresponsive": _RECONNECT,
    "booting": "Wait until it has started, and unlock it once.",
    "unsupported": "Use a phone with Android 9 or later.",
}
NO_PHONE = (
    "Turn on USB debugging and plug a phone in, with a cable that carries data; under WSL, attach it with usbipd."
    " If a Samsung greys the switch out, turn off Auto Blocker under Security and privacy."
    " To go on without one, add `--virtual 2` to `doctor` and `run`."
)


def _for_this_adb(advice: str, serial: str | None = None) -> str:
    """Fills `{adb}` in advice with a command that works here: the adb that comes with Phonerack is not on PATH."""
    program = "adb"
    with suppress(LabError):
        program = program if shutil.which(program) else adb_program()
    chosen = advice.replace("{adb} shell", f"{{adb}} -s {shlex.quote(serial)} shell") if serial else advice
    return chosen.replace("{adb}", shlex.quote(program))


def why_unusable(seen: DeviceStatus) -> DoctorCheck:
    advice = _MAKE_ROOM if seen.storage_full else _BY_STATE.get(seen.state, "Restart it into Android.")
    # For a connection problem, `seen.problem` ends in short advice, which would repeat ours.
    detail = describe_link(seen.adb_serial, seen.state) if seen.state in LINK_ADVICE else seen.problem or seen.state
    return failure("phone", detail, _for_this_adb(advice, seen.adb_serial))


@contextmanager
def adb_server(settings: Settings, virtual: Sequence[str]) -> Iterator[AdbServer]:
    """Yields the adb server that `run` would use, with the `virtual` phones attached if there are any."""
    if not virtual:
        with own_adb() as server:
            yield server
        return
    with (
        private_server(settings.logs / "doctor-adb.log") as server,
        virtual_phones(server, settings.virtual, virtual),
    ):
        yield server


class PhoneChecks:
    """Checks adb and the attached phones. After `check()`, `ready` lists the phones whose facts could be read."""

    def __init__(self, settings: Settings, virtual: Sequence[str], has_farm: bool) -> None:
        self._settings = settings
        self._virtual = virtual
        self._has_farm = has_farm
        self._protocol: int | None = None
        self._links: dict[str, str] | None = None
        self._statuses: dict[str, DeviceStatus] = {}

    @property
    def ready(self) -> list[PhoneFacts]:
        return [seen.facts for seen in list(self._statuses.values()) if seen.facts]

    def check(self) -> list[DoctorCheck]:
        findings = Pending("adb", self._program, _INSTALL).findings()
        was_running = not self._virtual and local_adb().is_listening()
        if self._protocol is None and not was_running:
            return findings
        with ExitStack() as stack:
            try:
                server = stack.enter_context(adb_server(self._settings, self._virtual))
            except (LabError, OSError) as error:
                return [*findings, failure("adb server", str(error), _for_this_adb(_SERVER))]
            asking = partial(self._server, server, was_running)
            findings += Pending("adb server", asking, _for_this_adb(_SERVER)).findings()
            return findings if self._links is None else findings + self._phones(server, self._links)

    def _program(self) -> Iterator[DoctorCheck]:
        said = said_by([program := adb_program(), "version"])
        if not (protocol := re.search(r"version 1\.0\.(\d+)", said)):
            raise LabError(f"{program} does not say that it is adb")
        self._protocol, release = int(protocol[1]), re.search(r"^Version (\S+)", said, re.M)
        yield ok("adb", f"{release[1] if release else protocol[0]}, at {program}")

    def _server(self, server: AdbServer, was_running: bool) -> Iterator[DoctorCheck]:
        try:
            protocol = int(server.ask("host:version"), 16)
        except (LabError, ValueError) as error:
            raise LabError(f"what listens on {server} does not answer as adb does") from error
        self._links = server.devices()
        if self._protocol not in (None, protocol):
            yield warning(
                "adb server",
                f"it is version 1.0.{protocol} and the program 1.0.{self._protocol}, which would restart it in mid-run",
                _for_this_adb("Run `{adb} kill-server`, and keep to one adb: Android Studio has its own."),
            )
        elif was_running:
            yield ok("adb server", f"running on {server}")
        else:
            yield ok("adb server", "a private one" if self._virtual else f"starts on {server} when needed")

    def _phones(self, server: AdbServer, links: dict[str, str]) -> list[DoctorCheck]:
        if not links:
            here = "none is attached"
            return [ok("phone", f"{here}; runs use the farm's") if self._has_farm else warning("phone", here, NO_PHONE)]
        checks = {
            serial: Pending(f"phone {serial}", partial(self._phone, server, serial, state), _for_this_adb(_RECONNECT))
            for serial, state in links.items()
        }
        found = {serial: check.findings() for serial, check in checks.items()}
        seen = dict(self._statuses)
        doubles = seen.keys() - {one.adb_serial for one in one_per_phone(told_apart(server, list(seen.values())))}
        return [finding for serial in found if serial not in doubles for finding in found[serial]]

    def _phone(self, server: AdbServer, serial: str, state: str) -> Iterator[DoctorCheck]:
        seen = self._statuses[serial] = read_status(server, serial, state)
        if not (facts := seen.facts):
            yield why_unusable(seen)
            return
        link = "virtual" if facts.virtual else "over the network" if is_wireless(serial) else "over USB"
        about = (facts.model, facts.soc, facts.android and f"Android {facts.android}", None if facts.virtual else link)
        yield ok("phone", f"{facts.serial or serial}: {', '.join(filter(None, about))}")
        yield _temperature(seen.sensors)
        yield _battery(seen.sensors.battery_percent, serial)
        yield _space(AdbDevice(server, serial))
        yield from _hindrances(AdbDevice(server, serial), seen.sensors)


def _temperature(sensors: Sensors) -> DoctorCheck:
    name, status = "phone sensors", sensors.thermal_status or 0
    if sensors.temperature_c is None:
        advice = "Runs cannot wait for it to cool. `phonerack doctor --phone` writes a report that helps to fix that."
        return warning(name, "no temperature can be read", advice)
    reading = f"{sensors.temperature_c} °C from {sensors.temperature_source}"
    advice = "Let it cool: take it out of its case, and close what runs on it."
    if status > Gate().thermal_status:
        return warning(name, f"{reading}, and throttling (thermal status {status})", advice)
    if sensors.temperature_c >= HOT_C:
        return warning(name, f"{reading}, at which phones throttle", advice)
    return ok(name, reading)


def _battery(percent: int | None, serial: str) -> DoctorCheck:
    name, least = "phone battery", Gate().battery_percent
    if percent is None:
        advice = _for_this_adb("If it was faked, `{adb} shell dumpsys battery reset` ends that.", serial)
        return warning(name, "its level cannot be read", advice)
    if percent < least:
        return warning(name, f"{percent}%", f"Charge it: by default, launches wait for {least}%.")
    return ok(name, f"{percent}%")


def _hindrances(phone: AdbDevice, sensors: Sensors) -> Iterator[DoctorCheck]:
    """Yields warnings about anything else that would slow or interrupt a job."""
    if sensors.battery_saver:
        yield warning("phone battery", "battery saver is on, which slows it", "Turn it off in Settings, Battery.")
    if sensors.plugged_in is False and is_wireless(phone.adb_serial):
        advice = "Plug it into a charger, or leave it unlocked: a job then keeps its screen on."
        yield warning("phone battery", "on battery and Wi-Fi, it stops answering when it sleeps", advice)
    if (load := read_load(phone, _LOAD_WINDOW_S) or 0) > Gate().load_percent:
        advice = "Close its apps and let updates finish: launches wait for an idle phone."
        yield warning("phone load", f"its CPU is {load}% busy", advice)
    if refuses_settings(phone):
        detail = "adb may not change them, so the screen can time out in a job"
        yield warning("phone settings", detail, f"Turn on {ALLOW_SETTINGS}.")


def _space(phone: AdbDevice) -> DoctorCheck:
    name, free = "phone space", free_and_reserve(phone)[0]
    if free >= _ROOMY_BYTES:
        return ok(name, f"{free / 1e9:,.1f} GB free")
    advice = _for_this_adb(_MAKE_ROOM, phone.adb_serial)
    if is_full(phone):
        return failure(name, f"it is full: {free / 1e6:,.0f} MB free", advice)
    return warning(name, f"{free / 1e6:,.0f} MB free, which few models fit in", advice)
