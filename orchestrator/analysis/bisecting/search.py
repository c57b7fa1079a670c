"""Confirms a change, then finds its commit. Ask `next_step`, make that run, and `record` what it showed.

Noise is met three times: a commit that is unclear is tried again, the commit that the search ends on is verified
against its parent on fresh pairs, and if that fails the runs that led to it are thrown away.
"""

import itertools
import math
from datetime import timedelta

from orchestrator.analysis.bisecting.hunts import MOST_TRIES, Hunt, Ledger, Probe, Standing, Step
from orchestrator.analysis.bisecting.readings import BUILD, Reading, pool
from orchestrator.history import Bisection, BisectionStatus
from workers.text import duration, plural

MOST_TROUBLES = 3
_MOST_REFUTATIONS, _MOST_NOISY, _MOST_SKIPPED = 2, 3, 12
# A check's failure is proof, and a pass is not. So a parent has to pass often, and more so if the check is flaky.
_FEWEST_PASSES, _MOST_PASSES, _FLAKE_RISK = 5, 25, 0.0001
_VERIFYING_FAILURES = 3  # each is a chance to show that it is flaky


def next_step(hunt: Hunt) -> Step | Bisection:
    if unconfirmed := _confirm(hunt):
        is_stuck = isinstance(unconfirmed, Step) and _trouble(hunt)
        return _ended(hunt, "unclear", f"It could not be tried: {_trouble(hunt)}.") if is_stuck else unconfirmed
    if hunt.last == 1:
        return _found(hunt, 1, hunt.confirming)
    if hunt.budget_s == 0:
        return _ended(hunt, "confirmed", summary(hunt))
    step = _search(hunt, Ledger(hunt))
    if isinstance(step, Bisection):
        return step
    if trouble := _trouble(hunt):
        return stop(hunt, f"the lab failed {MOST_TROUBLES} times running: {trouble}")
    if hunt.budget_s is not None and sum(probe.spent_s for probe in hunt.probes) >= hunt.budget_s:
        return stop(hunt, f"its budget of {duration(timedelta(seconds=hunt.budget_s))} is spent")
    return step


def record(hunt: Hunt, probe: Probe) -> None:
    hunt.probes.append(probe)
    if probe.step.purpose == "verify" and _verified(hunt, ledger := Ledger(hunt)) in ("good", "noisy", "skipped"):
        _doubt(hunt, ledger)
        hunt.refutations += 1


def is_confirmed(hunt: Hunt) -> bool:
    return _confirm(hunt) is None


def summary(hunt: Hunt) -> str:
    """Of a change that is confirmed."""
    return f"Confirmed from {hunt.name(0)} to {hunt.name(hunt.last)}: {_evidence(hunt, hunt.confirming)}."


def stop(hunt: Hunt, why: str) -> Bisection:
    """With what is known by now. A single commit that was not verified is named only as part of a range."""
    if not is_confirmed(hunt):
        return _ended(hunt, "unclear", f"It was not confirmed: {why}.")
    passes = _passes_needed(hunt) if hunt.is_flaky else 1
    ledger = Ledger(hunt, passes)
    while ledger.bad - ledger.good == 1 < hunt.last:
        _doubt(hunt := hunt.model_copy(deep=True), ledger)
        ledger = Ledger(hunt, passes)
    span = f"{plural(ledger.bad - ledger.good, 'commit')} from {hunt.name(ledger.good + 1)} to {hunt.name(ledger.bad)}"
    finding = f"{summary(hunt)} It came with the {span}, and no one of them can be named: {why}."
    return _ended(hunt, "range", finding, hunt.commits[ledger.good + 1 : ledger.bad + 1])


def _ended(hunt: Hunt, status: BisectionStatus, finding: str, culprits: list[str] | None = None) -> Bisection:
    runs = [probe.run for probe in hunt.probes if probe.run]
    return Bisection(status=status, finding=finding, culprits=culprits or [], runs=runs)


def _evidence(hunt: Hunt, readings: list[Reading]) -> str:
    if not readings[-1].same_files and (estimate := pool(readings)):
        return f"{hunt.suspect.metric} {estimate}"
    return next((one for one in readings if one.outcome == "bad"), readings[-1]).note


def _trouble(hunt: Hunt) -> str | None:
    latest = [probe.reading for probe in hunt.probes[-MOST_TROUBLES:] if probe.reading.outcome == "trouble"]
    return latest[-1].note if len(latest) == MOST_TROUBLES else None


def _confirm(hunt: Hunt) -> Step | Bisection | None:
    """None once it is confirmed."""
    readings, again = hunt.confirming, hunt.step("confirm", hunt.last)
    if not readings:
        return again
    span, evidence = f"{hunt.name(hunt.last)} against {hunt.name(0)}", _evidence(hunt, readings)
    if readings[-1].outcome == "skipped":
        return _ended(hunt, "unclear", f"{span} cannot be tried: {readings[-1].note}.")
    outcomes, spent, found = {one.outcome for one in readings}, len(readings) >= MOST_TRIES, pool(readings)
    shown, absent = "bad" in outcomes, outcomes == {"good"} and spent
    if found:
        share = found.as_share_of(hunt.expected) if hunt.expected else None
        shown = shown and not found.low <= 0 <= found.high and (not share or share.change > 0)
        shown = shown or bool(share and share.low > 1 / 2)
        absent = share.high < 1 / 2 if share else "good" in outcomes and "bad" not in outcomes
    if shown and found:
        # Every later run is set against this size, so it has to be known well.
        return None if spent or hunt.budget_s == 0 or found.high - found.low <= abs(found.change) * 2 / 3 else again
    if shown:
        return _check_the_good_one(hunt)
    shown_by_trend = f", where the trend showed {hunt.expected:+.1%}" if hunt.expected else ""
    if absent:
        times = "" if found else f", in {len(readings)} runs"
        return _ended(hunt, "absent", f"Ruled out by {span}: {evidence}{times}{shown_by_trend}.")
    return _ended(hunt, "unclear", f"{span} is unclear: {evidence}{shown_by_trend}.") if spent else again


