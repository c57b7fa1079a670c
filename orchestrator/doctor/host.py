"""Checks this computer's disk space and build tools, and that the config's builds have the tools they need."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from orchestrator.config.project import find_config, load_project
from orchestrator.doctor.runner import installing, said_by
from workers.build.toolchain import API_LEVEL, find_toolchain
from workers.build.tools import installed_tools, missing_tools_for
from workers.checkup.results import DoctorCheck, failure, ok, warning
from workers.common.errors import LabError, UsageError
from workers.common.text import plural
from workers.protocol import PhoneFacts

_USUAL_TARGET = PhoneFacts(id="").target
_ROOMY_BYTES, _LEAST_BYTES = 5 * 10**9, 200 * 10**6
_XCODE = "xcode-select --install"
MAKE_ROOM = (
    "Run `phonerack db prune`, or set PHONERACK_HOME to a folder on a larger disk. It keeps a copy of each model."
)
INSTALL_GIT = "Install git. " + installing("git", _XCODE)
INSTALL_COMPILER = (
    "Virtual phones and `demo` need one. " + installing("build-essential", _XCODE) + " Or set CC and CXX."
)
INSTALL_CMAKE = "Only `recipe:` builds need it. " + installing("cmake ninja-build", "brew install cmake ninja")
INSTALL_NDK = (
    "To compile for real phones, install it from Android Studio's SDK Manager or developer.android.com/ndk/downloads"
    " (Linux on x86-64, or macOS), and set ANDROID_NDK_HOME to its folder. Prebuilt files and `--virtual` need none."
)


def home(folder: Path) -> Iterator[DoctorCheck]:
    free = shutil.disk_usage(folder).free
    detail = f"{free / 1e9:,.1f} GB free in {folder}"
    if free >= _ROOMY_BYTES:
        yield ok("home", detail)
    else:
        yield (warning if free >= _LEAST_BYTES else failure)("home", detail, MAKE_ROOM)


def _version(command: str | None) -> str:
    """Runs a program and returns its version line.

    Finding the program is not enough: macOS has stubs, and an NDK may be for another kind of computer.
    """
    words = [command] if command and Path(command).exists() else shlex.split(command or "")
    if not (words and shutil.which(words[0])):
        raise LabError("not found")
    return said_by([*words, "--version"]).partition("\n")[0]


def git() -> Iterator[DoctorCheck]:
    yield ok("git", _version("git"))


def compiler() -> Iterator[DoctorCheck]:
    compilers = find_toolchain("host").compilers
    try:
        version = _version(compilers["CC"])
    except LabError as error:
        yield warning("compiler", str(error), INSTALL_COMPILER)
        return
    yield ok("compiler", version) if compilers["CXX"] else warning("compiler", "none for C++", INSTALL_COMPILER)


def ndk() -> Iterator[DoctorCheck]:
    toolchain = find_toolchain(_USUAL_TARGET)
    folder = toolchain.cmake_file and toolchain.cmake_file.parents[2]
    try:
        if folder and not toolchain.compilers["CC"]:
            raise LabError(f"{folder} is no NDK with a compiler for API level {API_LEVEL}")
        _version(toolchain.compilers["CC"])
        yield ok("NDK", str(folder))
    except LabError as error:
        yield warning("NDK", str(error), INSTALL_NDK)


def cmake() -> Iterator[DoctorCheck]:
    try:
        version = _version("cmake")
    except LabError as error:
        yield warning("cmake", str(error), INSTALL_CMAKE)
        return
    has_builder = "cmake" in installed_tools()
    yield ok("cmake", version) if has_builder else warning("cmake", "neither Ninja nor make is found", INSTALL_CMAKE)


def config(path: Path | None, phones: Sequence[PhoneFacts], builds_here: bool) -> Iterator[DoctorCheck]:
    try:
        path = path or find_config()
    except UsageError:
        yield ok("config", "none in this folder or above it; `phonerack init` writes one")
        return
    project = load_project(path)
    cells = [cell for suite in project.cells.values() for cell in suite]
    yield ok("config", f"{os.path.relpath(path)}: {plural(len(project.cells), 'suite')}, {plural(len(cells), 'cell')}")
    installed, targets = installed_tools(), {facts.target for facts in phones}
    for name in dict.fromkeys(cell.build for cell in cells) if builds_here else ():
        build = project.config.builds[name]
        missing = partial(missing_tools_for, build.run or "", build.recipe, list(map(str, build.backends or ())))
        for target in [build.target] if build.target else sorted(targets) or [_USUAL_TARGET]:
            if lacking := missing(target, installed):
                causes, remedies = zip(*lacking, strict=True)
                advice = "; ".join(remedies) + "."
                if not build.target and not missing("host", installed):
                    advice += " With `--virtual` it builds as it is."
                # A missing tool is a failure only if an attached phone needs this target.
                make = failure if target in targets else warning
                yield make(f"build {name}", "; ".join(causes), advice[0].upper() + advice[1:])
