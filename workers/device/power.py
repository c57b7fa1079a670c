"""Turns a recording of a phone's power rails or battery gauge into watts.

The battery's current may have either sign, and be in µA or mA: the unit is the one that gives between 0.2 and 40 W.
Readings from before the gauge has followed the launch are left out. A phone with two cells may report one cell's
voltage, which halves its figures and leaves their changes right.

A slow gauge that updates once in a launch looks like a quick one under a steady load, so a gauge must prove its period.
The period is at most the time between the two closest changes of its current, in this launch or an earlier one of the
job, warm-ups included. Phonerack takes a gauge to update at a regular period, and to show the mean of that period or
less. It cannot detect one that updates often but averages over much longer.

A launch gives no figure if:

- the work took under 2 s. Ten or more are better, since gauges update about once a second;
- any reading of the sensors shows a charger, or the current changes direction;
- the gauge has not yet changed twice within 3 s. A coarse one under a steady load may need a second launch to do so;
- the work ended before an update that covers only the work;
- the gauge or the rails are stuck, the readings have gaps, or the voltage is in whole volts;
- it takes turns with the other side. A limit or bound on energy turns that off.
"""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

# Gauges update about once a second.
SHORTEST_S = 2.0
_FEWEST_READINGS, _LONGEST_GAP_S = 3, 3.0
_LONGEST_PERIOD_S = 3.0
# The gauge must react to the work within this time of its start. The load may begin a little earlier, with a warm-up.
_EARLIEST_STEP_S, _LATEST_STEP_S = -1.3, 2.5
# A gauge that has changed this often does not hold still under a load.
_LIVELY_CHANGES = 10
_STUCK = "the battery's gauge is stuck: its current did not follow the launch"
_SLOW = "the battery's gauge updates too slowly for a launch this short"
_UNPROVEN = (
    f"the battery's gauge was not seen to update twice within {_LONGEST_PERIOD_S:g} s, so it may be too slow to follow"
    " the load"
)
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


class _Change(NamedTuple):
    """An update of the gauge that changed its current, after one reading and by the next."""

    after_s: float
    by_s: float
    is_fall: bool


def _changes(readings: Sequence[GaugeReading]) -> list[_Change]:
    # A failed read can give 0, which is no update.
    pairs = itertools.pairwise(one for one in readings if one.current)
    return [_Change(a.at_s, b.at_s, abs(b.current) < abs(a.current)) for a, b in pairs if a.current != b.current]


def _longest_period_s(changes: Sequence[_Change]) -> float:
    """An upper bound on a gauge's period. An update may change nothing, so only the two closest changes tell."""
    return min((later.by_s - earlier.after_s for earlier, later in itertools.pairwise(changes)), default=math.inf)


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
    the launch is a load, which settles the unit. `period_s` is the longest that the gauge's period can be, as far as
    other launches have shown.
    """

    readings: Sequence[GaugeReading]
    period_s: float = math.inf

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
        changes = _changes(self.readings)
        period_s = min(self.period_s, _longest_period_s(changes))
        # A fall at the very end is the end of the load.
        changes = [one for one in changes if one.by_s <= end_s - (_EDGE_S if one.is_fall else 0)]
        own = [one.by_s for one in changes if one.by_s >= start_s + _EARLIEST_STEP_S]
        if not own or own[0] > start_s + _LATEST_STEP_S:
            raise NoFigure(_STUCK)
        if len(changes) >= _LIVELY_CHANGES and own[-1] < min((start_s + end_s) / 2, end_s - _LONGEST_GAP_S):
            raise NoFigure(_STUCK)
        if period_s > _LONGEST_PERIOD_S:
            raise NoFigure(_UNPROVEN)
        # The work's second update covers only the work. These are the times by which it has surely come.
        sure_s = [start_s + 2 * period_s]
        if inside := [one for one in changes if one.after_s >= start_s]:
            first = inside[0]
            sure_s.append(first.by_s + (0 if first.after_s >= start_s + period_s else period_s))
            sure_s += [second.by_s for second in inside[1:2]]
        seen_s = next((one.at_s for one in self.readings if min(sure_s) <= one.at_s <= end_s - _EDGE_S), None)
        if seen_s is None:
            raise NoFigure(_SLOW)
        # If that update changed nothing, the one before it was as good.
        return max((at_s for at_s in own if at_s <= seen_s), default=own[0])


class GaugeHistory:
    """Learns a gauge's period from the launches of a job, since one steady load may change it only once."""

    def __init__(self) -> None:
        self._period_s = math.inf
        self._last_reading: Sequence[GaugeReading] = ()
        self._last_change: list[_Change] = []

    def add(self, recording: GaugeRecording) -> GaugeRecording:
        """Takes in the next recording, and returns it with the period that all of them have shown."""
        readings = recording.readings
        if readings and self._last_reading and readings[0].at_s <= self._last_reading[0].at_s:  # the phone rebooted
            self._last_reading, self._last_change = (), []
        changes = self._last_change + _changes([*self._last_reading, *readings])
        self._period_s = min(self._period_s, _longest_period_s(changes))
        self._last_reading, self._last_change = readings[-1:] or self._last_reading, changes[-1:]
        return replace(recording, period_s=self._period_s)


def _volts(reading: float) -> float:
    """A voltage in µV or mV as volts. Whole volts, which some phones give, are too coarse."""
    for volts in (reading / 1e6, reading / 1e3):
        if _LEAST_V <= volts <= _MOST_V:
            return volts
    raise NoFigure(f"the battery's voltage reads {reading:g}, which is neither µV nor mV")
