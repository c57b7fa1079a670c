"""The coordinator's two background loops, which schedule work and judge finished runs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import GONE
from orchestrator.scheduling import attempts, leases, phone_health, workers
from orchestrator.scheduling.assign_builds import match_builds
from orchestrator.scheduling.assign_jobs import expire_jobs, match_jobs
from orchestrator.scheduling.internal_errors import RunFault, abandon
from orchestrator.scheduling.runs import cancel_run
from orchestrator.scheduling.sharing import rebalance
from orchestrator.scheduling.timing import Timing
from orchestrator.scheduling.verdicts import judge_ended_runs
from orchestrator.store.database import Database
from orchestrator.store.tables import Attempt, Phone, Run, Worker, now
from workers.common.blobs import BlobStore
from workers.common.periodic import Periodic

_SWEEP_S = 1.0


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
        self.trouble: Exception | None = None  # why the last pass failed, if it did
        self.without_broker: set[str] = set()  # untrusted workers, whose tasks would only pile up
        self.broker_works: Callable[[], bool] = lambda: True
        self.home_marker: str | None = None  # set only on a farm; see `HeartbeatReply`
        self._to_match, self._to_judge = threading.Event(), threading.Event()
        self.judged = threading.Event()  # set after each verdict, for a local command that waits for one
        self._sweep_due = 0.0

    @contextmanager
    def changing(self) -> Iterator[Session]:
        """Open a write transaction, and wake the scheduler for a full sweep after it commits."""
        with self.database.writing() as session:
            yield session
        self.wake(sweep=True)

    @property
    def settled(self) -> bool:
        """Whether the coordinator has been reachable long enough for every live worker to send a heartbeat."""
        return now() - self.in_touch_since > self.timing.lease

    def wake(self, *, sweep: bool) -> None:
        if sweep:
            self._sweep_due = 0.0
        self._to_match.set()
        if not self.timing.unattended:  # a farm's runs wait for the next sweep, and are judged together
            self._to_judge.set()

    def hand_out(self, started: list[Attempt]) -> None:
        """Send attempts to their workers. Call this after the commit, or a fast worker finds nothing to claim."""
        for attempt in started:
            if attempt.worker not in self.without_broker:
                self._dispatch(attempt.worker, attempt.id)

    def schedule(self, *, sweep: bool = True) -> None:
        """Run one scheduling pass. Without `sweep` it only assigns jobs to free phones, which must be fast."""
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
        """Expire leases, workers and jobs, start repairs and builds, and return the attempts to send."""
        timing = self.timing
        # Workers could not renew while we or the database were down, so they get one lease period to do it.
        if now() - self.swept_at > max(timing.silence, timedelta(seconds=3 * _SWEEP_S)):
            self.in_touch_since = now()
        settled = self.settled
        leases.expire(session, overdue=settled)
        attempts.expire(session, timing, overdue=settled)
        if settled:
            workers.mark_silent_workers_lost(session, timing)
        started = phone_health.start_repairs(session, timing) + leases.start_on_held_phones(session, timing)
        rebalance(session, timing)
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

    def _judge(self) -> None:
        if judge_ended_runs(self.database):
            self.judged.set()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run both loops in the background. Call `Database.claim_coordination` first."""
        pause_s = self.timing.between_passes.total_seconds()
        loop = partial(Periodic, every_s=_SWEEP_S, pause_s=pause_s, retry_s=_SWEEP_S / 2, expected=(OperationalError,))
        with (
            loop("scheduling", self._take_turn, wake=self._to_match),
            loop("judging", self._judge, wake=self._to_judge),
        ):
            yield

    def forget_local_worker(self, name: str) -> None:
        """Clean up after a local worker that is gone: cancel its command's runs, and free its leases and phones."""
        with self.database.writing() as session:
            for run in session.scalars(select(Run).filter_by(owner=name, status="running")).all():
                cancel_run(run, "the command that started it ended")
            workers.release_all(session, name, self.timing, "the worker stopped")
            # Workers of a farm once served from this home cannot reach a local coordinator: no run may wait for them.
            for worker in session.scalars(select(Worker).where(Worker.state.not_in(GONE) | (Worker.name == name))):
                workers.lose(session, worker)
            # Reset the phones' health after a local run: the user may have fixed them before the next one.
            for phone in session.scalars(select(Phone).filter_by(worker=name)):
                phone.strikes = phone.quarantines = 0
                phone_health.set_health(phone, "ok")
