"""The tools that a recipe needs, and those that this host has."""

import os
import re
import shutil
from collections.abc import Collection

from workers.build.toolchain import TARGETS, compiler_advice, find_toolchain
from workers.protocol import Recipe

_ADVICE = {
    "cmake": "the build needs CMake, with Ninja or make: install them",
    "vulkan": "the Vulkan backend needs glslc: install the Vulkan SDK, and put glslc on PATH",
    "hexagon": "the Hexagon backend needs Qualcomm's Hexagon SDK: install it and set HEXAGON_SDK_ROOT",
}


def installed_tools() -> list[str]:
    present = {
        "cmake": shutil.which("cmake") and (shutil.which("ninja") or shutil.which("make")),
        "vulkan": shutil.which("glslc"),
        "hexagon": os.path.isdir(os.environ.get("HEXAGON_SDK_ROOT", "")),  # noqa: PTH112 - Path("") is a folder
    }
    for target in TARGETS:
        present |= {f"{name} {target}": command for name, command in find_toolchain(target).compilers.items()}
    return [tool for tool, found in present.items() if found]


def toolchain_identities() -> dict[str, str]:
    return {target: find_toolchain(target).identity for target in TARGETS}


def missing_tools(recipe: Recipe, target: str, installed: Collection[str]) -> list[str]:
    """What to do about each tool that is needed and not among `installed`."""
    if recipe.cmake:
        compilers = ["CC", "CXX"] if recipe.cmake.kind == "llama.cpp" else ["CC"]
        others = [tool for tool in ("cmake", *recipe.cmake.backends) if tool in _ADVICE]
    else:
        # Only a plain call counts: a script may test for the compiler, or set its own.
        compilers, others = re.findall(r'(?:^|&&|;)\s*"?\$\{?(CC|CXX)\}?"?\s', recipe.run.strip()), []
        compilers = [] if re.search(r"\b(if|case|CC=|CXX=)|\|\|", recipe.run) else compilers
    lacking = [compiler_advice(target)] if any(f"{name} {target}" not in installed for name in compilers) else []
    return lacking + [_ADVICE[tool] for tool in others if tool not in installed]
