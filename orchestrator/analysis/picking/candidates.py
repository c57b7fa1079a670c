"""A candidate is a cell together with the cells of other suites that measured it. This reads its figures and faults."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.analysis.picking.cells import Cell, Group, Result
from orchestrator.analysis.picking.figures import FILE_SIZE, QUALITY, TIMED, Figure, Source
from orchestrator.analysis.picking.matching import Match
from orchestrator.api_models.picks import Reason, ReasonCode
from orchestrator.api_models.runs import CaseView, MetricView
from workers.common.text import shorten
from workers.runtimes.metrics import ERROR_RATE, mostly_throttled

# A reference is at no distance from itself.
_OF_A_REFERENCE = {"kl_divergence": 0.0, "same_top_percent": 100.0}
# Doubt about a comparison with the base is no doubt about the cell itself.
_ABOUT_THE_BASE = ("speed", "base")


@dataclass(frozen=True)
class Reading:
    """One figure of one case on one phone. A figure that was not sampled has no `samples`."""

    metric: str
    value: float
    source: Source
    result: Result
    samples: MetricView | None = None

    @property
    def is_throttled(self) -> bool:
        return bool(self.samples and mostly_throttled(self.samples.throttled))

    @property
    def interval(self) -> tuple[float, float] | None:
        quality = self.result.case.quality
        return quality.interval if quality and quality.metric == self.metric else None


def worst(readings: Sequence[Reading], figure: Figure) -> Reading:
    return (min if figure.better == "higher" else max)(readings, key=lambda reading: reading.value)


def _is_reference(result: Result) -> bool:
    def has_reference(case: CaseView) -> bool:
        return any(one.role == "reference" for one in case.comparisons)

    case = result.case
    return case.status == "passed" and not has_reference(case) and any(map(has_reference, result.job.cases))


def _read(cell: Cell, source: Source, metric: str) -> Iterator[Reading]:
    for result in cell.by_workload.get(source.workload, ()):
        if samples := result.case.metrics.get(metric):
            yield Reading(metric, samples.value, source, result, samples)
        elif metric == FILE_SIZE and cell.files:
            yield Reading(
                metric, sum({file.sha256: file.size for file in cell.files.values()}.values()) / 1e6, source, result
            )
        elif metric == ERROR_RATE and result.case.launches:  # it is recorded only once a launch has failed
            yield Reading(metric, 0, source, result)
        elif metric in _OF_A_REFERENCE and _is_reference(result):
            yield Reading(metric, _OF_A_REFERENCE[metric], source, result)


def _fault(case: CaseView) -> ReasonCode | None:
    if case.status == "failed":
        return "failed"
    if case.known_failure:
        return "known_failure"
    doubts = [check.name for check in case.checks if check.status == "unknown"]
    is_in_doubt = not doubts or not case.metrics or any(name not in _ABOUT_THE_BASE for name in doubts)
    return "inconclusive" if case.status == "inconclusive" and is_in_doubt else None


@dataclass(eq=False)
class Candidate:
    """One choice that could be shipped. `kin` has the candidates of its suite, on any phone model."""

    group: Group
    cell: Cell
    joined: Sequence[Match]
    kin: "Kin" = field(repr=False)

    @cached_property
    def label(self) -> str:
        return self.group.label(self.cell)

    def _matches(self, source: Source, metric: str) -> list[Match]:
        own = [Match(self.group, self.cell)] if source.group is self.group else self.joined
        return [
            match
            for match in own
            if match.group is source.group
            and match.is_same_model
            and not match.conflict
            and (match.is_exact or metric not in TIMED)
            and (not match.is_other_phone or metric in QUALITY)
        ]

    def every_reading(self, figure: Figure) -> list[Reading]:
        matches = ((source, match) for source in figure.sources for match in self._matches(source, figure.metric))
        named = ((source, match.cell) for source, match in matches if figure.suite in (None, match.cell.suite))
        return [reading for source, cell in named for reading in _read(cell, source, figure.metric)]

    def readings(self, figure: Figure) -> list[Reading]:
        """The readings that count, which are none if a quality was not measured on one of its texts or datasets."""
        found = self.every_reading(figure)
        if figure.metric in QUALITY:
            return found if self.kin.sources(figure) <= {reading.source for reading in found} else []
        if any(reading.source.group is self.group for reading in found):
            return [reading for reading in found if self._is_like_its_own(reading.source.group)]
        return found

    def _is_like_its_own(self, group: Group) -> bool:
        # A tool that measures perplexity holds every token's logits, which the shipped program does not.
        return group is self.group or not (group in self.kin.inexact or "perplexity" in group.metrics)

    @cached_property
    def faults(self) -> list[Reason]:
        """What rules it out, whatever the limits: one reason for each suite and kind of fault."""
        results = [result for cell in (self.cell, *(one.cell for one in self.joined)) for result in cell.results]
        found: dict[tuple[str, ReasonCode], Result] = {}
        if all(result.case.status == "skipped" and not result.case.known_failure for result in self.cell.results):
            found[self.cell.suite, "skipped"] = results[0]
        for result in results:
            if code := _fault(result.case):
                found.setdefault((result.job.suite, code), result)
        is_one_phone = len({result.job.phone for result in results}) == 1
        return [
            Reason(code=code, suite=suite, message=_fault_text(code, result, is_one_phone))
            for (suite, code), result in found.items()
        ]


def _fault_text(code: ReasonCode, result: Result, is_one_phone: bool) -> str:
    what = {"known_failure": "has a known failure", "inconclusive": "has no verdict", "skipped": "was skipped"}
    where = "" if is_one_phone else f" on {result.job.phone}"
    why = result.case.known_failure if code == "known_failure" else result.case.reason
    return f"{result.job.suite} {what.get(code, code)}{where}" + (f": {shorten(why, 160)}" if why else "")


class Kin:
    """The candidates of one suite, which must all be judged by the same evidence."""

    def __init__(self) -> None:
        self.members: list[Candidate] = []
        self._sources: dict[Figure, set[Source]] = {}

    @cached_property
    def inexact(self) -> set[Group]:
        """The groups that ran with other threads or on another backend than some of the candidates."""
        return {match.group for member in self.members for match in member.joined if not match.is_exact}

    def sources(self, figure: Figure) -> set[Source]:
        if figure not in self._sources:
            self._sources[figure] = {one.source for member in self.members for one in member.every_reading(figure)}
        return self._sources[figure]
