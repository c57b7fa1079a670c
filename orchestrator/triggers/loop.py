"""The background loop that runs each project's activities when they are due.

Each activity of each project gets its own thread, so that a slow one does not delay the others.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from sqlalchemy import select
from sqlalchemy.exc import NoResultFound, OperationalError
from sqlalchemy.orm import Session

from orchestrator.bisection.automatic import AutoBisect
from orchestrator.notify.outbox import CHAT, COMMENT, MAIL, STATUS, PostOutbox
from orchestrator.projects.context import FarmContext, LoadedProject
from orchestrator.store.run_views import NotFound
from orchestrator.store.trigger_tables import ANSWERED, RegisteredProject
from orchestrator.triggers.nightly import NightlyRuns
from orchestrator.triggers.pull_requests.events import Polling
from orchestrator.triggers.pull_requests.feedback import PostVerdicts
from orchestrator.triggers.pull_requests.merge_queue import WatchQueue
from orchestrator.triggers.pull_requests.queue_sync import QueueRuns
from orchestrator.triggers.pull_requests.schedule import CancelOutdated, PullRequests
from workers.common.errors import Cancelled
from workers.common.periodic import Periodic, log_failure

_LOOK_S, _AFTER_FAILURE_S, _STOP_S = 1.0, 10, 5


class Activity(Protocol):
    """One kind of background work that is done per project, such as polling or nightly runs."""

    def due(self, session: Session) -> Iterable[str]:
        """Returns the names of the projects that have work waiting."""

    def work(self, project: LoadedProject) -> None: ...


class Triggers:
    """Owns the activities, and starts a thread for each one that is due."""

    def __init__(self, farm: FarmContext) -> None:
        self._farm = farm
        pulls = PullRequests(farm)
        outboxes = (PostOutbox(farm, STATUS, COMMENT), PostOutbox(farm, MAIL), PostOutbox(farm, CHAT))
        self._activities: list[Activity] = [
            NightlyRuns(farm),
            AutoBisect(farm),
            Polling(farm),
            pulls,
            CancelOutdated(farm, pulls),
            WatchQueue(farm),
            QueueRuns(farm),
            *(PostVerdicts(farm, table) for table in ANSWERED),
            *outboxes,
        ]
        self._threads: dict[tuple[Activity, str], threading.Thread] = {}

    def due(self) -> list[tuple[Activity, str]]:
        with self._farm.database.reading() as session:
            if not session.scalar(select(RegisteredProject.name).limit(1)):
                return []
            return [(activity, name) for activity in self._activities for name in activity.due(session)]

    def _work(self, activity: Activity, name: str) -> None:
        try:
            with suppress(NotFound, NoResultFound, Cancelled):  # project removed, or shutting down
                activity.work(self._farm.project(name))
        except Exception as error:  # the database may come back
            log_failure("a trigger", error, (OperationalError,))
            self._farm.stopping.wait(_AFTER_FAILURE_S)
        del self._threads[activity, name]
        self._farm.has_news.set()

    def _start_due(self) -> None:
        busy = set(self._threads)  # read first, so that work which ends during `due` is not started again
        for task in set(self.due()) - busy:
            self._threads[task] = thread = threading.Thread(target=self._work, args=task, daemon=True)
            thread.start()

    @contextmanager
    def running(self) -> Iterator[None]:
        farm = self._farm
        loop = Periodic(
            "triggers", self._start_due, _LOOK_S, farm.has_news, _LOOK_S / 20, _AFTER_FAILURE_S, (OperationalError,)
        )
        loop.stopping, loop.stop_s = farm.stopping, _STOP_S
        try:
            with loop:
                yield
        finally:
            for thread in list(self._threads.values()):
                thread.join(_STOP_S / max(1, len(self._threads)))
