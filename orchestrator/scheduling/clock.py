"""The clock and the retry backoff that schedules, retries and rate limits use."""

import time
from datetime import datetime, timedelta

from orchestrator.store.tables import now

_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=2), timedelta(minutes=15)
# Nothing waits longer. A time that is further ahead was set by a clock that was wrong.
FURTHEST_AHEAD = timedelta(hours=2)


class Clock:
    """The wall clock, as an object that tests can replace."""

    def now(self) -> datetime:
        return now()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def next_try(failing_since: datetime, moment: datetime) -> datetime:
    """Return when to retry. The pause is half of the time spent failing so far, within fixed limits."""
    return moment + min(max((moment - failing_since) / 2, _FIRST_PAUSE), _LONGEST_PAUSE)


def is_due(planned: datetime, moment: datetime) -> bool:
    """Whether `planned` has arrived, or is so far ahead that a wrong clock must have set it."""
    return not moment < planned <= moment + FURTHEST_AHEAD
