"""Learns of changes to pull requests, from webhooks and by polling.

An event only marks the pull request for a sync. The sync asks the forge for the current state, so a repeated, late or
out-of-order delivery is harmless.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.forges.interface import BadSignature, Delivery, Rerun
from orchestrator.projects.context import FarmContext, LoadedProject, cause_of, find_project
from orchestrator.store.run_views import NotFound
from orchestrator.store.secret_vault import KeyLost
from orchestrator.store.trigger_tables import PullRequest, RegisteredProject
from orchestrator.triggers.pull_requests.feedback import status_name, with_commit


def _find(session: Session, project: str, number: int) -> PullRequest | None:
    return session.scalar(select(PullRequest).filter_by(project=project, number=number))


def _note_event(session: Session, project: str, number: int, moment: datetime) -> None:
    """Marks a pull request for a sync, creating its row if needed."""
    row = _find(session, project, number) or PullRequest(
        project=project,
        number=number,
    )
    row.look_again(moment)
    session.add(row)


def _note_press(session: Session, project: str, press: Rerun, moment: datetime) -> None:
    if press.name in (None, status_name(project)):
        for row in with_commit(session, project, press.commit):
            if press.id not in (row.presses or {}):
                row.presses = (row.presses or {}) | {press.id: press.model_dump(mode="json")}
                row.look_again(moment)


def receive(farm: FarmContext, names: Iterable[str], headers: Mapping[str, str], body: bytes) -> bool:
    """Handles a delivery to the webhook of the named projects, and returns whether it concerned any of them.

    An unknown project raises BadSignature too, so that strangers cannot learn which projects exist.
    """
    signed: dict[str, Delivery | None] = {}
    for name in names:
        with suppress(NotFound, KeyLost, BadSignature):
            if forge := farm.project(name).forge:
                signed[name] = forge.read_delivery(headers, body)
    if not signed:
        raise BadSignature
    for name, delivery in signed.items():
        if delivery:
            with farm.database.writing() as session:
                if delivery.number:
                    _note_event(session, name, delivery.number, farm.clock.now())
                if delivery.rerun:
                    _note_press(session, name, delivery.rerun, farm.clock.now())
                if delivery.queue_changed:
                    find_project(session, name).queue_hints += 1
            farm.has_news.set()
    return any(signed.values())


class Polling:
    """The activity that polls each project's forge for changed pull requests.

    It runs even when webhooks are set up, because a forge does not repeat a failed delivery.
    """

    def __init__(self, farm: FarmContext) -> None:
        self._farm = farm
        self._polled_at: dict[str, datetime] = {}

    def due(self, session: Session) -> list[str]:
        moment, last = self._farm.clock.now(), self._polled_at
        return [
            name
            for name, settings in session.execute(select(RegisteredProject.name, RegisteredProject.settings))
            if settings["forge"]
            and (name not in last or abs(moment - last[name]).total_seconds() >= settings["poll_s"])
        ]

    def work(self, project: LoadedProject) -> None:
        farm = self._farm
        self._polled_at[project.name] = farm.clock.now()
        with farm.database.reading() as session:
            cursor = find_project(session, project.name).poll_cursor
        try:
            changes, following = project.forge.changes(cursor) if project.forge else ([], cursor)
        except Exception as error:
            farm.note_problem(project.name, "polling", cause_of(error))
            return
        farm.note_problem(project.name, "polling", None)
        if not changes and following == cursor:
            return
        with farm.database.writing() as session:
            find_project(session, project.name).poll_cursor = following
            for change in changes:
                row = _find(session, project.name, change.number)
                if row.seen != change.model_dump(mode="json") if row else change.is_open:
                    _note_event(session, project.name, change.number, farm.clock.now())
