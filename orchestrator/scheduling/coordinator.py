"""The loops that move runs forward."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from orchestrator.scheduling import attempts, phone_health, workers
from orchestrator.scheduling.assign_builds import match_builds
from orchestrator.scheduling.assign_jobs import expire_jobs, match_jobs
from orchestrator.scheduling.internal_errors import RunFault, abandon
from orchestrator.scheduling.runs import cancel_run
from orchestrator.scheduling.timing import Timing
from orchestrator.scheduling.verdicts import judge_ended_runs
from orchestrator.store.database import Database
from orchestrator.store.tables import Attempt, Phone, Run, Worker, now
from workers.common.blobs import BlobStore
from workers.common.periodic import Periodic

_SWEEP_S = 1.0
# The least time between two turns of a loop, so that under load each turn does much.
_PAUSE_S = 0.1


class Coordinator:
    """Moves runs forward: starts their builds and jobs, and judges them. `dispatch` sends an attempt to a worker."""

    def __init__(
        self,
        database: Database,
        blobs: BlobStore,
        timing: Timing,
        dispatch: Callable[[str, int], None] = lambda *_: None,
    ) -> None:
        self.database = database
        self.blobs = blobs
        self.timing = timing
        self._dispatch = dispatch
        self.in_touch_since = self.swept_at = now()
        self.trouble: Exception | None = None  # why the last turn failed, if it did
        self.without_broker: set[str] = set()  # untrusted workers, whose tasks would only pile up
        self.broker_works: Callable[[], bool] = lambda: True
        self.home_marker: str | None = None  # a farm's; see `Renewal`
        self._to_match, self._to_judge = threading.Event(), threading.Event()
        self._sweep_due = 0.0

    @contextmanager
    def changing(self) -> Iterator[Session]:
        """A transaction after which there may be any kind of work to hand out."""
        with self.database.writing() as session:
            yield session
        self.wake(sweep=True)

    @property
    def settled(self) -> bool:
        """Whether every worker that is alive has had the time to say so."""
        return now() - self.in_touch_since > self.timing.lease

    def wake(self, *, sweep: bool) -> None:
        if sweep:
            self._sweep_due = 0.0
        self._to_match.set()
        if not self.timing.unattended:  # a farm's runs wait for the next sweep, and are judged together
            self._to_judge.set()

    def hand_out(self, started: list[Attempt]) -> None:
        """After the commit, or a quick worker would find nothing to claim."""
        for attempt in started:
            if attempt.worker not in self.without_broker:
                self._dispatch(attempt.worker, attempt.id)

    def schedule(self, *, sweep: bool = True) -> None:
        """Without `sweep` it only fills free phones, which is what must be quick."""
        try:
            with self.database.writing() as session:
                started = self._sweep(session) if sweep else []
                started += match_jobs(session, self.timing)
        except RunFault as fault:
            with self.changing() as session:
                abandon(session, fault)
            return
        self.hand_out(started)
        if sweep:
            self.swept_at = now()
            self._to_judge.set()

    def _sweep(self, session: Session) -> list[Attempt]:
        timing = self.timing
        # Workers could not renew while we or the database were down, so they get one lease period to do it.
        if now() - self.swept_at > max(timing.silence, timedelta(seconds=3 * _SWEEP_S)):
            self.in_touch_since = now()
        settled = self.settled
        attempts.expire(session, timing, overdue=settled)
        if settled:
            workers.mark_silent_workers_lost(session, timing)
        started = phone_health.start_repairs(session, timing)
        in_grace_period = timing.unattended and not settled
        if not in_grace_period:
            expire_jobs(session, timing)
        return (
            started
            + match_builds(session, self.blobs, timing, in_grace_period)
            + attempts.to_redeliver(session, timing)
        )

    def _take_turn(self) -> None:
        if sweep := time.monotonic() >= self._sweep_due:
            self._sweep_due = time.monotonic() + _SWEEP_S
        try:
            if self.trouble:
                self.database.claim_coordination()
            self.schedule(sweep=sweep)
        except Exception as error:
            self.trouble, self.in_touch_since = error, now()
            raise
        self.trouble = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Claim the database's coordination first."""
        loop = partial(Periodic, every_s=_SWEEP_S, pause_s=_PAUSE_S, retry_s=_SWEEP_S / 2, expected=(OperationalError,))
        with (
            loop("scheduling", self._take_turn, wake=self._to_match),
            loop("judging", lambda: judge_ended_runs(self.database), wake=self._to_judge),
        ):
            yield

    def forget_local_worker(self, name: str) -> None:
        """Once a local worker is known to be gone: cancel its owner's runs, and free its leases and phones."""
        with self.database.writing() as session:
            for run in session.scalars(select(Run).filter_by(owner=name, status="running")).all():
                cancel_run(run, "the command that started it ended")
            workers.release_all(session, name, self.timing, "the worker stopped")
            # Those of a farm that was served from here cannot reach a local coordinator, so no run may wait for them.
            for worker in session.scalars(
                select(Worker).where(Worker.state.not_in(workers.GONE) | (Worker.name == name))
            ):
                workers.lose(session, worker)
            # Between two commands their owner has them in hand, so each starts afresh.
            for phone in session.scalars(select(Phone).filter_by(worker=name)):
                phone.strikes = phone.quarantines = 0
                phone_health.set_health(phone, "ok")
