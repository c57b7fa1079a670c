"""Applies the limits to a run's candidates, and names the best one on each phone model."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.analysis.picking.candidates import Candidate, Reading, worst
from orchestrator.analysis.picking.cells import BUILD, PhoneModel
from orchestrator.analysis.picking.figures import FILE_SIZE, QUALITY, Figure
from orchestrator.analysis.picking.join import Join
from orchestrator.analysis.picking.ordering import Ranking
from orchestrator.api_models.picks import Outcome, Pick, PickRow, Reason
from workers.common.errors import UsageError
from workers.common.text import magnitude, number, shorten, some
from workers.protocol.expectations import holds
from workers.runtimes.metrics import MEMORY

_LIMIT = re.compile(
    r"([^<>]*[^<>=!\s])\s*(<=|>=|==|<|>)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(%?)", re.I | re.A
)
_LONGEST_LIMIT = 500


@dataclass(frozen=True)
class Limit:
    """A bound on a figure, as `--where` gives it."""

    name: str
    operator: str
    value: float

    @classmethod
    def parse(cls, text: str) -> "Limit":
        found = _LIMIT.fullmatch(text.strip()) if len(text) <= _LONGEST_LIMIT else None
        if not found or not math.isfinite(float(found[3])):
            raise UsageError(
                f"cannot read the limit '{shorten(text, 60)}'; --where takes one figure, one of < <= > >= ==, and a"
                ' number without a unit, all in quotes: "perplexity < 12"'
            )
        if found[4] and not found[1].partition("@")[0].endswith("_percent"):
            raise UsageError(f"a limit on {shorten(found[1], 60)} is in the figure's own unit, and not a percentage")
        return cls(found[1], found[2], float(found[3]))

    def __str__(self) -> str:
        return f"{self.name} {self.operator} {self.value:.12g}"

    def allows(self, value: float) -> bool:
        return holds(f"{self.operator} {self.value!r}", value)


def pick(join: Join, best: str, limits: Sequence[Limit]) -> list[Pick]:
    figure = join.to_rank_by(best)
    bounds = [(join.figures.find(limit.name), limit) for limit in limits]
    # A script finds its figures under the names that it typed.
    shown = {best: figure, figure.name: figure} | {one.name: one for one, _ in bounds}
    shown |= {one.name: one for one in join.figures.all() if one.name not in shown}
    return [
        _pick_on(join, model, candidates, figure, bounds, shown)
        for model, candidates in join.candidates(figure).items()
    ]


def _pick_on(
    join: Join,
    model: PhoneModel,
    candidates: Sequence[Candidate],
    figure: Figure,
    bounds: Sequence[tuple[Figure, Limit]],
    shown: dict[str, Figure],
) -> Pick:
    ranking, objections = (
        Ranking(candidates, figure, join.speed),
        {one: _objections(one, figure, bounds) for one in candidates},
    )
    winner = next((one for one in ranking.order if not objections[one]), None)
    rows = []
    for one in (*ranking.order, *(one for one in candidates if one not in ranking.values)):
        if objections[one] or not winner:
            rows.append(_row(one, shown, "ruled_out", objections[one]))
        elif one is winner:
            rows.append(_row(one, shown, "best", []))
        else:
            loss = _loss(ranking, winner, one, figure)
            rows.append(_row(one, shown, "close" if loss.code == "too_close" else "beaten", [loss]))
    rows.sort(key=lambda row: ("best", "close", "beaten", "ruled_out").index(row.outcome))
    phones = sorted({result.job.phone for one in candidates for result in one.cell.results})
    assert figure.better
    return Pick(
        run=join.run.id,
        model=model.name,
        soc=model.soc,
        virtual=model.virtual,
        phones=phones,
        figure=figure.name,
        better=figure.better,
        best=rows[0] if winner else None,
        close=[row for row in rows if row.outcome == "close"],
        rows=rows,
        notes=list(dict.fromkeys(_notes(winner, figure, bounds))) if winner else [],
    )


def _objections(candidate: Candidate, ranked: Figure, bounds: Sequence[tuple[Figure, Limit]]) -> list[Reason]:
    found = list(candidate.faults)
    for figure, limit in bounds:
        readings = candidate.readings(figure)
        if broken := [reading for reading in readings if not limit.allows(reading.value)]:
            message = (
                f"{_told(worst(broken, figure), figure, readings, limit)}, not {limit.operator} {limit.value:.12g}"
            )
            found.append(Reason(code="limit", figure=figure.name, message=message))
    if not candidate.faults:  # a fault explains what is missing
        needed = {figure.name: figure for figure in (ranked, *(figure for figure, _ in bounds))}
        found += [lack(candidate, figure) for figure in needed.values() if not candidate.readings(figure)]
    return found


def _told(reading: Reading, figure: Figure, among: Sequence[Reading], limit: Limit) -> str:
    """States a reading, with its place if others differ, and with all its digits if rounding would cross the limit."""
    others = [one for one in among if one.value != reading.value]
    job, value = reading.result.job, number(reading.value)
    place = ""
    if any(one.source != reading.source or one.result.job.suite != job.suite for one in others):
        place += f" in {job.suite}" + (f" {work}" if (work := reading.source.workload) not in (None, "run") else "")
    if any(one.result.job.phone != job.phone for one in others):
        place += f" on {job.phone}"
    is_misleading = limit.allows(float(value.replace(",", ""))) != limit.allows(reading.value)
    return f"{figure.name} is {f'{reading.value:.12g}' if is_misleading else value}{place}"


def lack(candidate: Candidate, figure: Figure) -> Reason:
    """Says which suite should have given a figure, and why it did not."""
    given = {reading.source for reading in candidate.every_reading(figure)}
    expected = candidate.kin.sources(figure) or set(figure.sources)
    group = next(source.group for source in figure.sources if source in expected - given)
    matches = [match for match in candidate.joined if match.group is group and figure.suite in (None, match.cell.suite)]
    is_own = group is candidate.group and figure.suite in (None, candidate.cell.suite)
    cells = [candidate.cell] if is_own else [match.cell for match in matches]
    cases = [result.case for cell in cells for result in cell.results]
    if skipped := next((case for case in cases if case.status == "skipped" and case.reason), None):
        why = f"skipped it: {shorten(skipped.reason or '', 160)}"
    elif odd := next((match for match in matches if match.conflict), None):
        key = odd.conflict or ""
        theirs, ours = (shorten(cell.traits[key], 30) for cell in (odd.cell, candidate.cell))
        why = f"has {key}={theirs}, not {ours}; give both one value, or set it in only one suite"
    elif any(not match.is_same_model for match in matches):
        why = "does not say which model it measured; give both suites the same `matrix` key, or a `model`"
    elif is_own or any(match.is_exact and not match.is_other_phone for match in matches):
        why = "did not report it"
    elif all(cell.phone_model != candidate.cell.phone_model for cell in group.cells) and figure.metric not in QUALITY:
        why = "did not run on this phone model"
    else:
        own = candidate.cell.traits
        unmet = [
            key for key in candidate.group.axes if key in own and own[key] not in group.values.get(key, {own[key]})
        ]
        told = " ".join(f"{key}={shorten(own[key], 30)}" for key in unmet)
        why = f"did not measure {told or 'this model with these settings'}"
    suite = figure.suite or (cells[0].suite if cells else group.suites[0])
    return Reason(code="no_figure", figure=figure.name, suite=suite, message=f"no {figure.name}: {suite} {why}")


def _loss(ranking: Ranking, winner: Candidate, loser: Candidate, figure: Figure) -> Reason:
    best, own = ranking.values[winner], ranking.values[loser]
    if not ranking.beats(winner, loser):
        noise = _noise(worst(loser.readings(figure), figure))
        message = "a tie" if best == own else "too close to call" + (f": {noise}" if noise else "")
        return Reason(code="too_close", figure=figure.name, message=message)
    by = f"{magnitude(own / best - 1)} " if best > 0 and (own < best) == (figure.better == "higher") else ""
    return Reason(code="worse", figure=figure.name, message=f"{figure.metric} is {by}worse")


def _spread(reading: Reading) -> Sequence[float]:
    return reading.interval or (reading.samples.steady if reading.samples else [reading.value])


def _noise(reading: Reading) -> str:
    low, high = min(_spread(reading)), max(_spread(reading))
    what = "95% interval" if reading.interval else "samples"
    return f"{what} from {number(low)} to {number(high)}" if low < high else ""


def is_throttled(readings: Sequence[Reading], figure: Figure) -> bool:
    return (
        figure.metric not in (MEMORY, FILE_SIZE, *QUALITY) and bool(readings) and worst(readings, figure).is_throttled
    )


def _row(candidate: Candidate, shown: dict[str, Figure], outcome: Outcome, reasons: list[Reason]) -> PickRow:
    cell, axes = candidate.cell, candidate.group.axes
    readings = {name: found for name, figure in shown.items() if (found := candidate.readings(figure))}
    return PickRow(
        label=candidate.label,
        suite=cell.suite,
        build=cell.traits[BUILD],
        params={key: value for key, value in cell.params.items() if key in axes},
        fixed_params={key: value for key, value in cell.params.items() if key not in axes},
        figures={name: worst(found, shown[name]).value for name, found in readings.items()},
        throttled=[name for name, found in readings.items() if is_throttled(found, shown[name])],
        outcome=outcome,
        reasons=reasons,
    )


def _notes(winner: Candidate, ranked: Figure, bounds: Sequence[tuple[Figure, Limit]]) -> Iterator[str]:
    """What weakens the case for the winner."""
    own_phones = {result.job.phone for result in winner.cell.results}
    for figure in (ranked, *(figure for figure, _ in bounds)):
        readings = winner.readings(figure)
        if is_throttled(readings, figure):
            yield f"Its {figure.name} was measured on a throttled phone."
        if own_phones.isdisjoint(phones := sorted({reading.result.job.phone for reading in readings})):
            yield f"Its {figure.name} was measured on {some(phones, 3)}."
    for figure, limit in bounds:
        everything = winner.every_reading(figure)
        for reading in everything:
            if not limit.allows(reading.value):
                told = _told(reading, figure, everything, limit)
                yield f"Its {told}, which ran with other settings and does not count."
        for reading in winner.readings(figure):
            if not all(map(limit.allows, _spread(reading))):
                yield f"It meets {limit} only within the noise: {_noise(reading)}."
