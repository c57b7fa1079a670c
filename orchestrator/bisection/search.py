"""The bisection algorithm: confirms a change, then finds its commit.

Call `next_step`, make that run, and `record` what it showed.

Three things guard against noise. An unclear commit is tested again. The commit that the search ends on is verified
against its parent on fresh launches. If that fails, the runs that led to it are discarded.

The search is a pure function of its probes, so the command and the coordinator share it.

A commit's change is taken as a share of the confirmed one, with a 95% interval. That is 0.7 times as wide as a run's
own, which must hold after any launch. A commit gets up to five runs, or ten if they have under 60 launches a side in
all.

A commit is:

- good: the share is under 1/3, and its interval ends below 2/3.
- bad: the share is over 2/3, and its interval starts above 1/3.
- part of the change: the interval lies between 1/3 and 2/3; after its last run, between 1/6 and 5/6.
- unclear: otherwise. It runs again, up to five times, and the runs are pooled.
- skipped: it does not build or start. In a search for a slowdown, also if it fails on output or offload and the bad
  commit does not.

For a check, a failure is proof and a pass is not. So the culprit must fail against its parent, in three verifying runs,
and the parent must pass five times. Once any bad commit has been seen to pass, the parent must pass 14 to 25 times.

When the result is a range, and what the range then is:

- The commits next to the change were skipped: those, and the first bad one. After 12 skips it looks only for the ends
  of the broken stretch.
- The change is spread over several commits: from the last commit with under a third of it to the first with over two
  thirds. Smaller parts may lie outside.
- Commits stay unclear, verifying fails three times, or a check fails too seldom: what the clear runs leave.
- The budget is spent, the farm fails three times in a row, or you cancel: what is left by then. A commit that is not
  yet verified is never named alone.
"""

import itertools
import math
from datetime import timedelta

from orchestrator.api_models.history import Bisection, BisectionStatus
from orchestrator.bisection.outcomes import BUILD, RunOutcome, pool
from orchestrator.bisection.state import (
    MOST_TRIES,
    BisectRun,
    BisectState,
    BisectStep,
    CommitStatuses,
    Standing,
    is_spent,
)
from workers.common.text import duration, plural

MOST_TROUBLES = 3
_MOST_REFUTATIONS, _MOST_NOISY, _MOST_SKIPPED = 2, 3, 12
# A check's failure is proof, and a pass is not. So a parent has to pass often, and more so if the check is flaky.
_FEWEST_PASSES, _MOST_PASSES, _FLAKE_RISK = 5, 25, 0.0001
_PASSES_TO_RULE_OUT = 2  # one comparison misses a 3% slowdown about 1 time in 6
_VERIFYING_FAILURES = 3  # each repeat is a chance to reveal a flaky check


def next_step(state: BisectState) -> BisectStep | Bisection:
    """Returns the next run to make, or the final result."""
    if unconfirmed := _confirm(state):
        is_stuck = isinstance(unconfirmed, BisectStep) and _trouble(state)
        return _ended(state, "unclear", f"It could not be tried: {_trouble(state)}.") if is_stuck else unconfirmed
    if state.last == 1:
        return _found(state, 1, state.confirming)
    if state.budget_s == 0:
        return _ended(state, "confirmed", summary(state))
    step = _search(state, CommitStatuses(state))
    if isinstance(step, Bisection):
        return step
    if trouble := _trouble(state):
        return stop(state, f"the farm failed {MOST_TROUBLES} times in a row: {trouble}")
    if state.budget_s is not None and sum(probe.spent_s for probe in state.probes) >= state.budget_s:
        return stop(state, f"its budget of {duration(timedelta(seconds=state.budget_s))} is spent")
    return step


def record(state: BisectState, probe: BisectRun) -> None:
    """Adds a finished probe to the state. A failed verification discards the probes that led to it."""
    state.probes.append(probe)
    if probe.step.purpose == "verify" and _verified(state, statuses := CommitStatuses(state)) in (
        "good",
        "noisy",
        "skipped",
    ):
        _doubt(state, statuses)
        state.refutations += 1


def is_confirmed(state: BisectState) -> bool:
    return _confirm(state) is None


def summary(state: BisectState) -> str:
    """Describes a confirmed change in one sentence."""
    return f"Confirmed from {state.name(0)} to {state.name(state.last)}: {_evidence(state, state.confirming)}."


