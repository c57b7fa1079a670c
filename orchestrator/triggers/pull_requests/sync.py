"""Syncs a pull request's run with the pull request's current state on the forge."""

import logging
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from orchestrator.api_models.runs import PULL_REQUEST
from orchestrator.forges.http import Postponed
from orchestrator.forges.interface import Forge, ForgeNotFound, PullRequestInfo
from orchestrator.projects.context import FarmContext, LoadedProject, cause_of
from orchestrator.projects.repositories import NoConfig, head_and_merge_base
from orchestrator.scheduling.clock import next_try
from orchestrator.scheduling.runs import Origin, Planned, create_run
from orchestrator.store.trigger_tables import PullRequest
from orchestrator.submit.prepare import RunRequest
from orchestrator.triggers.pull_requests.comment_commands import CommentCommands, read_commands
from orchestrator.triggers.pull_requests.feedback import Feedback, drop_run, tell, update_status
from orchestrator.triggers.pull_requests.suite_rules import choose_suites
from workers.common.errors import Cancelled, LabError, UsageError

_PRIVATE_CAUSE = "the project's config must be fixed; `phonerack project list` on the farm says why"
_TELL_AFTER, _KEEP_TRYING = timedelta(minutes=10), timedelta(days=7)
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
            self.change, self.problem = change, commands.problem
            try:
                decided = self._decide(change, commands) if self._calls_for_a_decision(change, commands) else None
            except UsageError as error:
                decided = self._refusal(change, error)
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
                    row.hints, row.look_at = row.hints + 1, self.farm.clock.now()
                    drop_run(session, self.farm, row, why)
                    self.before.hints += 1
            self.before.run = None
        return change

    @property
    def _seen(self) -> PullRequestInfo | None:
        return PullRequestInfo.model_validate(self.before.seen) if self.before.seen else None

    def _refusal(self, change: PullRequestInfo, error: UsageError) -> Feedback:
        """Turns a usage error into feedback. If the config lives outside the repository, the cause stays private."""
        settings = self.project.settings
        if settings.config_repo or settings.config.startswith("/"):
            self.problem = cause_of(error)
            return Feedback.unable(change.head, _PRIVATE_CAUSE, trying=False)
        return Feedback.unable(change.head, str(error), trying=False)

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
        try:
            # Use the target branch's config, so that a pull request cannot loosen its own checks.
            config = repositories.config(code, change.target)
        except NoConfig:
            if not self.before.status or (run and has_same_target):
                return None
            return Feedback.plain(change.head, "success", "Not tested", "its target has no config")
        head, base = head_and_merge_base(code, change.head, change.target)
        files = cache(lambda: code.changed_files(base, head))
        suites = choose_suites(config.project.config, change, files)
        has_same_rules = has_same_target or (run and run.submission.config == config.project.document.text)
        if run and run.base and run.base["commit"] == base.commit and has_same_rules:
            # Removing a label must not remove a verdict.
            had = run.submission.suites.keys() & config.project.config.suites.keys()
            if suites <= had and not (commands.rerun and run.status != "running"):
                return None
            suites |= had
        if not suites:
            if choose_suites(config.project.config, change.model_copy(update={"is_draft": False}), files):
                return Feedback.plain(change.head, "pending", "Not tested yet", "this is a draft")
            return Feedback.plain(change.head, "success", "Not tested", "no rule chooses a suite for this change")
        if change.from_fork and change.head not in self.before.approvals | commands.approvals:
            return Feedback.unapproved(change.head)
        origin = Origin(PULL_REQUEST, f"pull request {change.number}", trusted=not change.from_fork)
        request = RunRequest(head, base, sorted(suites), baseline=False, priority="high")
        return self.farm.plan(self.project, code, config, request, origin)

    def _store(self, change: PullRequestInfo, commands: CommentCommands, decided: Planned | Feedback | None) -> None:
        with self.farm.database.writing() as session:
            row = session.get_one(PullRequest, self.before.id)
            row.seen = change.model_dump(mode="json")
            # Keep the cause of a refusal until new feedback replaces it.
            is_refused = change.is_open and not decided and (row.status or {}).get("state") == "error"
            row.problem = self.problem or (row.problem if is_refused and not self.before.failing_since else None)
            row.last_comment, row.approvals = commands.last_comment, row.approvals | commands.approvals
            if row.hints == self.before.hints:
                row.look_at = row.failing_since = None
            if decided:
                drop_run(session, self.farm, row, "what is to be tested has changed")
            if isinstance(decided, Planned):
                row.run, row.unanswered = (run := create_run(session, decided)), True
                decided = Feedback.running(change.head, run.id, self.farm.link_to(run.id))
            if decided:
                tell(session, self.farm, row, decided)
            else:  # the pull request may have been closed or reopened
                update_status(session, self.farm, row.project, row.commit)
        if decided:
            self.farm.coordinator.wake(sweep=True)
            about = {"project": self.project.name, "pull_request": change.number, "commit": change.head}
            approver = row.approvals.get(change.head)
            log.info("%s", decided.description, extra=about | {"run": row.run_id, "approved_by": approver})

    def _try_later(self, error: Exception) -> None:
        moment, cause = self.farm.clock.now(), cause_of(error)
        with self.farm.database.writing() as session:
            row = session.get_one(PullRequest, self.before.id)
            row.problem, row.failing_since = cause, row.failing_since or moment
            # A new pull request can be missing briefly. If it stays missing, the webhook was for another repository.
            if isinstance(error, ForgeNotFound) and not row.seen and moment - row.failing_since >= _TELL_AFTER:
                session.delete(row)
                return
            trying = moment - row.failing_since < _KEEP_TRYING
            again = error.until if isinstance(error, Postponed) else next_try(row.failing_since, moment)
            if row.hints == self.before.hints:
                row.look_at = again if trying else None
            if self.change and self.change.is_open and not row.run and moment - row.failing_since >= _TELL_AFTER:
                # Keep the cause private: it can name the farm's hosts and folders.
                tell(session, self.farm, row, Feedback.unable(self.change.head, "the farm has a fault", trying=trying))
        if cause != self.before.problem:
            log.warning("a pull request waits: %s", cause, extra={"project": row.project, "pull_request": row.number})
