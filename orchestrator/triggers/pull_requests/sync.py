"""Syncs a pull request's run with the pull request's current state on the forge."""

import logging
from dataclasses import dataclass
from functools import cache

from orchestrator.api_models.runs import PULL_REQUEST
from orchestrator.forges.interface import Forge, ForgeNotFound, PullRequestInfo
from orchestrator.projects.context import FarmContext, LoadedProject
from orchestrator.projects.repositories import head_and_merge_base
from orchestrator.scheduling.runs import Origin, Planned
from orchestrator.store.former_names import former_suites
from orchestrator.store.trigger_tables import PullRequest
from orchestrator.submit.prepare import RunRequest
from orchestrator.triggers.pull_requests.comment_commands import CommentCommands, read_commands
from orchestrator.triggers.pull_requests.decisions import (
    NO_CONFIG,
    NO_RULE,
    TELL_AFTER,
    carry_out,
    finish_sync,
    refusal,
    target_config,
    try_later,
    was_pressed,
)
from orchestrator.triggers.pull_requests.feedback import Feedback, drop_run, update_status
from orchestrator.triggers.pull_requests.merge_queue import wake_waiting_entries
from orchestrator.triggers.pull_requests.suite_rules import choose_suites
from workers.common.errors import Cancelled, LabError, UsageError

# The fields of a pull request that have no effect on its run.
_IDLE = {"updated_at", "pipeline", "comments"}

log = logging.getLogger(__name__)


