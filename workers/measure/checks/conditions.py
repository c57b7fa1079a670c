"""Reports the conditions of a measurement: heat, load, throttling, and what else differed between the sides."""

import statistics
from collections.abc import Iterator, Sequence

from workers.common.secret_masking import shown_params
from workers.common.text import shorten, some, spell
from workers.measure import sustained
from workers.measure.context import JobContext
from workers.measure.launch.launcher import Observation
from workers.measure.rounds import Round
from workers.measure.stats.failure_rates import p_more_often
from workers.measure.variant import Variant
from workers.protocol import Check, CheckCode, DriverChange, LibraryChange, Tree

_ALPHA = 0.02
_MOST_NAMES = 6
UNFIT_ADVICE = (
    "Let the phone cool, close what runs on it, turn battery saver off, and run again. measure.gate.wait_s and"
    " measure.gate.idle_wait_s allow longer waits."
)


def condition_notice(code: CheckCode, message: str) -> Check:
    return Check(name="conditions", status="notice", code=code, message=message)


def unfit_phone(observations: Sequence[Observation]) -> str | None:
    """Says why absolute figures are unreliable, if half or more launches began on a hot, busy or slowed phone."""
    reasons = [reason for seen in observations if (reason := _unfit_before(seen))]
    return statistics.mode(reasons) if reasons and 2 * len(reasons) >= len(observations) else None


def _unfit_before(seen: Observation) -> str | None:
    if seen.launch.trace[0].battery_saver:
        return "the phone was in battery saver"
    if seen.too_busy:
        return f"the phone was busy ({seen.too_busy})"
    if seen.launch.throttled and not seen.began_throttling:
        return f"the phone was already throttling ({seen.launch.throttled})"
    return seen.too_warm and f"the phone was already hot ({seen.too_warm})"


def check_heat(observations: Sequence[Observation]) -> Iterator[Check]:
    """Notices of launches that started on a phone that was warm, busy or in battery saver."""
    if warm := [seen.too_warm for seen in observations if seen.too_warm]:
        message = (
            f"the phone did not cool in time: {len(warm)} of {len(observations)} launches started warm ({warm[0]})"
        )
        yield condition_notice("hot", message)
    if busy := [seen.too_busy for seen in observations if seen.too_busy]:
        message = f"the phone was busy with other work before {len(busy)} of {len(observations)} launches ({busy[0]})"
        yield condition_notice("busy", message)
    curve = [seen for seen in observations if (seen.launch.side, seen.launch.phase) == ("head", "sustained")]
    if curve and sustained.began_hot(curve):
        message = "the sustained run began on a hot phone, so it has no ratio; cool it, or raise measure.gate.wait_s"
        yield condition_notice("hot", message)
    if any(probe.battery_saver for seen in observations for probe in seen.launch.trace):
        message = "battery saver was on, which slows the phone; turn it off in Settings"
        yield condition_notice("battery_saver", message)


def check_who_throttles(round_: Round) -> Iterator[Check]:
    """Gives a notice if throttling began significantly more often under the head than under the other side."""
    ours, theirs = (sum(one.began_throttling for one in own) for own in (round_.head_launches, round_.other_launches))
    # In a short comparison, launches of the other side that stayed unthrottled are evidence too.
    as_expected = ours + len(round_.other_launches) - theirs
    unexpected = theirs + len(round_.head_launches) - ours
    if ours > 1 and min(p_more_often(ours, theirs), p_more_often(as_expected, unexpected)) <= _ALPHA:
        message = (
            f"the head makes the phone throttle: it began in {ours} of {len(round_.head_launches)} launches of the"
            f" head, and in {theirs} of {len(round_.other_launches)} of {round_.other.title}"
        )
        yield Check(name="throttling", status="notice", code="head_throttles", side=round_.other.role, message=message)


def _contents(tree: Tree) -> dict[str, object]:
    return {**{file.path: (file.sha256, file.mode) for file in tree.files}, **tree.links}


def _start_c(launches: Sequence[Observation]) -> str:
    known = [value for seen in launches if (value := seen.launch.trace[0].temperature_c) is not None]
    return f"{statistics.median(known):.1f} °C" if known else "an unknown temperature"


def changed_libraries(context: JobContext, head: Variant, other: Variant) -> list[LibraryChange]:
    ours, theirs = (context.contents.libraries(variant.tree) for variant in (head, other))
    changed = sorted(path for path in {*ours, *theirs} if ours.get(path) != theirs.get(path))
    return [
        LibraryChange(against=other.name, path=path, base=theirs.get(path), head=ours.get(path)) for path in changed
    ]


def _drivers(launches: Sequence[Observation]) -> dict[str, str]:
    return {name: version for seen in launches if seen.reading for name, version in seen.reading.drivers.items()}


def changed_drivers(round_: Round) -> list[DriverChange]:
    ours, theirs = _drivers(round_.head_launches), _drivers(round_.other_launches)
    return [
        DriverChange(against=round_.other.name, name=name, base=old, head=ours[name])
        for name, old in theirs.items()
        if ours.get(name, old) != old
    ]


def differences(head: Variant, round_: Round) -> list[str]:
    """Describes how a round's two sides differed: files, parameters, drivers, temperature and throttling."""
    other, found = round_.other, []
    ours, theirs = _contents(head.tree), _contents(other.tree)
    if changed := sorted(path for path in {*ours, *theirs} if ours.get(path) != theirs.get(path)):
        found.append(f"files that differ: {some(changed, _MOST_NAMES)}")
    for option, file in head.files.items():
        if (old := other.files.get(option)) and old.sha256 != file.sha256:
            found.append(f"{option}: {file.path} ({file.sha256[:8]}) against {old.path} ({old.sha256[:8]})")
    their_params = shown_params(other.cell.params)
    for key, value in shown_params(head.cell.params).items():
        if (before := their_params.get(key)) != value:
            found.append(f"{key}: {shorten(spell(value), 40)} against {shorten(spell(before), 40)}")
    sides = (round_.head_launches, round_.other_launches)
    found += map(str, changed_drivers(round_))
    found.append(f"launches started at {_start_c(sides[0])} against {_start_c(sides[1])} (medians)")
    throttled = [sum(bool(seen.launch.throttled) for seen in side) for side in sides]
    if any(throttled):
        found.append(f"throttled in {throttled[0]} of {len(sides[0])} launches against {throttled[1]}")
    return found
