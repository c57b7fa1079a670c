"""Reads local paths as of one revision. Tracked files come from that revision, and the rest from the disk."""

import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.api_models.runs import Revision
from orchestrator.config.project import NAMES, Project
from orchestrator.config.yaml_document import Document, read_document
from orchestrator.submit.revisions import GitSource
from workers.build.git import Repository
from workers.build.tree import MOST_FILES
from workers.common.errors import UsageError
from workers.common.placeholders import placeholders

_LINK, _SUBMODULE = "120000", "160000"
_MOST_LINKS = 40


# A Reader takes a path from the config, a revision, and "file" or "folder". It yields the local path to read.
Reader = Callable[[str, Revision, str], AbstractContextManager[Path]]


@dataclass(frozen=True)
class CommitInputs:
    """Says what a run takes from its commits, and how far it trusts them.

    `config` returns a revision's own config, if it has one. `vary` says whether files from git follow the revision.
    `merged` is false for the head of a pull request, and `trusted` is false too if it comes from a fork.
    """

    config: Callable[[Revision], Document | None]
    vary: bool = True
    merged: bool = True
    trusted: bool = True


def require_kind(found: Path, kind: str, written: str, shown: str) -> None:
    if not (found.is_dir() if kind == "folder" else found.is_file()):
        unset = "".join(f"; nothing sets {{{name}}}" for name in sorted(placeholders(written)))
        # HEAD is the default revision, and so what {rev} becomes when the user forgot to name a release.
        unnamed = "; name the revision that {rev} stands for, as in `phonerack run v1.2`" * ("HEAD" in written)
        raise UsageError(f"there is no {kind} {shown}{unset}{unnamed}")


def local_reader(
    project: Project,
    source: GitSource | None,
    scratch: Path,
    withheld: Callable[[Path], bool],
    new: Collection[Path] = (),
) -> Reader:
    """Returns a Reader for a project on this machine.

    Untracked files for which `withheld` is true are left out of folders. `new` lists the untracked files that belong
    only to the commit made from the work tree.
    """

    @contextmanager
    def read(written: str, revision: Revision, kind: str) -> Iterator[Path]:
        path = project.resolve(written)
        with tempfile.TemporaryDirectory(dir=scratch, prefix="export-") as folder:
            if source and source.work_tree and revision.commit:
                top = _Commit(Repository(source.work_tree), revision.commit)
                found = _Snapshot(top, Path(folder), withheld, new).view(path)
            else:
                found = _from_the_disk(path.resolve(), Path(folder), withheld)
            when = "" if found == path.resolve() else f" at revision {revision.short}"
            require_kind(found, kind, written, f"{path}{when}")
            yield found

    return read


def config_at(project: Project, revision: Revision, scratch: Path) -> Document | None:
    """The project's config as of a revision, or None if the config's repository lacks that commit or file."""
    top, name = Repository(project.folder).try_git("rev-parse", "--show-toplevel"), project.document.path.name
    if not (top and revision.commit and Repository(Path(top)).commit_of(revision.commit)):
        return None
    with tempfile.TemporaryDirectory(dir=scratch, prefix="export-") as folder:
        snapshot = _Snapshot(
            _Commit(Repository(Path(top).resolve()), revision.commit), Path(folder), lambda _: False, ()
        )
        same_place = (project.folder / one for one in dict.fromkeys([name, *(NAMES if name in NAMES else ())]))
        for path in itertools.chain(same_place, _former_paths(project, Path(top).resolve(), revision.commit)):
            if (found := snapshot.view(path)).is_relative_to(folder) and found.is_file():
                return read_document(found, Path(f"{path.name} of commit {revision.commit[:7]}"))
    return None


def _former_paths(project: Project, top: Path, commit: str) -> Iterator[Path]:
    """Where the config was in that commit, if it has been renamed within its folder."""
    flags = "--name-status", "-z", "--find-renames=30%", "--diff-filter=DR"
    listing = Repository(top).try_git("diff", *flags, commit, "--", str(project.folder.resolve())) or ""
    for deleted, old, new in re.findall(r"D\0([^\0]+)\0|R\d+\0([^\0]+)\0([^\0]+)\0", listing):
        is_ours = top / new == project.document.path.resolve() or Path(deleted).name in NAMES
        if is_ours and (path := top / (old or deleted)).parent == project.folder.resolve():
            yield project.folder / path.name


