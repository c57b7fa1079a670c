"""A Vulkan driver that a build carries: its files in the build, and how a launch is made to load it.

The Khronos loader takes a manifest from VK_DRIVER_FILES. Android's reads no variable: it asks the linker for
`vulkan.NAME.so` in the vendor's namespace, where only /vendor is searched. But the linker first looks among the loaded
libraries for one of that name, and a preloaded library belongs to every namespace. So an alias of the driver is
preloaded under that name.
"""

import posixpath
from shlex import quote
from typing import Literal

from pydantic import BaseModel

from workers.device.adb_device import AdbDevice
from workers.device.flashing import BlobSource
from workers.device.library_alias import NAME_ROOM
from workers.protocol import PhoneFacts, Tree

FOLDER = "vulkan-driver"
DESCRIPTION, MANIFEST, ALIAS = (f"{FOLDER}/{name}" for name in ("phonerack.json", "icd.json", "alias"))
_STOCK_NAME = "name=$(getprop ro.hardware.vulkan); name=${name:-$(getprop ro.board.platform)}"


class CarriedDriver(BaseModel):
    """The description that is stored beside a driver. `loader` is the one that it was made for."""

    title: str
    library: str
    loader: Literal["android", "khronos"]
    machine: str | None = None
    least_api: int = 0
    needs_glibc: bool = False

    def is_at(self, path: str) -> bool:
        return posixpath.normpath(path).endswith(f"/{FOLDER}/{self.library}")


def carries_driver(tree: Tree) -> bool:
    return any(file.path == DESCRIPTION for file in tree.files)


def driver_of(tree: Tree, blobs: BlobSource) -> CarriedDriver | None:
    described = (blobs.fetch(file.sha256) for file in tree.files if file.path == DESCRIPTION)
    return next((CarriedDriver.model_validate_json(path.read_bytes()) for path in described), None)


def with_driver(command: str, tree: Tree, folder: str, scratch: str) -> str:
    """The command, after whatever makes it load the driver of the build in `folder`, if that has one."""
    if not carries_driver(tree):
        return command
    steps = [f'export LD_LIBRARY_PATH="$LD_LIBRARY_PATH":{quote(f"{folder}/{FOLDER}")}']
    if any(file.path == ALIAS for file in tree.files):
        alias = quote(f"{scratch}/driver-alias.so")
        ending = f'printf vulkan.%s.so "$name" && head -c {NAME_ROOM} /dev/zero'
        steps.append(f"({_STOCK_NAME}; cat {quote(f'{folder}/{ALIAS}')} && {ending}) >{alias} || exit")
        # Set here and not in the launch's environment, so that the shells around the program do not load the driver.
        steps.append(f'export LD_PRELOAD={alias}"${{LD_PRELOAD:+:$LD_PRELOAD}}"')
    else:
        # Not the older VK_ICD_FILENAMES, with which ncnn goes round the loader, and so leaves no evidence.
        steps.append(f"export VK_DRIVER_FILES={quote(f'{folder}/{MANIFEST}')}")
    return "; ".join([*steps, command])


def why_unloadable(
    driver: CarriedDriver, tree: Tree, phone: AdbDevice, facts: PhoneFacts, *, as_app: bool
) -> str | None:
    """Says why this phone cannot load the driver, and what to do. `as_app` is set for a launch with `run_as`."""
    leave_out = "leave this phone out with the suite's `phones`"
    if driver.machine and facts.machines and driver.machine not in facts.machines:
        return f"it is for {driver.machine}, and the phone runs {', '.join(facts.machines)}; {leave_out}"
    questions = {
        "api": "getprop ro.build.version.sdk",
        "name": f'{_STOCK_NAME}; echo "$name"',
        "loader": "ls /system/lib*/libvulkan.so",
    }
    told = {key: text.strip() for key, text in phone.sections(questions, "looking at Vulkan's loader").items()}
    if told["api"].isdecimal() and int(told["api"]) < driver.least_api:
        return f"it needs Android's API {driver.least_api}, and the phone has {told['api']}; {leave_out}"
    if driver.loader == "android":
        return None if told["name"] else f"it is for Android's loader, which this phone does not have; {leave_out}"
    if not told["loader"] or as_app:  # an app such as Termux may have a loader of its own
        return None
    for_android = "use one that was built for Android's loader, such as an adrenotools zip"
    if driver.needs_glibc:
        return f"it was built for Linux with glibc; {for_android}"
    if not {f"{place}libvulkan.so" for place in ("", "lib/", f"{FOLDER}/")} & {
        *tree.links,
        *(f.path for f in tree.files),
    }:
        return (
            f"Android's loader reads no ICD manifest; {for_android}, or `add` a Khronos loader for Android to the build"
            " as lib/libvulkan.so"
        )
    return None
