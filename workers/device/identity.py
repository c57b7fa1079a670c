"""Gives each phone a stable id, and separates clones that have the same serial and Android ID.

A phone's id is its serial plus a mark in Phonerack's folder, seeded from the Android ID: two phones that share a serial
stay apart, and one on both USB and Wi-Fi is used once. Of two clones that share the Android ID too, the newer gets a
fresh mark.
"""

import hashlib
import re
import uuid
from collections.abc import Sequence

from workers.device.adb_device import ROOT, AdbDevice, StorageFull

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
_MARK, _BOOTS = f"{ROOT}/id", f"{ROOT}/boots"
NOTE_BOOT = f'boot=$({BOOT_ID}); grep -qs "$boot" {_BOOTS} || {{ mkdir -p {ROOT}; echo "$boot" >>{_BOOTS}; }}'


def read_id(phone: AdbDevice) -> str:
    """Returns the phone's id: its serial plus the hash of a mark stored on it, since cheap phones share serials.

    The mark starts as the Android ID where there is one, so the id survives the removal of Phonerack's folder.
    """
    mark = (
        f"[ -s {_MARK} ] || {{ mkdir -p {ROOT}; seed=$(settings get secure android_id);"
        f' case "$seed" in ""|*[!0-9a-f]*) seed={uuid.uuid4().hex};; esac; echo "$seed" >{_MARK}; }};'
        f" cat {_MARK}"
    )
    found = phone.sections({"serial": "getprop ro.serialno", "mark": mark}, "identifying the phone")
    if not found.get("mark", "").strip():
        raise StorageFull(phone.adb_serial)
    serial = re.sub(r"[^\w.-]", "", found["serial"], flags=re.ASCII)[:64] or "phone"
    return f"{serial}-{hashlib.sha256(found['mark'].strip().encode()).hexdigest()[:8]}"


def _give_new_id(phone: AdbDevice) -> None:
    phone.ask(f"echo {uuid.uuid4().hex} >{_MARK}.new && mv {_MARK}.new {_MARK}", "marking a clone", 10)


def _seniority(phone: AdbDevice) -> tuple[bool, int]:
    """A sort key that puts the id's rightful owner first: a phone that has run jobs, else the one marked first."""
    found = phone.sections({"used": f"ls {ROOT}/lock", "marked": f"stat -c %Y {_MARK}"}, "comparing clones", 10)
    return not found["used"].strip(), int(found["marked"].strip() or 0)


def separate_clones(links: Sequence[AdbDevice], *, first_keeps_id: bool = False) -> list[str]:
    """Gives a new id to each link that does not lead to the most senior phone, and returns their adb serials.

    Two links lead to one phone only if a file that is written through one can be seen through the other.
    """
    keeper = links[0] if first_keeps_id else min(links, key=_seniority)
    probe, renamed = f"{ROOT}/probe-{uuid.uuid4().hex}", []
    keeper.ask(f"true >{probe}", "comparing clones", 10)
    try:
        shared = read_id(keeper)
        for other in links:
            if not other.ask(f"[ ! -e {probe} ] || echo same", "comparing clones", 10):
                # A clone can have two links too, and needs only one new id.
                if read_id(other) == shared:
                    _give_new_id(other)
                renamed.append(other.adb_serial)
    finally:
        keeper.ask(f"rm -f {probe}", "comparing clones", 10)
    return renamed


def separate_from(phone: AdbDevice, phone_id: str, boot_id: str) -> bool:
    """Resolves an id clash with another host's phone, and returns whether this phone got a new id.

    If this phone has been through that phone's `boot_id`, the two are the same phone and the id stays.
    """
    if boot_id in phone.ask(f"cat {_BOOTS}", "comparing clones", 10).split() or read_id(phone) != phone_id:
        return False
    _give_new_id(phone)
    return True
