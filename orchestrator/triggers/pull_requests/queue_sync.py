"""Starts the run for each commit in a merge queue.

Such a commit holds its own pull request and those ahead of it, and a queue may merge them all on its verdict alone. So
it is compared with its merge base on the target, in the suites of all of them.

A fork's code never meets a trusted phone, or a suite that was chosen for one of the repository's own branches. The
answer for a queued commit that:

- Matches no rule, or its target has no config: `success`, with no run.
- Has no verdict, holds a fork that has since been pushed to, or its target's config is invalid: `error`. Add
  the pull request to the queue again.
- Leaves the queue: its run cancelled, and `error` if it had no answer yet.
- Holds only forks whose heads are approved: a run on untrusted workers and phones.
- Holds a fork and one of the repository's own branches, or an unapproved fork and any other: `pending`, until those
  ahead of it are merged.
- Holds only an unapproved fork: `pending`, until `/phonerack approve`; queueing it is no approval.
"""

import logging
from functools import cache, cached_property, partial

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from orchestrator.api_models.runs import PULL_REQUEST, Revision
from orchestrator.forges.interface import Forge, MergeGroup, PullRequestInfo
from orchestrator.projects.context import FarmContext, LoadedProject
from orchestrator.projects.repositories import head_and_merge_base
from orchestrator.scheduling.clock import is_due
from orchestrator.scheduling.runs import Origin, Planned
from orchestrator.store.tables import Json
from orchestrator.store.trigger_tables import PullRequest, QueueEntry
from orchestrator.submit.prepare import RunRequest
from orchestrator.submit.revisions import GitSource
from orchestrator.triggers.pull_requests.decisions import (
    NO_CONFIG,
    NO_RULE,
    carry_out,
    finish_sync,
    refusal,
    target_config,
    try_later,
    was_pressed,
)
from orchestrator.triggers.pull_requests.feedback import REQUEUE, Feedback
from orchestrator.triggers.pull_requests.suite_rules import choose_suites
from workers.common.errors import Cancelled, LabError, UsageError

log = logging.getLogger(__name__)


class QueueRuns:
    """The activity that syncs the entries that are due, one at a time within a project."""

    def __init__(self, farm: FarmContext) -> None:
        self._farm = farm

    def due(self, session: Session) -> set[str]:
        marked = session.execute(select(QueueEntry.project, QueueEntry.look_at))
        return {project for project, look_at in marked if look_at and is_due(look_at, self._farm.clock.now())}

    def work(self, project: LoadedProject) -> None:
        with self._farm.database.reading() as session:
            own = select(QueueEntry).filter_by(project=project.name).options(joinedload(QueueEntry.run))
            entries = session.scalars(own.order_by(QueueEntry.id)).all()
        if project.forge:
            sync = _QueueSync(self._farm, project, project.forge, [one.seen or {} for one in entries])
            for entry in entries:
                if entry.look_at and is_due(entry.look_at, self._farm.clock.now()):
                    sync.take(entry)


