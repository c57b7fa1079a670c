"""Reads from a run whether it shows a symptom, and combines the measurements of several runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from orchestrator.analysis.findings import findings
from orchestrator.analysis.profile_findings import profile_lines
from orchestrator.analysis.pytest_cases import case_of, is_test
from orchestrator.api_models.history import Suspect
from orchestrator.api_models.runs import CaseView, ComparisonView, JobView, RunView
from workers.common.text import plural, shorten
from workers.runtimes.built_in.pytest_suite import TEST

BUILD = "build"
METRIC_OF_A_TEST = "a test runs once, so its metric is not compared; bound it under `expect`, and bisect --check metric"
_FIXED_SAMPLE_SHARE = 0.7
# A head that fails one of these checks did different work from the base, so their speeds cannot be compared.
DISTORTING = ("preflight", "launch", "test", "output", "file", "offload", "driver")


class RunOutcome(BaseModel):
    """One run's verdict on the symptom.

    The outcome `trouble` means that the infrastructure failed, and `skipped` that the commit cannot be tested. `change`
    and `interval` are set only for a metric. `failing` lists the checks that failed alongside it. `why` is
    what the run's profile found. `on_a_dataset` says that another run would answer the same items.
    """

    outcome: Literal["bad", "good", "unclear", "skipped", "trouble"]
    note: str
    change: float | None = None
    interval: tuple[float, float] | None = None
    pairs: int = 0
    failing: list[str] = []
    same_files: bool = False
    why: str | None = None
    on_a_dataset: bool = False


@dataclass(frozen=True)
class ChangeEstimate:
    """A metric's relative change, with its confidence interval and the mean number of launches of a side."""

    change: float
    low: float
    high: float
    pairs: int

    def as_share_of(self, whole: float) -> "ChangeEstimate":
        low, high = sorted((self.low / whole, self.high / whole))
        return ChangeEstimate(self.change / whole, low, high, self.pairs)

    def __str__(self) -> str:
        if self.low == self.high:
            return f"{self.change:+.1%}"
        return f"{self.change:+.1%} ({self.low:+.1%} to {self.high:+.1%}, {plural(self.pairs, 'launch')} a side)"


def for_pooling(change: float | None, interval: tuple[float, float] | None) -> tuple[float, float] | None:
    """Narrows a comparison's interval to about what its launches would give if their number had been fixed.

    A run's own interval must hold after any launch, and so misses far less than 1 time in 20.
    """
    if change is None or interval is None:
        return None
    return change + _FIXED_SAMPLE_SHARE * (interval[0] - change), change + _FIXED_SAMPLE_SHARE * (interval[1] - change)


def pool(readings: Sequence[RunOutcome]) -> ChangeEstimate | None:
    """Averages the runs' changes, weighted by launches. With so few, interval widths are too noisy as weights."""
    own = [
        ChangeEstimate(one.change, *one.interval, one.pairs)
        for one in readings
        if one.change is not None and one.interval
    ]
    if not (pairs := sum(one.pairs for one in own)):
        return None
    change = sum(one.change * one.pairs for one in own) / pairs
    below = math.hypot(*((one.change - one.low) * one.pairs for one in own)) / pairs
    above = math.hypot(*((one.high - one.change) * one.pairs for one in own)) / pairs
    return ChangeEstimate(change, change - below, change + above, pairs)


def unusable(outcome: Literal["skipped", "trouble"], why: str | None) -> RunOutcome:
    return RunOutcome(outcome=outcome, note=shorten((why or "nothing was measured").partition("\n")[0], 300))


def against_base(case: CaseView) -> list[ComparisonView]:
    return [one for one in case.comparisons if one.role == "base"]


def read_run(run: RunView, suspect: Suspect) -> RunOutcome:
    if run.status == "cancelled":
        return unusable("trouble", run.reason)
    jobs = [job for job in run.jobs if (job.suite, job.device.id) == (suspect.suite, suspect.phone_id)]
    if not jobs:
        return unusable("trouble", run.reason)
    if reading := _read_builds(run, jobs[0], suspect):
        return reading
    case = case_of(jobs[0].cases, suspect)
    if case is None:
        # Some cases are known only from what a launch prints.
        return (
            unusable("trouble", jobs[0].reason) if jobs[0].reason else unusable("skipped", f"it has no {suspect.case}")
        )
    if case.name != suspect.case:
        return RunOutcome(outcome="good", note=f"its tests run, and {shorten(suspect.case, 200)} is not among them")
    if not case.checks and (not case.launches or case.status == "skipped"):
        return unusable("skipped" if case.status == "skipped" else "trouble", case.reason)
    reading = _read_metric(case, suspect.metric) if suspect.metric else _read_check(case, str(suspect.check))
    return reading.model_copy(update={"on_a_dataset": bool(case.quality)})


