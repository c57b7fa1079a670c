"""Finds the project's repository, and the commits that the user means."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from orchestrator.api_models.runs import Revision
from orchestrator.config.project import Project
from workers.build.git import GitError, Repository, is_url, open_repository
from workers.common.errors import UsageError
from workers.common.text import printable, shorten


def writing_to(objects: Path | None, folder: Path) -> Repository:
    """Opens the repository in `folder`. If `objects` is given, new git objects are written there instead."""
    if objects is None:
        return Repository(folder)
    store = Path(tempfile.mkdtemp(dir=objects))
    (store / "info").mkdir()
    (store / "info/alternates").write_bytes(
        os.fsencode(folder / Repository(folder).git("rev-parse", "--git-path", "objects"))
    )
    return Repository(folder, env={"GIT_OBJECT_DIRECTORY": str(store)})


@dataclass(frozen=True)
class GitSource:
    """The git repository that a project's revisions come from.

    `location` is what a worker clones, if `reachable` says that workers can reach it. Only a local repository has a
    `work_tree`. `objects` is the folder for new git objects in a dry run: see `writing_to`.
    """

    location: str
    repository: Repository
    work_tree: Path | None
    reachable: bool = False
    objects: Path | None = None
    has_history: ClassVar[bool] = True

    def revision(self, name: str) -> Revision | None:
        commit = self.repository.commit_of(name)
        if commit is None:
            return None
        subject = self.repository.git("log", "-1", "--no-show-signature", "--format=%s", commit)
        return Revision(name=name, commit=commit, subject=shorten(printable(subject), 200))

    def depth(self, commit: str) -> int | None:
        """The number of commits along first parents up to this one, or None in a shallow clone."""
        if self.repository.is_shallow():
            return None
        return int(self.repository.git("rev-list", "--first-parent", "--count", commit))

    def is_on_main_line(self, commit: str, branch: str | None) -> bool:
        """Whether `branch`, or by default the main branch, contains the commit.

        If there is no such branch, HEAD is used, except in a work tree that has a remote.
        """
        git, names = self.repository.git, [branch] if branch else ["main", "master"]
        places = ["refs/remotes/origin/HEAD"] * (not branch) + [
            f"refs/{where}/{name}" for name in names for where in ("heads", "remotes/origin")
        ]
        tips = git("for-each-ref", "--format=%(objectname)", *places).split()
        if not tips and not (self.work_tree and git("remote")):
            tips = ["HEAD"]
        return any(self.repository.try_git("merge-base", "--is-ancestor", commit, tip) is not None for tip in set(tips))

    def has_branch(self, name: str) -> bool:
        return bool(self.repository.commit_of(f"refs/heads/{name}"))

    def changed_files(self, base: Revision, head: Revision) -> list[str]:
        """The paths that differ between two revisions. A moved file is listed under both of its names."""
        flags = ("-r", "-z", "--name-only", "--no-renames")
        return self.repository.git("diff-tree", *flags, str(base.commit), str(head.commit)).split("\0")[:-1]


def find_source(project: Project, mirrors: Path) -> GitSource | None:
    """Finds the project's repository. Returns None if the config names none and is in none, as with prebuilt files."""
    named = project.config.repo
    if named and is_url(named):
        try:
            return GitSource(named, open_repository(named, mirrors), None, reachable=True)
        except GitError as error:
            raise project.document.error(("repo",), f"cannot fetch it: {error}") from error
    folder = Repository(project.resolve(named or "."))
    if top := folder.try_git("rev-parse", "--show-toplevel"):
        return GitSource(top, Repository(Path(top)), Path(top).resolve())
    try:
        bare = folder.git("rev-parse", "--absolute-git-dir")
    except GitError as error:
        if named:
            raise project.document.error(("repo",), f"{os.path.normpath(folder.path)}: {error}") from error
        if "dubious ownership" in str(error) or "safe.directory" in str(error):
            raise UsageError(f"git refuses to read {folder.path}: {error}") from error
        return None
    return GitSource(bare, Repository(Path(bare)), None)
