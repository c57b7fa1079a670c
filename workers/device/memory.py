"""Measures the memory that a running launch uses, in RAM and in swap."""

import re

from workers.device.adb_device import AdbDevice
from workers.device.launching import processes_of


def memory_command(marker: str) -> str:
    # smaps_rollup walks the page tables, so it is read only if several processes hold 10 MB or more.
    return (
        f'files=; for f in $({processes_of(marker)}); do files="$files ${{f%environ}}status"; done;'
        """ [ -n "$files" ] || exit 0; grep -hE '^Vm(HWM|RSS|Swap):' $files;"""
        " set -- $(grep -lE '^Vm(RSS|Swap):[^0-9]*[0-9]{5}' $files);"
        " [ $# -lt 2 ] || for f in $files; do grep -E '^(Swap)?Pss:' ${f%status}smaps_rollup; done"
    )


def read_memory(phone: AdbDevice, marker: str) -> float | None:
    return parse_memory(**phone.sections({"memory": memory_command(marker)}, "reading memory"))


def parse_memory(memory: str) -> float | None:
    """Returns the memory use in MB: the largest of any process's peak RSS, its RSS plus swap, and the total PSS."""

    def sizes_kb(names: str, text: str) -> list[int]:
        return [int(size) for size in re.findall(rf"^(?:{names}):\s+(\d+) kB", text, re.M)]

    # VmHWM stops rising once the kernel moves pages to zram. Pss counts a page that processes share once.
    each = [sum(sizes_kb("VmRSS|VmSwap", process)) for process in memory.split("VmHWM:")]
    return round(max(*sizes_kb("VmHWM", memory), *each, sum(sizes_kb("Pss|SwapPss", memory))) / 1024, 1) or None


def available_memory_mb(phone: AdbDevice) -> float | None:
    """The memory that programs could take without swapping, if the kernel tells."""
    listing = phone.sections({"memory": "cat /proc/meminfo"}, "reading free memory")["memory"]
    found = re.search(r"^MemAvailable:\s+(\d+) kB", listing, re.M)
    return int(found[1]) / 1024 if found else None
