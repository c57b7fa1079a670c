"""The loop that moves runs forward and tells workers, through Celery, where to look."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from celery import Celery
from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.scheduling import leases
from orchestrator.scheduling.matching import match
from orchestrator.scheduling.runs import advance_runs, cancel_run
from orchestrator.scheduling.timing import Timing
from orchestrator.store.database import Database
from orchestrator.store.phones import record_sightings
from orchestrator.store.tables import Run, Worker, now
from workers.blobs import BlobStore
from workers.protocol import TASK, queue_of

_IDLE_TICK_S = 0.5

log = logging.getLogger(__name__)


class Coordinator:
    def __init__(self, database: Database, blobs: BlobStore, celery: Celery, timing: Timing) -> None:
        self.database = database
        self.blobs = blobs
        self.timing = timing
        self._celery = celery
        self.started_at = now()
        self._wake = threading.Event()
        self.trouble: Exception | None = None  # why the last tick failed, if it did

    @contextmanager
    def changing(self) -> Iterator[Session]:
        """A transaction after which there may be work to hand out."""
        with self.database.writing() as session:
            yield session
        self._wake.set()

    def tick(self) -> None:
        timing = self.timing
        with self.database.writing() as session:
            # Workers could not renew while we were down, so they get one lease period to do it.
            leases.expire(session, timing, overdue=now() - self.started_at > timing.lease)
            advance_runs(session)
            match(session, timing)
            session.flush()
            hints = [
                attempt
                for attempt in leases.live_attempts(session)
                if attempt.owner is None and (not attempt.hinted_at or now() - attempt.hinted_at > timing.resend)
            ]
            for attempt in hints:
                attempt.hinted_at = now()
        # After the commit, or a quick worker would find nothing to claim. A hint that is lost is sent again.
        for attempt in hints:
            self._celery.send_task(TASK, args=[attempt.id], queue=queue_of(attempt.worker))

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()

        def loop() -> None:
            while not stop.is_set():
                self._wake.clear()
                try:
                    self.tick()
                    self.trouble = None
                except Exception as error:  # the database or the broker may come back
                    log.exception("scheduling failed")
                    self.trouble = error
                self._wake.wait(_IDLE_TICK_S)

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            self._wake.set()
            thread.join(30)

    def forget_local_worker(self, name: str) -> None:
        """Once a local worker is known to be gone: cancel its owner's runs, and free its leases and phones."""
        with self.database.writing() as session:
            for run in session.scalars(select(Run).filter_by(owner=name, status="running")).all():
                cancel_run(run, "the command that started it ended")
            for attempt in leases.live_attempts(session, name):
                leases.release(attempt, self.timing)
            if worker := session.get(Worker, name):
                record_sightings(session, worker, [])
