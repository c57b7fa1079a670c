"""Runs each activity of each project when it is due, on a thread of its own, so that a slow one holds up no other."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from sqlalchemy import select
from sqlalchemy.exc import NoResultFound, OperationalError
from sqlalchemy.orm import Session

from orchestrator.store.trigger_tables import Watched
from orchestrator.store.views import NotFound
from orchestrator.triggers.answers import Verdicts
from orchestrator.triggers.inquiries import Inquiries
from orchestrator.triggers.lab import Lab, Registered
from orchestrator.triggers.nights import Nights
from orchestrator.triggers.notices import Polling
from orchestrator.triggers.outbox import CHAT, COMMENT, MAIL, STATUS, Outbox
from orchestrator.triggers.pulls import PullRequests, Stops
from workers.errors import Cancelled
from workers.periodic import Periodic, log_failure

_LOOK_S, _AFTER_FAILURE_S, _STOP_S = 1.0, 10, 5


class Activity(Protocol):
    def due(self, session: Session) -> Iterable[str]:
        """The projects that it has work for."""

    def work(self, project: Registered) -> None: ...


class Triggers:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        pulls = PullRequests(lab)
        outboxes = (Outbox(lab, STATUS, COMMENT), Outbox(lab, MAIL), Outbox(lab, CHAT))
        self._activities: list[Activity] = [
            Nights(lab),
            Inquiries(lab),
            Polling(lab),
            pulls,
            Stops(lab, pulls),
            Verdicts(lab),
            *outboxes,
        ]
        self._threads: dict[tuple[Activity, str], threading.Thread] = {}

    def due(self) -> list[tuple[Activity, str]]:
        with self._lab.database.reading() as session:
            if not session.scalar(select(Watched.name).limit(1)):
                return []
            return [(activity, name) for activity in self._activities for name in activity.due(session)]

    def _work(self, activity: Activity, name: str) -> None:
        try:
            with suppress(NotFound, NoResultFound, Cancelled):  # it was removed, or we are stopping
                activity.work(self._lab.project(name))
        except Exception as error:  # the database may come back
            log_failure("a trigger", error, (OperationalError,))
            self._lab.stopping.wait(_AFTER_FAILURE_S)
        del self._threads[activity, name]
        self._lab.has_news.set()

    def _start_due(self) -> None:
        busy = set(self._threads)  # first, so that work which ends meanwhile is not taken for still due
        for task in set(self.due()) - busy:
            self._threads[task] = thread = threading.Thread(target=self._work, args=task, daemon=True)
            thread.start()

    @contextmanager
    def running(self) -> Iterator[None]:
        lab = self._lab
        loop = Periodic(
            "triggers", self._start_due, _LOOK_S, lab.has_news, _LOOK_S / 20, _AFTER_FAILURE_S, (OperationalError,)
        )
        loop.stopping, loop.stop_s = lab.stopping, _STOP_S
        try:
            with loop:
                yield
        finally:
            for thread in list(self._threads.values()):
                thread.join(_STOP_S / max(1, len(self._threads)))
