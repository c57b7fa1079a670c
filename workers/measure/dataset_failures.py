"""Decides what the failed launches of a side that answers a dataset mean, and when to give up on it.

If the head's launches:

- Are killed, or time out, at different items: no verdict, since the phone may be at fault, and so may a leak. The score
  is still given, and a proven loss fails.
- Stop at the same item three times, or crash three times: fails, unless the base fails too. The report names the item's
  line.
- Crash once or twice: fails without a base, and has no verdict with one.

A side is given up after three tries at its furthest item, three crashes, or 20 failures of any kind.
"""

from workers.measure.checks import crashes
from workers.measure.launch.failures import Failure
from workers.protocol import Check

_MOST_TRIES, _MOST_FAILURES = 3, 20
_ADVICE = (
    "free the phone's memory and run again; if it recurs, see whether the program's memory grows with each item,"
    " or list it under the suite's known_failures with `checks: launch`"
)


class DatasetFailures:
    """One side's failed launches, each with the item that it stopped at.

    A launch of hours may well meet several kills or timeouts that are the phone's doing. So those are the program's
    only if they keep stopping it at one item.
    """

    def __init__(self) -> None:
        self._failed: list[Failure] = []
        self._stops: list[int] = []
        self._furthest = -1
        self._tries = 0

    def add(self, failure: Failure, stopped_at: int) -> None:
        self._failed.append(failure)
        self._stops.append(stopped_at)
        self._tries = 1 if stopped_at > self._furthest else self._tries + 1
        self._furthest = max(self._furthest, stopped_at)

    def start_again(self) -> None:
        """Notes that the side answers earlier items again, so that those count as progress."""
        self._furthest, self._tries = -1, 0

    @property
    def interruptions(self) -> list[Failure]:
        """The failures that may be the phone's."""
        is_stuck = self._stops[-_MOST_TRIES:] == self._stops[-1:] * _MOST_TRIES
        earlier = self._failed[:-_MOST_TRIES] if is_stuck else self._failed
        return [failure for failure in earlier if failure.could_be_the_phone]

    @property
    def gives_up(self) -> bool:
        own = len(self._failed) - len(self.interruptions)
        return max(own, self._tries) >= _MOST_TRIES or len(self._failed) >= _MOST_FAILURES

    def check(self, launches: int) -> Check:
        """Reports the interruptions. They prove no fault, and rule none out, since a leak looks the same."""
        found = self.interruptions
        message = f"the program {found[0]}, in {len(found)} of {launches} launches; the phone may be at fault"
        return crashes.failure_check("launch", "unknown", "launch_failed", message, found[0], _ADVICE)