def _read_builds(run: RunView, job: JobView, suspect: Suspect) -> RunOutcome | None:
    """Returns the outcome if the builds alone decide it, or None if the case's results must be read."""
    builds = [one for one in run.builds if (one.name, one.target) == (suspect.build, job.device.target)]
    for build in sorted(builds, key=lambda one: one.side != "head"):
        cause = shorten((build.reason or "").partition("\n")[0], 200)
        if build.status == "failed" and (build.side, suspect.check) == ("head", BUILD):
            return RunOutcome(outcome="bad", note=f"it does not build: {cause}")
        if build.status == "failed":
            return unusable("skipped", f"{'it' if build.side == 'head' else 'the base'} does not build: {cause}")
        if build.status != "built":
            return unusable("trouble", next((one.message for one in findings(run) if one.check == BUILD), run.reason))
        if suspect.check == BUILD:
            return RunOutcome(outcome="good", note="it builds")
    return None


def _said(case: CaseView, names: Sequence[str], *statuses: str) -> str | None:
    """Returns the message of the first check that has one of these names and statuses."""
    found = (one.message for one in case.checks if one.name in names and one.status in statuses)
    return shorten(next(found, ""), 300) or None


def _obstacle(case: CaseView) -> str | None:
    """Returns why the head or its base could not be tested, if so."""
    worked = {launch.side for launch in case.launches if not launch.failure}
    why = _said(case, ("preflight", "launch"), "failed", "known", "unknown") or case.reason
    if "head" not in worked:
        return why or "no launch worked"
    if "base" not in worked:
        return next((one.message for one in case.checks if (one.code, one.side) == ("side_unusable", "base")), None)
    return None


def _read_check(case: CaseView, name: str) -> RunOutcome:
    if message := _said(case, [name], "failed", "known"):
        return RunOutcome(outcome="bad", note=message)
    if not _said(case, [TEST], "passed") and (why := _obstacle(case)):
        return unusable("skipped", why)
    if name != TEST and (why := _said(case, [TEST], "failed", "known", "unknown")):  # its figures were not checked
        return unusable("skipped", why)
    if message := _said(case, [name], "unknown"):
        return RunOutcome(outcome="unclear", note=message)
    return RunOutcome(outcome="good", note=f"the {name} check passes")


def _read_metric(case: CaseView, metric: str) -> RunOutcome:
    if is_test(case):
        return unusable("skipped", METRIC_OF_A_TEST)
    if why := _obstacle(case):
        return unusable("skipped", why)
    failing = [name for name in DISTORTING if _said(case, [name], "failed", "known")]
    if metric in case.metrics and not any(launch.side == "base" for launch in case.launches):
        return RunOutcome(
            outcome="good", note="both have the same files", change=0, interval=(0, 0), pairs=1, same_files=True
        )
    found = next((one for one in against_base(case) if one.metric == metric), None)
    if found is None:
        return unusable("skipped", f"{metric} was not compared: a side lacks it, or it has no better direction")
    outcome = {"worse": "bad", "inconclusive": "unclear"}.get(found.verdict, "good")
    interval = for_pooling(found.change, found.interval)
    if case.quality and found.change is not None:
        # A score's interval is about other items. On these the change is exact, and repeats would add no evidence.
        interval = found.change, found.change
    fields = {"change": found.change, "interval": interval, "pairs": found.launches // 2, "failing": failing}
    reading = RunOutcome.model_validate({"outcome": outcome, "note": f"{metric} is {found.verdict}", **fields})
    if estimate := pool([reading]):
        reading.note = f"{metric} {estimate}"
    if case.profile and case.profile.has_times:
        reading.why = "; ".join(profile_lines(case.profile))
    return reading
