"""Describes a folder as a tree of hashed files."""

import os
from collections.abc import Callable
from pathlib import Path

from workers.common.errors import CodeError
from workers.common.text import printable
from workers.protocol import File, Tree, is_library

MOST_FILES = 10_000
_MOST_DEPTH = 40


def _mode(path: Path) -> int:
    """Returns a file's mode, restoring a program's execute bits, which downloads and archives can lose."""
    mode = path.stat().st_mode & 0o777 | 0o400
    with path.open("rb") as file:
        is_program = file.read(4).startswith((b"\x7fELF", b"#!")) and not is_library(path.name)
    return mode | 0o111 if is_program and not mode & 0o100 else mode


def scan(root: Path, store: Callable[[Path], str], keep: Callable[[str], bool] = lambda _: True) -> Tree:
    """Describes the folder `root` as a Tree.

    `store` takes each file and returns its hash. `keep` filters by relative path. A symlink that stays inside the
    folder is kept. One that points outside is replaced by its target, which would not exist on the phone.
    """
    root = root.resolve()
    found: dict[str, Path] = {}
    links: dict[str, str] = {}
    folders: list[str] = []

    def visit(folder: Path) -> None:
        for path in sorted(folder.iterdir()):
            name = path.relative_to(root).as_posix()
            if printable(name) != name or "\n" in name:
                raise CodeError(f"the file name {name!a} has control characters or is not UTF-8")
            if len(found) + len(links) + len(folders) >= MOST_FILES or name.count("/") >= _MOST_DEPTH:
                raise CodeError(f"it has more than {MOST_FILES:,} files or {_MOST_DEPTH} levels of folders")
            if path.name == ".git" or not keep(name):
                continue
            if not path.exists():
                raise CodeError(f"{name} is a symlink to {path.readlink()}, which does not exist")
            if path.is_symlink() and path.resolve().is_relative_to(root):
                links[name] = os.path.relpath(path.resolve(), path.parent)
            elif path.is_dir():
                folders.append(name)
                visit(path)
            elif path.is_file():
                found[name] = path

    visit(root)
    files = [
        File(path=name, sha256=store(path), size=path.stat().st_size, mode=_mode(path)) for name, path in found.items()
    ]
    return Tree(files=files, links=links, folders=folders)
