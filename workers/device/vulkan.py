"""Reads a phone's GPU details from `cmd gpu vkjson`, which can fail or be empty even where Vulkan works."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from workers.common.text import printable
from workers.device.adb_device import ROOT
from workers.device.identity import BOOT_ID

# `cmd gpu vkjson` reboots some phones, so its output is cached until the OS or the driver changes, and each try is
# recorded first. A failed try is repeated only within the same boot, and only a few times.
VKJSON = (
    "key=$({ getprop ro.build.fingerprint; getprop ro.vendor.build.fingerprint; ls -lL /vendor/lib*/hw/vulkan.*; }"
    f" | sha256sum); mkdir -p {ROOT}/gpu && cd {ROOT}/gpu || exit; key=${{key%% *}}; boot=$({BOOT_ID});"
    ' if [ ! -s $key ] && ! grep -qsv "$boot" $key.tries && [ $(cat $key.tries | wc -l) -lt 3 ]; then'
    ' echo "$boot" >>$key.tries || exit; fsync $key.tries .;'
    " cmd gpu vkjson >$key.$$ && mv $key.$$ $key; rm -f $key.$$; fi; cat $key"
)


@dataclass(frozen=True)
class Gpu:
    """A GPU's name, driver version, and Vulkan features and extensions."""

    name: str | None = None
    driver: str | None = None
    features: list[str] = field(default_factory=list)


def parse_vkjson(text: str) -> Gpu:
    try:
        leaves = list(_leaves(json.loads(text)["devices"][0], ""))
    except (ValueError, LookupError, TypeError, RecursionError):
        return Gpu()
    values = {key: printable(value) if isinstance(value, str) else value for _, key, value in reversed(leaves)}
    # Numbers and booleans are written as floats.
    features = {key for parent, key, value in leaves if "features" in parent.lower() and value == 1}
    features |= {value for _, key, value in leaves if key == "extensionName" and isinstance(value, str)}
    name, info, version = values.get("deviceName"), values.get("driverInfo"), values.get("driverVersion")
    parts = [_version(int(version))] if isinstance(version, int | float) and 0 < version < 2**32 else []
    parts += [f"({' '.join(info.split())})"] if isinstance(info, str) and info.strip() else []
    return Gpu(name if isinstance(name, str) else None, " ".join(parts) or None, sorted(map(printable, features)))


def _version(packed: int) -> str:
    return f"{packed >> 22}.{packed >> 12 & 1023}.{packed & 4095}"


def _leaves(node: Any, parent: str) -> Iterator[tuple[str, str, Any]]:
    """Yields (parent key, key, value) for each JSON leaf, since the layout differs between Android versions."""
    for key, value in node.items() if isinstance(node, dict) else ((parent, item) for item in node):
        if isinstance(value, dict | list):
            yield from _leaves(value, key) if key != "formats" else ()
        else:
            yield parent, key, value
