"""The JSON-serialisable state of a bisection, and the status of each commit that follows from it."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from orchestrator.api_models.history import Suspect
from orchestrator.bisection.outcomes import ChangeEstimate, RunOutcome, pool

MOST_TRIES = 5
_ENOUGH_LAUNCHES_A_SIDE = 60
_FLAKY_PASSES = 3
_DATASET_TRIES = 2
# `partial` is clearly neither good nor bad. `open` needs another run. `noisy` is still unclear after all its tries.
Standing = Literal["good", "bad", "partial", "skipped", "noisy", "open"]


class BisectStep(BaseModel, frozen=True):
    """A run to make. `head` and `base` are indices of commits."""

    purpose: Literal["confirm", "search", "verify"]
    head: int
    base: int | None


class BisectRun(BaseModel):
    """A finished probe: its step and its outcome.

    A `doubted` probe led to a commit that failed verification, and is ignored.
    """

    step: BisectStep
    reading: RunOutcome
    run: int | None = None
    spent_s: float = 0
    doubted: bool = False


class BisectState(BaseModel):
    """Everything that is known in one bisection.

    `commits` go from the good commit to the bad one, each a parent of the next. `expected` is the change that a trend
    showed. `budget_s` limits the search but not the confirmation, and None means no limit.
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
        """Returns a step that compares `head` with the good commit.

        That commit is already built and on the phone, and the change was measured from it.
        """
        return BisectStep(purpose=purpose, head=head, base=0 if head else None)

    def verification(self, good: int, bad: int) -> BisectStep:
        return BisectStep(purpose="verify", head=bad, base=good)

    def counting(self) -> list[BisectRun]:
        """Returns the probes that count as evidence: not doubted, and not lost to an infrastructure failure."""
        return [probe for probe in self.probes if not probe.doubted and probe.reading.outcome != "trouble"]

    def readings(self, step: BisectStep) -> list[RunOutcome]:
        return [probe.reading for probe in self.counting() if probe.step == step]

    @property
    def confirming(self) -> list[RunOutcome]:
        return self.readings(self.step("confirm", self.last))

    @property
    def whole(self) -> ChangeEstimate | None:
        """The metric's total change from good to bad. None for a check, which is judged by passes and failures."""
        found = pool(self.confirming)
        return found if found and found.change else None

    def outcomes_when_bad(self) -> list[str]:
        """Returns a check's outcomes at the earliest commit that failed it and at all later commits."""
        heads = [probe.step.head for probe in self.probes if probe.reading.outcome == "bad"]
        return [probe.reading.outcome for probe in self.probes if probe.step.head >= min(heads, default=self.last)]

    @property
    def is_flaky(self) -> bool:
        return not self.whole and "good" in self.outcomes_when_bad()


def is_spent(readings: Sequence[RunOutcome]) -> bool:
    """Whether a commit has had its tries. It gets up to twice as many if they stopped after few launches."""
    if sum(one.on_a_dataset for one in readings) >= _DATASET_TRIES:
        return True
    launches = sum(one.pairs for one in readings if not one.same_files)
    return len(readings) >= MOST_TRIES * (2 if 0 < launches < _ENOUGH_LAUNCHES_A_SIDE else 1)


class CommitStatuses:
    """Classifies each tested commit, once the change is confirmed.

    The first bad commit comes after index `good`, and no later than index `bad`. `passes` is how often a commit must
    pass a check to count as good.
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
        """Returns why a commit must be skipped: it cannot be tested, or it fails a check that the bad one passes."""
        for reading in readings:
            if reading.outcome == "skipped":
                return reading.note
            if own := [name for name in reading.failing if name not in self._failing]:
                return f"it fails the {own[0]} check"
        return None

    def share(self, readings: Sequence[RunOutcome]) -> ChangeEstimate | None:
        """Returns the share of the total change that these runs show: 0 for none, 1 for all of it."""
        found = pool(readings)
        return found.as_share_of(self._whole.change) if found and self._whole else None

    def weigh(self, readings: Sequence[RunOutcome], passes: int) -> Standing:
        """Classifies one commit from the outcomes of its runs."""
        outcomes, spent = [reading.outcome for reading in readings], is_spent(readings)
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
