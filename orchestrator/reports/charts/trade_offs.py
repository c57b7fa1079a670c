"""Prepares the trade-off page: each candidate's figures, their places on the axes, and the order for each figure.

The page's script only applies the reader's limits to these, so it names the same best cell as `phonerack pick`.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from orchestrator.analysis.picking.candidates import Candidate, worst
from orchestrator.analysis.picking.cells import SPEEDS, PhoneModel
from orchestrator.analysis.picking.choice import is_throttled
from orchestrator.analysis.picking.figures import FILE_SIZE, QUALITY, Figure
from orchestrator.analysis.picking.join import Join
from orchestrator.analysis.picking.ordering import Ranking
from orchestrator.api_models.runs import RunView
from orchestrator.reports.charts.line_chart import round_ticks
from orchestrator.reports.run.serials import without_serials
from workers.common.text import number
from workers.runtimes.metrics import ENERGY_METRICS, ERROR_RATE, MEMORY, TEMPERATURE

MOST_CELLS = 1000
_MOST_FIGURES = 12
# Telling two cells apart takes a fit of their samples, and the page needs that for every two.
_MOST_PAIRS = 3000


@dataclass(frozen=True)
class Axis:
    """A figure that the reader can plot or limit. `lineup` is that of the panels which are ranked by it."""

    name: str
    better: str
    lineup: int


@dataclass(frozen=True)
class Value:
    """A candidate's figure. `at` is its place along the axis, in percent."""

    value: float
    text: str
    at: float


@dataclass(frozen=True)
class Dot:
    """A candidate. `faults` rule it out whatever the limits."""

    label: str
    values: dict[str, Value]
    faults: list[str]


@dataclass(frozen=True)
class Panel:
    """The candidates of one phone model. The rest is by figure.

    `orders` has the dots' numbers from the best. `close` has, for each dot, the later ones that it does not clearly
    beat, and is left out of a page with too many.
    """

    title: str
    lineup: int
    dots: list[Dot]
    ticks: dict[str, list[Value]]
    orders: dict[str, list[int]] = field(default_factory=dict)
    close: dict[str, dict[int, list[int]]] = field(default_factory=dict)

    def allowed(self, best: Axis) -> list[int]:
        return [at for at in self.orders[best.name] if not self.dots[at].faults]

    def front(self, best: Axis, against: Axis) -> list[int]:
        """The allowed dots that no other matches in both figures and betters in one."""
        scores = {
            at: tuple(values[one.name].value * (1 if one.better == "higher" else -1) for one in (best, against))
            for at in self.allowed(best)
            if against.name in (values := self.dots[at].values)
        }
        found: list[int] = []
        for at in sorted(scores, key=scores.__getitem__, reverse=True):
            if not found or scores[at][1] > scores[found[-1]][1] or scores[at] == scores[found[-1]]:
                found.append(at)
        return found


@dataclass(frozen=True)
class TradeOffs:
    """The whole page, which opens with `best` plotted against `against`."""

    run: int
    axes: list[Axis]
    best: Axis
    against: Axis
    panels: list[Panel]

    @property
    def as_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))


def trade_offs(run: RunView) -> TradeOffs | None:
    """Returns None unless some phone model has two cells, with two figures, to choose between."""
    if run.status == "running" or sum(len(job.cases) for job in run.jobs) < 2:
        return None
    join = Join(without_serials(run))
    if sum(len(group.cells) for group in join.groups) > MOST_CELLS:
        return None
    known = [one for one in join.figures.all() if one.better and one.metric not in (TEMPERATURE, ERROR_RATE)]
    # Each metric gets a place before any gets a second case's.
    firsts = {figure.metric: figure for figure in reversed(known)}
    kept = sorted(known, key=lambda figure: firsts[figure.metric] is not figure)[:_MOST_FIGURES]
    lineups: list[dict[PhoneModel, list[Candidate]]] = []
    axes: dict[Figure, Axis] = {}
    for figure in (figure for figure in known if figure in kept):
        lineup = join.candidates(figure)
        if any(sum(bool(one.readings(figure)) for one in candidates) > 1 for candidates in lineup.values()):
            lineups += [] if lineup in lineups else [lineup]
            axes[figure] = Axis(figure.name, str(figure.better), lineups.index(lineup))
    panels = list(_panels(join, lineups, axes))
    if not (opening := _opening(axes, panels)):
        return None
    return TradeOffs(run.id, list(axes.values()), *opening, panels)


def _opening(axes: dict[Figure, Axis], panels: Sequence[Panel]) -> tuple[Axis, Axis] | None:
    """Opens with a speed against quality, or else against the first cost that was measured."""
    costs = (QUALITY, ENERGY_METRICS, (MEMORY,), (FILE_SIZE,), SPEEDS)

    def rank(figure: Figure) -> float:
        return next(
            (at for at, kind in enumerate(costs) if figure.metric in kind), 0.5 if figure.metric != "load_ms" else 9
        )

    for best in axes.values():
        dots = [dot for panel in panels if panel.lineup == best.lineup for dot in panel.dots]
        for against in (axes[figure] for figure in sorted(axes, key=rank) if axes[figure] is not best):
            if sum({best.name, against.name} <= dot.values.keys() for dot in dots) > 1:
                return best, against
    return None


def _panels(
    join: Join, lineups: Sequence[dict[PhoneModel, list[Candidate]]], axes: dict[Figure, Axis]
) -> Iterator[Panel]:
    pairs = sum(len(own) * (len(own) - 1) // 2 for axis in axes.values() for own in lineups[axis.lineup].values())
    for index, lineup in enumerate(lineups):
        for model, candidates in lineup.items():
            panel, places = (
                _panel(model.label, index, candidates, list(axes)),
                {one: at for at, one in enumerate(candidates)},
            )
            for figure in (figure for figure, axis in axes.items() if axis.lineup == index):
                ranking = Ranking(candidates, figure, join.speed)
                order = ranking.order
                panel.orders[figure.name] = [places[one] for one in order]
                if pairs <= _MOST_PAIRS:
                    panel.close[figure.name] = {
                        places[one]: [places[other] for other in order[at:] if not ranking.beats(one, other)]
                        for at, one in enumerate(order, 1)
                    }
            yield panel


def _panel(title: str, lineup: int, candidates: Sequence[Candidate], figures: Sequence[Figure]) -> Panel:
    dots, ticks = [Dot(one.label, {}, [fault.message for fault in one.faults]) for one in candidates], {}
    for figure in figures:
        found = [(dot, own) for dot, one in zip(dots, candidates, strict=True) if (own := one.readings(figure))]
        if not (values := [worst(readings, figure).value for _, readings in found]):
            continue
        marks = round_ticks(min(values), max(values))
        ticks[figure.name] = [_placed(mark, number(mark), marks) for mark in marks]
        for (dot, readings), value in zip(found, values, strict=True):
            dot.values[figure.name] = _placed(
                value, number(value) + " (throttled)" * is_throttled(readings, figure), marks
            )
    return Panel(title, lineup, dots, ticks)


def _placed(value: float, text: str, marks: Sequence[float]) -> Value:
    return Value(value, text, round(100 * ((value / 2 - marks[0] / 2) / (marks[-1] / 2 - marks[0] / 2)), 2))
