"""Checks the head's rate of failed launches (crashes, hangs, missing metrics) against the other side's.

`family` is the number of comparisons in the run, which share its chance of a false alarm.

A failed launch is never retried away. Both sides are launched in pairs until their rates can be told apart.

- The head fails its first three launches and the base none, or significantly more often (2%, by a bet on the coin). A
  large run asks for more of both: failed.
- Both sides fail in the same ways, and 48 pairs or more bound the head's rate at twice the base's, or at 10 points
  above it: notice.
- One lost metric or taken port: notice.
- Any other failure of the head, or a base that always fails: inconclusive.
- With no base or baseline: one timeout, kill or lost connection, which a busy phone can cause: inconclusive.
- With no base or baseline: any other failure: failed.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from workers.common.intervals import wilson
from workers.measure.launch.failures import Failure
from workers.measure.launch.launcher import Observation
from workers.measure.stats.failure_rates import p_more_often
from workers.measure.stats.rules import most_launches
from workers.measure.variant import Variant
from workers.protocol import Check, CheckCode, CheckStatus, Role
from workers.protocol.expectations import MOST_MAX_PAIRS, CheckName

_HOPELESS_AFTER = 3
_GIVE_UP_AFTER = 8
_FAMILY_ALPHA = 0.04
_LOOSEST_ALPHA = 0.02
# A rate of failures is near the base's if, with 95% confidence, it is at most this much higher, or at most doubled.
_NEAR_RATE, _Z = 0.1, 1.645
_FEWEST_FOR_A_RATE = 48
# Tools lose their last lines while they exit 0, and another process can hold a port. Neither is a crash.
_HARMLESS_ONCE = ("missing_metric", "port_taken")
_LIST_IT = "fix it, or list it under the suite's known_failures with `checks: launch`"

Launches = Sequence[Observation]


def failures(observations: Launches) -> list[Failure]:
    return [seen.failure for seen in observations if seen.failure]


def never_works(observations: Launches) -> bool:
    return bool(observations) and all(seen.failure for seen in observations)


def always_fails(observations: Launches) -> bool:
    """Whether every launch failed, and there were enough of them to give up."""
    return len(observations) >= _HOPELESS_AFTER and never_works(observations)


def _fails_more(head: Launches, other: Launches, family: int) -> bool:
    # If both sides fail equally often, only the head fails in at most one pair in four.
    if always_fails(head) and not failures(other) and 0.25 ** min(len(head), len(other)) <= _FAMILY_ALPHA / family:
        return True
    return p_more_often(len(failures(head)), len(failures(other))) <= min(_LOOSEST_ALPHA, _FAMILY_ALPHA / family)


def should_stop(head: Launches, other: Launches, family: int) -> bool:
    """Whether one side has shown that it does not work, so that there is no speed to compare."""
    if always_fails(other):
        return never_works(head) or not failures(head) or len(other) >= _GIVE_UP_AFTER
    return never_works(head) and _fails_more(head, other, family)


def unsettled(head: Launches, other: Launches, family: int) -> bool:
    """Whether more pairs are needed to tell if the head fails more often."""
    if should_stop(head, other, family) or _fails_more(head, other, family):
        return False
    explained = not failures(head) or _is_harmless(failures(head)) or _as_often_as(head, other)
    return never_works(head) or never_works(other) or not explained


def _as_often_as(head: Launches, other: Launches) -> bool:
    """Whether the head is shown to fail like the other side: in the same ways, and about as rarely."""
    ours, theirs = failures(head), failures(other)
    if min(len(head), len(other)) < _FEWEST_FOR_A_RATE:
        return False
    if not {one.kind for one in ours} <= {one.kind for one in theirs}:
        return False
    new, old = len(ours) / len(head), len(theirs) / len(other)
    # Newcombe's upper limit for the difference of two rates.
    highest, lowest = wilson(len(ours), len(head), _Z)[1], wilson(len(theirs), len(other), _Z)[0]
    most = new - old + math.hypot(highest - new, old - lowest)
    return most <= max(_NEAR_RATE, old)


def _is_harmless(found: Sequence[Failure]) -> bool:
    return len(found) == 1 and found[0].kind in _HARMLESS_ONCE


def failure_check(
    name: CheckName,
    status: CheckStatus,
    code: CheckCode,
    message: str,
    failure: Failure,
    settle: str = _LIST_IT,
    side: Role | None = None,
) -> Check:
    """Builds a check from a launch failure. `settle` is the advice to give if the status is `unknown`."""
    advice = ". ".join(filter(None, [settle if status == "unknown" else None, failure.advice])) or None
    quoted: dict[str, Any] = {"detail": failure.detail, "quotes_stdout": failure.quotes_stdout}
    return Check(name=name, status=status, code=code, side=side, message=message, advice=advice, **quoted)


def another_side(role: Role) -> str:
    """The advice for when the base or baseline cannot be compared with."""
    if role == "baseline":
        return "pin a newer run with `phonerack baseline RUN --reason TEXT`, accept a newer night, or use --no-baseline"
    return "give `--base` a revision that works, or list the failure under the suite's known_failures"


def _rate(observations: Launches) -> str:
    return f"{len(failures(observations))} of {len(observations)}"


def _could_be_the_phone(found: Sequence[Failure]) -> bool:
    return len(found) == 1 and found[0].could_be_the_phone


def check_unpaired_errors(head: Launches, earlier: Launches, same_as_base: bool) -> Iterator[Check]:
    """Checks the failures of head launches that were not paired with a base or baseline.

    `earlier` has all launches of the base and the baseline in this cell.
    """
    if not (found := failures(head)):
        return
    status: CheckStatus = "failed"
    if _is_harmless(found) and not never_works(head):
        status = "notice"
    elif _could_be_the_phone(found) or same_as_base or failures(earlier) or found[0].kind == "wrong_architecture":
        status = "unknown"
    elif earlier and len(found) < _HOPELESS_AFTER:
        status = "unknown"  # the base may fail as rarely, and just not have done so yet
    shared = "; the base fails too" if same_as_base or failures(earlier) else ""
    message = f"the program {found[0]}, in {_rate(head)} launches{shared}"
    settle = f"run it again, in case the phone was at fault; if it recurs, {_LIST_IT}"
    yield failure_check(
        "launch", status, "launch_failed", message, found[0], settle if _could_be_the_phone(found) else _LIST_IT
    )


def check_errors(head: Launches, other: Launches, variant: Variant, family: int) -> Iterator[Check]:
    """Compares the failures of the head and one other variant in paired launches.

    A reference runs the head's own code, so its failures excuse nothing. The head's failures in those pairs are left to
    `check_unpaired_errors`.
    """
    ours, theirs = failures(head), failures(other)
    if variant.role == "reference":
        if never_works(other):
            message = f"{variant.title} is no reference: it {theirs[0]}"
            yield Check(name="base", status="notice", code="side_unusable", side=variant.role, message=message)
    elif never_works(other) and never_works(head):
        message = f"both sides fail: the head {ours[0]}, and {variant.title} {theirs[0]}"
        yield failure_check("launch", "unknown", "both_sides_fail", message, ours[0], side=variant.role)
    elif never_works(other):
        message = f"{variant.title} is unusable: it {theirs[0]}"
        yield failure_check(
            "base", "unknown", "side_unusable", message, theirs[0], another_side(variant.role), variant.role
        )
    elif ours:
        status: CheckStatus = "unknown"  # too rare to blame on the head, and not shown to match the other side
        if _fails_more(head, other, family):
            status = "failed"
        elif _as_often_as(head, other) or (_is_harmless(ours) and not never_works(head)):
            status = "notice"
        message = f"the program {ours[0]}, in {_rate(head)} launches; {variant.title} failed in {_rate(other)}"
        way = "run it again, in case the phone was at fault; if it recurs,"
        if theirs and 2 * len(head) < most_launches(MOST_MAX_PAIRS):
            way = "raise measure.max_pairs to compare the rates more closely; or"
        settle = f"{way} {_LIST_IT}"
        yield failure_check("launch", status, "launch_failed", message, ours[0], settle, variant.role)
    elif theirs:
        message = f"{variant.title} {theirs[0]}, in {_rate(other)} launches; the head in none"
        yield failure_check("launch", "notice", "other_side_failed", message, theirs[0], side=variant.role)
