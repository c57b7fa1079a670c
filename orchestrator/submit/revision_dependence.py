"""Checks whether what a suite measures can depend on the revision. If not, comparing two proves nothing."""

import filecmp
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from orchestrator.config.project import Project
from orchestrator.config.sources import BuildConfig
from orchestrator.submit.inputs import Inputs
from orchestrator.submit.models import Models
from workers.common.placeholders import placeholders
from workers.common.text import printable, some
from workers.protocol import Side, is_library

_DOCUMENTATION = re.compile(
    r"(^|/)((README|LICEN[CS]E|COPYING|NOTICE|CHANGELOG|AUTHORS)(\.txt)?|\.git\w+|\.keep|\.empty|\.placeholder)$"
    r"|\.(md|rst|adoc)$|^\.github/|^docs?/",
    re.I,
)
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|h|hh|hpp|S|rs|go|zig|java|kt|cmake|mk)$|(^|/)(Makefile|CMakeLists\.txt)$")
_COPYING = ("cp", "install", "ln", "rsync", "mkdir", "chmod")
_PROGRAM_SUFFIXES = ("", ".sh", ".apk", ".dex", ".jar")


def is_documentation(path: str) -> bool:
    return bool(_DOCUMENTATION.search(path))


def path_pattern(project: Project, written: str) -> str:
    """For `fnmatch`: every path that a location can be, once its {names} are filled."""
    escaped = re.sub(r"[*?\[]", r"[\g<0>]", os.path.normpath(project.resolve(written)))
    return re.sub(r"\{[\w-]+\}", "*", escaped)


@dataclass(frozen=True)
class _Provenance:
    """Where a file or folder that the config names comes from.

    `tracked` means that it has files from the commit, other than documentation. `programs` are its untracked programs
    in the work tree, where a manual build or an earlier CI step would put them.
    """

    written: str
    tracked: bool
    programs: list[str]


def _files(found: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, names in os.walk(found, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else [name for name in folders if name != ".git"]
        seen.add(real)
        yield from (Path(parent, name) for name in names)


def _is_program(file: Path) -> bool:
    return file.suffix in _PROGRAM_SUFFIXES or is_library(file.name) or os.access(file, os.X_OK)


def _provenance(written: str, found: Path, exports: Path | None, work_tree: Path | None) -> _Provenance:
    """Classifies the files at `found`, a path from a Reader. Files from a commit are those under `exports`."""
    tracked, programs = False, []
    for file in _files(found) if found.is_dir() else [found]:
        real = file.resolve()
        if file != found and is_documentation(file.name):
            continue
        if exports and real.is_relative_to(exports):
            tracked = True
        elif work_tree and real.is_relative_to(work_tree) and _is_program(file):
            programs.append(printable(real.relative_to(work_tree).as_posix()))
    return _Provenance(written, tracked, sorted(programs))


class Dependence:
    """Finds the suites whose files would be the same at every revision.

    `recipes` has each build's config for each side. `vary` says whether files from git follow the revision.
    """

    def __init__(
        self, inputs: Inputs, recipes: Mapping[str, Mapping[Side, Project]], models: Models, vary: bool
    ) -> None:
        self._inputs, self._recipes, self._models = inputs, recipes, models
        self._exports = inputs.settings.scratch.resolve() if vary else None
        self._found: dict[str, _Provenance] = {}

    def why_fixed(self, suite: str, builds: Collection[str]) -> str | None:
        """Explains why a suite cannot depend on the revision, or returns None if it can.

        Call it after `models` has resolved the suite's models.
        """
        if suite in self._models.varying:
            return None
        own = []
        for name in sorted(builds):
            head, *others = (project.config.builds[name] for project in self._recipes[name].values())
            added = head.supplied
            locations = " ".join([head.dir or "", *(one.location for one in added)])
            copied = _copied_from_outside(head.run or "")
            if (
                not (head.dir or copied)
                or "rev" in placeholders(locations)
                or any(_differ(head, one) for one in others)
            ):
                return None
            with replace(self._inputs, project=self._recipes[name]["head"]).blaming(("builds", name)):
                own += [self._of(head.dir, "folder")] if head.dir else [_Provenance(one, False, []) for one in copied]
                own += [self._of(one.path, one.kind) for one in added if one.path]
        models = [self._of(path, "file") for path in self._models.paths.get(suite, ())]
        if not any(one.tracked for one in (*own, *models)):
            names = list(dict.fromkeys(one.written for one in (*own, *models)))
            return f"the files of {some(names, 3)} do not come from the commit, so both sides would be the same"
        programs = [name for one in own for name in one.programs]
        if programs and (unbuilt := self._unbuilt) and not any(self._has_changed(one.written) for one in models):
            return (
                f"git does not track {some(programs, 2)}, so the change to {printable(some(unbuilt, 2))}"
                " would be on both sides or on neither"
            )
        return None

    def _of(self, written: str, kind: str) -> _Provenance:
        """A path's provenance, at the base if there is one, because a dry run reads the head from the disk."""
        if written not in self._found:
            source, side = self._inputs.source, min(self._inputs.revisions)
            with self._inputs.local(written, side, kind) as found:
                self._found[written] = _provenance(written, found, self._exports, source.work_tree if source else None)
        return self._found[written]

    @cached_property
    def _changed(self) -> list[Path]:
        source, head, base = self._inputs.source, self._inputs.revisions["head"], self._inputs.revisions.get("base")
        if not (source and source.work_tree and base and base.commit and head.commit):
            return []
        return [source.work_tree / name for name in source.changed_files(base, head)]

    def _has_changed(self, written: str) -> bool:
        with self._inputs.local(written, "base", "file") as old, self._inputs.local(written, "head", "file") as new:
            return not filecmp.cmp(old, new, shallow=False)

    @cached_property
    def _unbuilt(self) -> list[str]:
        """The changed files that could reach a phone only through a build."""
        project, source = self._inputs.project, self._inputs.source
        builds = project.config.builds.values()
        written = [
            project.document.path.name,
            *(build.dir for build in builds if build.dir),
            *(added.location for build in builds for added in build.supplied),
            *(location for model in project.config.models.values() for location in model.locations),
        ]
        patterns = [path_pattern(project, one) + below for one in written for below in ("", "/*")]
        return [
            name
            for path in self._changed
            if source and not is_documentation(name := os.path.relpath(path, source.work_tree))
            if _COMPILED.search(name) or not any(fnmatchcase(str(path), pattern) for pattern in patterns)
        ]


def _differ(head: BuildConfig, other: BuildConfig) -> bool:
    return (head.dir, head.run, head.env, head.supplied) != (other.dir, other.run, other.env, other.supplied)


def _copied_from_outside(run: str) -> list[str]:
    """The paths that a build command copies, if all it does is copy files from outside its checkout."""
    commands = [words for line in re.split(r"&&|[;\n]", re.sub(r"[\"']", "", run)) if (words := line.split())]
    paths = [word for words in commands for word in words[1:] if not re.fullmatch(r"[-+].*|\d+|\$\{?OUT\b.*", word)]
    is_outside = all(re.match(r"[/~]|\$\{?(?!PWD\b)\w", path) for path in paths)
    return paths if is_outside and all(words[0] in _COPYING for words in commands) else []
