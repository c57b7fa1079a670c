"""Keeps a row for each commit in a project's merge queues, and cancels the run of one that has left.

A webhook's event only makes the next poll come at once, so a lost or repeated one is harmless.
"""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.projects.context import FarmContext, LoadedProject, cause_of, find_project
from orchestrator.store.trigger_tables import QueueEntry, RegisteredProject
from orchestrator.triggers.pull_requests.feedback import forget

_ACTIVITY = "reading the merge queue"


def entries_of(session: Session, project: str) -> list[QueueEntry]:
    return list(session.scalars(select(QueueEntry).filter_by(project=project).order_by(QueueEntry.id)))


def wake_waiting_entries(session: Session, project: str, moment: datetime) -> None:
    """Marks for a sync the entries that have neither a run nor an answer."""
    for entry in entries_of(session, project):
        if not entry.run_id and entry.state in (None, "pending"):
            entry.look_again(moment)


class WatchQueue:
    """The activity that polls each project's merge queues."""

    def __init__(self, farm: FarmContext) -> None:
        self._farm = farm
        self._polled: dict[str, tuple[datetime, int]] = {}  # by project: when, and its `queue_hints` then

    def due(self, session: Session) -> list[str]:
        def is_stale(name: str, poll_s: float, hints: int) -> bool:
            last = self._polled.get(name)
            return not last or last[1] != hints or abs(self._farm.clock.now() - last[0]).total_seconds() >= poll_s

        rows = session.execute(
            select(RegisteredProject.name, RegisteredProject.settings, RegisteredProject.queue_hints)
        )
        return [
            name for name, settings, hints in rows if settings["forge"] and is_stale(name, settings["poll_s"], hints)
        ]

    def work(self, project: LoadedProject) -> None:
        farm = self._farm
        with farm.database.reading() as session:
            self._polled[project.name] = farm.clock.now(), find_project(session, project.name).queue_hints
            known = {entry.commit for entry in entries_of(session, project.name)}
        try:
            groups = {group.head: group for group in (project.forge.merge_groups() if project.forge else ())}
        except Exception as error:
            farm.note_problem(project.name, _ACTIVITY, cause_of(error))
            return
        farm.note_problem(project.name, _ACTIVITY, None)
        if groups.keys() == known:
            return
        with farm.coordinator.changing() as session:
            for entry in entries_of(session, find_project(session, project.name).name):
                if not groups.pop(str(entry.commit), None):
                    forget(session, farm, entry, "it left the merge queue")
            for commit, group in groups.items():
                session.add(
                    QueueEntry(project=project.name, number=group.number, commit=commit, seen=group.model_dump())
                )
            wake_waiting_entries(session, project.name, farm.clock.now())
