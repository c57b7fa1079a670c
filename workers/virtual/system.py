"""The files of a virtual phone: its storage, its /sys and /proc, and its commands."""

import hashlib
import json
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from workers.common.blobs import write_atomically
from workers.virtual.apps import VirtualApps
from workers.virtual.commands import scripts
from workers.virtual.profiles import VULKAN_FEATURES, Profile

# Only a path that starts a word is the phone's; `x/data/y` is not.
_PHONE_PATH = re.compile(
    rb"(?<![\w./*}-])(?=/(?:data|sdcard|system|vendor|sys|proc/(?:cpuinfo|meminfo|stat|sys))(?![\w.-]))"
)

_THROTTLES_AT_C = 38
_TICKS_PER_S = 100


class System:
    """The file system of one virtual phone, kept in a folder on the host.

    `folder` persists between starts. /data and /sdcard are kept, and everything else is written afresh.
    """

    def __init__(self, folder: Path, profile: Profile, serial: str) -> None:
        self.folder = folder.resolve()
        self.profile = profile
        self.serial = serial
        self.model = f"Virtual {profile.name}"
        self.boots = 0
        self.load_percent = profile.load_percent
        self._busy_ticks = self._idle_ticks = 0.0
        self._ticked_at = time.monotonic()
        for part in ("sys", "proc", "system", "state"):
            shutil.rmtree(self.folder / part, ignore_errors=True)
        for part in ("data/local/tmp", "sdcard"):
            (self.folder / part).mkdir(parents=True, exist_ok=True)
        # Paths are rewritten inside shell text, so the root needs a name that is safe without quotes.
        self._alias = Path(tempfile.mkdtemp(prefix="phonerack-", dir="/tmp")) / "phone"
        self._alias.symlink_to(self.folder)
        self._write_identity()
        self._write_hardware()
        self._write_commands()
        self.set_temperature(profile.temperature_c)
        self.boot()

    def close(self) -> None:
        VirtualApps(self.folder).stop()
        shutil.rmtree(self._alias.parent, ignore_errors=True)

    @property
    def environment(self) -> dict[str, str]:
        temporary = f"{self._alias}/data/local/tmp"
        path = f"{self._alias}/system/bin:/usr/local/bin:/usr/bin:/bin"
        return {"PATH": path, "SYSTEM": str(self._alias), "HOME": temporary, "TMPDIR": temporary}

    def to_host(self, command: bytes) -> bytes:
        """Rewrite the phone's paths in a shell command to host paths, refreshing /proc/stat if the command names it."""
        if b"/proc/stat" in command:
            self._write_ticks()
        return _PHONE_PATH.sub(bytes(self._alias), command)

    def _write_ticks(self) -> None:
        """Update /proc/stat. The load is simulated, because the host's load says nothing about this phone."""
        now, cores = time.monotonic(), sum(count for count, _ in self.profile.clusters)
        ticks, self._ticked_at = (now - self._ticked_at) * _TICKS_PER_S * cores, now
        self._busy_ticks += ticks * self.load_percent / 100
        self._idle_ticks += ticks * (100 - self.load_percent) / 100
        self._write("proc/stat", f"cpu  {self._busy_ticks:.0f} 0 0 {self._idle_ticks:.0f} 0 0 0 0 0 0\n")

    @property
    def host_prefixes(self) -> tuple[bytes, bytes]:
        """The prefixes to remove from output to turn host paths back into the phone's paths."""
        return bytes(self._alias), bytes(self.folder)

    def host_path(self, path: str) -> Path:
        found = (self.folder / path.lstrip("/")).resolve()
        if not found.is_relative_to(self.folder):
            raise PermissionError(13, "Permission denied")
        return found

    def free_bytes(self) -> int | None:
        if self.profile.storage_bytes is None:
            return None
        return self.profile.storage_bytes - sum(path.lstat().st_size for path in self.folder.glob("data/**/*"))

    def boot(self) -> None:
        self.boots += 1
        VirtualApps(self.folder).stop()
        self._write("state/logcat", "")
        (self.folder / "state/reboot").unlink(missing_ok=True)
        self._write("proc/sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")

    @property
    def reboot_requested(self) -> bool:
        return (self.folder / "state/reboot").exists()

    def set_temperature(self, skin_c: float) -> None:
        """Set the skin temperature, and throttle the CPU clocks if it is high.

        Only the profile's `sensor` shows the true value. The other readings are decoys that a careless parser would
        take.
        """
        sensor = self.profile.sensor
        zones = {"cpu-hw-trip-0": 105_000, "mmw0": -273_000, "cpu-0-0-usr": round(skin_c * 1000) + 14_000}
        if sensor == "sysfs":
            zones["quiet-therm"] = round(skin_c * 1000)
        for number, (name, value) in enumerate(zones.items()):
            self._write(f"sys/class/thermal/thermal_zone{number}/type", f"{name}\n")
            self._write(f"sys/class/thermal/thermal_zone{number}/temp", f"{value}\n")
        for policy, _, mhz in self._policies():
            # Like many real phones, it lowers its clocks before its thermal status says so.
            khz = round(mhz * 1000 * (1 if skin_c < _THROTTLES_AT_C else 0.6))
            for name in ("scaling_cur_freq", "scaling_max_freq"):
                self._write(f"{policy}/{name}", f"{khz}\n")
        battery_c = {"battery": skin_c, "none": 0}.get(sensor, skin_c - 2)
        supply = "true\n  status: 2" if self.profile.plugged_in else "false\n  status: 3"
        self._write(
            "state/dumpsys-battery",
            f"Current Battery Service state:\n  USB powered: {supply}\n  health: 2\n"
            f"  level: {self.profile.battery_percent}\n  scale: 100\n  temperature: {round(battery_c * 10)}\n",
        )
        if self.profile.android >= 10:
            self._write("state/dumpsys-thermalservice", _thermal_dump(skin_c, sensor == "thermalservice"))

    def _write(self, path: str, text: str, mode: int = 0o644) -> None:
        write_atomically(self.folder / path, text)
        (self.folder / path).chmod(mode)

    def _write_identity(self) -> None:
        profile = self.profile
        props = {
            "ro.serialno": self.serial,
            "ro.product.model": self.model,
            "ro.product.cpu.abi": "arm64-v8a",
            "ro.soc.model" if profile.android >= 12 else "ro.board.platform": profile.soc,
            "ro.build.version.release": profile.android,
            "ro.build.fingerprint": f"phonerack/virtual/{profile.name}:{profile.android}/1:user/test-keys",
            "ro.phonerack.virtual": 1,
            "sys.boot_completed": 1,
            "security.perf_harden": 1,
        }
        self._write("state/dumpsys-package", "")
        self._write("state/dumpsys-power", "  mWakefulness=Awake\n")
        self._write("state/dumpsys-window", "  showing=false\n  secure=false\n")
        self._write("state/setting-system-screen_off_timeout", "30000\n")
        self._write("state/setting-global-stay_on_while_plugged_in", "0\n")
        if profile.android >= 11:
            self._write("state/fixed-performance", "false\n")
        self._write("state/props", "".join(f"[{key}]: [{value}]\n" for key, value in props.items()))
        self._write("state/setting-secure-android_id", hashlib.sha256(bytes(self.folder)).hexdigest()[:16] + "\n")

    def _policies(self) -> Iterator[tuple[str, range, int]]:
        """Yield each CPU cluster's cpufreq folder, core numbers and maximum MHz."""
        first = 0
        for count, mhz in self.profile.clusters:
            yield f"sys/devices/system/cpu/cpufreq/policy{first}", range(first, first + count), mhz
            first += count

    def _write_hardware(self) -> None:
        profile, cpuinfo = self.profile, ""
        for policy, cores, mhz in self._policies():
            self._write(f"{policy}/related_cpus", " ".join(map(str, cores)) + "\n")
            self._write(f"{policy}/cpuinfo_max_freq", f"{mhz * 1000}\n")
            cpuinfo += "".join(f"processor\t: {core}\nFeatures\t: {profile.features}\n\n" for core in cores)
        self._write("proc/cpuinfo", cpuinfo)
        self._write(
            "proc/meminfo", f"MemTotal: {profile.memory_gb << 20} kB\nMemAvailable: {profile.memory_gb << 19} kB\n"
        )
        if profile.gpu:
            features = {name: float(name in profile.vulkan_features) for name in VULKAN_FEATURES}
            properties = {"deviceName": profile.gpu, "driverVersion": float(512 << 22 | 800 << 12 | profile.android)}
            self._write("state/vkjson", json.dumps({"devices": [{"properties": properties, "features": features}]}))

    def _write_commands(self) -> None:
        for name, body in scripts(self.profile).items():
            self._write(f"system/bin/{name}", f"#!/bin/sh\n{body}\n", 0o755)
        (self.folder / "system/bin/sh").symlink_to("/bin/sh")


def _thermal_dump(skin_c: float, has_hal: bool) -> str:
    def row(value: float, kind: int, name: str) -> str:
        return f"\tTemperature{{mValue={value:.1f}, mType={kind}, mName={name}, mStatus=0}}\n"

    status = sum(skin_c >= threshold for threshold in (39, 43, 45)) if has_hal else 0
    head = f"IsStatusOverride: false\nThermal Status: {status}\nCached temperatures:\n"
    if not has_hal:
        return head + "HAL Ready: false\n"
    current = row(skin_c + 14, 0, "AP") + row(0, 3, "SUBSKIN") + row(skin_c, 3, "SKIN") + row(4100, 6, "VBAT")
    return (
        f"{head}{row(25, 3, 'SKIN')}HAL Ready: true\nCurrent temperatures from HAL:\n{current}"
        "Current cooling devices from HAL:\n"
    )
