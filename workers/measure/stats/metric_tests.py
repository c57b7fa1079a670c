"""The tests of all metrics that the same launches feed, and the coin that chooses each launch's side."""

import math
import random
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from workers.measure.stats.rules import FEWEST_TOSSES, Comparison
from workers.measure.stats.sequential_test import SequentialTest, Step
from workers.protocol import Side

Key = TypeVar("Key", bound=Hashable)
SIDES: tuple[Side, Side] = ("base", "head")
_ENOUGH_TO_HAVE_NONE = 12  # launches of a side without a sample of a metric, after which none is expected


@dataclass(frozen=True)
class Draw:
    """The side to launch next, and whether a fair coin chose it."""

    side: Side
    tossed: bool


def opposite(side: Side) -> Side:
    return "head" if side == "base" else "base"


class MetricTests(Generic[Key]):
    """A test for each metric that launches report. `is_awaited` says whether a metric is worth launches of its own."""

    def __init__(
        self,
        new_test: Callable[[Key], SequentialTest],
        is_awaited: Callable[[Key], bool],
        coin: random.Random,
        warmup: int,
        most_launches: int,
    ) -> None:
        self._new_test = new_test
        self._is_awaited = is_awaited
        self._coin = coin
        self._warmup = warmup
        self._most_launches = most_launches
        self._last: Draw | None = None
        self.tests: dict[Key, SequentialTest] = {}
        self.launched = Counter[Side]()

    @property
    def launches_left(self) -> int:
        return self._most_launches + 2 * self._warmup - self.launched.total()

    @property
    def has_begun(self) -> bool:
        """Whether both sides have had their first launch, and their warm-ups if any metric needs those."""
        fewest = min(self.launched[side] for side in SIDES)
        return fewest > 0 and (fewest >= self._warmup or not self.undecided())

    def undecided(self) -> list[SequentialTest]:
        return [test for key, test in self.tests.items() if test.verdict is None and self._is_awaited(key)]

    def unsampled(self) -> list[Side]:
        """The sides that have had only warm-ups, though a metric needs more."""
        return [side for side in SIDES if self.launched[side] <= self._warmup and self.undecided()]

    def toss(self) -> Draw:
        return Draw(self._coin.choice(SIDES), True)

    def catch_up(self) -> Draw:
        """The side that has had fewer launches, with no toss."""
        return Draw(min(SIDES, key=self.launched.__getitem__), False)

    def draw(self, in_pairs: bool = False) -> Draw:
        """Chooses the next side. Warm-ups come in pairs of random order, as all launches do with `in_pairs`."""
        last, fewest = self._last, min(self.launched[side] for side in SIDES)
        if fewest < max(1, self._warmup):
            is_even = self.launched["base"] == self.launched["head"]
            return self.toss() if is_even else self.catch_up()
        if in_pairs and last and last.tossed:
            return Draw(opposite(last.side), False)
        if not in_pairs and self.launched.total() - 2 * self._warmup >= FEWEST_TOSSES:
            # The coin may have neglected a side. A side that gives no samples must not take all launches, though.
            for side in SIDES:
                is_behind = self.launched[side] < self.launched[opposite(side)]
                if is_behind and any(test.lacks(side) for test in self.undecided()):
                    return Draw(side, False)
        return self.toss()

    def add(
        self,
        draw: Draw,
        values: Mapping[Side, Mapping[Key, float]],
        skipped: int = 0,
        warmed_c: float = 0,
        usual_noise: Callable[[Key], float | None] = lambda _: None,
    ) -> None:
        """Feeds the metrics of one launch, or of two programs that took turns, to their tests. See `Step`."""
        self._last = draw
        self.launched.update(values.keys())
        warm_up = self.launched[draw.side] <= self._warmup
        tossed = draw.tossed and not warm_up
        for key in dict.fromkeys(key for own in values.values() for key in own):
            test = self.tests[key] = self.tests.get(key) or self._new_test(key)
            found = {side: own.get(key, math.nan) for side, own in values.items()}
            if all(map(math.isfinite, found.values())):
                test.add(Step(draw.side, found, tossed, warm_up, skipped, warmed_c, usual_noise(key)))

    def in_reach(self, affordable: float = math.inf) -> list[SequentialTest]:
        """The undecided tests that may still get a verdict, within the limit and `affordable` more launches."""
        tried = [side for side in SIDES if self.launched[side] - self._warmup >= _ENOUGH_TO_HAVE_NONE]
        sampled = (test for test in self.undecided() if all(test.samples[side] for side in tried))
        return [test for test in sampled if not test.is_out_of_reach(min(self.launches_left, affordable))]

    def results(self) -> dict[Key, Comparison]:
        """Each metric's result, if the launches stopped here."""
        return {key: test.result() for key, test in self.tests.items()}