@dataclass(frozen=True)
class _Commit:
    repository: Repository
    name: str

    def entries(self, path: Path, *flags: str) -> dict[Path, tuple[str, str]]:
        """The mode and object of each entry, by its path on the disk."""
        root = self.repository.path
        listing = self.repository.try_git("ls-tree", "-z", *flags, self.name, "--", str(path.relative_to(root)))
        rows = (row.partition("\t") for row in (listing or "").split("\0")[:-1])
        return {root / name: (head.split()[0], head.split()[2]) for head, _, name in rows}


class _Snapshot:
    def __init__(self, top: _Commit, scratch: Path, withheld: Callable[[Path], bool], new: Collection[Path]) -> None:
        self._top = top
        self._scratch = scratch
        self._withheld = withheld
        self._new = new

    def view(self, path: Path, depth: int = 0) -> Path:
        """Returns where to read `path` as of the commit: an export of it, or the disk if git does not track it."""
        path, commit = self._resolve(path)
        if depth > _MOST_LINKS:
            raise UsageError(f"{path} leads round in a circle of symlinks")
        if commit is None:
            return _from_the_disk(path, self._scratch, self._withheld)
        then, now = commit.entries(path, "-r"), _Commit(commit.repository, "HEAD").entries(path, "-r")
        if not then and not now:
            return _from_the_disk(path, self._scratch, self._withheld)
        export = Path(tempfile.mkdtemp(dir=self._scratch))
        inside = path.relative_to(commit.repository.path)
        if then:
            commit.repository.export(commit.name, inside.as_posix(), export)
        if path.is_dir() and not path.is_symlink():
            _add_untracked(path, {*then, *now, *self._new}, export / inside, self._withheld)
        for entry, (mode, _) in then.items():
            copy = export / entry.relative_to(commit.repository.path)
            leaves = mode == _LINK and not copy.resolve().is_relative_to(export / inside)
            if leaves or (mode == _SUBMODULE and (entry / ".git").exists()):
                copy.unlink() if leaves else copy.rmdir()
                copy.symlink_to(self.view(entry, depth + 1))  # it leaves the folder, so it is read as its target
        return export / inside

    def _resolve(self, path: Path) -> tuple[Path, _Commit | None]:
        """Follows symlinks as the revision has them. Returns the real path and the commit it belongs to, if any."""
        here, parts, links = Path(path.anchor), list(path.parts[1:]), 0
        commits = {self._top.repository.path: self._top}

        def governing(place: Path) -> _Commit | None:
            return next((commits[folder] for folder in (place, *place.parents) if folder in commits), None)

        while parts:
            part = parts.pop(0)
            here, commit = (here.parent, None) if part == ".." else (here / part, governing(here))
            mode, name = commit.entries(here).get(here, ("", "")) if commit else ("", "")
            if commit and mode == _SUBMODULE:
                submodule = Repository(here)
                if not ((here / ".git").exists() and submodule.commit_of(name)):
                    raise UsageError(f"the submodule {here} lacks commit {name[:7]}; fetch it there")
                commits[here] = _Commit(submodule, name)
            elif (commit and mode == _LINK) or (not mode and here.is_symlink()):
                if (links := links + 1) > _MOST_LINKS:
                    raise UsageError(f"{path} leads round in a circle of symlinks")
                target = Path(commit.repository.git("cat-file", "blob", name)) if commit and mode else here.readlink()
                here = Path(target.anchor) if target.is_absolute() else here.parent
                parts[:0] = target.parts[1:] if target.is_absolute() else target.parts
        return here, governing(here)


def _from_the_disk(path: Path, scratch: Path, withheld: Callable[[Path], bool]) -> Path:
    held = (Path(parent, name) for parent, folders, files in os.walk(path) for name in (*folders, *files))
    if not any(map(withheld, itertools.islice(held, MOST_FILES))):
        return path
    _add_untracked(path, set(), export := Path(tempfile.mkdtemp(dir=scratch)), withheld)
    return export


def _add_untracked(folder: Path, tracked: set[Path], export: Path, withheld: Callable[[Path], bool]) -> None:
    """Links a folder's untracked files into its export, as when ignored binaries lie beside a tracked script."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git" and Path(parent, name) not in tracked]
        folders[:] = [name for name in folders if not withheld(Path(parent, name))]
        for original in (Path(parent, name) for name in [*folders, *files]):
            target = export / original.relative_to(folder)
            if original in tracked or original.name == ".git" or os.path.lexists(target) or withheld(original):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if original.is_symlink() and original.resolve().is_relative_to(folder):
                shutil.copy(original, target, follow_symlinks=False)
            elif original.is_symlink() or original.is_file():
                target.symlink_to(original)
