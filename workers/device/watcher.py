"""Tracks an adb server's phones as they connect, disconnect and boot."""

import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from workers.common.errors import LabError
from workers.device.adb_device import AdbDevice
from workers.device.adb_server import AdbServer
from workers.device.discovery import one_per_phone, read_status, sharing_an_id, told_apart
from workers.device.identity import separate_from
from workers.protocol import READY, DeviceStatus

_READY_AGAIN_S, _UNREADY_AGAIN_S = 15.0, 1.0
_LOOP_BOOTS, _LOOP_WINDOW_S = 3, 900.0
# Android also loops without a new boot id, when only its framework restarts.
_LONGEST_BOOT_S = 600.0
_PART_OF_A_LOOP = ("booting", "offline", "connecting", "unresponsive")


@dataclass
class _Link:
    state: str | None = None  # as adb lists it
    seen: DeviceStatus | None = None
    due: float = 0.0
    look: Future[DeviceStatus] | None = None
    rival_boot_id: str | None = None  # of a phone on another host that has this one's id
    unfinished_boots: dict[str, float] = field(default_factory=dict)

    def note(self, seen: DeviceStatus | None, now: float) -> None:
        before, self.seen = self.seen, seen
        if seen and seen.state == READY:
            self.unfinished_boots.clear()
        elif seen and seen.state == "booting":
            self.unfinished_boots.setdefault(seen.boot_id or "", now)
        elif not seen and before and before.state == "offline":  # it crashed before adbd was up
            self.unfinished_boots[str(now)] = now

    def is_looping(self, now: float) -> bool:
        if self.seen and self.seen.state not in _PART_OF_A_LOOP:
            return False
        stuck = self.seen and now - self.unfinished_boots.get(self.seen.boot_id or "", now) > _LONGEST_BOOT_S
        return bool(stuck) or sum(now - at < _LOOP_WINDOW_S for at in self.unfinished_boots.values()) >= _LOOP_BOOTS


def _id_of(seen: DeviceStatus | None) -> str | None:
    return seen.facts.id if seen and seen.facts else None


class Watcher:
    """Keeps the latest status of each phone on an adb server in `statuses`.

    Phones are read on separate threads, so a hung phone does not delay the others.
    """

    def __init__(self, server: AdbServer) -> None:
        self._server = server
        self._links: dict[str, _Link] = {}
        self._pool = ThreadPoolExecutor(32)
        self._comparisons: dict[frozenset[object], Future[list[DeviceStatus]]] = {}
        self.statuses: list[DeviceStatus] = []

    def poll(self, in_use: Collection[str] = (), *, in_grace_period: bool = False) -> None:
        """Refreshes the statuses. Phones on the `in_use` links are being measured, and are not queried.

        With `in_grace_period`, waits for all reads to finish.
        """
        try:
            listed = self._server.devices()
        except LabError as error:
            self.statuses = [DeviceStatus(adb_serial="adb", state="unresponsive", problem=str(error))]
            self._links.clear()
            return
        busy = {
            link.seen.facts.id for name, link in self._links.items() if name in in_use and link.seen and link.seen.facts
        }
        for serial in {*listed, *self._links}:
            self._follow(serial, self._links.setdefault(serial, _Link()), listed.get(serial), busy)
        if in_grace_period:
            wait([link.look for link in self._links.values() if link.look])
        now, found = time.monotonic(), []
        for serial, link in list(self._links.items()):
            if link.look and link.look.done():
                seen, link.look = link.look.result(), None
                link.note(seen, now)
                link.due = now + (_READY_AGAIN_S if seen.state == READY else _UNREADY_AGAIN_S)
            if link.is_looping(now):
                problem = f"{serial} is boot-looping: it starts, and never finishes booting"
                found.append(DeviceStatus(adb_serial=serial, state="boot-looping", problem=problem))
            elif link.seen:
                found.append(link.seen)
            elif not link.state and all(now - at > _LOOP_WINDOW_S for at in link.unfinished_boots.values()):
                del self._links[serial]
        self.statuses = one_per_phone(self._told_apart(found, in_use, in_grace_period), in_use)

    def _told_apart(
        self, links: list[DeviceStatus], in_use: Collection[str], in_grace_period: bool
    ) -> list[DeviceStatus]:
        """Separates clones, comparing each group of links with one id once. New links are hidden until that is done."""
        found, reported = {seen.adb_serial: seen for seen in links}, {seen.adb_serial for seen in self.statuses}
        earlier, self._comparisons = self._comparisons, {}
        for group in sharing_an_id(links, in_use):
            key = frozenset((seen.adb_serial, seen.boot_id) for seen in group)
            comparison = earlier.get(key) or self._pool.submit(told_apart, self._server, group, in_use)
            if not wait([comparison], None if in_grace_period else 0).done:
                self._comparisons[key] = comparison
                for serial in {seen.adb_serial for seen in group} - reported:
                    del found[serial]
            elif changed := [seen for seen in comparison.result() if _id_of(seen) != _id_of(group[0])]:
                for seen in changed:
                    link = self._links[seen.adb_serial]
                    link.seen, link.look, link.due = seen, None, time.monotonic() + _UNREADY_AGAIN_S
                    found[seen.adb_serial] = seen
            else:
                self._comparisons[key] = comparison
        return list(found.values())

    def note_duplicate(self, adb_serial: str, rival_boot_id: str) -> Future[None] | None:
        """Handles another host's report of the same phone id under a different boot id.

        The phone here gets a new id, unless the two turn out to be the same phone.
        """
        link = self._links.get(adb_serial)
        if not link or not (phone_id := _id_of(link.seen)) or link.rival_boot_id == rival_boot_id:
            return None
        link.rival_boot_id = rival_boot_id

        def separate() -> None:
            try:
                if separate_from(AdbDevice(self._server, adb_serial), phone_id, rival_boot_id):
                    link.due = 0.0
            except LabError:
                link.rival_boot_id = None  # the next heartbeat brings it up again

        return self._pool.submit(separate)

    def _follow(self, serial: str, link: _Link, state: str | None, busy: Collection[str]) -> None:
        if state != link.state:
            link.state, link.due, link.look = state, 0.0, None
            if state != "device":
                link.note(read_status(self._server, serial, state) if state else None, time.monotonic())
        if link.seen and link.seen.facts and link.seen.facts.id in busy:
            link.due = 0.0  # read its temperature and files again as soon as it is free
        elif state == "device" and not link.look and time.monotonic() >= link.due:
            link.look = self._pool.submit(read_status, self._server, serial, state, link.seen)

    def find(self, phone_id: str, adb_serial: str) -> DeviceStatus | None:
        """Returns the phone's status on any link, or else the status of whatever device is at `adb_serial`."""
        own = [seen for seen in self.statuses if seen.facts and seen.facts.id == phone_id]
        return next(iter(own or [seen for seen in self.statuses if seen.adb_serial == adb_serial]), None)
