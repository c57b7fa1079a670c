"""The shapes that a run's report is made of. The terminal, Markdown and HTML renderers know only these."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from orchestrator.analysis.findings import Finding
from orchestrator.reports.charts.run_charts import CaptionedChart


class Level(IntEnum):
    """How much a section matters to someone who only wants the verdict."""

    NEWS = 0  # every form shows it
    ROUTINE = 1  # a comment folds it, and leaves it out if the run passed with no news
    BACKGROUND = 2  # only the HTML report shows it, unless the reader does not know the set-up


@dataclass(frozen=True)
class Status:
    """A table cell that holds a verdict or a status. One that only `informs` can fail nothing."""

    name: str
    informs: bool = False

    def __str__(self) -> str:
        return self.name


Cell = str | Status


@dataclass(frozen=True)
class Table:
    """`numeric` columns are aligned to the right, and only HTML has room for the `extra` ones."""

    headers: Sequence[str]
    items: Sequence[Sequence[Cell]]
    numeric: Sequence[str] = ()
    extra: Sequence[str] = ()

    def columns(self, *, with_extra: bool = False) -> list[int]:
        """The indexes of the columns to draw. One that is empty throughout is left out."""
        wanted = (at for at, header in enumerate(self.headers) if with_extra or header not in self.extra)
        return [at for at in wanted if any(row[at] for row in self.items)]


@dataclass(frozen=True)
class Lines:
    items: Sequence[str]


@dataclass(frozen=True)
class Findings:
    items: Sequence[Finding]


@dataclass(frozen=True)
class Section:
    """One titled part of a report. `noun` says what one of its items is, for a count of those left out.

    Where room is short, the section with the lowest `rank` gets it first. `figures` are charts, which only HTML draws.
    """

    title: str
    noun: str
    rank: int
    body: Table | Lines | Findings
    level: Level = Level.NEWS
    note: str = ""
    figures: Callable[[], Iterable[CaptionedChart]] = tuple
