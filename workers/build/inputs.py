"""Tracks a build's host inputs: the variables, tools and outside files that it uses beyond the toolchain.

Each input has a name such as `tool cmake`, and a hash. No name contains a variable's value.
"""

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from workers.build.environment import FLAGS, OWN, build_environment, needed_settings, passed_variables
from workers.build.fingerprints import ABSENT, SYSTEM_FOLDERS, UTILITIES, of_path, of_tool
from workers.build.scripts import Scripts, commands_in, paths_in, read_scripts
from workers.build.spirv import SYSTEM_COPIES
from workers.common.blobs import hash_json
from workers.common.process import variables_in
from workers.common.secret_masking import slow_digest
from workers.common.text import decode, printable
from workers.protocol import BuildOrder

Inputs = dict[str, str]

# What a build downloads cannot be checked without building it.
DOWNLOADS = "downloads"
_OF_BACKENDS = {
    "vulkan": ("$VULKAN_SDK/include", *SYSTEM_COPIES),
    "opencl": ("$OPENCL_SDK_ROOT",),
    "hexagon": ("$HEXAGON_SDK_ROOT", "$HEXAGON_TOOLS_ROOT"),
}
_VARIABLE = re.compile(r"\$(?:ENV)?[{(]?(\w+)[})]?")
_NO_INPUTS = {*OWN, "PATH", "TMPDIR", "CCACHE_DIR", "CMAKE_BUILD_PARALLEL_LEVEL"}
# Paths too broad to be inputs: pseudo file systems and general folders such as /usr/lib.
_TOO_WIDE = re.compile(r"/(?:dev|proc|sys|run)/.*|/[^/]*|/(?:usr|var|private|home|Users)/[^/]+|/usr/local/s?bin")
_FOUND_BY_CMAKE = re.compile(r"(?m)^(?!CMAKE_)[\w.+-]+:(?:FILE)?PATH=(/.+)$")


def differing(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    """Lists the inputs that both builds used but whose hashes differ."""
    return sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name])


