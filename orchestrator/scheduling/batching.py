"""Workers' steps that arrive while the database is busy share the next transaction.

One that comes alone waits for nothing. Under load, a batch costs little more than one step would. A phone that a
batch frees gets its next job in the same transaction.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.leases import NotYours, claim_successors, finish, load_attempts
from orchestrator.scheduling.matching import match_jobs
from orchestrator.store.database import DatabaseBusy
from orchestrator.store.tables import Attempt
from workers.protocol import Claim, Outcome

T = TypeVar("T")
_MOST_STEPS = 100


@dataclass(frozen=True)
class _Step:
    attempt: int
    take: Callable[[Session], Any]
    next_owner: str | None
    answer: Future[Any] = field(default_factory=Future)


class Batcher:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._lock = threading.Lock()
        self._waiting: list[_Step] = []
        self._working = False
        self._thread = ThreadPoolExecutor(1)

    def submit(self, attempt: int, take: Callable[[Session], T]) -> Future[T]:
        """The answer comes after the commit. A step that raises NotYours must have changed nothing."""
        return self._enqueue(_Step(attempt, take, None))

    def finish(self, attempt: int, outcome: Outcome, next_owner: str | None) -> Future[Claim | None]:
        """With `next_owner`, the answer is the phone's next job, already claimed."""
        timing = self._coordinator.timing
        return self._enqueue(_Step(attempt, lambda session: finish(session, attempt, outcome, timing), next_owner))

    def _enqueue(self, step: _Step) -> Future[Any]:
        step.answer.set_running_or_notify_cancel()  # it is taken even if its caller hangs up
        with self._lock:
            self._waiting.append(step)
            if not self._working:
                self._working = True
                self._thread.submit(self._work)
        return step.answer

    def _work(self) -> None:
        while True:
            with self._lock:
                steps, self._waiting = self._waiting[:_MOST_STEPS], self._waiting[_MOST_STEPS:]
                self._working = bool(steps)
            if not steps:
                return
            self._answer(steps)

    def _answer(self, steps: list[_Step], is_retry: bool = False) -> None:
        try:
            answers = self._commit(steps, matching=not is_retry)
        except Exception as error:
            if not (is_retry or isinstance(error, OperationalError | DatabaseBusy)):
                for step in steps:  # so that only the one at fault fails
                    self._answer([step], is_retry=True)
                return
            answers = [error] * len(steps)
        for step, answer in zip(steps, answers, strict=True):
            (step.answer.set_exception if isinstance(answer, Exception) else step.answer.set_result)(answer)

    def _commit(self, steps: list[_Step], matching: bool) -> list[Any]:
        coordinator, answers = self._coordinator, list[Any]()
        with coordinator.database.writing() as session:
            attempts = load_attempts(session, [step.attempt for step in steps])
            for step in steps:
                try:
                    answers.append(step.take(session))
                except NotYours as refusal:
                    answers.append(refusal)
            ended = [attempt for attempt in attempts if attempt.ended_at]
            freed = list({attempt.phone for attempt in ended if attempt.phone})
            started = match_jobs(session, coordinator.timing, freed) if freed and matching else []
            asking = {
                index: (session.get_one(Attempt, step.attempt), step.next_owner)
                for index, step in enumerate(steps)
                if step.next_owner and answers[index] is None
            }
            claims = claim_successors(session, dict(asking.values()), started, coordinator.timing)
            for index, (attempt, _) in asking.items():
                answers[index] = claims.get(attempt)
        coordinator.hand_out([attempt for attempt in started if not attempt.owner])
        if ended:
            # After anything else, there may be a build, a repair or a retry to start.
            coordinator.wake(
                sweep=any(one.job_id is None or one.outcome != "done" for one in ended), match=not matching
            )
        return answers
