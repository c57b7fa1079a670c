"""Trends and alerts as users see them, and history as it is imported and exported. These are JSON formats."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, FiniteFloat

from workers.common.secret_masking import shown_params
from workers.protocol import Params
from workers.protocol.expectations import Direction

MOST_NAME, MOST_SAMPLES, MOST_RECORDS = 500, 100_000, 5000
EARLIEST, LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC)
MOST_COMMITS, MOST_COLUMNS, MOST_REASON = 10_000, 1000, 2000
HASH = "[0-9a-fA-F]{7,64}"
Hash = Annotated[str, Field(pattern=f"^{HASH}$")]
Name = Annotated[str, Field(min_length=1, max_length=MOST_NAME, pattern=r"^[^\x00]*$")]
# What a point was measured with. The keys are "os", "driver", "library PATH", and options such as "model".
Context = dict[str, str]
AlertStatus = Literal["open", "accepted", "dismissed", "recovered"]
ImportStatus = Literal["unfinished", "finished", "undone"]
Inquiry = Literal["suspected", "confirming", "confirmed", "bisecting", "bisected", "unconfirmed"]
BisectionStatus = Literal["found", "range", "confirmed", "absent", "unclear"]


class ChartSubject(BaseModel):
    """What a chart shows. With a phone, it is a series."""

    project: Name
    suite: Name
    build: Name
    case: Name
    params: Annotated[Params, AfterValidator(shown_params)]
    metric: Name


class SeriesName(ChartSubject):
    phone: Name
    phone_id: Name | None = None
    virtual: bool = False
    better: Direction | None = None
    unit: Name | None = None


class PointRecord(BaseModel):
    """The samples of one series, taken at one time from one commit.

    `depth` is the commit's number along first parents. A record is not `dated` if its file did not give the time.
    `throttled` is empty, or has a flag for each sample. A force-push took a `dropped` commit off the main line.
    """

    time: Annotated[AwareDatetime, Field(ge=EARLIEST, lt=LATEST)]
    dated: bool = True
    commit: Name | None = None
    depth: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    samples: Annotated[list[FiniteFloat], Field(min_length=1, max_length=MOST_SAMPLES)]
    throttled: list[bool] = []
    temperature_c: FiniteFloat | None = None
    context: Context = {}
    dropped: bool = False


class SeriesRecord(SeriesName):
    """Some or all of its points."""

    points: Annotated[list[PointRecord], Field(min_length=1, max_length=MOST_RECORDS)]


class Imported(BaseModel):
    """Counts of samples."""

    imported: int = 0
    duplicates: int = 0


class OfferedSeries(SeriesRecord):
    """A series on its way in. `left_out` has the cells of its file's columns that are no part of its name."""

    left_out: Annotated[dict[Name, Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(max_length=MOST_COLUMNS)] = {}


class ImportStart(BaseModel):
    """`source` says what is imported, such as the names of files."""

    source: Name


class ImportView(BaseModel):
    """One import. `samples` counts those that it added and that are still stored."""

    id: int
    status: ImportStatus
    source: str
    by: str | None
    at: datetime | None
    samples: int


class Undone(BaseModel):
    """What one call removed, and the samples that it `kept` for later imports. Repeat it while there is `more`."""

    samples: int = 0
    kept: int = 0
    trends: int = 0
    phones: int = 0
    alerts: int = 0
    more: bool = False


class KnownCommit(BaseModel):
    """A commit that has points. It was seen on the main line `line`, or else `dropped` from it, at `since`."""

    commit: str
    line: str | None = None
    since: datetime | None = None
    dropped: bool = False


class LineReport(BaseModel):
    """What a repository shows of a project's main line. The commits in `tagged` were measured as releases."""

    project: Name
    line: Name
    present: Annotated[list[Hash], Field(max_length=MOST_COMMITS)] = []
    dropped: Annotated[list[Hash], Field(max_length=MOST_COMMITS)] = []
    tagged: Annotated[list[Hash], Field(max_length=MOST_COMMITS)] = []


@dataclass(slots=True)  # a page may hold 100,000, and models take three times as long to make
class PointView:
    """An imported one has no `run`. It is `throttled` if over two thirds of its samples were."""

    time: datetime
    commit: str | None
    value: float
    depth: int | None
    run: int | None
    temperature_c: float | None
    throttled: bool


class ChangeView(BaseModel):
    """`index` is that of the first point at the new level. With a `cause`, no commit is to blame."""

    index: int
    time: datetime
    commit: str | None
    before: float
    after: float
    change: float | None
    verdict: Literal["better", "worse", "changed"]
    cause: str | None
    alert: int | None


class ChartSummary(ChartSubject):
    """`label` is the case, with the parameters that tell it from its neighbours."""

    chart: int
    label: str
    better: Direction | None


class TrendState(BaseModel):
    """What is known of a whole series, whichever of its points are shown.

    The `index` of `last_change` is -1 if its point is not among them. Until a series is `analysed`, its newest points
    have not been searched for changes.
    """

    last_change: ChangeView | None = None
    open_alerts: list[int] = []
    analysed: bool = True


class TrendView(TrendState, ChartSummary):
    """One series, with its points in the order of commit history. `baseline` is its level in the pinned run."""

    phone: str
    virtual: bool
    baseline: float | None
    points: list[PointView]
    changes: list[ChangeView]


class Suspect(BaseModel):
    """Where to look for an alert's cause: a metric that moved, or else a check that fails."""

    suite: str
    build: str
    case: str
    params: Params
    phone_id: str
    metric: str | None = None
    check: str | None = None
    better: Direction | None = None


class Bisection(BaseModel):
    """How a search ended. `culprits` has the commit that was `found`, or those of the `range`, the oldest first."""

    status: BisectionStatus
    finding: Annotated[str, Field(min_length=1, max_length=10_000)]
    culprits: Annotated[list[Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]], Field(max_length=MOST_COMMITS)] = []
    runs: Annotated[list[Annotated[int, Field(gt=0, lt=2**31)]], Field(max_length=MOST_COMMITS)] = []


