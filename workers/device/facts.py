"""Reads a phone's identity and hardware details from the phone."""

import re
from collections.abc import Mapping

from workers.common.errors import LabError
from workers.device.adb_device import AdbDevice
from workers.device.identity import read_id as read_id
from workers.device.vulkan import VKJSON, parse_vkjson
from workers.protocol import Cluster, PhoneFacts

_CPUS = "/sys/devices/system/cpu"
_COMMANDS = {
    "props": "getprop",
    "cpuinfo": "cat /proc/cpuinfo",
    "meminfo": "cat /proc/meminfo",
    "policies": f'for p in {_CPUS}/cpufreq/policy*; do echo "$(cat $p/related_cpus):$(cat $p/cpuinfo_max_freq)"; done',
    "machine": "uname -m",
}
# Maps Android ABI names and `uname -m` output to architectures.
MACHINES = {
    "arm64-v8a": "aarch64",
    "armeabi-v7a": "arm",
    "armeabi": "arm",
    "x86_64": "x86_64",
    "x86": "x86",
    "aarch64": "aarch64",
}


class StillBooting(LabError):
    """The phone answers adb, but Android has not finished booting."""


def read_facts(phone: AdbDevice) -> PhoneFacts:
    sections = phone.sections(_COMMANDS, "reading the phone's facts")
    props = parse_props(sections.get("props", ""))
    # adb says "device" long before Android is up.
    if props.get("sys.boot_completed") != "1":
        raise StillBooting(f"{phone.adb_serial} has not finished booting")
    phone_id = read_id(phone)
    return parse_facts(phone_id, sections | phone.sections({"vulkan": VKJSON}, "reading the phone's GPU"))


def parse_props(listing: str) -> dict[str, str]:
    return {key: value for key, value in re.findall(r"^\[([^\]]+)\]: \[(.*)\]\r?$", listing, re.M) if value}


def parse_facts(phone_id: str, sections: Mapping[str, str]) -> PhoneFacts:
    props = parse_props(sections.get("props", ""))
    memory = re.search(r"^MemTotal:\s+(\d+) kB", sections.get("meminfo", ""), re.M)
    gpu, virtual = parse_vkjson(sections.get("vulkan", "")), props.get("ro.phonerack.virtual") == "1"
    # A virtual phone runs its host's programs, whatever it calls itself.
    abis = (
        sections.get("machine", "")
        if virtual
        else props.get("ro.product.cpu.abilist", props.get("ro.product.cpu.abi", ""))
    )
    return PhoneFacts(
        id=phone_id,
        serial=props.get("ro.serialno"),
        model=props.get("ro.product.model"),
        # The platform names only a family, but it is all that Android 11 and older have.
        soc=props.get("ro.soc.model") or props.get("ro.board.platform"),
        gpu=gpu.name,
        gpu_driver=gpu.driver,
        vulkan_features=gpu.features,
        abi=props.get("ro.product.cpu.abi"),
        machines=list(dict.fromkeys(MACHINES[abi] for abi in abis.strip().split(",") if abi in MACHINES)),
        android=props.get("ro.build.version.release"),
        os_build=props.get("ro.build.fingerprint"),
        features=_features(sections.get("cpuinfo", "")),
        clusters=_clusters(sections.get("policies", "")),
        memory_mb=int(memory[1]) // 1024 if memory else None,
        virtual=virtual,
    )


def _features(cpuinfo: str) -> list[str]:
    """Lists the CPU features that every core has, since a thread may run on any core."""
    cores = [set(line.split()) for line in re.findall(r"^(?:Features|flags)\s*:(.*)$", cpuinfo, re.M)]
    return sorted(set.intersection(*cores)) if cores else []


def _clusters(policies: str) -> list[Cluster]:
    clusters = [
        Cluster(cores=[int(core) for core in cores.split()], max_mhz=int(khz) // 1000 if khz else None)
        for cores, khz in re.findall(r"^(\d[\d ]*):(\d*)\r?$", policies, re.M)
    ]
    return sorted(clusters, key=lambda cluster: cluster.cores)
