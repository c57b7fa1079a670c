"""Loads both sides of a comparison at once, and has them take short turns, so that both meet the same phone.

Every process has an offset of its own, which no number of turns averages away. So both programs are started afresh at
least seven times, and the coin chooses which starts first. Each such session is one bet, so the error rates hold for
offsets of any size. A session ends when its ratio is precise, or after one and a half times its loading time.

The sides are launched one at a time, with a notice, if their memory does not fit, the second fails to load beside the
first, or Android kills the stopped one. So are cells with `counters`, `expect.files`, or a bound on temperature or
energy. Bounds and trends use launches of one turn.
"""

import itertools
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from workers.device.launching import pausing
from workers.device.memory import available_memory_mb
from workers.instruments.registry import metrics_of
from workers.measure.context import JobContext
from workers.measure.launch.failures import Failure
from workers.measure.launch.launcher import Launcher, LaunchUnderWay, Observation
from workers.measure.launch.resident import Resident
from workers.measure.launch.setup import LaunchSetup
from workers.protocol import Phase
from workers.protocol.expectations import IN_TMPDIR
from workers.runtimes.metrics import ENERGY_METRICS, MEMORY

Key = tuple[str, str]  # a case and a metric
_FEWEST_TURNS, _MOST_TURNS = 3, 100
# Turns go on for this many times the loading. Longer sessions gain little, since each is one bet.
_TIME_PER_LOAD, _SHORTEST_S = 1.5, 1.0
# A session is one bet, and a verdict needs about ten, so none may take more than this share of the time left.
_MOST_OF_BUDGET = 0.05
_MEMORY_MARGIN = 1.1


@dataclass(frozen=True)
class Session:
    """Two programs that took turns, in the order in which they were started.

    `ratios` has the first one's figures over the second's, from neighbouring turns. `loaded_together` says that both
    got through a turn, and `lost_while_stopped` that one ended while the other was working.
    """

    observations: list[Observation]
    ratios: dict[Key, float]
    loaded_together: bool
    lost_while_stopped: bool


def why_no_turns(context: JobContext, setups: Sequence[LaunchSetup], alone: Sequence[Observation]) -> str | None:
    """Says what keeps two resident programs from being loaded at once. `alone` is a launch of each by itself."""
    if any(setup.options.counters for setup in setups):
        return "counters are read for whole launches"
    if setups[0].subject.names(*ENERGY_METRICS, *metrics_of(context.order.measure.instruments)):
        return "the suite bounds energy or an instrument's metric, which is measured for whole launches"
    if any(setup.variant.cell.expect.files or setup.variant.cell.expect.temperature_c for setup in setups):
        return "files and temperatures are checked for whole launches"
    patterns = setups[0].variant.cell.artifacts or ()
    if any(setups[0].folder == setups[1].folder or pattern.startswith(IN_TMPDIR) for pattern in patterns):
        return "both would write their artifacts to one folder"
    rows = (seen.reading.metrics.values() for seen in alone if seen.reading)
    needed = _MEMORY_MARGIN * sum(max((row.get(MEMORY, 0) for row in own), default=0) for own in rows)
    if (available := available_memory_mb(context.phone)) is not None and needed > available:
        return f"together they need {needed:,.0f} MB of memory, and {available:,.0f} MB are free"
    return None


