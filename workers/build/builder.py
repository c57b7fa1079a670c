"""Runs a recipe in a clean checkout."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from shlex import quote

from workers.artifacts.detect import read_artifact
from workers.artifacts.elf import Elf
from workers.build.cmake import build_with_cmake
from workers.build.environment import build_environment, naming_advice, needed_settings
from workers.build.git import open_repository
from workers.build.packs import unpack
from workers.build.toolchain import CXX_LIBRARY, Toolchain
from workers.build.tools import missing_compiler
from workers.common.blobs import BlobStore, hash_json
from workers.common.deadline import Deadline
from workers.common.errors import CodeError, DeadlineExceeded, UsageError
from workers.common.process import Child
from workers.protocol import BuildOrder

_LOG_LIMIT = 200 << 20
_FIRST_OF_THE_SHELL = 126
_BY_STATUS = {
    128 + signal.SIGKILL: "it was killed, most likely because the host ran out of memory: lower its parallel jobs",
    128 + signal.SIGXFSZ: "a file passed the host's limit: raise `ulimit -f`",
    128 + signal.SIGXCPU: "it passed the host's limit on CPU time: raise `ulimit -t`",
    126: "a command cannot be run: check its mode",
    127: "a command was not found: install it",
}


class StepFailed(CodeError):
    """A build command failed.

    `advice` is set if a signal, a limit or the shell ended the command. A compiler's own errors never set it.
    """

    def __init__(self, message: str, advice: str | None) -> None:
        super().__init__(message)
        self.advice = advice


def cache_key(order: BuildOrder) -> str:
    """Returns the build cache's key for an order.

    The commit also pins the submodules. Builds with the same key can still differ in their host `inputs`.
    """
    recipe = order.recipe.model_dump(exclude={"repo": True, "packs": True, "timeout_s": True, "cmake": {"ccache"}})
    return hash_json([recipe, order.target, order.toolchain, order.trusted])


def build_space(preferred: Path) -> tempfile.TemporaryDirectory[str]:
    """Creates a temporary build folder whose path needs no shell quoting.

    Recipes use $OUT unquoted, and make cannot handle spaces.
    """
    parent = preferred if quote(str(preferred)) == str(preferred) else "/tmp"
    return tempfile.TemporaryDirectory(dir=parent, prefix="phonerack-build-", ignore_cleanup_errors=True)


def run_recipe(
    order: BuildOrder,
    toolchain: Toolchain,
    *,
    scratch: Path,
    mirrors: Path,
    log: Path,
    cancel: threading.Event,
    progress: Callable[[str], None],
    blobs: BlobStore | None = None,
    checked_out: Callable[[Path], None] = lambda _: None,
) -> Path:
    """Checks out and builds a recipe, and returns its output folder. Raises CodeError on any failed step."""
    recipe, source, out, missed = order.recipe, scratch / "source", scratch / "out", scratch / "compiler-missed"
    if withheld := [name for name in needed_settings(order) if name in os.environ]:
        raise UsageError(naming_advice(withheld))
    progress("checking out")
    if recipe.packs:
        assert blobs
        unpack(recipe.packs, blobs, source, cancel)
    else:
        open_repository(recipe.repo, mirrors, wanted=recipe.commit, cancel=cancel).checkout(recipe.commit, source)
    checked_out(source)
    out.mkdir()
    advice, deadline = str(missing_compiler(order.target)), Deadline(recipe.timeout_s, "the build", cancel)
    # CCACHE_BASEDIR makes paths relative, so ccache gets hits although each build has a new folder.
    env = build_environment(order) | {"OUT": str(out), "TARGET": order.target, "CCACHE_BASEDIR": str(scratch)}
    for name, command in toolchain.compilers.items():
        env[name] = command or _missing_compiler(scratch / name, missed, advice)

    def watch_log() -> None:
        if log.stat().st_size > _LOG_LIMIT:
            raise StepFailed(f"the build printed more than {_LOG_LIMIT >> 20} MiB", "make it print less")

    def run(command: Sequence[str]) -> None:
        with log.open("ab") as file, Child(command, stdout=file, cwd=source, env=env) as step:
            try:
                status = step.wait(deadline, watch_log)
            except DeadlineExceeded as error:
                raise StepFailed(str(error), "raise the build's `timeout_s`") from error
        if status != 0 and missed.exists():
            raise UsageError(advice)
        if status != 0:
            status = 128 - status if status < 0 else status
            otherwise = "a signal ended it: check the host" if status >= _FIRST_OF_THE_SHELL else None
            raise StepFailed(f"the build exited with status {status}", _BY_STATUS.get(status, otherwise))

    progress("building")
    if recipe.cmake:
        build_with_cmake(recipe.cmake, toolchain, source, out, env, run)
    else:
        run(["sh", "-ec", recipe.run])
    if not out.is_dir() or not any(out.iterdir()):
        raise CodeError("the build put nothing in $OUT")
    if toolchain.cxx_library and _lacks_cxx_library(out):
        (out / "lib").mkdir(exist_ok=True)
        shutil.copy(toolchain.cxx_library, out / "lib")
    return out


def _lacks_cxx_library(out: Path) -> bool:
    """Whether the output needs the NDK's shared C++ library but does not include it. Phones do not have it."""

    files = [path for path in out.rglob("*") if path.is_file()]
    needed = (name for found in map(read_artifact, files) if isinstance(found, Elf) for name in found.needed)
    return all(path.name != CXX_LIBRARY for path in files) and CXX_LIBRARY in needed


def _missing_compiler(path: Path, marker: Path, advice: str) -> str:
    """Writes a stub compiler that creates `marker` and fails, to tell a missing toolchain from broken code."""
    path.write_text(f"#!/bin/sh\n: >{quote(str(marker))}\necho {quote(advice)} >&2\nexit 127\n")
    path.chmod(0o755)
    return str(path)
