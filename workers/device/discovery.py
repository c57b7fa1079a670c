"""Lists the phones attached to an adb server, and explains why any of them cannot be used."""

import logging
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from workers.common.errors import LabError, PhonerackError
from workers.common.text import last_lines
from workers.device.adb_device import ROOT, AdbDevice, StorageFull
from workers.device.adb_server import AdbServer
from workers.device.facts import StillBooting, read_facts
from workers.device.identity import BOOT_ID, NOTE_BOOT, read_id, separate_clones
from workers.device.sensors import read_sensors
from workers.protocol import HELD_PREFIX, READY, DeviceStatus, is_wireless

_ANSWER_S = 10
_CHANGING = {"boot": f"{BOOT_ID}; {NOTE_BOOT}", "files": f"ls -S {ROOT}/files | head -n 50"}
LINK_ADVICE = {
    "unauthorized": "unlock it and accept the USB debugging prompt",
    "authorizing": "unlock it and accept the USB debugging prompt",
    "offline": "reconnect it, or run `adb reconnect`",
    "connecting": "wait for adb to finish connecting",
    "no permissions": "give this user access to the USB device, with a udev rule",
}

log = logging.getLogger(__name__)


def survey(server: AdbServer) -> list[DeviceStatus]:
    """Returns the status of every attached phone, one entry per phone."""
    with ThreadPoolExecutor(16) as pool:
        links = list(pool.map(lambda row: read_status(server, *row), server.devices().items()))
    return one_per_phone(told_apart(server, links))


def _preferred_first(links: Iterable[DeviceStatus], in_use: Collection[str]) -> list[DeviceStatus]:
    return sorted(links, key=lambda one: (one.adb_serial not in in_use, is_wireless(one.adb_serial), one.adb_serial))


def sharing_an_id(links: Iterable[DeviceStatus], in_use: Collection[str] = ()) -> list[list[DeviceStatus]]:
    """Groups the links that report the same phone id, preferred link first. Unique ids are left out."""
    by_id: dict[str, list[DeviceStatus]] = {}
    for seen in _preferred_first(links, in_use):
        if seen.facts:
            by_id.setdefault(seen.facts.id, []).append(seen)
    return [group for group in by_id.values() if len(group) > 1]


def told_apart(server: AdbServer, links: Sequence[DeviceStatus], in_use: Collection[str] = ()) -> list[DeviceStatus]:
    """Gives new ids to clones (different phones with the same id), and returns the links' updated statuses."""
    found = {seen.adb_serial: seen for seen in links}
    for group in sharing_an_id(links, in_use):
        phones = [AdbDevice(server, seen.adb_serial) for seen in group]
        try:
            renamed = separate_clones(phones, first_keeps_id=group[0].adb_serial in in_use)
        except (PhonerackError, LookupError, ValueError) as error:
            for seen in group[1:]:
                problem = f"{seen.adb_serial} cannot be told from {group[0].adb_serial}, whose id it has: {error}"
                found[seen.adb_serial] = DeviceStatus(adb_serial=seen.adb_serial, state="unresponsive", problem=problem)
        else:
            found |= {serial: read_status(server, serial, "device") for serial in renamed}
    return list(found.values())


def one_per_phone(links: Iterable[DeviceStatus], in_use: Collection[str] = ()) -> list[DeviceStatus]:
    """Keeps one link per phone: the one in use, or else USB. adb can list a phone for USB and twice for Wi-Fi."""
    unique: dict[str, DeviceStatus] = {}
    for seen in _preferred_first(links, in_use):
        unique.setdefault(seen.facts.id if seen.facts else seen.adb_serial, seen)
    return list(unique.values())


def _is_too_old(phone: AdbDevice) -> bool:
    if "shell_v2" not in phone.server.ask(f"host-serial:{phone.adb_serial}:features").split(","):
        return True
    return not phone.ask("command -v sha256sum; true", "looking for tools", _ANSWER_S).strip()


def describe_link(serial: str, state: str) -> str:
    """Describes an adb device state in a sentence."""
    if state not in LINK_ADVICE:
        return f"{serial} is in {state} mode"
    return f"{serial} {'has' if state == 'no permissions' else 'is'} {state}"


def read_status(server: AdbServer, serial: str, state: str, before: DeviceStatus | None = None) -> DeviceStatus:
    """Reads the status of one adb device. Reuses the facts in `before` if the phone has not rebooted since."""
    if state != "device":
        name = "no permissions" if state.startswith("no permissions") else state
        problem = ": ".join(filter(None, [describe_link(serial, name), LINK_ADVICE.get(name)]))
        return DeviceStatus(adb_serial=serial, state=name, problem=problem)
    phone, boot_id = AdbDevice(server, serial), None
    try:
        if not (before and before.facts) and _is_too_old(phone):
            problem = f"{serial} lacks adb's shell v2 or sha256sum: Android 9 or later is needed"
            return DeviceStatus(adb_serial=serial, state="unsupported", problem=problem)
        found = phone.sections(_CHANGING, "looking at the phone", _ANSWER_S)
        boot_id = found["boot"].strip() or None
        known = before.facts if before and boot_id and before.boot_id == boot_id else None
        if known and known.id != read_id(phone):  # it was found to be a clone
            known = None
        return DeviceStatus(
            adb_serial=serial,
            state=READY,
            facts=known or read_facts(phone),
            sensors=read_sensors(phone),
            boot_id=boot_id,
            holds=[name[:HELD_PREFIX] for name in found.get("files", "").split()],
        )
    except LabError as error:
        state = "booting" if isinstance(error, StillBooting) else "unresponsive"
        is_full = isinstance(error, StorageFull)
        return DeviceStatus(adb_serial=serial, state=state, problem=str(error), boot_id=boot_id, storage_full=is_full)
    except Exception as error:  # what one phone prints must not hide the others
        log.warning("%s cannot be read", serial, exc_info=not isinstance(error, PhonerackError))
        problem = f"{serial} cannot be read: {last_lines(str(error), 1) or type(error).__name__}"
        return DeviceStatus(adb_serial=serial, state="unresponsive", problem=problem, boot_id=boot_id)
