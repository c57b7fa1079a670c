"""Wraps the SPIR-V headers in a CMake package that a cross build can find."""

import shutil
from collections.abc import Mapping
from pathlib import Path

PACKAGE_DIR = "SPIRV-Headers_DIR"
SYSTEM_COPIES = tuple(f"{prefix}/include/spirv" for prefix in ("/opt/homebrew", "/usr/local", "/usr"))
_IN_THE_NDK = "sources/third_party/shaderc/third_party/spirv-tools/external/spirv-headers"
_CONFIG = """if(NOT TARGET SPIRV-Headers::SPIRV-Headers)
  add_library(SPIRV-Headers::SPIRV-Headers INTERFACE IMPORTED)
  set_target_properties(SPIRV-Headers::SPIRV-Headers PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}/include")
endif()
"""


def make_package(folder: Path, ndk: Path, env: Mapping[str, str]) -> bool:
    """Creates the package in `folder`. Returns False if the host has no SPIR-V headers.

    The NDK looks for packages only in its sysroot, and the host's own package would pull in the host's libc headers.
    """
    prefixes = [env.get("VULKAN_SDK"), *env.get("CMAKE_PREFIX_PATH", "").split(":"), ndk / _IN_THE_NDK]
    copies = [*(Path(prefix, "include/spirv") for prefix in prefixes if prefix), *map(Path, SYSTEM_COPIES)]
    if not (headers := next(filter(Path.is_dir, copies), None)):
        return False
    shutil.copytree(headers, folder / "include/spirv")
    (folder / "SPIRV-HeadersConfig.cmake").write_text(_CONFIG)
    return True