class Decision(BaseModel):
    """With `seen`, the number of the alert's decisions that its author knew of, it is refused if there are more."""

    status: Literal["accepted", "dismissed", "open"]
    reason: Annotated[str, Field(max_length=MOST_REASON)] | None = None
    seen: int | None = None


class DecisionView(BaseModel):
    status: Literal["accepted", "dismissed", "open"]
    reason: str | None
    by: str
    at: datetime | None


class SymptomView(BaseModel):
    """A metric that moved, or else a check that began to fail."""

    phone: str
    virtual: bool
    suite: str
    label: str
    metric: str | None
    check: str | None
    message: str | None
    before: float | None
    after: float | None
    change: float | None
    chart: int | None
    run: int | None
    recovered: bool

    @property
    def case_name(self) -> str:
        """A cell with one case calls it "run", which tells nothing."""
        return f"{self.suite} {re.sub(r'^run( |$)', '', self.label)}".strip()


class AlertView(BaseModel):
    """It began after `good` and by `bad`. With a `cause`, no commit is to blame.

    `inquiry` says how far confirming and bisecting have come, and `finding` what they found. `culprits` has one commit,
    or the range that holds it. `symptoms` are the gravest of `symptom_count`. `suspect` is the one to search
    for, and `change` its size. `decisions` has all that were made, the oldest first.
    """

    id: int
    project: str
    status: AlertStatus
    kind: Literal["slowdown", "creep", "change", "failure"]
    title: str
    began_at: datetime
    good: str | None
    bad: str | None
    cause: str | None
    suspect: Suspect
    change: float | None
    inquiry: Inquiry
    finding: str | None
    culprits: list[str]
    runs: list[int]
    reason: str | None
    decided_by: str | None
    decided_at: datetime | None
    decisions: list[DecisionView] = []
    phones: list[str]
    symptom_count: int
    symptoms: list[SymptomView]
