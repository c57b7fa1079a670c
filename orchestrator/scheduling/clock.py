"""The time that schedules, retries and rate limits go by."""

import time
from datetime import datetime, timedelta

from orchestrator.store.tables import now

_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=2), timedelta(minutes=15)
# Nothing waits longer. A time that is further ahead was set by a clock that was wrong.
FURTHEST_AHEAD = timedelta(hours=2)


class Clock:
    def now(self) -> datetime:
        return now()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def next_try(failing_since: datetime, moment: datetime) -> datetime:
    """The longer it has failed, the longer the pause."""
    return moment + min(max((moment - failing_since) / 2, _FIRST_PAUSE), _LONGEST_PAUSE)


def is_due(planned: datetime, moment: datetime) -> bool:
    return not moment < planned <= moment + FURTHEST_AHEAD
