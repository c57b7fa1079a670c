"""Chooses which cell of a job gets the phone next.

1. Every cell gets a first look, which is its warm-ups.
2. A cell that looks slower or wrong goes next, the quickest to prove first.
3. The other cells take turns of a few launches, in random order. Each is reported when it is decided.
4. Cells that would pass already, or have failed, come after those that lack a verdict. Metrics that only inform come
   last, and get at most 40 launches.

A comparison gives up when even a lucky one would not end in the launches that are left. If time was the reason, the
verdict says how much more the job needs. Every cell that starts gets its first look, one sample of each side and its
sustained runs, so those can overrun the budget, as does a profile. A quiet cell takes about 10 launches, and a noisy
one 20 to 100.
"""

import random
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from workers.measure.stats.sequential_test import SequentialTest

Task = TypeVar("Task", bound=Hashable)
_SUSPECT = 0.5
_SHORTEST_VISIT = 4


class Need(IntEnum):
    """What a cell's further launches are for, the most important first."""

    VERDICT = 0
    SMALLER_CHANGE = 1  # it would pass now, but may yet show a change under the bound
    INFORMATION = 2


@dataclass(frozen=True)
class Outlook:
    """What a cell still needs. `suspicion` is the chance that it fails, and `visit` its launches at a time."""

    need: Need
    seconds: float
    suspicion: float = 0
    visit: int = 1


def outlook_of(deciding: Sequence["SequentialTest"], launches: int, launch_s: float) -> Outlook:
    """The outlook of a comparison that has had `launches`, from its undecided tests that can fail the run."""
    unbounded = [test for test in deciding if not test.is_bounded()]
    needed = max((test.launches_needed(luck=0.5) for test in unbounded or deciding), default=_SHORTEST_VISIT)
    need = Need.VERDICT if unbounded else Need.SMALLER_CHANGE if deciding else Need.INFORMATION
    suspicion = max((test.chance_worse() for test in unbounded), default=0)
    # The first launch of a visit tells little, since the phone has changed meanwhile. So visits grow longer.
    return Outlook(need, needed * launch_s, suspicion, max(_SHORTEST_VISIT, launches // 2))


class Schedule(Generic[Task]):
    """Gives the phone to the cell that is likeliest to fail soon, and otherwise to all in turn, in random order.

    Taking turns spreads heat and drift over the cells, which keeps their ranking fair.
    """

    def __init__(self, order: random.Random) -> None:
        self._order = order
        self._visits: dict[Task, int] = {}

    def choose(self, outlooks: Mapping[Task, Outlook]) -> Task:
        need = min(outlook.need for outlook in outlooks.values())
        tasks = [task for task, outlook in outlooks.items() if outlook.need == need]
        if suspects := [task for task in tasks if outlooks[task].suspicion >= _SUSPECT]:
            chosen = max(suspects, key=lambda task: outlooks[task].suspicion / max(outlooks[task].seconds, 1e-9))
        else:
            fewest = min(self._visits.get(task, 0) for task in tasks)
            chosen = self._order.choice([task for task in tasks if self._visits.get(task, 0) == fewest])
        self._visits[chosen] = self._visits.get(chosen, 0) + 1
        return chosen
