"""The data types that all import readers share: samples, series, options and notes."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple

from orchestrator.api_models.history import EARLIEST, LATEST
from orchestrator.config.project import Project
from workers.common.text import printable, shorten

EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_PLAIN_EPOCH = EPOCH.replace(tzinfo=None)
_EARLIEST, _LATEST = (EARLIEST - EPOCH) // MICROSECOND, (LATEST - EPOCH) // MICROSECOND
_ENCODER = json.JSONEncoder(sort_keys=True, allow_nan=False, ensure_ascii=False)
MOST_JSON = 256 << 10  # the most bytes in one series' params, or one point's context
# The size of the caches for values that repeat from row to row. This bounds the memory that an import takes.
REMEMBERED = 1 << 15
Origin = Literal[
    "table", "export", "llama-bench", "google-benchmark", "mnn", "macrobenchmark", "github-action-benchmark"
]


class BadInput(ValueError):
    """An error in one row of a file. The caller that knows the line number adds it to the message."""


@dataclass(frozen=True)
class ImportOptions:
    """The flags of `phonerack import`."""

    project: str | None = None
    suite: str | None = None
    build: str | None = None
    phone: str | None = None
    commit: str | None = None
    date: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    repo: Path | None = None
    config: Path | None = None
    encoding: str | None = None
    params: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    name_of: Callable[[Project], str] = attrgetter("name")
    case: str | None = None
    metrics: tuple[str, ...] = ()
    higher: tuple[str, ...] = ()
    lower: tuple[str, ...] = ()


@dataclass
class Notes:
    """Messages for the user about what an import assumed or left out."""

    remarks: dict[str, None] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    columns: set[str] = field(default_factory=set)  # the unknown columns seen so far
    followed: set[tuple[str, str]] = field(default_factory=set)  # each flag and value that has applied to something
    undirected: set[str] = field(default_factory=set)  # metrics that nothing says the better direction of
    empty_cells: int = 0

    def add(self, remark: str) -> None:
        if len(self.remarks) < 30:
            self.remarks[remark] = None

    def __call__(self) -> list[str]:
        return [*self.remarks, *(f"Rows left out, {why}: {count:,}." for why, count in self.left_out.items())]


class ImportedSeries(NamedTuple):
    """A series' identity as the file gives it. Fields that the file lacks are empty.

    `host` is used as the phone's name if there is none. `params` and `left_out` are JSON. `left_out` holds the cells of
    unknown columns, which must be the same throughout a series.
    """

    origin: Origin
    case: str
    metric: str
    phone: str = ""
    params: str = ""
    project: str = ""
    suite: str = ""
    build: str = ""
    better: str = ""
    phone_id: str = ""
    virtual: bool = False
    unit: str = ""
    host: str = ""
    left_out: str = ""


class Details(NamedTuple):
    """A point's optional attributes besides its samples. `context` is JSON."""

    dated: bool = True
    depth: int | None = None
    temperature_c: float | None = None
    context: str = ""
    dropped: bool = False


NO_DETAILS = Details()


class ImportedSample(NamedTuple):
    """One measured value read from a file. `time` is in microseconds since the Unix epoch."""

    line: int
    series: ImportedSeries
    time: int | None
    commit: str
    value: float
    throttled: bool | None = None
    details: Details = NO_DETAILS


def microseconds(time: datetime) -> int:
    """Converts a time to microseconds since the Unix epoch.

    A time without a zone is UTC, so that a file means the same wherever it is imported.
    """
    since = (time - (EPOCH if time.tzinfo else _PLAIN_EPOCH)) // MICROSECOND
    if not _EARLIEST <= since < _LATEST:
        raise BadInput(f"the date {time.date()} is not between {EARLIEST.year} and {LATEST.year}")
    return since


def to_json(value: Mapping[str, object]) -> str:
    try:
        text = _ENCODER.encode(value) if value else "{}"
        size = len(text.encode())
    except (ValueError, RecursionError):
        raise BadInput("params or context hold a NaN, an infinity or half of a Unicode pair") from None
    if "\\u0000" in text.replace("\\\\", ""):
        raise BadInput("params or context hold a NUL character")
    if size > MOST_JSON:
        raise BadInput(f"params or context are longer than {MOST_JSON:,} bytes")
    return text


def quoted(value: object) -> str:
    return "'" + printable(shorten(str(value), 60)).replace("\n", r"\n") + "'"