def _check_the_good_one(hunt: Hunt) -> Step | Bisection | None:
    """Most checks judge only the head, so failing one does not show that the base would pass it."""
    if hunt.suspect.metric:
        return None
    readings = hunt.readings(step := hunt.step("search", 0))
    if failed := [one for one in readings if one.outcome in ("bad", "skipped")]:
        return _ended(hunt, "unclear", f"The good commit, {hunt.name(0)}, fails too: {failed[0].note}.")
    return None if readings else step


def _search(hunt: Hunt, ledger: Ledger) -> Step | Bisection:
    if hunt.refutations > _MOST_REFUTATIONS:
        return stop(hunt, f"{hunt.refutations} times the search ended on a commit that fresh pairs did not bear out")
    outcomes = hunt.outcomes_when_bad()
    if _passes_needed(hunt) > _MOST_PASSES and len(outcomes) > 2 * MOST_TRIES:
        return stop(hunt, f"bad commits failed in only {outcomes.count('bad')} of {len(outcomes)} runs")
    if unfinished := ledger.between("open"):
        return hunt.step("search", unfinished[0])
    noisy, partial = ledger.between("noisy"), ledger.between("partial")
    if len(noisy) < _MOST_NOISY and (middle := _middle(ledger)) is not None:
        return hunt.step("search", middle)
    if partial:
        share = ledger.share(ledger.readings[partial[0]])
        part = f"{hunt.name(partial[0])} has {share.change if share else 0:.0%} of it"
        return stop(hunt, f"the change is spread over several commits ({part})")
    if noisy:
        return stop(hunt, f"{hunt.name(noisy[0])} stayed unclear ({_evidence(hunt, ledger.readings[noisy[0]])})")
    return _verify(hunt, ledger)


def _middle(ledger: Ledger) -> int | None:
    """Of the longest stretch that is untried. So it steps well away from a commit that does not build."""
    aside, partial = ledger.between("skipped", "noisy", "partial"), ledger.between("partial")
    gaps = list(itertools.pairwise([ledger.good, *aside, ledger.bad]))
    if partial:  # only the ends of a slope are worth finding
        gaps = [(start, end) for start, end in gaps if end <= partial[0] or start >= partial[-1]]
    if len(aside) >= _MOST_SKIPPED:
        gaps = [gaps[0], gaps[-1]]
    start, end = max(gaps, key=lambda gap: gap[1] - gap[0])
    return (start + end) // 2 if end - start > 1 else None


def _passes_needed(hunt: Hunt) -> int:
    if not hunt.is_flaky:
        return _FEWEST_PASSES
    outcomes = hunt.outcomes_when_bad()
    # From so few runs, the chance of a pass is never taken for less than a half.
    chance = max(1 / 2, (outcomes.count("good") + 2) / (len(outcomes) + 3))
    return math.ceil(math.log(_FLAKE_RISK, chance))


def _verified(hunt: Hunt, ledger: Ledger) -> Standing:
    return ledger.weigh(
        hunt.readings(hunt.verification(ledger.good, ledger.bad)), 2 * MOST_TRIES if hunt.is_flaky else MOST_TRIES
    )


def _verify(hunt: Hunt, ledger: Ledger) -> Step | Bisection:
    step, standing = hunt.verification(ledger.good, ledger.bad), _verified(hunt, ledger)
    if standing == "open":
        return step
    if standing != "bad":
        own = f"{hunt.name(ledger.bad)} against {hunt.name(ledger.good)}: {_evidence(hunt, hunt.readings(step))}"
        return stop(hunt, f"the change is spread over several commits ({own})")
    if not hunt.whole and hunt.suspect.check != BUILD:
        if len(hunt.readings(step)) < _VERIFYING_FAILURES:
            return step
        if len(ledger.readings.get(ledger.good, [])) < min(_passes_needed(hunt), _MOST_PASSES):
            return hunt.step("search", ledger.good)
    if skipped := ledger.between("skipped"):
        more = f", like {len(skipped) - 1} more" if len(skipped) > 1 else ""
        return stop(hunt, f"{hunt.name(skipped[0])} was skipped{more} ({ledger.obstacle(ledger.readings[skipped[0]])})")
    return _found(hunt, ledger.bad, hunt.readings(step))


def _doubt(hunt: Hunt, ledger: Ledger) -> None:
    for probe in hunt.probes:
        is_an_end = probe.step.purpose == "search" and probe.step.head in {ledger.good, ledger.bad} - {0}
        probe.doubted = probe.doubted or is_an_end or probe.step.purpose == "verify"


def _found(hunt: Hunt, index: int, readings: list[Reading]) -> Bisection:
    lead = "Its parent builds, and" if hunt.suspect.check == BUILD else "Against its parent:"
    finding = f"{hunt.name(index)} is the first bad commit. {lead} {_evidence(hunt, readings)}."
    if hunt.last > 1 and hunt.whole:
        finding += f" The whole change is {hunt.whole.change:+.1%}."
    if index in hunt.merges:
        finding += " It is a merge, so the cause may be any commit that it brought in."
    return _ended(hunt, "found", finding, [hunt.commits[index]])
