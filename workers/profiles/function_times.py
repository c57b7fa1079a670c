"""Collects the samples of both sides' launches, and compares the CPU time of each function."""

import heapq
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workers.profiles.build_symbols import BuildSymbols
from workers.profiles.functions import Functions, identifier_of
from workers.profiles.moved_code import join_moved_code
from workers.profiles.rows import Times, most_telling
from workers.profiles.stacks import Stack, Stacks, read_stacks
from workers.protocol import ProfileRow, Side

# Each of the others has less than 0.5% of the time, which is too little for a verdict.
_MOST_COMPARED = 400
_MOST_SOURCES = 3


class FunctionRows(NamedTuple):
    rows: list[ProfileRow]
    waiting: ProfileRow | None
    total: ProfileRow


class FunctionTimes:
    """The time in each function and stack, over all launches that were added. A profile of one side has no base."""

    def __init__(self, symbols: Mapping[Side, BuildSymbols]) -> None:
        self._symbols = symbols
        self._own_ms: dict[Side, list[dict[int, float]]] = {"base": [], "head": []}
        self._stacks_ms: dict[Side, dict[Stack, float]] = {"base": defaultdict(float), "head": defaultdict(float)}
        self._sample_ms: list[float] = []
        self.functions = Functions()

    def read(self, side: Side, trace: bytes) -> Stacks:
        """Raises BadTrace."""
        return read_stacks(trace, self.functions, self._symbols[side].unstripped)

    def add(self, side: Side, stacks: Stacks, total_ms: float | None = None) -> None:
        """Adds a launch. With `total_ms`, its times are first scaled to that sum."""
        sampled_ms = sum(stacks.times_ms.values())
        scale = total_ms / sampled_ms if total_ms and sampled_ms else 1
        own, every = defaultdict[int, float](float), self._stacks_ms[side]
        for stack, time_ms in stacks.times_ms.items():
            own[stack[0]] += scale * time_ms
            every[stack] += scale * time_ms
        self._own_ms[side].append(own)
        self._sample_ms += [scale * sampled_ms / stacks.samples] if stacks.samples else []

    def mean_stacks(self) -> dict[Side, dict[Stack, float]]:
        return {
            side: {stack: time_ms / len(self._own_ms[side]) for stack, time_ms in stacks.items()}
            for side, stacks in self._stacks_ms.items()
        }

    def compare(self, sources: Mapping[str, Sequence[str]]) -> FunctionRows:
        """`sources` has the functions that each changed source file defines."""
        functions, base, head = self.functions, self._own_ms["base"], self._own_ms["head"]

        def times_of(numbers: Sequence[int]) -> Times:
            return Times(*([sum(own.get(n, 0) for n in numbers) for own in side] for side in (base, head)))  # type: ignore[arg-type]

        sums = defaultdict[int, float](float)
        for number, time_ms in (item for own in (*base, *head) for item in own.items()):
            sums[number] += time_ms
        large = heapq.nlargest(_MOST_COMPARED, sums, key=sums.__getitem__)
        spinning = [number for number in large if functions.is_waiting(number)]
        times = {number: times_of([number]) for number in large if number not in spinning}
        if base:
            join_moved_code(times, functions, self._stacks_ms, {side: own.has for side, own in self._symbols.items()})
        total, sample_ms = times_of(list(sums)), statistics.fmean(self._sample_ms)
        all_ms = total.mean_ms
        rows = (one.row(functions.name(n), functions.all[n].library, all_ms, sample_ms) for n, one in times.items())
        return FunctionRows(
            [_with_sources(row, sources) for row in most_telling(rows)],
            times_of(spinning).row("waiting for other threads", "", all_ms, sample_ms) if spinning else None,
            total.row("all CPU time", "", all_ms, sample_ms),
        )


def _with_sources(row: ProfileRow, sources: Mapping[str, Sequence[str]]) -> ProfileRow:
    if row.verdict != "worse":
        return row
    wanted = {identifier_of(name) for name in (row.name, *row.others)}
    return row.model_copy(
        update={"sources": [path for path in sources if not wanted.isdisjoint(sources[path])][:_MOST_SOURCES]}
    )
