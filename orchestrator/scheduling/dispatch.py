"""The Celery producer: sends each attempt to its worker's queue, as the task `phonerack.attempt`."""

from collections import deque

from kombu import Queue
from kombu.exceptions import OperationalError
from redis import AuthenticationError

from workers.agent.celery_task import make_celery
from workers.common.errors import LabError
from workers.common.periodic import Periodic
from workers.protocol import TASK, queue_of

_PING_EVERY_S, _RETRY_S = 10, 1


class BrokerRefusedLogin(LabError):
    """The Redis broker is reachable, but rejected the password."""


def declare_queue(broker_url: str, worker: str) -> None:
    """Declares a worker's queue, which checks that the broker is reachable.

    It also creates a SQLite broker's tables, so that two processes do not race to create them.
    """
    with make_celery(broker_url) as app, app.connection_for_write() as connection:
        try:
            connection.ensure_connection(max_retries=0)
            Queue(queue_of(worker)).bind(connection.default_channel).queue_declare()
        except Exception as error:  # each transport has errors of its own
            kind = BrokerRefusedLogin if isinstance(error.__cause__, AuthenticationError) else LabError
            raise kind(f"cannot reach the broker: {error}") from error


class Dispatcher:
    """Sends Celery tasks from a thread, because a broker that hangs must not block the scheduler.

    Enter `loop` to start it. A task that cannot be sent is dropped, and the worker learns of its attempt from a
    heartbeat's reply.
    """

    def __init__(self, broker_url: str) -> None:
        self._celery = make_celery(broker_url)
        self._waiting: deque[tuple[str, int]] = deque()
        self.working = True
        self.loop = Periodic(
            "the broker", self._send_all, _PING_EVERY_S, retry_s=_RETRY_S, expected=(OperationalError,), stop_s=2
        )

    def send(self, worker: str, attempt: int) -> None:
        self._waiting.append((worker, attempt))
        self.loop.wake.set()

    def _send_all(self) -> None:
        try:
            if not self._waiting:
                with self._celery.connection_for_write() as connection:
                    connection.ensure_connection(max_retries=0)
            with self._celery.producer_or_acquire() as producer:
                while self._waiting:
                    worker, attempt = self._waiting.popleft()
                    self._celery.send_task(
                        TASK, [attempt], queue=queue_of(worker), producer=producer, ignore_result=True
                    )
        except Exception:
            self.working = False
            self._waiting.clear()
            raise
        self.working = True
