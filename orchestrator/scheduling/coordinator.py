"""The loops that move runs forward."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.scheduling import health, hosts, leases
from orchestrator.scheduling.building import match_builds
from orchestrator.scheduling.containment import RunFault, abandon
from orchestrator.scheduling.judging import judge_ended_runs
from orchestrator.scheduling.matching import expire_jobs, match_jobs
from orchestrator.scheduling.runs import cancel_run
from orchestrator.scheduling.timing import Timing
from orchestrator.store.database import Database
from orchestrator.store.tables import Attempt, Phone, Run, Worker, now
from orchestrator.store.trouble import log_trouble
from workers.blobs import BlobStore

_SWEEP_S = 1.0
# After its turn, a loop rests for this many times as long, within a limit. Under load it then works in batches.
_MATCHING_REST, _JUDGING_REST = (0.5, 0.05), (2.0, 1.0)

log = logging.getLogger(__name__)


class Coordinator:
    """`hint` is given a worker's name and an attempt for it."""

    def __init__(
        self, database: Database, blobs: BlobStore, timing: Timing, hint: Callable[[str, int], None] = lambda *_: None
    ) -> None:
        self.database = database
        self.blobs = blobs
        self.timing = timing
        self._hint = hint
        self.in_touch_since = self.swept_at = now()
        self.trouble: Exception | None = None  # why the last turn failed, if it did
        self.without_broker: set[str] = set()  # workers whose hints would only pile up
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

    def wake(self, *, sweep: bool, match: bool = True) -> None:
        if sweep:
            self._sweep_due = 0.0
        if sweep or match:
            self._to_match.set()
        if not self.timing.unattended:  # a farm's runs wait for the next sweep, and are judged together
            self._to_judge.set()

    def hand_out(self, attempts: list[Attempt]) -> None:
        """After the commit, or a quick worker would find nothing to claim."""
        for attempt in attempts:
            if attempt.worker not in self.without_broker:
                self._hint(attempt.worker, attempt.id)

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
        leases.expire(session, timing, overdue=settled)
        if settled:
            hosts.lose_the_silent(session, timing)
        started = health.start_repairs(session, timing)
        patient = timing.unattended and not settled
        if not patient:
            expire_jobs(session, timing)
        return started + match_builds(session, self.blobs, timing, patient)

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
        stop = threading.Event()
        loops = [
            (self._take_turn, self._to_match, _MATCHING_REST),
            (lambda: judge_ended_runs(self.database), self._to_judge, _JUDGING_REST),
        ]
        threads = [threading.Thread(target=_loop, args=(*loop, stop), daemon=True) for loop in loops]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            self._to_match.set()
            self._to_judge.set()
            for thread in threads:
                thread.join(30)

    def forget_local_worker(self, name: str) -> None:
        """Once a local worker is known to be gone: cancel its owner's runs, and free its leases and phones."""
        with self.database.writing() as session:
            for run in session.scalars(select(Run).filter_by(owner=name, status="running")).all():
                cancel_run(run, "the command that started it ended")
            hosts.release_all(session, name, self.timing, "the worker stopped")
            # Those of a farm that was served from here cannot reach a local coordinator, so no run may wait for them.
            for worker in session.scalars(
                select(Worker).where(Worker.state.not_in(hosts.GONE) | (Worker.name == name))
            ):
                hosts.lose(session, worker)
            # Between two commands their owner has them in hand, so each starts afresh.
            for phone in session.scalars(select(Phone).filter_by(worker=name)):
                phone.strikes = phone.quarantines = 0
                health.set_health(phone, "ok")


def _loop(turn: Callable[[], None], wanted: threading.Event, rest: tuple[float, float], stop: threading.Event) -> None:
    failing = False
    while not stop.is_set():
        wanted.clear()
        started = time.monotonic()
        try:
            turn()
            failing = False
        except Exception as error:  # the database may come back
            if not failing:
                log_trouble(log, "scheduling", error)
            failing = True
        stop.wait(_SWEEP_S / 2 if failing else min(rest[0] * (time.monotonic() - started), rest[1]))
        wanted.wait(_SWEEP_S)
