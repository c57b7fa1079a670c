"""Redacts a phone's output, so that the check report can leave its owner's computer.

Only text on an allow-list is kept. Other lines keep just their shape, which is enough to fix a parser: each unknown
word becomes `x` and each long number `9`. Identifiers are hidden even in allowed text.
"""

import errno
import json
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workers.checkup.contract import SHELL_APP
from workers.common.process import user_name
from workers.common.secret_masking import HIDDEN
from workers.common.text import printable, shorten
from workers.device.facts import parse_props

_MOST_LINES, _MOST_MASKED, _MOST_OF_THE_LOG, _LONGEST_LINE = 400, 20, 3, 2000

_PROPS = (
    r"ro\.product\.(?:manufacturer|model|cpu\.abi|cpu\.abilist)|ro\.soc\.(?:manufacturer|model)|ro\.board\.platform"
    r"|ro\.hardware|ro\.build\.(?:type|version\.release|version\.sdk)|sys\.boot_completed|ro\.phonerack\.virtual"
)
_NAME = r"[\w.-]{1,40}"
_CPU_KEYS = r"processor|Features|flags|Hardware|CPU (?:implementer|architecture|variant|part|revision)"
_THERMAL_ROW = r"(?:Temperature|CoolingDevice)\{(?:m(?:Value|Type|Name|Status)=[\w. -]{1,40}(?:, )?)+"
_THERMAL_HEADING = (
    r"IsStatusOverride|Thermal Status|HAL Ready|Cached temperatures|Current (?:temperatures|cooling devices) from HAL"
)
_BATTERY_KEYS = r"(?:AC|USB|Wireless|Dock) powered|status|health|present|level|scale|voltage|temperature"
# By section, the part of a line that is kept as it is.
_ALLOWED = {
    # A fingerprint's last parts are left out: in a self-built system they name its builder.
    "props": rf"^\[(?:{_PROPS})\]: \[[\w .,()+-]*\]$|^\[ro\.build\.fingerprint\]: \[[\w./-]+:[\w.]+/",
    "cpuinfo": rf"^(?:{_CPU_KEYS})\s*:[\w ,.]*$",
    "meminfo": r"^Mem(?:Total|Available):\s+\d+ kB$",
    "policies": r"^[\d ]*:\d*$",
    "machine": rf"^{_NAME}$",
    "thermal": rf"^\s*{_THERMAL_ROW}|^(?:{_THERMAL_HEADING}):(?: true| false| \d)?$",
    "battery": rf"^\s*(?:{_BATTERY_KEYS}): (?:-?\d{{1,6}}|true|false)$|^Current Battery Service state:|UPDATES STOPPED",
    "zones": rf"^{_NAME} -?\d{{1,9}}$",
    "zone_names": rf"^{_NAME}$",
    "clocks": r"^\d+:\d*:\d*$",
    "memory": r"^(?:Vm(?:HWM|RSS|Swap)|(?:Swap)?Pss):\s+\d+ kB$",
    "saver": r"^(?:[01]|null)$",
    "rails": rf"ChannelId: \d{{1,3}}, ChannelName: {_NAME}",
    "gauge": r"^[\d.]+ -?\d* \d*$",
    "df": r"(?:\s+\d+){3}\s+\d+%",
    "vulkan": r"(?!)",
    "log": r"(?!)",
    "path": r"^package:",
    "versions": rf"^package:{re.escape(SHELL_APP)} versionCode:\d+$",
}
# Lines that are dropped entirely: other properties, other programs' log, and other apps.
_DROPPED = {
    "props": r"^\[[^\]]*\]: \[",
    "cpuinfo": r"^$|^[\w ]+\s*:",
    "rails": "",
    "meminfo": r"^[\w()]+:\s+\d+",
    "log": r"^(?!.* phonerack(?:-check)? *: (?:end-|check-)?[0-9a-f]+$)",
    "versions": rf"^package:(?!{re.escape(SHELL_APP)}(?![\w.]))",
}
_GPU_KEYS = ("deviceName", "driverName", "driverInfo", "driverVersion", "apiVersion", "vendorID", "extensionName")

