"""The lines that one launch left in logcat. The log is never cleared: it is the phone's owner's too."""

import math
import re
from dataclasses import dataclass

from workers.device.launching import Ended
from workers.device.phone import Phone

_MOST_BYTES = 8_000_000
_LINE = re.compile(r"\d\d-\d\d \S+ +(\d+) +\d+ [VDIWEFA] ([^:]*?) *:")
_APP_STARTED = re.compile(r"Start proc (\d+):([\w.]+)")


@dataclass(frozen=True)
class Logcat:
    """Unless it is `exact`, the log had no mark of where the launch began, and may have an earlier one's lines."""

    text: str = ""
    exact: bool = False


def read_logcat(phone: Phone, ended: Ended, package: str | None = None) -> Logcat:
    """Call it once the launch's processes have ended. `package` is the app that it ran, if any."""
    since = f"$(($(date +%s) - {math.ceil(ended.duration_s) + 5})).000"
    commands = {
        "log": f"log -t phonerack end-{ended.marker}; logcat -d -v threadtime -T {since} | tail -c {_MOST_BYTES}",
        "alive": "cd /proc && echo [0-9]*",
    }
    found = phone.sections(commands, "reading logcat")
    # If only the last mark is there, the buffer has wrapped, and all that is left is from this launch.
    text = found.get("log", "").rpartition(f": {ended.marker}")[2]
    return Logcat(own_lines(text, set(found.get("alive", "").split()), package), f"end-{ended.marker}" in text)


def own_lines(text: str, alive: set[str], package: str | None) -> str:
    """A line is someone else's if its process still lives, or is another app's."""
    apps = dict(_APP_STARTED.findall(text))
    own = {pid for pid, name in apps.items() if name == package}
    others = (alive | set(apps)) - own
    kept = []
    for line in text.splitlines():
        match = _LINE.match(line)
        if match and match[2] != "phonerack" and (match[1] not in others or match[2] == "lowmemorykiller"):
            kept.append(line)
    return "".join(f"{line}\n" for line in kept)
