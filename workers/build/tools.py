"""Checks the tools that a recipe needs against those installed on a host."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from typing import NamedTuple

from workers.build.toolchain import TARGETS, find_toolchain
from workers.protocol import Recipe


class MissingTool(NamedTuple):
    """A tool that a build needs and the host lacks, with advice on installing it."""

    problem: str
    advice: str

    def __str__(self) -> str:
        return f"{self.problem}: {self.advice}"


_TOOLS = {
    "cmake": MissingTool("the build needs CMake, with Ninja or make", "install them"),
    "vulkan": MissingTool("the Vulkan backend needs glslc", "install the Vulkan SDK, and put glslc on PATH"),
    "hexagon": MissingTool("the Hexagon backend needs Qualcomm's Hexagon SDK", "install it and set HEXAGON_SDK_ROOT"),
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


def missing_tools(recipe: Recipe, target: str, installed: Collection[str]) -> list[MissingTool]:
    """Each tool that the recipe needs and that is not among `installed`."""
    cmake = recipe.cmake
    return missing_tools_for(
        recipe.run, cmake.kind if cmake else None, cmake.backends if cmake else (), target, installed
    )


def missing_tools_for(
    script: str, recipe: str | None, backends: Sequence[str], target: str, installed: Collection[str]
) -> list[MissingTool]:
    """Like `missing_tools`, but takes a build's config values in place of a Recipe."""
    if recipe:
        compilers = ["CC", "CXX"] if recipe == "llama.cpp" else ["CC"]
        others = [tool for tool in ("cmake", *backends) if tool in _TOOLS]
    else:
        # Only a plain call counts: a script may test for the compiler, or set its own.
        compilers, others = re.findall(r'(?:^|&&|;)\s*"?\$\{?(CC|CXX)\}?"?\s', script.strip()), []
        compilers = [] if re.search(r"\b(if|case|CC=|CXX=)|\|\|", script) else compilers
    lacking = [missing_compiler(target)] if any(f"{name} {target}" not in installed for name in compilers) else []
    return lacking + [_TOOLS[tool] for tool in others if tool not in installed]


def missing_compiler(target: str) -> MissingTool:
    if target == "host":
        return MissingTool("the build needs this host's C or C++ compiler", "install one, or set CC and CXX")
    return MissingTool(f"the build needs the Android NDK for {target}", "install it and set ANDROID_NDK_HOME")
