"""Joins the rows of code that a rename or the compiler moved, which would otherwise show as a loss and a gain."""

import difflib
from collections import Counter
from collections.abc import Callable, Mapping

from workers.profiles.functions import UNNAMED, Function, Functions
from workers.profiles.rows import Times
from workers.profiles.stacks import Stack
from workers.protocol import Side

Has = Callable[[Function], bool | None]
_WORTH_JOINING = 0.005  # of all the time
_MOST_JOINED = 30
_ALIKE_NAMES, _ALIKE_TIMES = 0.6, 1.5
# A function has taken in another's work if its time moved by at least this share of that work.
_TOOK_IN = 0.4


def join_moved_code(
    times: dict[int, Times], functions: Functions, stacks: Mapping[Side, Mapping[Stack, float]], has: Mapping[Side, Has]
) -> None:
    """Finds the functions that only one side's build has, and joins each to the row that has its work, if any does."""
    least_ms = _WORTH_JOINING * sum(one.mean_ms for one in times.values())
    large = sorted((n for n in times if times[n].mean_ms >= least_ms / 2), key=lambda n: -times[n].mean_ms)
    named = [n for n in large if functions.all[n].symbol != UNNAMED]
    gone = [n for n in named if not any(times[n].head) and has["head"](functions.all[n]) is False][:_MOST_JOINED]
    new = [n for n in named if not any(times[n].base) and has["base"](functions.all[n]) is False][:_MOST_JOINED]
    callers = _callers(stacks["base"], set(gone)) | _callers(stacks["head"], set(new))
    staying = [n for n in named if n not in gone and n not in new]

    def neighbours(number: int, among: list[int]) -> list[int]:
        return [n for n in among if functions.all[n].library == functions.all[number].library]

    def likeness(old: int, other: int) -> float:
        return difflib.SequenceMatcher(None, functions.name(old), functions.name(other)).ratio()

    def is_renamed(old: int, other: int) -> bool:
        less, more = sorted((times[old].mean_ms, times[other].mean_ms))
        return more <= _ALIKE_TIMES * less or likeness(old, other) >= _ALIKE_NAMES

    def join(number: int, into: int) -> None:
        times[into].take_in(times.pop(number))
        times[into].others.append(functions.name(number))

    pairs = [(old, other) for old in gone for other in neighbours(old, new) if is_renamed(old, other)]
    for old, other in sorted(pairs, key=lambda pair: -likeness(*pair)):
        if old in gone and other in new:
            gone.remove(old)
            new.remove(other)
            times[other].fate = "renamed"
            join(old, other)
    for number in (*gone, *new):
        work_ms, is_gone = times[number].change_ms, number in gone
        # A frame can be missing from a stack, so any function of the library may be the caller. Known ones come first.
        takers = [n for n in neighbours(number, staying) if -times[n].change_ms / work_ms >= _TOOK_IN]
        taker = min(takers, key=lambda n: (not callers[number][n], abs(times[n].change_ms + work_ms)), default=None)
        if taker is None:
            times[number].fate = "gone" if is_gone else "new"
        else:
            times[taker].fate = times[taker].fate or ("inlined" if is_gone else "split")
            join(number, taker)


def _callers(stacks: Mapping[Stack, float], wanted: set[int]) -> dict[int, Counter[int]]:
    found = {number: Counter[int]() for number in wanted}
    for stack in stacks if wanted else ():
        if stack[0] in wanted:
            found[stack[0]].update(stack[1:2])
    return found