def take_turns(
    context: JobContext,
    launcher: Launcher,
    setups: Sequence[LaunchSetup],
    phase: Phase,
    precision: Mapping[Key, float],
) -> Session:
    """Starts two programs in this order, and alternates their turns while the other is stopped.

    Each one's first turn includes its loading, and is discarded. The turns end when the ratio of each metric in
    `precision` has that standard error, or their time is up.
    """
    before, started = launcher.wait(phase, rested=False), time.monotonic()
    made: list[LaunchUnderWay] = []
    programs: list[Resident] = []
    figures: list[dict[Key, float]] = []  # of each measured turn, in order
    with ExitStack() as stack:
        switch = stack.enter_context(pausing(context.phone, setups[0].options.run_as))
        working: Resident | None = None
        lost_while_stopped = False

        def give_way_to(program: Resident | None) -> None:
            nonlocal working, lost_while_stopped
            if program is not working:
                lost_while_stopped |= switch(working.marker if working else None, program.marker if program else None)
            working = program

        for setup in setups:
            give_way_to(None)
            made.append(launcher.begin(setup, phase, False, before, place=len(made)))
            programs.append(working := stack.enter_context(launcher.resident(made[-1])))
            if not (goes_on := working.take_turn()):
                break
        loaded_together, loaded = goes_on, time.monotonic()
        end = loaded + min(
            max(_SHORTEST_S, _TIME_PER_LOAD * (loaded - started)), _MOST_OF_BUDGET * context.budget.left_s
        )
        while goes_on and not _is_enough(figures, precision, time.monotonic() >= end):
            program, setup = programs[len(figures) % 2], setups[len(figures) % 2]
            give_way_to(program)
            if goes_on := program.take_turn():
                rows = launcher.figures(setup, program.turns[-1])
                figures.append({(case, name): value for case, row in rows.items() for name, value in row.items()})
        # The working one ends first, so that a failed one is never left stopped.
        for program, launch in sorted(zip(programs, made, strict=True), key=lambda both: both[0] is not working):
            is_at_fault = not goes_on and program is working
            give_way_to(program)
            launch.ended, launch.unanswered = program.end()
            working, launch.output = None, program.as_one_turn(launch.ended)
            if is_at_fault and launch.ended.exit_code == 0:
                launch.failure = Failure("missing_metric", f"exited 0 instead of taking turn {len(program.turns) + 1}")
    for place, launch in enumerate(made):
        launch.turns, launch.figures = len(figures[place::2]), _medians(figures[place::2])
    keys = dict.fromkeys(key for turn in figures for key in turn)
    ratios = {key: math.exp(_middle(found)[0]) for key in keys if (found := _differences(figures, key))}
    return Session([launcher.examine(launch) for launch in made], ratios, loaded_together, lost_while_stopped)


def _medians(turns: Sequence[Mapping[Key, float]]) -> dict[str, dict[str, float]]:
    rows: dict[str, dict[str, float]] = {}
    for key in dict.fromkeys(key for turn in turns for key in turn):
        if values := [turn[key] for turn in turns if math.isfinite(turn.get(key, math.nan))]:
            rows.setdefault(key[0], {})[key[1]] = statistics.median(values)
    return rows


def _differences(figures: Sequence[Mapping[Key, float]], key: Key) -> list[float]:
    """The logarithm of the first program's figure over the second's, for each two neighbouring turns."""
    neighbours = enumerate(itertools.pairwise(turn.get(key, 0) for turn in figures))
    return [
        (-1) ** at * (math.log(one) - math.log(other))
        for at, (one, other) in neighbours
        if 0 < one < math.inf and 0 < other < math.inf
    ]


def _middle(differences: Sequence[float]) -> tuple[float, float]:
    """The mean of the middle half, and its standard error. Neighbouring differences share a turn, so half count."""
    ordered, cut = sorted(differences), len(differences) // 4
    kept = ordered[cut : len(ordered) - cut]
    spread = statistics.pstdev([*kept, *[kept[0], kept[-1]] * cut])
    return statistics.fmean(kept), spread * len(ordered) / len(kept) / math.sqrt(len(ordered) / 2)


def _is_enough(figures: Sequence[Mapping[Key, float]], precision: Mapping[Key, float], time_is_up: bool) -> bool:
    turns, odd = divmod(len(figures), 2)
    if odd or not turns:
        return False
    if time_is_up or turns >= _MOST_TURNS:
        return True
    errors = ((_middle(_differences(figures, key) or [0])[1], most) for key, most in precision.items())
    return turns >= _FEWEST_TURNS and all(error <= most for error, most in errors)
