"""The built-in models of virtual phone. They reproduce differences between real phones that break tools."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from workers.common.errors import UsageError
from workers.common.text import suggest

MOST_PHONES = 64
_ARMV8 = "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp"
VULKAN_FEATURES = ("shaderFloat16", "storageBuffer16BitAccess", "storageBuffer8BitAccess")


@dataclass(frozen=True)
class Profile:
    """The hardware, Android version and initial state of a virtual phone."""

    name: str
    soc: str
    gpu: str | None
    android: int
    features: str
    clusters: tuple[tuple[int, int], ...]  # each CPU cluster's number of cores and maximum MHz
    memory_gb: int
    sensor: Literal["thermalservice", "sysfs", "battery", "none"]
    temperature_c: float
    vulkan_features: tuple[str, ...] = VULKAN_FEATURES
    battery_percent: int = 90
    load_percent: int = 3
    plugged_in: bool = True
    storage_bytes: int | None = None  # None: whatever the host has


_FLAGSHIP = Profile(
    name="flagship",
    soc="SM8750",
    gpu="Adreno (TM) 830",
    android=15,
    features=f"{_ARMV8} asimddp lrcpc i8mm bf16",
    clusters=((6, 3532), (2, 4320)),
    memory_gb=12,
    sensor="thermalservice",
    temperature_c=31.5,
)
_MIDRANGE = Profile(
    name="midrange",
    soc="SM6450",
    gpu="Adreno (TM) 710",
    android=13,
    features=f"{_ARMV8} asimddp lrcpc",
    clusters=((4, 1804), (4, 2208)),
    memory_gb=8,
    sensor="sysfs",
    temperature_c=33.0,
    vulkan_features=VULKAN_FEATURES[:2],
    battery_percent=76,
)
_LEGACY = Profile(
    name="legacy",
    soc="sdm845",
    gpu=None,
    android=9,
    features=_ARMV8,
    clusters=((4, 1766), (4, 2803)),
    memory_gb=6,
    sensor="battery",
    temperature_c=29.0,
    battery_percent=64,
)
_HOT = replace(_FLAGSHIP, name="hot", temperature_c=46.5)
_SENSORLESS = replace(_MIDRANGE, name="sensorless", sensor="none")

PROFILES = {profile.name: profile for profile in (_FLAGSHIP, _MIDRANGE, _LEGACY, _HOT, _SENSORLESS)}
HEALTHY = (_FLAGSHIP.name, _MIDRANGE.name, _LEGACY.name)


def choose_profiles(count: int | None, names: Sequence[str] = ()) -> list[str]:
    """Return `count` profile names, cycling through `names` (by default, the healthy profiles)."""
    if count is None:
        return []
    if not 1 <= count <= MOST_PHONES:
        raise UsageError(f"the number of virtual phones must be from 1 to {MOST_PHONES}, not {count}")
    for name in names:
        if name not in PROFILES:
            raise UsageError(f"no virtual phone profile is called '{name}'; {suggest(name, PROFILES)}")
    return list(itertools.islice(itertools.cycle(names or HEALTHY), count))