# Words that are safe to keep: those in the error messages of the system, its tools and Phonerack.
_KNOWN_WORDS = frozenset(
    re.findall(r"[a-z]+", " ".join(map(os.strerror, errno.errorcode)).lower())
    + """
    adb an android app arming asking bare big blocks boot booting build builds cannot capacity cat cd checking chmod
    clean cleaning cmd cores cp cpus damaged denied detached df did dropped du dump dumpsys echoing ending err exception
    facts failed false files filesystem find finish finished folder free from grep grouped identifying inaccessible its
    kb launch laying left life linker linking little ln lock locking log logcat looking lost making mask mkdir model
    models mounted mv n none null offline option partial phone phonerack pin pinning plain pm proc pulling pushing ran
    reading refuses rm running s same security sensors seq service setsid sh shell sign sleep sort stamps stat status
    stopping storage syntax sys taskset tell thermal tick timeout tmp touch toybox transfer true unauthorized unexpected
    up usage used verifying versioncode warning was within absent bin check local system write
    clock comes cpu event has host it lacks linux paranoid perf profiles record simpleperf the virtual which with
    """.split()  # noqa: SIM905
)
_IDENTIFYING_PROP = re.compile(
    r"serial|imei|meid|imsi|iccid|[._]mac(?:addr|\b|_)|hostname|(?:device|bt)[._]?name|build\.(?:user|host)"
)
_IDENTIFIERS = (
    r"[\w.+-]{1,64}@[\w.-]+",  # an account, or the holder of a lock
    r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?![\d.])",
    r"(?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2}",
    r"(?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|(?:[0-9a-f]{1,4}:){1,6}(?::[0-9a-f]{1,4}){1,6}",
    r"[0-9a-f]{14,}",  # an IMEI, an Android ID
)
_SHORTEST_NAME, _SHORTEST_INSIDE_A_WORD = 3, 8


class PhoneOutputRedactor:
    """Removes identifying details from one phone's recorded output and error messages."""

    def __init__(self, adb_serial: str, outputs: Mapping[str, str]) -> None:
        self._outputs = outputs
        props = parse_props(outputs.get("props", ""))
        host = socket.gethostname()
        names = {adb_serial, host, host.partition(".")[0], user_name(), str(Path("~").expanduser())}
        names |= {outputs.get(section, "").strip() for section in ("serial", "mark")}
        names |= {value for key, value in props.items() if _IDENTIFYING_PROP.search(key)}
        # A phone's name is its model until the owner changes it.
        names -= {props.get("ro.product.model"), "true", "false"}
        known = [
            re.escape(name) if len(name) >= _SHORTEST_INSIDE_A_WORD else rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
            for name in sorted(names, key=len, reverse=True)
            if len(name) >= _SHORTEST_NAME
        ]
        self._identifying = re.compile("|".join([*_IDENTIFIERS, *known]), re.I)

    def mask(self, text: str) -> str:
        """Reduces arbitrary text to its shape, keeping only known words, short numbers and punctuation."""

        def shape(match: re.Match[str]) -> str:
            word = match[0]
            if word.isdecimal():
                return word if len(word) <= 3 else "9"
            return word if word.lower() in _KNOWN_WORDS or word in "VDIWEF" else "x"

        pieces = self._identifying.split(printable(text[:_LONGEST_LINE]))
        return shorten(HIDDEN.join(re.sub(r"[^\W_]+|[^\x00-\x7f]", shape, piece) for piece in pieces), 400)

    def outputs(self) -> dict[str, list[str]]:
        """Returns the redacted lines of each section."""
        found = {name: self._lines(name, self._outputs[name]) for name in _ALLOWED if name in self._outputs}
        try:
            return found | {"vulkan": [json.dumps(self._gpu(json.loads(self._outputs["vulkan"]), ""))]}
        except (KeyError, ValueError, RecursionError):
            return found

    def _lines(self, section: str, text: str) -> list[str]:
        lines, masked = [], 0
        for line in (line[:_LONGEST_LINE] for line in text.splitlines()):
            if kept := re.search(_ALLOWED[section], line, re.ASCII):
                middle = self._identifying.sub(HIDDEN, kept[0])
                lines.append(self.mask(line[: kept.start()]) + middle + self.mask(line[kept.end() :]))
            elif not re.search(_DROPPED.get(section, "(?!)"), line) and (masked := masked + 1) <= _MOST_MASKED:
                lines.append(self.mask(line))
        return lines[-_MOST_OF_THE_LOG:] if section == "log" else lines[:_MOST_LINES]

    def _gpu(self, node: Any, key: str, parent: str = "") -> Any:
        """Filters vkjson down to the GPU's names, versions and features. Returns None if nothing is left."""
        if isinstance(node, dict):
            items = {name: self._gpu(value, name, key) for name, value in node.items() if name.isidentifier()}
            return {name: value for name, value in items.items() if value is not None} or None
        if isinstance(node, list):
            return [kept for item in node if (kept := self._gpu(item, key, parent)) is not None] or None
        if key in _GPU_KEYS:
            return self._identifying.sub(HIDDEN, node[:200]) if isinstance(node, str) else node
        return node if "features" in parent.lower() and node in (0, 1) else None