class HostInputs:
    """Finds and hashes one build's inputs on this host. `text` holds the scripts that the build runs."""

    def __init__(self, order: BuildOrder) -> None:
        self._order = order
        self._env = build_environment(order)
        self._written = {name: value for name, value in order.recipe.env.items() if value is not None}
        self._before: Inputs = {}
        self.text = ""

    def first_unchanged(self, known: Iterable[Inputs]) -> Inputs | None:
        """Returns the first of the `known` input sets that still matches this host and involves no download."""
        now = cache(self._hash)
        usable = (inputs for inputs in known if DOWNLOADS not in inputs)
        return next((inputs for inputs in usable if all(now(name) == old for name, old in inputs.items())), None)

    def note(self, checkout: Path) -> None:
        """Hashes the inputs that the recipe and its scripts name. Call it before the build."""
        scripts = read_scripts(self._order.recipe, checkout, self._env)
        self.text = "\n".join([scripts.shell, scripts.make, scripts.cmake])
        self._before = {name: self._hash(name) for name in sorted(set(self._names(scripts))) if printable(name) == name}

    def taken(self, scratch: Path, ndk: Path | None) -> Inputs:
        """Returns the finished build's inputs, including the paths that CMake found.

        A path that the build changed, such as a cache, is an output and is left out.
        """
        kept = {name: old for name, old in self._before.items() if not _is_files(name) or self._hash(name) == old}
        covered = [scratch, scratch.resolve(), *filter(None, [ndk, *passed_variables(self._order).values()])]
        caches = [*scratch.glob("*/CMakeCache.txt"), *scratch.glob("source/*/CMakeCache.txt")]
        found = [path for file in caches for path in _FOUND_BY_CMAKE.findall(decode(file.read_bytes()))]
        names = self._paths(path for path in found if not any(map(Path(path).is_relative_to, covered)))
        return {name: self._hash(name) for name in names} | kept

    def _names(self, scripts: Scripts) -> Iterator[str]:
        recipe, programs = self._order.recipe, f"{scripts.shell}\n{scripts.make}"
        passed = [name for name, value in recipe.env.items() if value is None]
        used = [name for name in variables_in(re.sub(r"\$\{?\w+\}?\"?/", "", programs)) if name in self._env]
        for name in {*passed, *used} - _NO_INPUTS - self._written.keys():
            yield from (f"variable {name}", f"files {name}")
        yield from (f"files {name}" for name in FLAGS if "/" in self._env.get(name, "") and name not in recipe.env)
        yield from (f"unnamed {name}" for name in needed_settings(self._order))
        settings = list(self._written.values())
        if recipe.cmake:
            settings += [recipe.cmake.cflags, *recipe.cmake.defines.values()]
            yield from ["tool glslc"] if "vulkan" in recipe.cmake.backends else []
            yield from self._paths(path for backend in recipe.cmake.backends for path in _OF_BACKENDS.get(backend, ()))
        yield from self._paths([*paths_in("\n".join([programs, scripts.cmake, *settings])), *settings, *scripts.links])
        words = set(re.findall(r"(?<![\w./$+-])[A-Za-z][\w.+-]+", "\n".join([programs, *settings])))
        tools = {word for word in words if shutil.which(word, path=self._env.get("PATH"))}
        tools |= {*re.findall(r"\b(?:command -v|which) ([\w.+-]+)", programs), *(["cmake"] if recipe.cmake else [])}
        if search := self._written.get("PATH"):
            yield from self._paths(shutil.which(name, path=search) or "" for name in tools)
        else:
            yield from (f"tool {name}" for name in tools - UTILITIES)
        if {"curl", "wget"} & set(commands_in(scripts.shell)) or re.search(r"\bgit (clone|pull)\b", scripts.shell):
            yield DOWNLOADS

    def _paths(self, written: Iterable[str]) -> list[str]:
        """Turns paths into input names. Fills in the config's own variables, since two sides' configs may differ."""
        filled = (_VARIABLE.sub(lambda match: self._written.get(match[1], match[0]), path) for path in written)
        return [f"path {path}" for path in filled if self._pattern(path)]

    def _pattern(self, written: str) -> str | None:
        """Returns a glob for a path, or None if it is not a host input. Unknown variables become `*`."""
        written = re.sub(r"^~(?=/)", "$HOME", written)
        if "\n" in written or _NO_INPUTS.intersection(_VARIABLE.findall(written)[:1]):
            return None
        pattern = _VARIABLE.sub(lambda match: glob.escape(self._env.get(match[1], "")) or "*", written)
        certain = os.path.normpath(re.sub(r"[*?].*", "", pattern))
        folder, name = os.path.split(certain)
        is_own = certain in (self._env.get("HOME"), self._env.get("TMPDIR"))
        is_utility = folder in SYSTEM_FOLDERS and name in UTILITIES
        is_wide = _TOO_WIDE.fullmatch(certain) and not (folder not in ("/proc", "/sys") and os.path.isfile(certain))  # noqa: PTH113
        return None if not pattern.startswith("/") or is_own or is_utility or is_wide else pattern

    def _hash(self, input_name: str) -> str:
        kind, _, name = input_name.partition(" ")
        if kind == "variable":
            return slow_digest(name, self._env[name]) if name in self._env else ABSENT
        if kind == "unnamed":
            return "set" if name in os.environ else ABSENT
        if kind == "tool":
            return of_tool(name)
        value = self._env.get(name, "")
        written = {"path": [name], "files": list(dict.fromkeys([value, *paths_in(value)]))}.get(kind, [])
        patterns = filter(None, map(self._pattern, written))
        return hash_json([of_path(Path(path)) for pattern in patterns for path in sorted(glob.glob(pattern))])  # noqa: PTH207


def _is_files(input_name: str) -> bool:
    return input_name.startswith(("path ", "files "))
