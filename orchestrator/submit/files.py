"""Local paths as of one revision: what git tracks comes from that revision, the rest from the disk."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.results import Revision
from orchestrator.submit.revisions import Source


@contextmanager
def at_revision(path: Path, source: Source | None, revision: Revision, scratch: Path) -> Iterator[Path]:
    """Yields where to read `path`, which may not exist."""
    path = path.resolve()
    if not (source and source.work_tree and revision.commit and path.is_relative_to(source.work_tree)):
        yield path
        return
    repository, inside = source.repository, path.relative_to(source.work_tree).as_posix()
    entries = repository.git("ls-tree", "-r", "-z", revision.commit, "--", inside).split("\0")[:-1]
    then = [entry.partition("\t")[2] for entry in entries if not entry.startswith("160000")]  # not submodules
    now = (repository.try_git("ls-tree", "-r", "-z", "--name-only", "HEAD", "--", inside) or "").split("\0")[:-1]
    if not then and not any((source.work_tree / name).is_file() for name in now):
        yield path
        return
    with tempfile.TemporaryDirectory(dir=scratch, prefix="export-") as folder:
        if then:
            repository.export(revision.commit, inside, Path(folder))
        if path.is_dir():
            _add_untracked(source.work_tree, path, {*then, *now}, Path(folder))
        yield Path(folder, inside)


def _add_untracked(work_tree: Path, folder: Path, tracked: set[str], export: Path) -> None:
    """A folder may mix both kinds, such as a tracked script beside ignored binaries."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for original in (Path(parent, name) for name in [*folders, *files]):
            inside = original.relative_to(work_tree)
            target = export / inside
            if inside.as_posix() in tracked or os.path.lexists(target):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if original.is_symlink() and original.resolve().is_relative_to(folder):
                shutil.copy(original, target, follow_symlinks=False)
            elif original.is_symlink() or original.is_file():
                target.symlink_to(original)  # leaves the folder, so it is read as the file itself