class _QueueSync:
    """Syncs entries against one view of the queue. They share one fetch, and one call for each pull request."""

    def __init__(self, farm: FarmContext, project: LoadedProject, forge: Forge, seen: list[Json]) -> None:
        self._farm = farm
        self._project = project
        self._forge = forge
        self._groups = {group.head: group for group in map(MergeGroup.model_validate, seen)}
        # By queued commit: the head that its pull request had at the first sync. The branch may outlast a push.
        self._queued_heads = {one["head"]: one["queued_head"] for one in seen if "queued_head" in one}
        self._change = cache(forge.change)

    @cached_property
    def _code(self) -> GitSource:
        return self._project.repositories.fetch()

    def take(self, before: QueueEntry) -> None:
        """Syncs one entry, and schedules a retry if that fails. The entry may leave the queue meanwhile."""
        farm, group, problem = self._farm, self._groups[str(before.commit)], None
        try:
            if group.head not in self._queued_heads:
                self._note_head(before, group)
            try:
                decided = self._decide(group) if self._calls_for_a_decision(before, group) else None
            except UsageError as error:
                decided, problem = refusal(self._project, before, group.head, error)
            with farm.database.writing() as session:
                if not (row := session.get(QueueEntry, before.id)):
                    return
                row.problem = problem
                finish_sync(row, before)
                told = decided and carry_out(session, farm, row, decided)
        except Cancelled:
            raise
        except Exception as error:
            with farm.database.writing() as session:
                if row := session.get(QueueEntry, before.id):
                    try_later(session, farm, row, before, error, group.head)
            return
        if told:
            farm.coordinator.wake(sweep=True)
            about = {"project": row.project, "pull_request": row.number, "commit": group.head, "run": row.run_id}
            log.info("merge queue: %s", told.description, extra=about)

    def _note_head(self, before: QueueEntry, group: MergeGroup) -> None:
        self._queued_heads[group.head] = head = self._change(group.number).head
        with self._farm.database.writing() as session:
            if row := session.get(QueueEntry, before.id):
                row.seen = group.model_dump() | {"queued_head": head}

    def _calls_for_a_decision(self, before: QueueEntry, group: MergeGroup) -> bool:
        if before.run:
            return before.run.status != "running" and was_pressed(self._forge, before, group.head)
        is_open = before.state in (None, "pending") or before.failing_since
        return bool(is_open) or was_pressed(self._forge, before, group.head)

    def _decide(self, group: MergeGroup) -> Planned | Feedback | None:
        """Returns a run to start, feedback on why none starts, or None if the queue only left its branch behind."""
        if not self._change(group.number).is_open:
            return None
        head, base = head_and_merge_base(self._code, group.head, group.target)
        if head.commit == base.commit:
            return None
        if not (config := target_config(self._project, self._code, group.target)):
            return Feedback.plain(group.head, "success", "Not tested", NO_CONFIG)
        held, suites = self._held_by(group, str(base.commit)), set[str]()
        for one in held:
            change = self._change(one.number).model_copy(update={"target": group.target, "is_draft": False})
            sides = (Revision(name=commit, commit=commit) for commit in (one.base, one.head))
            suites |= choose_suites(config.project.config, change, cache(partial(self._code.changed_files, *sides)))
        if not suites:
            return Feedback.plain(group.head, "success", "Not tested", NO_RULE)
        changes = [self._change(one.number) for one in held]
        has_a_fork = any(change.from_fork for change in changes)
        for one, change in zip(held, changes, strict=True):
            if change.from_fork and self._queued_heads.get(one.head, change.head) != change.head:
                # An approval of its new head says nothing of the code in this commit.
                why_not = f"pull request {one.number} has changed since it was queued"
                return Feedback.unable(group.head, why_not, REQUEUE)
        if has_a_fork and (why := self._why_it_must_wait(changes)):
            return Feedback.plain(group.head, "pending", "Not tested yet", why)
        origin = Origin(PULL_REQUEST, f"pull request {group.number}, in the merge queue", trusted=not has_a_fork)
        request = RunRequest(head, base, sorted(suites), baseline=False, priority="high")
        return self._farm.plan(self._project, self._code, config, request, origin)

    def _held_by(self, group: MergeGroup, merge_base: str) -> list[MergeGroup]:
        """Returns the group, and those ahead of it that are not merged. Together they are all that it adds."""
        held = [group]
        while held[-1].base != merge_base:
            if not (ahead := self._groups.get(held[-1].base)) or ahead in held:
                # Its code may be a fork's. The queue will replace this commit, or else our view of it was not whole.
                raise LabError(f"it follows commit {held[-1].base[:7]}, which is neither merged nor in the queue")
            held.append(ahead)
        return held

    def _why_it_must_wait(self, changes: list[PullRequestInfo]) -> str | None:
        """For a commit with a fork's code: why it cannot run yet. It can if all its pull requests are approved forks.

        The repository's own pull requests may choose suites with private files, which a fork's code must not meet.
        """
        with self._farm.database.reading() as session:
            known = select(PullRequest.number, PullRequest.approvals).filter_by(project=self._project.name)
            rows = session.execute(known.where(PullRequest.number.in_(change.number for change in changes)))
            approved = {(number, commit) for number, approvals in rows for commit in approvals}
        if all(change.from_fork and (change.number, change.head) in approved for change in changes):
            return None
        if len(changes) > 1:
            return "it holds a fork's code, so it waits until the pull requests ahead of it are merged"
        return f"pull request {changes[0].number} is from a fork, and needs /phonerack approve {changes[0].head}"
