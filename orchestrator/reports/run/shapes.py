"""Format-independent building blocks of a run's report. The terminal, Markdown and HTML renderers draw these."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from orchestrator.analysis.findings import Finding
from orchestrator.reports.charts.run_charts import CaptionedChart


class Level(IntEnum):
    """The importance of a section to a reader who only wants the verdict."""

    NEWS = 0  # shown in every format
    ROUTINE = 1  # collapsed in a pull-request comment, and omitted there if the run passed with no NEWS section
    BACKGROUND = 2  # shown in HTML, and in other formats only with `setting`


@dataclass(frozen=True)
class Status:
    """A table cell that holds a verdict or a status. `informs` marks one that cannot fail the run."""

    name: str
    informs: bool = False

    def __str__(self) -> str:
        return self.name


Cell = str | Status


@dataclass(frozen=True)
class Table:
    """A section body that is a table. `numeric` columns are right-aligned, and `extra` ones appear only in HTML.

    `code` columns hold names from a program.
    """

    headers: Sequence[str]
    items: Sequence[Sequence[Cell]]
    numeric: Sequence[str] = ()
    extra: Sequence[str] = ()
    code: Sequence[str] = ()

    def columns(self, *, with_extra: bool = False) -> list[int]:
        """Returns the indexes of the columns to draw. Empty columns are left out."""
        wanted = (at for at, header in enumerate(self.headers) if with_extra or header not in self.extra)
        return [at for at in wanted if any(row[at] for row in self.items)]


@dataclass(frozen=True)
class Detail:
    """A line that belongs to the one before it."""

    text: str


@dataclass(frozen=True)
class Lines:
    """A section body that is a list of plain-text lines."""

    items: Sequence[str | Detail]


@dataclass(frozen=True)
class Findings:
    """A section body that is a list of findings."""

    items: Sequence[Finding]


@dataclass(frozen=True)
class Section:
    """One titled part of a report.

    `noun` names one of its items, for the count of those left out. When space is short, the section with the lowest
    `rank` is filled first. `figures` yields charts, which only HTML draws, as it does the tables and
    flame graphs of the run's profiles below the section that is `about_profiles`.
    """

    title: str
    noun: str
    rank: int
    body: Table | Lines | Findings
    level: Level = Level.NEWS
    note: str = ""
    figures: Callable[[], Iterable[CaptionedChart]] = tuple
    about_profiles: bool = False
