"""Reports which measured commits are on a repository's main branch, and which a force-push dropped from it.

A commit's absence from a clone proves nothing, since the clone may be behind. A commit counts as dropped only if the
branch's reflog shows that it once held it, or if the branch lacked it at a time after it was seen there.
"""

import itertools
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from orchestrator.api_models.history import MOST_COMMITS, KnownCommit, LineReport
from orchestrator.api_models.runs import Revision
from orchestrator.config.triggers import Nightly
from orchestrator.submit.revisions import GitSource
from workers.build.git import Repository, is_url
from workers.client.http import Client
from workers.common.text import printable, shorten

_USUAL_NAMES = ("main", "master")
_MOST_LOG_ENTRIES = 1000


class _Commits:
    """A set of full commit hashes that also matches abbreviated ones."""

    def __init__(self, listing: str) -> None:
        self._sorted = sorted(listing.split())

    def __contains__(self, name: str) -> bool:
        at = bisect_left(self._sorted, start := name.lower())
        return any(full.startswith(start) for full in self._sorted[at : at + 1])


@dataclass
class _Branch:
    """One copy of the main branch: a local one, or a remote's."""

    repository: Repository
    name: str
    tip: str
    committed_s: int

    @cached_property
    def commits(self) -> _Commits:
        return _Commits(self.repository.git("rev-list", self.tip, "--"))

    @cached_property
    def _log(self) -> list[tuple[str, int]]:
        """The branch's reflog, newest first: each commit that it pointed to, and since when."""
        flags = ("--walk-reflogs", "--no-show-signature", f"--max-count={_MOST_LOG_ENTRIES}", "--date=unix")
        listing = self.repository.try_git("log", *flags, "--format=%H %gd", self.name, "--") or ""
        return [(commit, int(time)) for commit, time in re.findall(r"^(\w+) .*@\{(\d+)\}$", listing, re.M)]

    @cached_property
    def moved_s(self) -> int:
        return self._log[0][1] if self._log else self.committed_s

    @cached_property
    def lost(self) -> _Commits:
        """The commits that the branch once held and has since lost."""
        first = self.repository.commit_of(f"{self.name}@{{{len(self._log)}}}") if self._log else None
        earlier = {*(commit for commit, _ in self._log), *filter(None, [first])}
        return _Commits(self.repository.git("rev-list", "--ignore-missing", *earlier, f"^{self.tip}", "--"))


