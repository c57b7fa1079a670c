"""Repeats an action on a thread. The coordinator and workers use this for every background loop."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from workers.common.errors import LabError

log = logging.getLogger(__name__)


@dataclass
class Periodic:
    """Calls `action` every `every_s` seconds, or as soon as `wake` is set, with at least `pause_s` between calls.

    An error never ends the loop: the next call comes after `retry_s`, and only the first error in a row is logged.
    Errors of the `expected` kinds are logged without a traceback.
    """

    name: str
    action: Callable[[], object]
    every_s: float
    wake: threading.Event = field(default_factory=threading.Event)
    pause_s: float = 0
    retry_s: float | None = None
    expected: tuple[type[Exception], ...] = ()
    stop_s: float = 30  # how long a stop waits for the action
    stopping: threading.Event = field(default_factory=threading.Event)

    def start(self, *, at_once: bool = True) -> Self:
        """Starts the thread. Unless the loop is used as a context manager, it runs until the process exits."""
        self._thread = threading.Thread(target=self._loop, args=(at_once,), name=self.name, daemon=True)
        self._thread.start()
        return self

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self.wake.set()
        self._thread.join(self.stop_s)

    def _loop(self, at_once: bool) -> None:
        failing = False
        self.wake.wait(0 if at_once else self.every_s)
        while not self.stopping.is_set():
            self.wake.clear()
            try:
                self.action()
            except Exception as error:
                if not failing:
                    log_failure(self.name, error, self.expected)
                failing = True
                self.stopping.wait(self.retry_s or self.every_s)
                continue
            if failing:
                log.info("%s works again", self.name)
            failing = False
            if not self.stopping.wait(self.pause_s):
                self.wake.wait(self.every_s)


def log_failure(name: str, error: Exception, expected: tuple[type[Exception], ...] = ()) -> None:
    """Logs one line for an infrastructure or `expected` error, and a traceback for a bug in Phonerack."""
    is_expected = isinstance(error, (LabError, OSError, *expected))
    log.error("%s failed: %s", name, str(error).partition("\n")[0], exc_info=None if is_expected else error)
