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
_STRIPPED_BELOW = 0.1
_ALIKE_NAMES, _ALIKE_TIMES = 0.6, 1.25
# A caller has taken in a function if its time moved by at least this share of that work. A frame can be missing from a
# stack, so another function of the library may have too, but then its time must have moved by about that work.
_TOOK_IN, _ABOUT = 0.4, 1.5


def join_moved_code(
    times: dict[int, Times], functions: Functions, stacks: Mapping[Side, Mapping[Stack, float]], has: Mapping[Side, Has]
) -> None:
    """Finds the functions that only one side's build has, and joins each to the row that has its work, if any does."""
    _join_across_libraries(times, functions)
    _join_with_unnamed(times, functions)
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
        shares = {n: -times[n].change_ms / work_ms for n in neighbours(number, staying)}
        takers = [
            n
            for n, share in shares.items()
            if (share >= _TOOK_IN if callers[number][n] else 1 / _ABOUT <= share <= _ABOUT)
        ]
        taker = min(takers, key=lambda n: (not callers[number][n], abs(times[n].change_ms + work_ms)), default=None)
        if taker is None:
            times[number].fate = "gone" if is_gone else "new"
        else:
            times[taker].fate = times[taker].fate or ("inlined" if is_gone else "split")
            join(number, taker)


def _join_across_libraries(times: dict[int, Times], functions: Functions) -> None:
    """Joins the two rows of a symbol that each side has in another file."""
    only_before = {functions.all[n].symbol: n for n in times if not any(times[n].head)}
    only_before.pop(UNNAMED, None)
    for number in [n for n in times if not any(times[n].base)]:
        if (old := only_before.pop(functions.all[number].symbol, number)) != number:
            times[number].take_in(times.pop(old))


def _join_with_unnamed(times: dict[int, Times], functions: Functions) -> None:
    """Where only one side's file is stripped, the functions that the other names are its unnamed code."""
    for unnamed in [n for n in times if functions.all[n].symbol == UNNAMED]:
        base_ms, head_ms = sum(times[unnamed].base), sum(times[unnamed].head)
        if min(base_ms, head_ms) < _STRIPPED_BELOW * max(base_ms, head_ms):
            for n in [n for n in times if n != unnamed and functions.all[n].library == functions.all[unnamed].library]:
                is_unseen = not any(times[n].base if base_ms > head_ms else times[n].head)
                if is_unseen and max(base_ms, head_ms) >= _STRIPPED_BELOW * sum(times[n].base + times[n].head):
                    times[unnamed].take_in(times.pop(n))


def _callers(stacks: Mapping[Stack, float], wanted: set[int]) -> dict[int, Counter[int]]:
    found = {number: Counter[int]() for number in wanted}
    for stack in stacks if wanted else ():
        if stack[0] in wanted:
            found[stack[0]].update(stack[1:2])
    return found
