"""Finds which Vulkan driver a launch used, from the Khronos loader's own lines or else from its mapped files."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from workers.common.text import printable, shorten
from workers.device.adb_device import AdbDevice
from workers.device.carried_driver import FOLDER
from workers.device.launching import as_user, processes_of

# Makes the Khronos loader say which driver each device is created on. Android's loader ignores it.
TELLING_LOADER = {"VK_LOADER_DEBUG": "error,driver"}
_LEVELS = r"(?:(?:ERROR|WARNING|INFO|DEBUG|PERF|LAYER) \| )*"
_LOADER_LINE = re.compile(rf"^(?:\[Vulkan Loader\] |{_LEVELS}DRIVER(?: \| LAYER)?: +|ERROR: {{9,}}).*\n\n?", re.M)
_DEVICE = re.compile(r'(?:DRIVER|LAYER): +Using "([^"\n]{0,256})" (?:with|using) driver:? "([^"\n]{1,4096})"')
_ERROR = re.compile(rf"ERROR(?: \| DRIVER)?: +(.*(?:/{FOLDER}/|Found no drivers|any valid GPUs).*)")
# Not what is beside a carried driver, or beside Android's loader.
_DRIVER_FILE = re.compile(rf"^(?!/system/lib\d*/[^/]+$|.*/{FOLDER}/).*/(?:vulkan\.|libvulkan_)[^/]+\.so$")
# A driver maps the GPU's memory when a device is created. So do these other libraries.
_GPU_MEMORY = "/dev/(kgsl|mali|pvr|dri/)"
_OTHER_APIS = "/lib(OpenCL|GLES_|GLESv2_)"


@dataclass(frozen=True)
class VulkanUse:
    """What one launch showed of Vulkan drivers, each by its path.

    `used` are those that a device was created on, with the GPU's name if it is known. `loaded` are those that were
    mapped, which proves no use. If `loader_told`, `used` is complete. `error` is the loader's, if it had no driver.
    """

    used: Mapping[str, str] = field(default_factory=dict)
    loaded: frozenset[str] = frozenset()
    loader_told: bool = False
    error: str | None = None


def without_loader_lines(text: str) -> str:
    return _LOADER_LINE.sub("", text)


def from_the_loader(printed: str) -> VulkanUse | None:
    used = {printable(path): printable(name) for name, path in _DEVICE.findall(printed)}
    if not (used or _LOADER_LINE.search(printed)):
        return None
    errors = (found[1] for line in _LOADER_LINE.finditer(printed) if (found := _ERROR.search(line[0][:2000])))
    error = None if used else next(errors, None)
    return VulkanUse(used, loader_told=True, error=error and shorten(printable(error), 400))


def read_mapped(phone: AdbDevice, marker: str, run_as: str | None) -> list[frozenset[str]]:
    """The mapped files that concern the GPU, for each process of a running launch."""
    wanted = f"vulkan|{_GPU_MEMORY}|{_OTHER_APIS}"
    script = f"for f in $({processes_of(marker)}); do grep -E '{wanted}' ${{f%environ}}maps; echo =; done"
    listing = phone.sections({"maps": as_user(run_as, script)}, "reading mapped files")["maps"]
    return [frozenset(re.findall(r"^[^/\n]*(/.*?)(?: \(deleted\))?$", own, re.M)) for own in listing.split("=\n")]


def from_mapped(processes: Iterable[frozenset[str]], carried: str | None) -> VulkanUse:
    """Takes a driver as used if it was its process's only one, and nothing else there could have mapped GPU memory.

    `carried` is how the path of the build's own driver ends, if it has one.
    """
    used, loaded = {}, set[str]()
    for paths in processes:
        drivers = {path for path in paths if _DRIVER_FILE.search(path) or (carried and path.endswith(carried))}
        has_memory, has_others = (
            any(re.search(pattern, path) for path in paths) for pattern in (_GPU_MEMORY, _OTHER_APIS)
        )
        loaded |= set(map(printable, drivers))
        if len(drivers) == 1 and has_memory and not has_others:
            used[printable(drivers.pop())] = ""
    return VulkanUse(used, frozenset(loaded))
