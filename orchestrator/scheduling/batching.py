"""Workers' steps that arrive while the database is busy share the next transaction.

One that comes alone waits for nothing. Under load, a batch costs little more than one step would.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from orchestrator.scheduling.leases import NotYours, load_attempts
from orchestrator.store.database import Database, DatabaseBusy

T = TypeVar("T")
_MOST_STEPS = 100


@dataclass(frozen=True)
class _Step:
    attempt: int
    take: Callable[[Session], Any]
    answer: Future[Any] = field(default_factory=Future)


class Batcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._waiting: list[_Step] = []
        self._working = False

    def submit(self, attempt: int, take: Callable[[Session], T]) -> Future[T]:
        """The answer comes after the commit. A step that raises NotYours must have changed nothing."""
        step = _Step(attempt, take)
        step.answer.set_running_or_notify_cancel()  # it is taken even if its caller hangs up
        with self._lock:
            self._waiting.append(step)
            if not self._working:
                self._working = True
                threading.Thread(target=self._work, daemon=True).start()
        return step.answer

    def _work(self) -> None:
        while True:
            with self._lock:
                steps, self._waiting = self._waiting[:_MOST_STEPS], self._waiting[_MOST_STEPS:]
                self._working = bool(steps)
            if not steps:
                return
            self._answer(steps)

    def _answer(self, steps: list[_Step]) -> None:
        try:
            answers = self._commit(steps)
        except Exception as error:
            if len(steps) > 1 and not isinstance(error, OperationalError | DatabaseBusy):
                for step in steps:  # so that only the one at fault fails
                    self._answer([step])
                return
            answers = [error] * len(steps)
        for step, answer in zip(steps, answers, strict=True):
            (step.answer.set_exception if isinstance(answer, Exception) else step.answer.set_result)(answer)

    def _commit(self, steps: list[_Step]) -> list[Any]:
        answers = []
        with self._database.writing() as session:
            # The session itself keeps rows only for as long as something else does.
            session.info["loaded"] = load_attempts(session, [step.attempt for step in steps])
            for step in steps:
                try:
                    answers.append(step.take(session))
                except NotYours as refusal:
                    answers.append(refusal)
        return answers
