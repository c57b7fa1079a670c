"""Reads a phone's screen state, keeps the screen on or off, and dismisses the lock screen."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from workers.device.adb_device import AdbDevice
from workers.device.sensors import is_plugged_in

# The setting and value that keep a screen on. The first does nothing on battery.
_STAY_ON = ("global stay_on_while_plugged_in", "7")
_NO_TIMEOUT = ("system screen_off_timeout", str(2**31 - 1))
_KEYS = {True: "input keyevent KEYCODE_WAKEUP", False: "input keyevent KEYCODE_SLEEP"}
# Some phones have the second name. Later lines repeat the first with a number.
_WAKEFULNESS = re.compile(r"(?:mWakefulness|getWakefulnessLocked\(\))=([A-Z]\w+)")
_KEYGUARD = re.compile(r"^\s*(?:showing|mIsShowing)=true", re.M)
_UNLOCK_TRIES, _UNLOCK_PAUSE_S = 4, 0.5


class SettingChange(NamedTuple):
    """A command, and the command that undoes it."""

    command: str
    undo: str


@dataclass(frozen=True)
class Screen:
    """The state of a phone's screen. `setting` is the current value of the setting that would keep it on."""

    is_on: bool | None
    on_battery: bool
    setting: str

    def changes_to(self, on: bool) -> list[SettingChange]:
        (key, value), now, changes = _NO_TIMEOUT if self.on_battery else _STAY_ON, self.setting, []
        # A screen that timed out in mid-job would change the CPU governor's settings.
        if on and now != value and (now.isdecimal() or now == "null"):
            undo = f"settings delete {key}" if now == "null" else f"settings put {key} {now}"
            changes.append(SettingChange(f"settings put {key} {value}", undo))
        if on != self.is_on:
            changes.append(SettingChange(_KEYS[on], _KEYS[not on]))
        return changes


def read_screen(phone: AdbDevice) -> Screen:
    commands = {
        "power": "dumpsys power | grep Wakefulness",
        "supply": "dumpsys battery",
        "stay": f"settings get {_STAY_ON[0]}",
        "timeout": f"settings get {_NO_TIMEOUT[0]}",
    }
    found = phone.sections(commands, "reading settings")
    wakefulness, on_battery = _WAKEFULNESS.search(found.get("power", "")), is_plugged_in(found["supply"]) is False
    setting = found.get("timeout" if on_battery else "stay", "").strip()
    return Screen(wakefulness[1] == "Awake" if wakefulness else None, on_battery, setting)


def is_locked(phone: AdbDevice) -> bool:
    """Whether the lock screen is showing."""
    found = phone.sections({"keyguard": "dumpsys window policy | grep -i showing="}, "reading the lock screen")
    return bool(_KEYGUARD.search(found["keyguard"]))


def unlock(phone: AdbDevice) -> bool:
    """Dismisses a lock screen that asks for no PIN, and returns whether the phone is then unlocked."""
    for _ in range(_UNLOCK_TRIES):
        if not is_locked(phone):
            return True
        phone.shell("wm dismiss-keyguard", phone.deadline(30, "unlocking").check)
        phone.pause(_UNLOCK_PAUSE_S)
    return not is_locked(phone)
