"""Fingerprints a host's programs and folders, so that hosts with the same tools get the same hashes."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from workers.common.blobs import hash_file, hash_json
from workers.common.process import fixed_environment
from workers.common.text import decode

ABSENT = "absent"
# The system's own copies of these do not change what a build makes.
UTILITIES = frozenset(
    """
    awk basename bash cat ccache chmod cmp cp cut date diff dirname echo env expr false file find git grep gzip head id
    install kill ln ls mkdir mktemp mv nice nproc printenv printf pwd readlink realpath rm rmdir sed seq sh sleep sort
    tail tar tee test time timeout touch tr true uname uniq unzip wc which xargs yes
    """.split()  # noqa: SIM905
)
SYSTEM_FOLDERS = ("/bin", "/usr/bin")
# These are safe to run with --version, and are often wrappers that select the real program.
_VERSIONED = frozenset(
    "bazel cargo cc c++ clang clang++ cmake g++ gcc glslc java make meson ninja node rustc".split()  # noqa: SIM905
)
_MOST_BYTES_READ = 64 << 20


@lru_cache(maxsize=20_000)
def _hash_as_of(path: Path, *_: int) -> str:
    """Hashes a file. The extra arguments (its size and times) only invalidate the cache."""
    return hash_file(path)


def _content(path: Path) -> str:
    try:
        status = path.stat()
        return _hash_as_of(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return ABSENT


def _answer(words: Sequence[str]) -> list[str]:
    said = subprocess.run(words, input=b"", capture_output=True, env=fixed_environment(), timeout=30, check=False)
    return decode(said.stdout).splitlines()


def of_command(words: Sequence[str]) -> str:
    """Fingerprints a command by its arguments and `--version` output.

    The program's content counts too if it prints no version, or is a script, which may do more than its version says.
    """
    if not (program := shutil.which(words[0])):
        return ABSENT
    try:
        said = _answer([program, *words[1:], "--version"])
        with Path(program).open("rb") as file:
            is_script = file.read(2) == b"#!"
    except (OSError, subprocess.TimeoutExpired):
        return _content(Path(program))
    version = [line for line in said if not line.startswith("InstalledDir:")]
    return hash_json([words[1:], version, (is_script or not version) and _content(Path(program))])


def _packages_of(python: str) -> list[str]:
    try:
        folders = _answer([python, "-c", "import sys; print(*sys.path, sep='\\n')"])
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [of_path(Path(folder)) for folder in folders if folder.endswith("-packages")]


def of_tool(name: str) -> str:
    """Fingerprints a tool on PATH by its version or content. Python's includes its installed packages."""
    if re.fullmatch(r"python[\d.]*", name):
        return hash_json([of_command([name]), _packages_of(name)])
    if name in _VERSIONED:
        return of_command([name])
    return _content(Path(found)) if (found := shutil.which(name)) else ABSENT


def replaced_utilities() -> dict[str, str]:
    """Fingerprints the standard utilities that PATH finds outside the system folders."""
    found = {name: path for name in sorted(UTILITIES - {"ccache", "git"}) if (path := shutil.which(name))}
    return {name: of_tool(name) for name, path in found.items() if str(Path(path).parent) not in SYSTEM_FOLDERS}


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        again = (real := os.path.realpath(parent)) in seen
        seen.add(real)
        folders[:] = [] if again else sorted(set(folders) - {".git", "__pycache__"})
        for path in () if again else (Path(parent, name) for name in sorted(names)):
            with suppress(OSError):
                if path.is_file():
                    yield path, path.stat()


def of_path(path: Path) -> str:
    """Fingerprints a file or folder by content, or a large folder by its files' sizes and times."""
    if os.path.isfile(path):  # noqa: PTH113 - Path raises for a folder that we may not enter
        return _content(path)
    if not (files := list(_files(path))):
        return ABSENT
    is_small = sum(status.st_size for _, status in files) <= _MOST_BYTES_READ
    return hash_json(
        [
            [ascii(file.relative_to(path)), _content(file) if is_small else [status.st_size, status.st_mtime_ns]]
            for file, status in files
        ]
    )


def of_release(folder: Path) -> str:
    """Fingerprints an SDK cheaply, by its top-level names and small files, which state its version."""
    try:
        entries = sorted(folder.iterdir())
        small = [path for path in entries if path.is_file() and path.stat().st_size < 100_000]
    except OSError:
        return ABSENT
    return hash_json([[ascii(path.name) for path in entries], list(map(_content, small))])
