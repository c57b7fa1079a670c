"""Lists the files of the folder that `phonerack init` inspects, with their git status."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from workers.build.git import Repository
from workers.common.text import printable

MOST_ENTRIES = 50_000
_MOST_DEPTH = 8
_MOST_TEXT_BYTES = 1 << 20
_NEVER_ENTERED = {"CMakeFiles", "node_modules", "site-packages", "__pycache__", "_deps"}
_OTHERS_CODE = re.compile(r"(third|3rd)[-_]?party|vendor(ed)?|extern(als?)?|deps|submodules", re.I)

# A path relative to the folder.
Place = PurePosixPath


def is_vendored(place: Place) -> bool:
    return any(map(_OTHERS_CODE.fullmatch, place.parts))


@dataclass(frozen=True)
class Folder:
    """The files of a project folder, and its git state.

    `prefix` is the folder's path from the repository's root, where builds run.
    """

    path: Path
    files: list[Place]
    is_repository: bool
    prefix: Place
    has_commit: bool
    ignored: set[Place]

    def text(self, place: Place) -> str:
        try:
            if not (self.path / place).is_file():
                return ""
            with (self.path / place).open("rb") as file:
                return file.read(_MOST_TEXT_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n")
        except OSError:
            return ""

    def without(self, places: list[Place]) -> "Folder":
        return replace(self, files=[file for file in self.files if not any(map(file.is_relative_to, places))])

    def under(self, place: Place) -> list[Place]:
        return [file for file in self.files if file.parts[: len(place.parts)] == place.parts]

    def is_ignored(self, place: Place) -> bool:
        return not self.ignored.isdisjoint([place, *place.parents])

    def clones(self) -> list[Place]:
        """The nested repositories that are not submodules. This folder's commits do not contain their files."""
        registered = set(map(Place, re.findall(r"path\s*=\s*(.*\S)", self.text(Place(".gitmodules")))))
        folders = {parent for file in self.files for parent in file.parents[:-1]} - registered
        return sorted(place for place in folders if os.path.lexists(self.path / place / ".git"))

    def sources(self, *suffixes: str) -> list[Place]:
        """The project's own files that a checkout would have."""
        named = (file for file in self.files if file.suffix in suffixes)
        return [file for file in named if not is_vendored(file.parent) and not self.is_ignored(file)]


def _walk(top: Path) -> Iterator[Place]:
    """Yields the files breadth-first, so that the limit on entries cuts off the deepest ones."""
    waiting, seen = deque([Place()]), 0
    while waiting and seen < MOST_ENTRIES:
        folder = waiting.popleft()
        with suppress(OSError), os.scandir(top / folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name)[: MOST_ENTRIES - seen]:
                seen += 1
                if entry.name[0] == "." or entry.name in _NEVER_ENTERED or not _can_be_written(entry.name):
                    continue
                if os.path.isfile(entry):  # noqa: PTH113 - Path.is_file raises for a link to an unreadable folder
                    yield folder / entry.name
                elif os.path.isdir(entry) and len(folder.parts) < _MOST_DEPTH and not _leads_back(entry, top):  # noqa: PTH112
                    waiting.append(folder / entry.name)


def _can_be_written(name: str) -> bool:
    return printable(name) == name and "\n" not in name


def _leads_back(entry: os.DirEntry[str], top: Path) -> bool:
    """Whether a symlink points into or above the folder. Other links are followed, as they often lead to models."""
    if not entry.is_symlink():
        return False
    target = Path(entry).resolve()
    return (
        target.is_relative_to(top) or top.is_relative_to(target) or Path(entry).parent.resolve().is_relative_to(target)
    )


def read_folder(path: Path) -> Folder:
    git, files = Repository(path), list(_walk(path.resolve()))
    prefix = git.try_git("rev-parse", "--show-prefix") if shutil.which("git") else None
    if prefix is None:
        return Folder(path, files, False, Place(), False, set())

    def listed(*arguments: str) -> set[Place]:
        return set(map(Place, (git.try_git(*arguments) or "").split("\0")[:-1]))

    return Folder(
        path,
        files,
        is_repository=True,
        prefix=Place(prefix),
        has_commit=bool(git.commit_of("HEAD")),
        ignored=listed("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"),
    )
