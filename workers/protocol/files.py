"""Files and file trees, identified by content hash."""

import hashlib
import re
from collections.abc import Sequence

from workers.common.errors import UsageError
from workers.protocol.base import Message, Sha256


class File(Message):
    """A file's path, content hash, size and mode."""

    path: str
    sha256: Sha256
    size: int
    mode: int = 0o644


def is_library(path: str) -> bool:
    return bool(re.search(r"\.(so(\.\d+)*|dylib)$", path))


class Tree(Message):
    """The files of a build. Paths are relative and use `/`.

    `symbols` has a table of functions for each stripped file whose unstripped copy the build made. No phone gets those.
    """

    files: list[File]
    links: dict[str, str] = {}
    folders: list[str] = []
    symbols: list[File] = []

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(include={"files", "links", "folders"}).encode()).hexdigest()

    def with_files(self, added: Sequence[File]) -> "Tree":
        """Returns a copy with these files added. Each replaces any file or symlink at its path."""
        paths = {file.path for file in added}
        taken = {*(file.path for file in self.files), *self.links, *paths}
        for path in paths:
            if path in self.folders or any(other.startswith(f"{path}/") for other in taken):
                raise UsageError(f"cannot add a file as {path}, which is a folder; to put it inside, write {path}/")
            if above := [other for other in taken if path.startswith(f"{other}/")]:
                raise UsageError(f"cannot add {path}, because {above[0]} is a file or a symlink")
        return Tree(
            files=[*(file for file in self.files if file.path not in paths), *added],
            links={path: target for path, target in self.links.items() if path not in paths},
            folders=self.folders,
            symbols=[table for table in self.symbols if table.path not in paths],
        )
