"""Finds the position of each imported commit in a repository's history, so that points can be ordered."""

import re
from bisect import bisect_left
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestrator.import_export.samples import Notes
from workers.build.git import Repository
from workers.common.errors import LabError, UsageError

_HASH = re.compile(r"[0-9a-f]{7,64}")


class CommitPosition(NamedTuple):
    """A commit's depth and commit time. `depth` counts the commits along first parents, this one included."""

    depth: int
    time_s: int


class Lineage:
    """Looks up commit positions in the `named` repository, or else in that of the current folder, if any."""

    def __init__(self, named: Path | None, notes: Notes) -> None:
        self._repository = Repository(named or Path())
        try:
            is_shallow = self._repository.is_shallow()
        except LabError as error:
            if named:
                raise UsageError(f"cannot read the repository {named}: {error}") from error
            self._is_usable = False
            return
        self._is_usable = not is_shallow
        if is_shallow:
            notes.add("This clone is shallow, so it cannot order the commits; see `git fetch --unshallow`.")

    @cached_property
    def _places(self) -> dict[str, CommitPosition]:
        places: dict[str, CommitPosition] = {}
        listing = self._repository.try_git("rev-list", "--all", "--topo-order", "--reverse", "--timestamp", "--parents")
        for time, commit, *parents in map(str.split, (listing or "").splitlines()):
            places[commit] = CommitPosition(places[parents[0]].depth + 1 if parents else 1, int(time))
        return places

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self._places)

    @cached_property
    def _tags(self) -> dict[str, str]:
        """The commit of each tag. Branches are left out: they move, so they do not identify what was measured."""
        form = "--format=%(refname:lstrip=2) %(objectname) %(*objectname)"
        listing = self._repository.try_git("for-each-ref", form, "refs/tags") or ""
        return {words[0]: words[-1] for line in listing.split("\n") if (words := line.rstrip(" ").split(" "))}

    def place(self, commit: str) -> CommitPosition | None:
        """The position of a hash or tag, or None if it is unknown or ambiguous, or there is no full clone."""
        if not (commit and self._is_usable):
            return None
        if not _HASH.fullmatch(start := self._tags.get(commit, commit).lower()):
            return None
        at = bisect_left(self._sorted, start)
        found = [full for full in self._sorted[at : at + 2] if full.startswith(start)]
        return self._places[found[0]] if len(found) == 1 else None