class MainLine:
    """Compares a repository's main branch with the commits that the coordinator knows.

    `branches` are the local and remote copies of that branch, with the shared one first.
    """

    def __init__(self, source: GitSource, name: str, branches: Sequence[_Branch], head: Revision) -> None:
        self._source, self._branches, self._head = source, branches, head
        first = source.repository.git("rev-list", "--first-parent", "--max-parents=0", branches[0].tip, "--")
        # Identify the line by branch and root commit, so that another branch or repository cannot drop its commits.
        self._name = f"{shorten(printable(name), 400)} from {first[:12]}"

    @cached_property
    def _fetched_s(self) -> float:
        """When the repository was last known to be up to date.

        That is the last fetch for our own mirror, now for a bare repository that others push to, and otherwise 0.
        """
        repository = self._source.repository
        if is_url(self._source.location):
            return (repository.path / "FETCH_HEAD").stat().st_mtime
        is_origin = repository.git("rev-parse", "--is-bare-repository") == "true" and not repository.git("remote")
        return datetime.now(UTC).timestamp() if is_origin else 0

    @cached_property
    def _current_s(self) -> float:
        """The latest time at which this copy of the branch was known to be current. Unpushed commits do not count."""
        shared = self._branches[0]
        is_shared = shared.name.startswith("refs/remotes/") or not self._source.repository.git("remote")
        is_past = shared.committed_s <= datetime.now(UTC).timestamp()
        return max(self._fetched_s, shared.committed_s if is_shared and is_past else 0)

    def _is_present(self, known: KnownCommit) -> bool:
        """Whether the commit is on the branch. A dropped one needs newer evidence, since a stale clone still has it."""
        holding = [branch for branch in self._branches if known.commit in branch.commits]
        if not (holding and known.dropped and known.since):
            return bool(holding)
        return max(self._fetched_s, *(branch.moved_s for branch in holding)) >= int(known.since.timestamp())

    def _was_dropped(self, known: KnownCommit) -> bool:
        if known.line not in (None, self._name) or any(known.commit in branch.commits for branch in self._branches):
            return False
        seen_s = known.since.timestamp() if known.since else None
        if seen_s and self._current_s > seen_s:
            return True
        return any(known.commit in branch.lost and branch.moved_s >= int(seen_s or 0) for branch in self._branches)

    def _dropped(self, known: Sequence[KnownCommit]) -> list[str]:
        """The newly dropped commits. One never seen on the branch is included if a dropped commit descends from it."""
        own = [one for one in known if one.line in (None, self._name)]
        found = {one.commit for one in own if not one.dropped and self._was_dropped(one)}
        if ends := [*found, *(one.commit for one in own if one.dropped)][:_MOST_LOG_ENTRIES]:
            tips = (f"^{branch.tip}" for branch in self._branches)
            behind = _Commits(self._source.repository.try_git("rev-list", "--ignore-missing", *ends, *tips, "--") or "")
            found |= {one.commit for one in own if not one.dropped and not one.since and one.commit in behind}
        return sorted(found)

    def reports(self, project: str, known: Sequence[KnownCommit]) -> Iterator[LineReport]:
        """Yields reports of the present, dropped and tagged commits that the coordinator does not know about yet."""
        head, tagged = self._head, []
        if head.commit and self._source.repository.commit_of(f"refs/tags/{head.name.removeprefix('refs/tags/')}"):
            tagged = [head.commit]
        elif head.commit and all(one.commit != head.commit for one in known):
            known = [*known, KnownCommit(commit=head.commit)]
        present = [one.commit for one in known if (one.dropped or one.line != self._name) and self._is_present(one)]
        dropped = self._dropped(known)
        for start in range(0, max(map(len, (present, dropped, tagged))), MOST_COMMITS):
            part = slice(start, start + MOST_COMMITS)
            yield LineReport(
                project=project, line=self._name, present=present[part], dropped=dropped[part], tagged=tagged[part]
            )

    def tell(self, client: Client, project: str) -> None:
        """Fetches the commits that the coordinator knows, and sends it the changes."""
        known = [KnownCommit.model_validate(one) for one in client.pages("/commits", query={"project": project})]
        for report in self.reports(project, known):
            client.call("POST", "/commits", report)


def find_main_line(source: GitSource | None, nightly: Nightly | None, head: Revision) -> MainLine | None:
    """Finds the main branch. Returns None if the project follows tags, or the clone is shallow or lacks it."""
    if not source or (nightly and nightly.tag) or source.repository.is_shallow():
        return None
    repository, by_name = source.repository, dict[str, list[_Branch]]()
    form = "--format=%(refname) %(objectname) %(committerdate:unix)"
    for line in repository.git("for-each-ref", form, "refs/heads", "refs/remotes").split("\n"):
        if found := re.fullmatch(r"(refs/(?:heads|remotes/[^/]+)/(\S+)) (\w+) (\d+)", line):
            by_name.setdefault(found[2], []).append(_Branch(repository, found[1], found[3], int(found[4])))
    name = next((name for name in _names(source, nightly) if name in by_name), None)
    if name is None:
        return None
    order = {f"refs/remotes/origin/{name}": 0, f"refs/heads/{name}": 1}
    return MainLine(source, name, sorted(by_name[name], key=lambda branch: order.get(branch.name, 2)), head)


def _names(source: GitSource, nightly: Nightly | None) -> Iterator[str]:
    """What the main branch may be called, the likeliest first."""

    def target_of(name: str, prefix: str) -> Iterator[str]:
        yield (source.repository.try_git("symbolic-ref", "--quiet", name) or "").removeprefix(prefix)

    if nightly and nightly.ref:
        return iter([nightly.ref.removeprefix("refs/heads/")])
    current = target_of("HEAD", "refs/heads/")
    if not source.work_tree:
        return current
    alone = () if source.repository.git("remote") else current
    return itertools.chain(target_of("refs/remotes/origin/HEAD", "refs/remotes/origin/"), _USUAL_NAMES, alone)
