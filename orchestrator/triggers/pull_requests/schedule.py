"""Schedules a sync of each pull request that may have changed."""

from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from orchestrator.projects.context import FarmContext, LoadedProject
from orchestrator.scheduling.clock import is_due
from orchestrator.store.tables import Run
from orchestrator.store.trigger_tables import PullRequest
from orchestrator.triggers.pull_requests.sync import PullRequestSync
from workers.common.errors import LabError


class PullRequests:
    """The activity that syncs the pull requests that are due, one at a time within a project."""

    def __init__(self, farm: FarmContext) -> None:
        self._farm = farm
        # For each project being synced: the pull requests fetched so far, as (id, event count at that time).
        self.asked: dict[str, set[tuple[int, int]]] = {}

    def waiting(self, session: Session) -> list[PullRequest]:
        changed = select(PullRequest).where(PullRequest.look_at.is_not(None)).options(joinedload(PullRequest.run))
        moment, rows = self._farm.clock.now(), session.scalars(changed.order_by(PullRequest.look_at, PullRequest.id))
        return [pull for pull in rows if pull.look_at and is_due(pull.look_at, moment)]

    def due(self, session: Session) -> set[str]:
        return {pull.project for pull in self.waiting(session)}

    def work(self, project: LoadedProject) -> None:
        with self._farm.database.reading() as session:
            waiting = [pull.id for pull in self.waiting(session) if pull.project == project.name]
        try:
            for pull in waiting:
                with self._farm.database.reading() as session:
                    whole = joinedload(PullRequest.run).undefer(Run.submission_json)
                    before = session.get_one(PullRequest, pull, options=[whole])
                self.asked.setdefault(project.name, set()).add((pull, before.hints))
                if project.forge:
                    PullRequestSync(self._farm, project, project.forge, before).take()
        finally:
            self.asked.pop(project.name, None)


class CancelOutdated:
    """The activity that cancels outdated runs while the project's sync is busy with another pull request.

    Fetching that one's files can take minutes, and an outdated run would hold its phones meanwhile.
    """

    def __init__(self, farm: FarmContext, pulls: PullRequests) -> None:
        self._farm = farm
        self._pulls = pulls

    def _held_up(self, session: Session) -> list[PullRequest]:
        if not (asked := self._pulls.asked.copy()):
            return []
        running = [pull for pull in self._pulls.waiting(session) if pull.run and pull.run.status == "running"]
        return [pull for pull in running if pull.project in asked and (pull.id, pull.hints) not in asked[pull.project]]

    def due(self, session: Session) -> set[str]:
        return {pull.project for pull in self._held_up(session)}

    def work(self, project: LoadedProject) -> None:
        with self._farm.database.reading() as session:
            held_up = [pull for pull in self._held_up(session) if pull.project == project.name]
        for pull in held_up:
            self._pulls.asked.get(project.name, set()).add((pull.id, pull.hints))
            with suppress(LabError):  # this pull request's own sync follows, and will report the error
                if project.forge:
                    PullRequestSync(self._farm, project, project.forge, pull).stop_what_is_outdated()
