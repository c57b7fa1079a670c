"""Tells workers, through Celery, where to look. A hint that is lost reaches them with a later heartbeat."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from workers.agent.queue import make_celery
from workers.protocol import TASK, queue_of

_PING_EVERY_S = 10

log = logging.getLogger(__name__)


class Hints:
    """They go from a thread, because a broker that hangs must not hold up the scheduler."""

    def __init__(self, broker_url: str) -> None:
        self._celery = make_celery(broker_url)
        self._waiting: queue.SimpleQueue[tuple[str, int] | None] = queue.SimpleQueue()
        self.working = True

    def send(self, worker: str, attempt: int) -> None:
        self._waiting.put((worker, attempt))

    @contextmanager
    def sending(self) -> Iterator[None]:
        thread = threading.Thread(target=self._send_all, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._waiting.put(None)
            thread.join(2)

    def _send_all(self) -> None:
        with self._celery:
            self._try(self._ping)
            while True:
                try:
                    hint = self._waiting.get(timeout=_PING_EVERY_S)
                except queue.Empty:
                    self._try(self._ping)
                    continue
                if hint is None:
                    return
                self._try(
                    partial(self._celery.send_task, TASK, args=[hint[1]], queue=queue_of(hint[0]), ignore_result=True)
                )

    def _ping(self) -> None:
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)

    def _try(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:  # each transport has errors of its own
            if self.working:
                log.warning("the broker takes no hints, so work goes out with heartbeats: %s", error)
            self.working = False
            self._drop_waiting()
        else:
            if not self.working:
                log.info("the broker takes hints again")
            self.working = True

    def _drop_waiting(self) -> None:
        with suppress(queue.Empty):
            while self._waiting.get_nowait():
                pass
            self._waiting.put(None)