def stop(state: BisectState, why: str) -> Bisection:
    """Ends the search early, with what is known so far. An unverified commit is named only as part of a range."""
    if not is_confirmed(state):
        return _ended(state, "unclear", f"It was not confirmed: {why}.")
    passes = _passes_needed(state) if state.is_flaky else 1
    statuses = CommitStatuses(state, passes)
    while statuses.bad - statuses.good == 1 < state.last:
        _doubt(state := state.model_copy(deep=True), statuses)
        statuses = CommitStatuses(state, passes)
    first, last = state.name(statuses.good + 1), state.name(statuses.bad)
    span = f"{plural(statuses.bad - statuses.good, 'commit')} from {first} to {last}"
    finding = f"{summary(state)} It came with the {span}, and no one of them can be named: {why}."
    return _ended(state, "range", finding, state.commits[statuses.good + 1 : statuses.bad + 1])


def _ended(state: BisectState, status: BisectionStatus, finding: str, culprits: list[str] | None = None) -> Bisection:
    runs = [probe.run for probe in state.probes if probe.run]
    return Bisection(status=status, finding=finding, culprits=culprits or [], runs=runs)


def _evidence(state: BisectState, readings: list[RunOutcome]) -> str:
    if not readings[-1].same_files and (estimate := pool(readings)):
        return f"{state.suspect.metric} {estimate}"
    return next((one for one in readings if one.outcome == "bad"), readings[-1]).note


def _trouble(state: BisectState) -> str | None:
    """Returns the latest infrastructure failure, if each of the last `MOST_TROUBLES` probes had one."""
    latest = [probe.reading for probe in state.probes[-MOST_TROUBLES:] if probe.reading.outcome == "trouble"]
    return latest[-1].note if len(latest) == MOST_TROUBLES else None


def _confirm(state: BisectState) -> BisectStep | Bisection | None:
    """Returns the next run that confirms the change, a final result if that fails, or None once it is confirmed."""
    readings, again = state.confirming, state.step("confirm", state.last)
    if not readings:
        return again
    span, evidence = f"{state.name(state.last)} against {state.name(0)}", _evidence(state, readings)
    if readings[-1].outcome == "skipped":
        return _ended(state, "unclear", f"{span} cannot be tried: {readings[-1].note}.")
    outcomes, spent, found = {one.outcome for one in readings}, is_spent(readings), pool(readings)
    shown, absent = "bad" in outcomes, outcomes == {"good"} and spent
    if found:
        share = found.as_share_of(state.expected) if state.expected else None
        shown = shown and not found.low <= 0 <= found.high and (not share or share.change > 0)
        shown = shown or bool(share and share.low > 1 / 2)
        passes = sum(_PASSES_TO_RULE_OUT if one.same_files else one.outcome == "good" for one in readings)
        absent = share.high < 1 / 2 if share else passes >= _PASSES_TO_RULE_OUT and "bad" not in outcomes
    if shown and found:
        # Every later run is compared with the size of this change, so the estimate must be precise.
        return None if spent or state.budget_s == 0 or found.high - found.low <= abs(found.change) * 2 / 3 else again
    if shown:
        return _check_the_good_one(state)
    shown_by_trend = f", where the trend showed {state.expected:+.1%}" if state.expected else ""
    if absent:
        times = "" if found else f", in {len(readings)} runs"
        return _ended(state, "absent", f"Ruled out by {span}: {evidence}{times}{shown_by_trend}.")
    return _ended(state, "unclear", f"{span} is unclear: {evidence}{shown_by_trend}.") if spent else again


def _check_the_good_one(state: BisectState) -> BisectStep | Bisection | None:
    """Tests that the good commit passes the check. Most checks judge only the head, so it may fail there too."""
    if state.suspect.metric:
        return None
    readings = state.readings(step := state.step("search", 0))
    if failed := [one for one in readings if one.outcome in ("bad", "skipped")]:
        return _ended(state, "unclear", f"The good commit, {state.name(0)}, fails too: {failed[0].note}.")
    return None if readings else step


