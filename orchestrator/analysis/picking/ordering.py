"""Orders candidates by a figure, and tells a clear lead from noise.

A lead is clear by the test of sweeps: it is over 1.5% and the fit's 99% margin, on each phone that ran both cells.
Cells of a shared suite that met on no phone need a lead of 10%. Throttled samples are left out, unless over two thirds
were throttled; the figure is then marked. Task scores differ clearly if their 95% intervals do not overlap. Perplexity,
file size and `deterministic` metrics are taken as exact, so use enough text. A tie goes to the faster cell.
"""

from collections.abc import Sequence
from datetime import datetime

from orchestrator.analysis.picking.candidates import Candidate, Reading, worst
from orchestrator.analysis.picking.figures import FILE_SIZE, QUALITY, Figure
from workers.protocol.expectations import Measure, fraction
from workers.runtimes.metrics import ERROR_RATE, prefer_rested, steady_values

_TOLERANCE = fraction(Measure().tolerance)
# Two phones of one model differ by themselves, so cells that shared no phone need this lead.
_BETWEEN_PHONES = 0.1


class Ranking:
    """The candidates that have a figure, in `order` from the best. No limit changes that order."""

    def __init__(self, candidates: Sequence[Candidate], figure: Figure, speed: Figure | None) -> None:
        self._figure, self._higher = figure, figure.better == "higher"
        self._readings = {one: found for one in candidates if (found := one.readings(figure))}
        self._places: dict[int, dict[datetime, int]] = {}
        self._timelines: dict[int, list[tuple[int, float]]] = {}
        self.values = {one: worst(found, figure).value for one, found in self._readings.items()}
        tied = list(self.values)
        if speed:  # thread counts share their model's quality and size, and the fastest is then the one to ship
            speeds = {one: worst(found, speed).value for one in tied if (found := one.readings(speed))}
            tied = [*sorted(speeds, key=speeds.__getitem__, reverse=speed.better == "higher")]
            tied += [one for one in self.values if one not in speeds]
        self.order: list[Candidate] = []
        # A median favours whichever cell ran while the phone was fastest, so a cell passes those that it clearly beats.
        for candidate in sorted(tied, key=self.values.__getitem__, reverse=self._higher):
            at = len(self.order)
            while at and self.beats(candidate, self.order[at - 1]):
                at -= 1
            self.order.insert(at, candidate)

    def beats(self, ours: Candidate, theirs: Candidate) -> bool:
        """Whether ours is clearly better, on each phone that measured both."""
        own, other = self._by_phone(ours), self._by_phone(theirs)
        if shared := own.keys() & other.keys():
            return all(self._leads(own[phone], other[phone], is_same_phone=True) for phone in shared)
        return all(self._leads(one, two, is_same_phone=False) for one in own.values() for two in other.values())

    def _by_phone(self, candidate: Candidate) -> dict[str, Reading]:
        found: dict[str, list[Reading]] = {}
        for reading in self._readings[candidate]:
            found.setdefault(reading.result.job.phone, []).append(reading)
        return {phone: worst(own, self._figure) for phone, own in found.items()}

    def _leads(self, ours: Reading, theirs: Reading, *, is_same_phone: bool) -> bool:
        from workers.measure.stats.ranking import beats  # numpy takes a tenth of a second to import

        is_exact = all(one.samples and one.samples.deterministic for one in (ours, theirs))
        if is_exact or self._figure.metric in (FILE_SIZE, ERROR_RATE, *QUALITY):
            (low, high), (their_low, their_high) = (one.interval or (one.value, one.value) for one in (ours, theirs))
            return low > their_high if self._higher else high < their_low
        if ours.result is theirs.result:
            return False
        own, other = self._timeline(ours), self._timeline(theirs)
        # Launches of different jobs did not take turns, so the order in which they ran tells nothing about drift.
        if ours.result.job is not theirs.result.job or not (own[-1][0] and other[-1][0]):
            own, other = ([(0, value) for _, value in one] for one in (own, other))
        return beats(own, other, self._higher, _TOLERANCE if is_same_phone else _BETWEEN_PHONES)

    def _timeline(self, reading: Reading) -> list[tuple[int, float]]:
        """The unthrottled samples, each with its launch's place in the job."""
        if id(reading) not in self._timelines:
            assert reading.samples
            job, case, samples = reading.result.job, reading.result.case, reading.samples
            if id(job) not in self._places:
                starts = sorted({launch.started_at for one in job.cases for launch in one.launches})
                self._places[id(job)] = {start: place for place, start in enumerate(starts)}
            sampled = [
                (self._places[id(job)][one.started_at], False, one.rested)
                for one in case.launches
                if one.side == "head" and not (one.warmup or one.failure or one.phase == "sustained")
            ]
            places = [int(place) for place, _ in prefer_rested(self._figure.metric, sampled)]
            if len(places) != len(samples.samples):  # not every launch gave the figure, so the places are unknown
                places = [0] * len(samples.samples)
            steady = steady_values(list(zip(places, samples.throttled, strict=True)))
            self._timelines[id(reading)] = list(zip(map(int, steady), samples.steady, strict=True))
        return self._timelines[id(reading)]
