"""Crashes, hangs and missing metrics, counted as a rate and set against the other side's."""

from collections.abc import Iterator, Sequence

from workers.measure import ranks
from workers.measure.bench import Arm
from workers.measure.launcher import Failure, Observation
from workers.protocol import Check, CheckStatus

# If both sides fail equally often, three pairs with only the head failing happen at most 1 time in 64.
_HOPELESS_AFTER = 3
# Low because it is looked at after every pair.
_ALPHA = 0.01
# A busy phone can cause one of these by itself.
_SOFT = ("timeout", "killed", "missing_metric")


def failures(observations: Sequence[Observation]) -> list[Failure]:
    return [seen.failure for seen in observations if seen.failure]


def never_works(observations: Sequence[Observation]) -> bool:
    return bool(observations) and all(seen.failure for seen in observations)


def hopeless(observations: Sequence[Observation]) -> bool:
    return len(observations) >= _HOPELESS_AFTER and never_works(observations)


def _fails_more(head: Sequence[Observation], other: Sequence[Observation]) -> bool:
    if hopeless(head) and not failures(other):
        return True
    pairs = [(bool(ours.failure), bool(theirs.failure)) for ours, theirs in zip(head, other, strict=False)]
    return ranks.p_more_often(pairs.count((True, False)), pairs.count((False, True))) <= _ALPHA


def unsettled(head: Sequence[Observation], other: Sequence[Observation]) -> bool:
    """Whether more pairs are needed to tell if the head fails more often."""
    if hopeless(other) or _fails_more(head, other):
        return False
    return len(failures(head)) > len(failures(other)) or never_works(head) or never_works(other)


def _rate(observations: Sequence[Observation]) -> str:
    return f"{len(failures(observations))} of {len(observations)}"


def _could_be_the_phone(found: Sequence[Failure]) -> bool:
    return len(found) == 1 and found[0].kind in _SOFT


def check_errors_alone(head: Sequence[Observation]) -> Iterator[Check]:
    if found := failures(head):
        status: CheckStatus = "failed"
        if _could_be_the_phone(found):
            status = "unknown" if never_works(head) else "notice"
        elif found[0].kind == "wrong_architecture":
            status = "unknown"
        message = f"the program {found[0]}, in {_rate(head)} launches"
        yield Check(name="launch", status=status, message=message, detail=found[0].detail)


def check_errors(head: Sequence[Observation], other: Sequence[Observation], arm: Arm) -> Iterator[Check]:
    """A reference is the head's own code, so its failures excuse nothing: the caller judges the head's alone."""
    ours, theirs = failures(head), failures(other)
    if arm.role == "reference":
        if never_works(other):
            yield Check(name="base", status="notice", message=f"{arm.title} is no reference: it {theirs[0]}")
        return
    if never_works(other):
        if never_works(head):
            message = f"both sides fail: the head {ours[0]}, and {arm.title} {theirs[0]}"
            yield Check(name="launch", status="unknown", message=message, detail=ours[0].detail)
            return
        message = f"{arm.title} is unusable: it {theirs[0]}"
        yield Check(name="base", status="unknown", message=message, detail=theirs[0].detail)
        yield from check_errors_alone(head)
    elif ours:
        status: CheckStatus = "notice"
        if _fails_more(head, other):
            status = "failed"
        elif never_works(head) or not (theirs or _could_be_the_phone(ours)):
            status = "unknown"  # too rare to blame on the head, but a crash is never a pass
        message = f"the program {ours[0]}, in {_rate(head)} launches; {arm.title} failed in {_rate(other)}"
        yield Check(name="launch", status=status, message=message, detail=ours[0].detail)
    elif theirs:
        message = f"{arm.title} {theirs[0]}, in {_rate(other)} launches; the head in none"
        yield Check(name="launch", status="notice", message=message, detail=theirs[0].detail)
