"""Finds the compilers for a target: the host's own, or the Android NDK's."""

import os
import platform
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from workers.build.environment import ANDROID_SDK_NAMES, FLAGS, NDK_NAMES, SDKS
from workers.build.fingerprints import of_command, of_release, of_tool, replaced_utilities
from workers.common.blobs import hash_json

API_LEVEL = 28
_TRIPLES = {
    "android-arm64-v8a": "aarch64-linux-android",
    "android-armeabi-v7a": "armv7a-linux-androideabi",
    "android-x86_64": "x86_64-linux-android",
    "android-x86": "i686-linux-android",
}
CXX_LIBRARY = "libc++_shared.so"
TARGETS = ("host", *_TRIPLES)


@dataclass(frozen=True)
class Toolchain:
    """The compilers and NDK for one target.

    A missing compiler is None, which matters only if a build calls it.
    """

    target: str
    compilers: dict[str, str | None]
    cxx_library: Path | None = None
    ndk: Path | None = None

    @property
    def cmake_file(self) -> Path | None:
        return self.ndk and self.ndk / "build/cmake/android.toolchain.cmake"

    @property
    def identity(self) -> str:
        """A hash of the compilers, SDKs and build flags. Moving a compiler or an SDK does not change it."""
        compilers = [command and of_command(_words(command)) for command in self.compilers.values()]
        sdks = [(path := os.environ.get(name)) and of_release(Path(path)) for name in SDKS]
        own: object = self.ndk and of_release(self.ndk)
        if self.target == "host":
            own = [platform.system(), platform.machine(), platform.libc_ver(), *map(of_tool, ("as", "ld", "ar"))]
        return hash_json([compilers, own, sdks, [os.environ.get(name) for name in FLAGS], replaced_utilities()])


def find_toolchain(target: str) -> Toolchain:
    if target == "host":
        commands = {name: os.environ.get(name) or default for name, default in (("CC", "cc"), ("CXX", "c++"))}
        found = {name: command if shutil.which(command.split()[0]) else None for name, command in commands.items()}
        return Toolchain(target, found)
    ndk, sysroot = _find_ndk(), _TRIPLES.get(target, "").replace("armv7a", "arm")

    def compiler(driver: str) -> str | None:
        pattern = f"toolchains/llvm/prebuilt/*/bin/{_TRIPLES.get(target)}{API_LEVEL}-{driver}"
        return next(map(str, sorted(ndk.glob(pattern))), None) if ndk else None

    return Toolchain(
        target,
        {"CC": compiler("clang"), "CXX": compiler("clang++")},
        next(ndk.glob(f"toolchains/llvm/prebuilt/*/sysroot/usr/lib/{sysroot}/{CXX_LIBRARY}"), None) if ndk else None,
        ndk,
    )


def _find_ndk() -> Path | None:
    for name in NDK_NAMES:
        if path := os.environ.get(name):
            return Path(path)
    sdks = [Path(path) for name in ANDROID_SDK_NAMES if (path := os.environ.get(name))]
    versions = [ndk for sdk in sdks for ndk in sdk.glob("ndk/*")]
    return max(versions, key=lambda ndk: [int(part) for part in re.findall(r"\d+", ndk.name)], default=None)


def _words(command: str) -> list[str]:
    return [command] if Path(command).exists() else shlex.split(command)
