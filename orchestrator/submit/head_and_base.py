"""Resolves the head and base revisions of a run request."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.api_models.runs import Revision
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.submit.bases import find_base
from orchestrator.submit.model_swaps import model_names
from orchestrator.submit.revisions import GitSource
from orchestrator.submit.worktree import DIRTY, LARGEST_NEW_FILE, WorkTree
from workers.common.errors import UsageError
from workers.common.placeholders import placeholders
from workers.common.text import printable, some
from workers.protocol import Cell

_FOR_RELEASES = "; for a folder of each release, put {rev} in `dir`, or for a model of each, in its path"


class Revisions:
    """The head and base of a run, and the state of the work tree. Call `choose` before reading the attributes.

    `new_files` are the untracked files that only the head has.
    """

    head: Revision
    base: Revision | None

    def __init__(
        self, project: Project, source: GitSource | None, settings: Settings, cells: Mapping[str, Sequence[Cell]]
    ) -> None:
        self._project, self._source, self._settings = project, source, settings
        config = project.config
        self._folders = [config.builds[cell.build].dir for own in cells.values() for cell in own]
        models = {name for suite, own in cells.items() for cell in own for name in model_names(project, suite, cell)}
        # Whether the name of a revision chooses files by itself.
        builds = [config.builds[name] for name in {cell.build for own in cells.values() for cell in own}]
        files = [*(config.models[name] for name in models), *(one for build in builds for one in build.supplied)]
        self.is_named = any("rev" in placeholders(folder or "") for folder in self._folders) or any(
            "rev" in file.placeholders for file in files
        )
        self.is_the_work_tree = self.is_dirty = self.leaves_out_changes = False
        self.is_checked_out = True
        self.new_files: list[Path] = []
        self.warnings: list[str] = []

    def choose(self, head: str | Revision | None, base: str | Revision | None, dirty: bool, has_swaps: bool) -> None:
        self.head = self._head(head, dirty)
        self.base = None if base is None else self._base(base)
        if not self.base or self.is_dirty or has_swaps or (self.is_named and self.base.name != self.head.name):
            return
        if self.base.commit and self.base.commit == self.head.commit:
            advice = self._other_base(self.base)
            self.warnings.append(f"the base is the head's own commit, so nothing was compared; {advice}")

    def _other_base(self, base: Revision) -> str:
        tip = self._source.revision(base.name) if self._source and base.merge_base else None
        if tip and tip.commit != base.commit:
            return f"`--base {base.name}~0` compares with the tip of {base.name}"
        return f"`--base {base.name}~1` compares with the commit before"

    def _head(self, name: str | Revision | None, dirty: bool) -> Revision:
        source = self._source if self._source and self._source.work_tree else None
        named = None if source and name in (None, "HEAD") and (dirty or not name) else self._revision(name or "HEAD")
        if source and named and named.commit:
            self.is_checked_out = named.commit == source.repository.commit_of("HEAD")
        if dirty and not (source and self.is_checked_out and (not named or named.commit)):
            raise UsageError("--dirty needs a local repository, and the revision that is checked out there")
        if named and not dirty:
            if source and named.commit and self.is_checked_out:
                self.leaves_out_changes = WorkTree(self._project, source, self._settings).is_changed
            if self.leaves_out_changes:
                self.warnings.append("uncommitted changes are not part of this run; name no revision to measure them")
            return named
        assert source
        tree = WorkTree(self._project, source, self._settings)
        head, self.is_the_work_tree, self.new_files = tree.revision(), True, tree.new_files
        self.is_dirty = head.name.endswith(DIRTY)
        if tree.left_out:
            self.warnings.append(
                f"left out, as secret, over {LARGEST_NEW_FILE >> 20} MiB or a repository: {some(tree.left_out, 5)};"
                " `git add` includes a file, and .gitignore ends this warning"
            )
        if not head.commit and not all(self._folders):
            raise UsageError(f"{source.location} has no commit, and no file to build")
        return head.model_copy(update={"name": named.name + DIRTY * self.is_dirty}) if named else head

    def _base(self, name: str | Revision) -> Revision:
        # If {rev} selects every prebuilt folder, only the base's name matters, so no merge base is looked up.
        by_name = all("rev" in placeholders(folder or "") for folder in self._folders)
        if (
            isinstance(name, str)
            and self._source
            and not by_name
            and (found := find_base(self._source, name, self.head))
        ):
            return found
        return self._revision(name)

    def _revision(self, name: str | Revision) -> Revision:
        source = self._source
        if isinstance(name, Revision):
            return name
        if found := source and source.revision(name):
            return found
        # Prebuilt files need no commit: either they are named after the release, or there is one version.
        if all(self._folders) and (name == "HEAD" or self.is_named):
            return Revision(name=printable(name))
        if source is None:
            raise UsageError(
                f"cannot find revision '{name}': {self._project.folder} is not in a git repository, and the config"
                " names no 'repo'" + _FOR_RELEASES * all(self._folders)
            )
        if name == "HEAD" and source.work_tree:
            raise UsageError(f"{source.location} has no commit yet; make one, or name no revision")
        advice = ""
        if source.work_tree and source.repository.commit_of(f"refs/remotes/origin/{name}"):
            advice = f"; did you mean origin/{name}?"
        elif source.work_tree and source.repository.is_shallow():
            advice = "; this clone is shallow, so fetch that revision, with `git fetch --unshallow` for its history"
        elif all(self._folders):
            advice = _FOR_RELEASES
        elif self.is_named:
            advice = "; a build needs a commit, so to compare two models on one, use --model and --base-model"
        raise UsageError(f"unknown revision '{name}' in {source.location}{advice}")