def _search(state: BisectState, statuses: CommitStatuses) -> BisectStep | Bisection:
    if state.refutations > _MOST_REFUTATIONS:
        return stop(
            state, f"{state.refutations} times the search ended on a commit that fresh launches did not bear out"
        )
    outcomes = state.outcomes_when_bad()
    if _passes_needed(state) > _MOST_PASSES and len(outcomes) > 2 * MOST_TRIES:
        return stop(state, f"bad commits failed in only {outcomes.count('bad')} of {len(outcomes)} runs")
    if unfinished := statuses.between("open"):
        return state.step("search", unfinished[0])
    noisy, partial = statuses.between("noisy"), statuses.between("partial")
    if len(noisy) < _MOST_NOISY and (middle := _middle(statuses)) is not None:
        return state.step("search", middle)
    if partial:
        share = statuses.share(statuses.readings[partial[0]])
        part = f"{state.name(partial[0])} has {share.change if share else 0:.0%} of it"
        return stop(state, f"the change is spread over several commits ({part})")
    if noisy:
        return stop(state, f"{state.name(noisy[0])} stayed unclear ({_evidence(state, statuses.readings[noisy[0]])})")
    return _verify(state, statuses)


def _middle(statuses: CommitStatuses) -> int | None:
    """Returns the middle of the longest untested range, which keeps well away from commits that do not build."""
    aside, partial = statuses.between("skipped", "noisy", "partial"), statuses.between("partial")
    gaps = list(itertools.pairwise([statuses.good, *aside, statuses.bad]))
    if partial:  # for a gradual change, find only where it starts and ends
        gaps = [(start, end) for start, end in gaps if end <= partial[0] or start >= partial[-1]]
    if len(aside) >= _MOST_SKIPPED:
        gaps = [gaps[0], gaps[-1]]
    start, end = max(gaps, key=lambda gap: gap[1] - gap[0])
    return (start + end) // 2 if end - start > 1 else None


def _passes_needed(state: BisectState) -> int:
    """Returns how often a commit must pass the check to be verified as good."""
    if not state.is_flaky:
        return _FEWEST_PASSES
    outcomes = state.outcomes_when_bad()
    # With so few runs, assume that a bad commit passes at least half of the time.
    chance = max(1 / 2, (outcomes.count("good") + 2) / (len(outcomes) + 3))
    return math.ceil(math.log(_FLAKE_RISK, chance))


def _verified(state: BisectState, statuses: CommitStatuses) -> Standing:
    return statuses.weigh(
        state.readings(state.verification(statuses.good, statuses.bad)),
        2 * MOST_TRIES if state.is_flaky else MOST_TRIES,
    )


def _verify(state: BisectState, statuses: CommitStatuses) -> BisectStep | Bisection:
    step, standing = state.verification(statuses.good, statuses.bad), _verified(state, statuses)
    if standing == "open":
        return step
    if standing != "bad":
        own = (
            f"{state.name(statuses.bad)} against {state.name(statuses.good)}: {_evidence(state, state.readings(step))}"
        )
        return stop(state, f"the change is spread over several commits ({own})")
    if not state.whole and state.suspect.check != BUILD:
        if len(state.readings(step)) < _VERIFYING_FAILURES:
            return step
        if len(statuses.readings.get(statuses.good, [])) < min(_passes_needed(state), _MOST_PASSES):
            return state.step("search", statuses.good)
    if skipped := statuses.between("skipped"):
        more = f", like {len(skipped) - 1} more" if len(skipped) > 1 else ""
        return stop(
            state, f"{state.name(skipped[0])} was skipped{more} ({statuses.obstacle(statuses.readings[skipped[0]])})"
        )
    return _found(state, statuses.bad, state.readings(step))


def _doubt(state: BisectState, statuses: CommitStatuses) -> None:
    """Discards all verifications, and the search probes at both ends of the current range."""
    for probe in state.probes:
        is_an_end = probe.step.purpose == "search" and probe.step.head in {statuses.good, statuses.bad} - {0}
        probe.doubted = probe.doubted or is_an_end or probe.step.purpose == "verify"


def _found(state: BisectState, index: int, readings: list[RunOutcome]) -> Bisection:
    lead = "Its parent builds, and" if state.suspect.check == BUILD else "Against its parent:"
    finding = f"{state.name(index)} is the first bad commit. {lead} {_evidence(state, readings)}."
    if state.last > 1 and state.whole:
        finding += f" The whole change is {state.whole.change:+.1%}."
    if index in state.merges:
        finding += " It is a merge, so the cause may be any commit that it brought in."
    profiled = [probe for probe in state.counting() if probe.reading.why and probe.step.head == index]
    if profiled:
        finding += f" Its profile, in run {profiled[-1].run}: {profiled[-1].reading.why}."
    return _ended(state, "found", finding, [state.commits[index]])
