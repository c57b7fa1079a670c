"""All that is known in a search for a commit, as JSON, and what that makes of each commit."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from orchestrator.api_models.history import Suspect
from orchestrator.bisection.outcomes import ChangeEstimate, RunOutcome, pool

MOST_TRIES = 5
_FLAKY_PASSES = 3
# `partial` is clearly neither good nor bad. `open` wants another run, and `noisy` has had them all.
Standing = Literal["good", "bad", "partial", "skipped", "noisy", "open"]


class BisectStep(BaseModel, frozen=True):
    """A run to make. `head` and `base` are indices of commits."""

    purpose: Literal["confirm", "search", "verify"]
    head: int
    base: int | None


class BisectRun(BaseModel):
    """One that is `doubted` led to a commit that failed its verification, and counts no longer."""

    step: BisectStep
    reading: RunOutcome
    run: int | None = None
    spent_s: float = 0
    doubted: bool = False


class BisectState(BaseModel):
    """`commits` lead from the good one to the bad one, each a parent of the next.

    `expected` is the change that a trend showed. `budget_s` does not limit confirming, and None limits nothing.
    """

    suspect: Suspect
    commits: list[str]
    merges: list[int] = []
    expected: float | None = None
    budget_s: float | None = None
    probes: list[BisectRun] = []
    refutations: int = 0

    @property
    def last(self) -> int:
        return len(self.commits) - 1

    def name(self, index: int) -> str:
        return self.commits[index][:7]

    def step(self, purpose: Literal["confirm", "search"], head: int) -> BisectStep:
        """Always against the good commit, which is built and on the phone, and which the change was measured from."""
        return BisectStep(purpose=purpose, head=head, base=0 if head else None)

    def verification(self, good: int, bad: int) -> BisectStep:
        return BisectStep(purpose="verify", head=bad, base=good)

    def counting(self) -> list[BisectRun]:
        return [probe for probe in self.probes if not probe.doubted and probe.reading.outcome != "trouble"]

    def readings(self, step: BisectStep) -> list[RunOutcome]:
        return [probe.reading for probe in self.counting() if probe.step == step]

    @property
    def confirming(self) -> list[RunOutcome]:
        return self.readings(self.step("confirm", self.last))

    @property
    def whole(self) -> ChangeEstimate | None:
        """The change from good to bad. A check has none, and is judged by passes and failures."""
        found = pool(self.confirming)
        return found if found and found.change else None

    def outcomes_when_bad(self) -> list[str]:
        """Of a check, at every commit from the first that has failed it."""
        heads = [probe.step.head for probe in self.probes if probe.reading.outcome == "bad"]
        return [probe.reading.outcome for probe in self.probes if probe.step.head >= min(heads, default=self.last)]

    @property
    def is_flaky(self) -> bool:
        return not self.whole and "good" in self.outcomes_when_bad()


class CommitStatuses:
    """How each commit stands, once the change is confirmed. The first bad one is after `good`, and by `bad`.

    `passes` of a check make a commit good.
    """

    def __init__(self, state: BisectState, passes: int | None = None) -> None:
        self._whole = state.whole
        self._failing = {name for reading in state.confirming for name in reading.failing}
        self.readings: dict[int, list[RunOutcome]] = {}
        for probe in state.counting():
            if probe.step.purpose == "search":
                self.readings.setdefault(probe.step.head, []).append(probe.reading)
        passes = passes or (_FLAKY_PASSES if state.is_flaky else 1)
        self.standings = {index: self.weigh(own, passes) for index, own in self.readings.items()}
        self.bad = min([state.last, *self._all("bad")])
        self.good = max([0, *(index for index in self._all("good") if index < self.bad)])

    def _all(self, *standings: Standing) -> list[int]:
        return sorted(index for index, standing in self.standings.items() if standing in standings)

    def between(self, *standings: Standing) -> list[int]:
        return [index for index in self._all(*standings) if self.good < index < self.bad]

    def obstacle(self, readings: Sequence[RunOutcome]) -> str | None:
        for reading in readings:
            if reading.outcome == "skipped":
                return reading.note
            if own := [name for name in reading.failing if name not in self._failing]:
                return f"it fails the {own[0]} check"
        return None

    def share(self, readings: Sequence[RunOutcome]) -> ChangeEstimate | None:
        """0 is no change, and 1 the whole of it."""
        found = pool(readings)
        return found.as_share_of(self._whole.change) if found and self._whole else None

    def weigh(self, readings: Sequence[RunOutcome], passes: int) -> Standing:
        outcomes, spent = [reading.outcome for reading in readings], len(readings) >= MOST_TRIES
        if not self._whole and "bad" in outcomes:
            return "bad"
        if self.obstacle(readings):
            return "skipped"
        if not self._whole:
            if "unclear" in outcomes:
                return "noisy" if spent else "open"
            return "good" if len(outcomes) >= passes else "open"
        if share := self.share(readings):
            if share.change < 1 / 3 and share.high < 2 / 3:
                return "good"
            if share.change > 2 / 3 and share.low > 1 / 3:
                return "bad"
            margin = 1 / 6 if spent else 1 / 3
            if margin < share.low and share.high < 1 - margin:
                return "partial"
        return "noisy" if spent else "open"
