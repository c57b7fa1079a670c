"""The steps that the sync of a pull request shares with the sync of a merge queue's entry."""

import logging
from datetime import timedelta

from sqlalchemy.orm import Session

from orchestrator.forges.http import Postponed
from orchestrator.forges.interface import Forge, Rerun
from orchestrator.projects.context import FarmContext, LoadedProject, cause_of
from orchestrator.projects.repositories import EffectiveConfig, NoConfig
from orchestrator.scheduling.clock import next_try
from orchestrator.scheduling.runs import Planned, create_run
from orchestrator.store.trigger_tables import Answered
from orchestrator.submit.revisions import GitSource
from orchestrator.triggers.pull_requests.feedback import Feedback, drop_run, how_to_retry, tell
from workers.common.errors import UsageError

NO_CONFIG, NO_RULE = "its target has no config", "no rule chooses a suite for this change"
TELL_AFTER, _KEEP_TRYING = timedelta(minutes=10), timedelta(days=7)
_PRIVATE_CAUSE = "the project's config must be fixed; `phonerack project list` on the farm says why"

log = logging.getLogger(__name__)


def target_config(project: LoadedProject, code: GitSource, target: str) -> EffectiveConfig | None:
    """Returns the target branch's config, so that a change cannot loosen its own checks, or None if it has none."""
    try:
        return project.repositories.config(code, target)
    except NoConfig:
        if project.settings.config_repo or project.settings.config_branch:
            raise  # the one config of all branches is missing, which must not let changes through
        return None


def was_pressed(forge: Forge, before: Answered, head: str) -> bool:
    """Whether a maintainer has pressed a re-run button of `head` since the last sync."""
    presses = map(Rerun.model_validate, filter(None, (before.presses or {}).values()))
    return any(press.commit == head and forge.is_maintainer(press.user) for press in presses)


def refusal(project: LoadedProject, row: Answered, head: str, error: UsageError) -> tuple[Feedback, str | None]:
    """Turns a usage error into feedback. If the config lives outside the repository, the cause is returned apart."""
    is_private = project.settings.config_repo or project.settings.config.startswith("/")
    feedback = Feedback.unable(head, _PRIVATE_CAUSE if is_private else str(error), how_to_retry(row))
    return feedback, cause_of(error) if is_private else None


def finish_sync(row: Answered, before: Answered) -> None:
    """Marks as handled the events that had arrived when the sync began."""
    if before.presses:
        row.presses = (row.presses or {}) | dict.fromkeys(before.presses)
    if row.hints == before.hints:
        row.look_at = row.failing_since = None


def carry_out(session: Session, farm: FarmContext, row: Answered, decided: Planned | Feedback) -> Feedback:
    """Replaces the row's run with the planned one, or with none, and queues the feedback that it returns."""
    drop_run(session, farm, row, "what is to be tested has changed")
    if isinstance(decided, Planned):
        row.run, row.unanswered = (run := create_run(session, decided)), True
        decided = Feedback.running(run.head["commit"], run.id, farm.link_to(run.id))
    tell(session, farm, row, decided)
    return decided


def try_later(
    session: Session, farm: FarmContext, row: Answered, before: Answered, error: Exception, head: str | None
) -> None:
    """Schedules a retry of a sync that failed. After a while, `head` is told that it has no verdict."""
    moment = farm.clock.now()
    row.problem, row.failing_since = cause_of(error), row.failing_since or moment
    trying = moment - row.failing_since < _KEEP_TRYING
    again = error.until if isinstance(error, Postponed) else next_try(row.failing_since, moment)
    if row.hints == before.hints:
        row.look_at = again if trying else None
    if head and not row.run and moment - row.failing_since >= TELL_AFTER:
        # Keep the cause private: it can name the farm's hosts and folders.
        advice = "The farm keeps trying." if trying else how_to_retry(row)
        tell(session, farm, row, Feedback.unable(head, "the farm has a fault", advice))
    if row.problem != before.problem:
        about = {"project": row.project, "pull_request": row.number}
        log.warning("a pull request waits: %s", row.problem, extra=about)
