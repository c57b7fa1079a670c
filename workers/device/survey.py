"""What is attached to an adb server, and why a phone cannot be used."""

from concurrent.futures import ThreadPoolExecutor

from workers.device.facts import StillBooting, read_facts
from workers.device.phone import Phone
from workers.device.sensors import read_sensors
from workers.device.server import AdbServer
from workers.errors import LabError
from workers.protocol import Sighting

READY = "ready"
_ADVICE = {
    "unauthorized": "unlock it and accept the USB debugging prompt",
    "authorizing": "unlock it and accept the USB debugging prompt",
    "offline": "reconnect it, or run `adb reconnect`",
    "connecting": "wait for adb to finish connecting",
    "no permissions": "give this user access to the USB device, with a udev rule",
}


def survey(server: AdbServer, busy: dict[str, Sighting] | None = None) -> list[Sighting]:
    """One sighting per phone. Those in `busy`, by adb serial, are being measured and are not disturbed."""
    known = busy or {}

    def look(serial: str, state: str) -> Sighting:
        return known[serial] if state == "device" and serial in known else _sight(server, serial, state)

    # A phone can be listed for USB and twice for Wi-Fi. Keep the link in use, else prefer USB.
    devices = sorted(server.devices().items(), key=lambda row: (row[0] not in known, _is_wireless(row[0]), row))
    with ThreadPoolExecutor(16) as pool:
        sightings = list(pool.map(lambda row: look(*row), devices))
    unique: dict[str, Sighting] = {}
    for sighting in sightings:
        unique.setdefault(sighting.facts.id if sighting.facts else sighting.adb_serial, sighting)
    return list(unique.values())


def _is_wireless(serial: str) -> bool:
    return ":" in serial or "._tcp" in serial


def _is_too_old(phone: Phone) -> bool:
    if "shell_v2" not in phone.server.ask(f"host-serial:{phone.adb_serial}:features").split(","):
        return True
    return not phone.ask("command -v sha256sum; true", "looking for tools").strip()


def _sight(server: AdbServer, serial: str, state: str) -> Sighting:
    if state != "device":
        name = "no permissions" if state.startswith("no permissions") else state
        problem = f"{serial} is {name}: {_ADVICE[name]}" if name in _ADVICE else f"{serial} is in {name} mode"
        return Sighting(adb_serial=serial, state=name, problem=problem.replace(" is no ", " has no "))
    phone = Phone(server, serial)
    try:
        if _is_too_old(phone):
            problem = f"{serial} lacks adb's shell v2 or sha256sum: Android 9 or later is needed"
            return Sighting(adb_serial=serial, state="unsupported", problem=problem)
        return Sighting(adb_serial=serial, state=READY, facts=read_facts(phone), sensors=read_sensors(phone))
    except LabError as error:
        state = "booting" if isinstance(error, StillBooting) else "unresponsive"
        return Sighting(adb_serial=serial, state=state, problem=str(error))
