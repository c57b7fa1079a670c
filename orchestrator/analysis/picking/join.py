"""Joins a run's suites, and lists the candidates that compete for a figure on each phone model.

The cells that compete are those of the suite that gave the `--best` figure. When that is a quality suite, the speed
suite's cells stand in, so the answer includes a thread count. Suites that measure the same case, such as one for the
CPU and one for the NPU, compete with each other.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from orchestrator.analysis.picking.candidates import Candidate, Kin
from orchestrator.analysis.picking.cells import SPEEDS, Cell, Group, PhoneModel, groups_of
from orchestrator.analysis.picking.figures import QUALITY, Figure, Figures
from orchestrator.analysis.picking.matching import Match, Matcher
from orchestrator.api_models.runs import RunView
from workers.common.errors import UsageError
from workers.common.text import some


class Join:
    """The figures and candidates of one run."""

    def __init__(self, run: RunView) -> None:
        self.run = run
        # The first group is the one whose cells describe a choice best: it measures speed, and sweeps the most.
        self.groups = sorted(
            groups_of(run),
            key=lambda group: (not group.metrics & SPEEDS, len(group.derived) - len(group.axes), -len(group.cells)),
        )
        self.figures = Figures(self.groups)
        self._candidates: dict[Group, list[Candidate]] = {}

    @cached_property
    def speed(self) -> Figure | None:
        """The run's main speed, which settles ties in other figures. It may have a name of the user's own."""
        own = self.groups[0].metrics - QUALITY if self.groups else ()
        return next((one for names in (SPEEDS, own) for one in self.figures.all() if one.metric in names), None)

    def _of(self, group: Group) -> list[Candidate]:
        if group not in self._candidates:
            matchers = [Matcher(group, other) for other in self.groups if other is not group]
            kin: dict[str, Kin] = defaultdict(Kin)
            self._candidates[group] = []
            twins: dict[object, list[Cell]] = defaultdict(list)
            for cell in group.cells:
                twins[cell.identity].append(cell)
            for cell in group.cells:
                joined = [match for matcher in matchers for match in matcher.matches(cell)]
                # A rival suite may repeat a cell under stricter checks, and its faults are then this cell's too.
                joined += [Match(group, twin) for twin in twins[cell.identity] if twin is not cell]
                self._candidates[group].append(candidate := Candidate(group, cell, joined, kin[cell.suite]))
                candidate.kin.members.append(candidate)
        return self._candidates[group]

    def _refines(self, finer: Group, coarser: Group) -> bool:
        """Whether `finer` tells more choices apart: its cells match at most one of each other suite's, and some do."""
        counts = [
            Counter((one.cell.phone_model, one.cell.suite) for one in candidate.joined if one.group is coarser)
            for candidate in (self._of(finer) if self.groups.index(finer) < self.groups.index(coarser) else ())
        ]
        return max((count for own in counts for count in own.values()), default=0) == 1

    def to_rank_by(self, name: str) -> Figure:
        """Finds a figure that cells can be ranked by. A sweep's figure is meant, before that of a check beside it."""
        figure = self.figures.find(name)
        if not figure.is_one_thing:
            choices, groups = self.figures.apart(figure), {source.group for source in figure.sources}
            minor = {
                one
                for one in groups
                for other in groups
                if len(other.axes) > len(one.axes) and self._refines(other, one)
            }
            figure, *others = [one for one in choices if one.sources[0].group not in minor]
            if others:
                names = some([one.name for one in choices], 8)
                raise UsageError(f"{name} comes from several cases; name one: {names}")
        if not figure.better:
            raise UsageError(f"the run does not say whether more or less {name} is better")
        return figure

    def candidates(self, figure: Figure) -> dict[PhoneModel, list[Candidate]]:
        """The cells that gave the figure. A speed suite's cells stand in for those that they refine."""
        own = min((source.group for source in figure.sources), key=self.groups.index)
        found: Sequence[Candidate] = [one for one in self._of(own) if figure.suite in (None, one.cell.suite)]
        if finer := next((group for group in self.groups if self._refines(group, own)), None):
            refined = [one for one in self._of(finer) if any(match.group is own for match in one.joined)]
            if any(one.readings(figure) for one in refined):
                covered = {match.cell for one in refined for match in one.joined}
                found = [*refined, *(one for one in found if one.cell not in covered)]
        by_model: dict[PhoneModel, list[Candidate]] = {}
        for candidate in found:
            by_model.setdefault(candidate.cell.phone_model, []).append(candidate)
        return by_model
