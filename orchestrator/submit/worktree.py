"""Captures uncommitted changes as a commit that no branch points to."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from orchestrator.api_models.runs import Revision
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.submit.revision_dependence import is_documentation, path_pattern
from orchestrator.submit.revisions import GitSource, writing_to
from orchestrator.submit.untracked import is_generated, is_ours, is_secret
from workers.build.git import GitError, Repository, fixed_identity
from workers.common.errors import UsageError
from workers.common.text import printable, shorten, some

DIRTY = "+dirty"
LARGEST_NEW_FILE, MOST_NEW_FILES, MOST_NEW_BYTES = 16 << 20, 10_000, 256 << 20
# Fixed, so that the same changes make the same commit and hit the build cache.
_AUTHOR = fixed_identity("Phonerack", "phonerack@localhost", "2000-01-01T00:00:00Z")
_PATHS_AT_ONCE = 200


@dataclass
class _Changes:
    """The uncommitted changes of one repository. `inner` has the checked-out submodules that have changes."""

    repository: Repository
    commit: str | None
    edited: list[str]
    hidden: list[str]  # those of `edited` that git was told not to look at
    new: list[str]
    inner: dict[str, "_Changes"]

    @property
    def names(self) -> list[str]:
        return sorted({*self.edited, *self.new, *self.inner})

    @property
    def new_paths(self) -> list[Path]:
        own = [self.repository.path / name for name in self.new]
        return own + [path for inner in self.inner.values() for path in inner.new_paths]


@dataclass
class _Choice:
    """Decides which untracked files count as new work.

    `inputs` are patterns of the files that every side reads from the disk, which do not count.
    """

    settings: Settings
    inputs: list[str]
    only_under: list[Path] | None
    left_out: list[Path] = field(default_factory=list)

    def among(self, top: Path, names: Sequence[str]) -> list[str]:
        @cache
        def takes(path: Path) -> bool:
            if path == top:
                return True
            if not takes(path.parent) or any(fnmatchcase(str(path), pattern) for pattern in self.inputs):
                return False
            if is_ours(path, self.settings) or is_generated(path):
                return False
            is_clone = not path.is_symlink() and os.path.lexists(path / ".git")
            if is_secret(path) or is_clone or path.lstat().st_size > LARGEST_NEW_FILE:
                self.left_out.append(path)
                return False
            return True

        wanted = self.only_under
        return [n for n in names if (wanted is None or any(map((top / n).is_relative_to, wanted))) and takes(top / n)]


def _listed(repository: Repository, *arguments: str) -> list[str]:
    return repository.git(*arguments).split("\0")[:-1]


def _hidden_edits(repository: Repository) -> list[str]:
    """Changed files that git was told not to look at, with --assume-unchanged or --skip-worktree."""
    rows = (row.partition("\t") for row in _listed(repository, "ls-files", "-z", "-v", "--stage"))
    flagged = {name: about.split()[2] for about, _, name in rows if about[0] in "hsS" and about[2:5] == "100"}
    present = [name for name in flagged if (repository.path / name).is_file()]
    batches = (present[at : at + _PATHS_AT_ONCE] for at in range(0, len(present), _PATHS_AT_ONCE))
    hashes = [one for batch in batches for one in repository.git("hash-object", "--", *batch).split()]
    return [name for name, now in zip(present, hashes, strict=True) if now != flagged[name]]


def _choice(project: Project, source: GitSource, settings: Settings) -> _Choice:
    config, top = project.config, source.repository.path.resolve()

    def holds_code(folder: Path) -> bool:
        if project.folder.is_relative_to(folder):
            return True
        tracked = _listed(source.repository, "ls-files", "-z", "--", str(folder)) if folder.is_relative_to(top) else []
        return not all(map(is_documentation, tracked))

    folders = {one.dir: project.resolve(one.dir).resolve() for one in config.builds.values() if one.dir}
    of_code = {written: folder for written, folder in folders.items() if holds_code(folder)}
    inputs = [
        project.document.path.name,
        *(written for written in folders if written not in of_code),
        *(location for model in config.models.values() for location in model.locations),
        *(added.location for build in config.builds.values() for added in build.supplied),
    ]
    is_prebuilt = all(build.dir for build in config.builds.values())
    return _Choice(
        settings, [path_pattern(project, one) for one in inputs], list(of_code.values()) if is_prebuilt else None
    )


class WorkTree:
    """The uncommitted work in a repository: edits, deletions and new files, in submodules too.

    The constructor only reads. `revision` writes the commit.
    """

    def __init__(self, project: Project, source: GitSource, settings: Settings) -> None:
        self._source, self._top = source, source.repository.path.resolve()
        self._choice = _choice(project, source, settings)
        self._changes = self._read(source.repository)
        config = project.document.path.resolve()
        self._config = config.relative_to(self._top).as_posix() if config.is_relative_to(self._top) else None

    @property
    def is_changed(self) -> bool:
        return bool(self._changes.names)

    @property
    def new_files(self) -> list[Path]:
        return self._changes.new_paths

    @property
    def left_out(self) -> list[str]:
        """New files that look secret or are too large, and nested repositories that are not submodules."""
        return [printable(os.path.relpath(path, self._top)) for path in self._choice.left_out]

    def _read(self, repository: Repository) -> _Changes:
        flags = "--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=dirty"
        edited = [row[3:] for row in _listed(repository, "status", *flags)]
        hidden = _hidden_edits(repository)
        others = _listed(repository, "ls-files", "-z", "--others", "--exclude-standard")
        inner = {}
        for row in (
            _listed(repository, "ls-files", "-z", "--stage") if (repository.path / ".gitmodules").exists() else ()
        ):
            name = row.partition("\t")[2]
            if row.startswith("160000") and (repository.path / name / ".git").exists():
                inner[name] = self._read(writing_to(self._source.objects, repository.path / name))
        new = self._choice.among(repository.path.resolve(), others)
        changed = {name: changes for name, changes in inner.items() if changes.names}
        return _Changes(repository, repository.commit_of("HEAD"), edited + hidden, hidden, new, changed)

    def revision(self) -> Revision:
        """Commits the changes and returns that revision, or returns HEAD if nothing has changed."""
        self._refuse_too_much()
        names = self._changes.names
        try:
            commit = self._commit(self._changes, self._config)
        except GitError as error:
            raise UsageError(f"cannot take in the uncommitted changes: {error}; or name a revision") from error
        if commit == self._changes.commit and self._config not in names:
            return self._source.revision("HEAD") or Revision(name="HEAD")
        subject = shorten(printable(f"Uncommitted changes to {some(names, 3)}"), 200)
        return Revision(name="HEAD" + DIRTY, commit=commit, subject=subject)

    def _refuse_too_much(self) -> None:
        new = self.new_files
        if len(new) > MOST_NEW_FILES or sum(path.lstat().st_size for path in new) > MOST_NEW_BYTES:
            tops = sorted({printable(os.path.relpath(path, self._top)).partition("/")[0] for path in new})
            raise UsageError(
                f"the work tree has more than {MOST_NEW_FILES:,} new files or {MOST_NEW_BYTES >> 20} MiB of them"
                f" ({some(tops, 3)}); list them in .gitignore, `git add` them, or name a revision such as HEAD"
            )

    def _commit(self, changes: _Changes, config: str | None) -> str | None:
        """Writes a commit of the changes. Edits to the config are left out, so that they do not cause a rebuild."""
        if set(changes.names) <= {config}:
            return changes.commit
        repository = changes.repository
        with tempfile.TemporaryDirectory(prefix="phonerack-") as folder:
            env = _AUTHOR | {"GIT_INDEX_FILE": f"{folder}/index"}

            def git(*arguments: str) -> str:
                # A split index would be written into the repository, and a hook could do anything.
                return repository.git(
                    "-c", "core.splitIndex=false", "-c", f"core.hooksPath={folder}", *arguments, env=env
                )

            # Starting from the user's index spares hashing every file, and keeps files added with -f.
            index = repository.path / repository.git("rev-parse", "--git-path", "index")
            if index.exists():
                shutil.copy2(index, env["GIT_INDEX_FILE"])
            for name in changes.hidden:
                for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                    git("update-index", flag, "--", name)
            git("add", "--update")
            for start in range(0, len(changes.new), _PATHS_AT_ONCE):
                git("update-index", "--add", "--replace", "--", *changes.new[start : start + _PATHS_AT_ONCE])
            for name, inner in changes.inner.items():
                git("update-index", "--cacheinfo", f"160000,{self._commit(inner, None)},{name}")
            if config in changes.edited:
                git("reset", "--quiet", "--", str(config))
            tree = git("write-tree")
            if changes.commit and tree == git("rev-parse", f"{changes.commit}^{{tree}}"):
                return changes.commit
            # In the middle of a merge, the other branch's changes are in the work tree too.
            parents = [f"-p{one}" for one in (changes.commit, repository.commit_of("MERGE_HEAD")) if one]
            return git("commit-tree", "--no-gpg-sign", *parents, "-m", "Uncommitted changes", tree)
