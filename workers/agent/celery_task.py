"""The Celery app and its one task, which runs an attempt: a build, a job, a repair or a user's lease.

The coordinator's database decides who may run an attempt, so a message that is lost or delivered twice does no harm.
"""

import ssl
import threading
from collections.abc import Callable
from typing import Any

from celery import Celery, Task
from kombu import Connection

from workers.common.periodic import Periodic
from workers.protocol import TASK, queue_of
from workers.protocol.attempts import MOST_PHONES

_RESTART_S = 2
# A thread for each phone, and some for builds. The pool starts threads only as they are needed.
_MOST_THREADS = MOST_PHONES + 16


class _OwnCelery(Celery):
    """A Celery app that ignores the broker and result backend in `CELERY_*` environment variables.

    They would override our settings, and belong to some other project of the user's.
    """

    backend_cls = "disabled"

    def connection_for_read(self, url: str | None = None, **options: Any) -> Connection:
        return super().connection_for_read(url or self.conf.get("broker_read_url"), **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Connection:
        return super().connection_for_write(url or self.conf.get("broker_write_url"), **options)


def make_celery(broker_url: str) -> Celery:
    app = _OwnCelery("phonerack", set_as_current=False, loader="app")
    app.conf.update(
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        task_acks_late=False,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        accept_content=["json"],
    )
    if broker_url.startswith("rediss://"):
        # By default, kombu accepts any certificate.
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    if broker_url.startswith("sqla"):
        from kombu.transport.sqlalchemy import Transport

        # As a transport option this would be passed on to SQLAlchemy, which refuses it.
        Transport.polling_interval = 0.05
    else:
        app.conf.broker_transport_options = {
            # With it on, a Redis restart can stop the consumer for good, and long jobs run twice.
            "ack_emulation": False,
            "socket_timeout": 10,
            "socket_connect_timeout": 5,
            "health_check_interval": 10,
        }
    return app


class AttemptFailed(Exception):
    """Raised when a build, job or repair did not succeed, so that Celery's monitors show the task as failed."""


class CeleryWorker:
    """Runs each attempt as the task `phonerack.attempt`, on Celery's threads pool.

    `run` is the task's body. It is given the attempt's number and how that arrived, and returns a line for monitors.
    A `monitored` worker sends events and answers `celery inspect`.
    """

    def __init__(self, name: str, broker_url: str | None, run: Callable[[int, str], str], monitored: bool) -> None:
        self._name, self._has_broker, self._monitored = name, bool(broker_url), monitored
        self._app = make_celery(broker_url or "memory://")
        self._app.conf.update(worker_enable_remote_control=monitored, worker_send_task_events=monitored)

        @self._app.task(name=TASK, bind=True, shared=False, throws=(AttemptFailed,))
        def attempt(task: "Task[Any, str]", number: int) -> str:
            return run(int(number), "heartbeat" if task.request.is_eager else "broker")

        self._task = attempt
        self._started = threading.Event()

    def load(self) -> None:
        """Makes the consumer in the background, which is slow, so that `start` is not."""
        if self._has_broker:
            Periodic("the Celery consumer", self._consume, _RESTART_S).start()

    def start(self) -> None:
        """Takes tasks from the broker. A consumer that ends, as some do when Redis restarts, is started again."""
        self._started.set()

    def run_undelivered(self, number: int) -> None:
        """Runs the task on a local thread, for an attempt whose message the broker has not delivered."""
        threading.Thread(target=self._task.apply, args=((number,),), daemon=True).start()

    def _consume(self) -> None:
        self._app.set_default()  # the pool's threads look the task up in the default app
        consumer = self._app.WorkController(
            hostname=f"phonerack@{self._name}",
            queues=[queue_of(self._name)],
            pool_cls="threads",
            concurrency=_MOST_THREADS,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=not self._monitored,
        )
        self._started.wait()
        consumer.start()
