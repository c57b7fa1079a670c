"""Turns a recording of a phone's power rails or battery gauge into watts."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# Gauges update about once a second.
SHORTEST_S = 2.0
_FEWEST_READINGS, _LONGEST_GAP_S = 3, 3.0
_LONGEST_PERIOD_S, _STEPS_TO_KNOW_THE_PERIOD = 2.5, 3
# A gauge that shows one level throughout must have stepped to it by this much, and this near the start.
_CLEAR_STEP, _PROMPT_S = 0.1, 1.3
# A gauge that has changed this often does not hold still under a load.
_LIVELY_CHANGES = 10
_STUCK = "the battery's gauge is stuck: its current did not follow the launch"
_SLOW = "the battery's gauge updates too slowly for a launch this short"
# A launch's first and last moments are the shells around the program.
_EDGE_S = 0.25
# A phone at work draws this much. The ends are less than 1,000 times apart, so only one unit of current can fit.
_LEAST_W, _MOST_W = 0.2, 40.0
_AMPERES = (1e-6, 1e-3)
_LEAST_V, _MOST_V = 2.5, 10.0  # two cells in series reach 9 V


class NoFigure(Exception):
    """A recording cannot be trusted. The message says why."""


class GaugeReading(NamedTuple):
    """A battery's current and voltage in the phone's own units, at a time since boot."""

    at_s: float
    current: float
    voltage: float


def _require_coverage(times: Sequence[float], start_s: float, end_s: float) -> None:
    if end_s - start_s < SHORTEST_S:
        raise NoFigure(f"the work took less than {SHORTEST_S:g} s, which is too short for a phone's meters")
    gaps = (later - earlier for earlier, later in itertools.pairwise([start_s, *times, end_s]))
    if len(times) < _FEWEST_READINGS or max(gaps) > _LONGEST_GAP_S:
        raise NoFigure("the readings do not cover the launch")


@dataclass(frozen=True)
class RailRecording:
    """Each rail's readings, as seconds and microjoules since boot."""

    rails: Mapping[str, Sequence[tuple[float, float]]]

    def watts(self, start_s: float, end_s: float) -> float:
        total = 0.0
        for readings in self.rails.values() or [()]:
            inside = sorted(one for one in readings if start_s <= one[0] <= end_s)
            _require_coverage(sorted({at_s for at_s, _ in inside}), start_s, end_s)
            if any(later[1] < earlier[1] for earlier, later in itertools.pairwise(inside)):
                raise NoFigure("a power rail's counter ran backwards")
            total += (inside[-1][1] - inside[0][1]) / (inside[-1][0] - inside[0][0]) / 1e6
        if not total:
            raise NoFigure("the power rails are stuck: their counters never moved")
        if total > _MOST_W:
            raise NoFigure(f"the power rails add up to {total:,.0f} W, which no phone draws")
        return total


@dataclass(frozen=True)
class GaugeRecording:
    """The readings of a battery that nothing was charging, from just before a launch.

    Phones differ in the sign and unit of current. The battery can only have been drained, which settles the sign, and
    the launch is a load, which settles the unit.
    """

    readings: Sequence[GaugeReading]

    def watts(self, start_s: float, end_s: float) -> float:
        inside = [one for one in self.readings if start_s <= one.at_s <= end_s]
        _require_coverage([one.at_s for one in inside], start_s, end_s)
        fresh_s = max(self._fresh_from(start_s, end_s), start_s + _EDGE_S)
        fresh = [one for one in inside if fresh_s <= one.at_s <= end_s - _EDGE_S]
        if len(fresh) < 2:
            raise NoFigure(_SLOW)
        currents = [one.current for one in fresh]
        if min(currents) <= 0 <= max(currents):
            raise NoFigure("the battery's current stopped or changed direction, as if something powers the phone")
        # Each reading holds until the next.
        spans = [later.at_s - earlier.at_s for earlier, later in itertools.pairwise(fresh)]
        products = [abs(one.current) * _volts(one.voltage) for one in fresh]
        mean = statistics.fmean(products, [*spans, statistics.median(spans)])
        for amperes in _AMPERES:
            if _LEAST_W <= mean * amperes <= _MOST_W:
                return mean * amperes
        raise NoFigure("the battery's current fits no working phone, in µA or in mA")

    def _fresh_from(self, start_s: float, end_s: float) -> float:
        """The time from which the gauge shows this work alone. A gauge shows the mean of its last period."""
        steps = {
            later.at_s: abs(later.current - earlier.current) / max(abs(later.current), abs(earlier.current))
            for earlier, later in itertools.pairwise(self.readings)
            # A fall at the very end is the end of the load.
            if later.current != earlier.current
            and later.at_s <= end_s - (_EDGE_S if abs(later.current) < abs(earlier.current) else 0)
        }
        own = [at_s for at_s in steps if at_s >= start_s - _PROMPT_S]
        if not own or own[0] > start_s + _LONGEST_PERIOD_S:
            raise NoFigure(_STUCK)
        if len(steps) >= _LIVELY_CHANGES and own[-1] < min((start_s + end_s) / 2, end_s - _LONGEST_GAP_S):
            raise NoFigure(_STUCK)
        # Later steps may only be the end of the load.
        is_one_level = all(at_s > max(end_s - 1, own[0] + _LONGEST_PERIOD_S) for at_s in own[1:])
        is_prompt = own[0] <= start_s + _PROMPT_S and steps[own[0]] >= _CLEAR_STEP
        if is_one_level and is_prompt and len(steps) - len(own) < _STEPS_TO_KNOW_THE_PERIOD:
            return own[0]
        period_s = min((later - earlier for earlier, later in itertools.pairwise(steps)), default=None)
        if period_s is None or period_s > _LONGEST_PERIOD_S:
            raise NoFigure(_SLOW)
        period_s *= 1.2  # a gap between updates is known only to within one reading
        # If the first update that covers only this work changed nothing, the one before it was as good.
        return next((at_s for at_s in own if period_s <= at_s - start_s <= 2 * period_s), start_s + period_s)


def _volts(reading: float) -> float:
    """A voltage in µV or mV as volts. Whole volts, which some phones give, are too coarse."""
    for volts in (reading / 1e6, reading / 1e3):
        if _LEAST_V <= volts <= _MOST_V:
            return volts
    raise NoFigure(f"the battery's voltage reads {reading:g}, which is neither µV nor mV")