@dataclass
class PullRequestSync:
    """Fetches one pull request, and starts or cancels its run.

    Its new state is saved in the same transaction as the run, so a failed sync is safe to retry. `before` is its row as
    it was when the sync began.
    """

    farm: FarmContext
    project: LoadedProject
    forge: Forge
    before: PullRequest
    change: PullRequestInfo | None = None
    problem: str | None = None

    def take(self) -> None:
        """Performs the sync, and schedules a retry if it fails."""
        try:
            change = self.stop_what_is_outdated()
            commands = CommentCommands(self.before.last_comment)
            if change.is_open:
                commands = read_commands(self.forge, change.number, self.before.last_comment)
                commands.rerun |= was_pressed(self.forge, self.before, change.head)
            self.change, self.problem = change, commands.problem
            try:
                decided = self._decide(change, commands) if self._calls_for_a_decision(change, commands) else None
            except UsageError as error:
                decided, private = refusal(self.project, self.before, change.head, error)
                self.problem = private or self.problem
            self._store(change, commands, decided)
        except Cancelled:
            raise
        except Exception as error:
            self._try_later(error)

    def stop_what_is_outdated(self) -> PullRequestInfo:
        """Fetches the pull request, and cancels its run if the head has moved or the pull request was closed.

        A sync does this first, because its other steps can take minutes or fail.
        """
        change, seen, run = self.forge.change(self.before.number), self._seen, self.before.run
        if seen and change.updated_at < seen.updated_at:
            raise LabError("the forge's answer is older than an earlier one")
        if run and (run.head["commit"] != change.head or (not change.is_open and run.status == "running")):
            why = f"{change.head[:7]} was pushed" if change.is_open else "the pull request was closed"
            with self.farm.coordinator.changing() as session:
                row = session.get_one(PullRequest, self.before.id)
                if row.run_id == run.id:
                    # Force a new decision, even if the pull request is restored before the next sync.
                    row.failing_since = row.failing_since or self.farm.clock.now()
                    row.look_again(self.farm.clock.now())
                    drop_run(session, self.farm, row, why)
                    self.before.hints += 1
            self.before.run = None
        return change

    @property
    def _seen(self) -> PullRequestInfo | None:
        return PullRequestInfo.model_validate(self.before.seen) if self.before.seen else None

    def _calls_for_a_decision(self, change: PullRequestInfo, commands: CommentCommands) -> bool:
        """Whether anything changed that could affect the run. Most events are comments, which need no git work."""
        is_as_before = (seen := self._seen) and seen.model_dump(exclude=_IDLE) == change.model_dump(exclude=_IDLE)
        is_asked_for = commands.rerun or change.head in commands.approvals
        return change.is_open and bool(not is_as_before or is_asked_for or self.before.failing_since)

    def _decide(self, change: PullRequestInfo, commands: CommentCommands) -> Planned | Feedback | None:
        """Returns a run to start, feedback on why none starts, or None if nothing has to change."""
        repositories, run = self.project.repositories, self.before.run
        code = repositories.fetch(change.ref)
        has_same_target = (seen := self._seen) and seen.target == change.target
        if not (config := target_config(self.project, code, change.target)):
            if not self.before.status or (run and has_same_target):
                return None
            return self._not_tested(change, NO_CONFIG)
        head, base = head_and_merge_base(code, change.head, change.target)
        files = cache(lambda: code.changed_files(base, head))
        suites = choose_suites(config.project.config, change, files)
        has_same_rules = has_same_target or (run and run.submission.config == config.project.document.text)
        if run and run.base and run.base["commit"] == base.commit and has_same_rules:
            # Removing a label must not remove a verdict.
            with self.farm.database.reading() as session:
                former = former_suites(session, self.project.name)
            had = {
                name for name in config.project.config.suites if run.submission.suites.keys() & {name, former.get(name)}
            }
            if suites <= had and not (commands.rerun and run.status != "running"):
                return None
            suites |= had
        if not suites:
            if choose_suites(config.project.config, change.model_copy(update={"is_draft": False}), files):
                return Feedback.plain(change.head, "pending", "Not tested yet", "this is a draft")
            return self._not_tested(change, NO_RULE)
        if change.from_fork and change.head not in self.before.approvals | commands.approvals:
            return Feedback.unapproved(change.head)
        origin = Origin(PULL_REQUEST, f"pull request {change.number}", trusted=not change.from_fork)
        request = RunRequest(head, base, sorted(suites), baseline=False, priority="high")
        return self.farm.plan(self.project, code, config, request, origin)

    def _not_tested(self, change: PullRequestInfo, why: str) -> Feedback | None:
        # Anyone can open a pull request whose head is in a merge queue, before we have polled that.
        if any(group.head == change.head for group in self.forge.merge_groups()):
            return None
        return Feedback.plain(change.head, "success", "Not tested", why)

    def _store(self, change: PullRequestInfo, commands: CommentCommands, decided: Planned | Feedback | None) -> None:
        with self.farm.database.writing() as session:
            row = session.get_one(PullRequest, self.before.id)
            row.seen = change.model_dump(mode="json")
            # Keep the cause of a refusal until new feedback replaces it.
            is_refused = change.is_open and not decided and row.state == "error"
            row.problem = self.problem or (row.problem if is_refused and not self.before.failing_since else None)
            row.last_comment, row.approvals = commands.last_comment, row.approvals | commands.approvals
            finish_sync(row, self.before)
            if commands.approvals or not change.is_open:  # a queue may leave a merged entry's branch behind
                wake_waiting_entries(session, row.project, self.farm.clock.now())
            if not (told := decided and carry_out(session, self.farm, row, decided)):
                # The pull request may have been closed or reopened.
                update_status(session, self.farm, row.project, row.commit)
        if told:
            self.farm.coordinator.wake(sweep=True)
            about = {"project": self.project.name, "pull_request": change.number, "commit": change.head}
            approver = row.approvals.get(change.head)
            log.info("%s", told.description, extra=about | {"run": row.run_id, "approved_by": approver})

    def _try_later(self, error: Exception) -> None:
        with self.farm.database.writing() as session:
            row = session.get_one(PullRequest, self.before.id)
            # A new pull request can be missing briefly. If it stays missing, the webhook was for another repository.
            is_long = row.failing_since and self.farm.clock.now() - row.failing_since >= TELL_AFTER
            if isinstance(error, ForgeNotFound) and not row.seen and is_long:
                session.delete(row)
            else:
                head = self.change.head if self.change and self.change.is_open else None
                try_later(session, self.farm, row, self.before, error, head)
