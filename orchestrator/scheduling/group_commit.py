"""Group commit: workers' claims and reports that arrive while the database is busy share the next transaction."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session, joinedload

from orchestrator.scheduling.attempts import LeaseRefused
from orchestrator.store.database import Database, DatabaseBusy
from orchestrator.store.tables import Attempt, Job, Run

T = TypeVar("T")
_MOST_REQUESTS = 100
_WITH_THEIR_JOBS = select(Attempt).options(
    joinedload(Attempt.phone), joinedload(Attempt.job).joinedload(Job.run).undefer(Run.submission_json)
)


class _Request(NamedTuple):
    attempt: int
    action: Callable[[Session], Any]
    answer: Future[Any]


class Batcher:
    """Runs workers' requests in shared transactions, on one thread. A lone request is not delayed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: deque[_Request] = deque()
        self._thread = ThreadPoolExecutor(1)

    def submit(self, attempt: int, action: Callable[[Session], T]) -> Future[T]:
        """Queue an action, and return a future that resolves after the commit.

        An action that raises `LeaseRefused` must have changed nothing.
        """
        answer: Future[T] = Future()
        answer.set_running_or_notify_cancel()  # the action runs even if its caller hangs up
        self._waiting.append(_Request(attempt, action, answer))
        self._thread.submit(self._take_batch)
        return answer

    def _take_batch(self) -> None:
        if count := min(len(self._waiting), _MOST_REQUESTS):
            self._answer([self._waiting.popleft() for _ in range(count)])

    def _answer(self, batch: list[_Request]) -> None:
        try:
            answers = self._commit(batch)
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, OperationalError | DatabaseBusy):
                for request in batch:  # retry one by one, so that only the faulty request fails
                    self._answer([request])
                return
            answers = [error] * len(batch)
        for request, answer in zip(batch, answers, strict=True):
            (request.answer.set_exception if isinstance(answer, Exception) else request.answer.set_result)(answer)

    def _commit(self, batch: list[_Request]) -> list[Any]:
        answers: list[Any] = []
        with self._database.writing() as session:
            # Preload all attempts in one query. Keep a reference, since the session holds its rows only weakly.
            wanted = _WITH_THEIR_JOBS.where(Attempt.id.in_([request.attempt for request in batch]))
            session.info["attempts"] = session.scalars(wanted).all()
            for request in batch:
                try:
                    answers.append(request.action(session))
                except LeaseRefused as refusal:
                    answers.append(refusal)
        return answers
