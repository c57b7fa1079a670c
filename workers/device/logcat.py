"""Reads one launch's lines from logcat. The log is never cleared, because the phone's owner uses it too."""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from workers.device.adb_device import AdbDevice
from workers.device.launching import LaunchResult

_MOST_BYTES = 8_000_000
_LINE = re.compile(r"\d\d-\d\d \S+ +(?:(?P<user>\w+) +)?(?P<pid>\d+) +\d+ [VDIWEFA] (?P<tag>[^:]*?) *:")
_APP_STARTED = re.compile(r"Start proc (\d+):([\w.]+)")
_APP_USER = re.compile(r"u\d+_a\d+|\d{5,}")


@dataclass(frozen=True)
class Logcat:
    """The logcat lines of one launch.

    If `exact` is false, they may include an earlier launch's lines. If `whole` is false, some may be missing.
    """

    text: str = ""
    exact: bool = False
    whole: bool = False


def read_logcat(phone: AdbDevice, ended: LaunchResult, package: str | None = None) -> Logcat:
    """Reads a launch's lines, once its processes have ended. `package` is the app that it ran as, or started."""
    since = f"$(($(date +%s) - {math.ceil(time.monotonic() - ended.began) + 5})).000"
    dump = f"logcat -d -v threadtime -v uid -T {since} | tail -c {_MOST_BYTES}"
    commands = {
        "log": f"log -t phonerack end-{ended.marker}; {dump}",
        "alive": "cd /proc && echo [0-9]*",
        "user": "id -u; id -un",
    }
    found = phone.sections(commands, "reading logcat")
    # If only the last mark is there, the buffer has wrapped, and all that is left is from this launch.
    _, began, text = found.get("log", "").rpartition(f": {ended.marker}")
    own = own_lines(text, set(found.get("alive", "").split()), found.get("user", "").split(), package)
    return Logcat(own, exact=f"end-{ended.marker}" in text, whole=bool(began))


def own_lines(text: str, alive: set[str], shell: Sequence[str], package: str | None) -> str:
    """Keeps the launch's own lines and those of the low-memory killer.

    Drops the lines of processes that are still alive, of other apps, and of users other than `shell` or the app's.
    """
    apps = dict(_APP_STARTED.findall(text))
    others = (alive | set(apps)) - {pid for pid, name in apps.items() if name == package}

    def is_own(line: re.Match[str]) -> bool:
        by_us = line["user"] in (None, *shell) or bool(package and _APP_USER.fullmatch(line["user"]))
        return line["tag"] == "lowmemorykiller" or (by_us and line["pid"] not in others and line["tag"] != "phonerack")

    return "".join(f"{line}\n" for line in text.splitlines() if (match := _LINE.match(line)) and is_own(match))
