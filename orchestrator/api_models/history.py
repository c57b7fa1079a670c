"""API models for history: trends, alerts, bisection results, and imported or exported points."""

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
    """The key of a chart: one metric of one case, on all phones. Adding a phone identifies a series."""

    project: Name
    suite: Name
    build: Name
    case: Name
    params: Annotated[Params, AfterValidator(shown_params)]
    metric: Name


class SeriesName(ChartSubject):
    """The key of a series (a chart's key and a phone), with the metric's direction and unit."""

    phone: Name
    phone_id: Name | None = None
    virtual: bool = False
    better: Direction | None = None
    unit: Name | None = None


class PointRecord(BaseModel):
    """The samples of one series, taken at one time from one commit.

    `depth` is the commit's position in first-parent history. `dated` is false if the imported file gave no time.
    `throttled` is empty, or has a flag for each sample. `dropped` means that a force-push took the commit off the main
    line.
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
    """A series with some or all of its points."""

    points: Annotated[list[PointRecord], Field(min_length=1, max_length=MOST_RECORDS)]


class Imported(BaseModel):
    """The number of samples that an import added, and the number that it skipped as duplicates."""

    imported: int = 0
    duplicates: int = 0


class OfferedSeries(SeriesRecord):
    """A series sent for import.

    `left_out` has the values of the file's columns that are not part of the series' key.
    """

    left_out: Annotated[dict[Name, Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(max_length=MOST_COLUMNS)] = {}


class ImportStart(BaseModel):
    """A request to start an import. `source` describes what is imported, such as the file names."""

    source: Name


class ImportView(BaseModel):
    """An import of history. `samples` counts the samples that it added and that are still stored."""

    id: int
    status: ImportStatus
    source: str
    by: str | None
    at: datetime | None
    samples: int


class Undone(BaseModel):
    """The counts of what one request to undo an import removed.

    `kept` counts the samples that stay because a later import had them too. Repeat the request while `more` is true.
    """

    samples: int = 0
    kept: int = 0
    trends: int = 0
    phones: int = 0
    alerts: int = 0
    more: bool = False


class KnownCommit(BaseModel):
    """A commit that has points, and whether it is on the project's main line.

    At the time `since`, the commit was seen on the main line named `line`, or was `dropped` from it.
    """

    commit: str
    line: str | None = None
    since: datetime | None = None
    dropped: bool = False


class LineReport(BaseModel):
    """A report, read from the repository, of which commits are on a project's main line.

    The commits in `tagged` were measured as releases.
    """

    project: Name
    line: Name
    present: Annotated[list[Hash], Field(max_length=MOST_COMMITS)] = []
    dropped: Annotated[list[Hash], Field(max_length=MOST_COMMITS)] = []
    tagged: Annotated[list[Hash], Field(max_length=MOST_COMMITS)] = []


@dataclass(slots=True)  # a page may hold 100,000 points, and pydantic models take three times as long to make
class PointView:
    """One point of a trend.

    An imported point has no `run`. A point is `throttled` if over two thirds of its samples were.
    """

    time: datetime
    commit: str | None
    value: float
    depth: int | None
    run: int | None
    temperature_c: float | None
    throttled: bool


class ChangeView(BaseModel):
    """A change point: the place where a series moved to a new level.

    `index` is the position of the first point at the new level. If `cause` is set, no commit is to blame.
    """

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
    """A chart's key, id and label, without its points.

    `label` is the case's name, with the parameters that distinguish it from similar cases.
    """

    chart: int
    label: str
    better: Direction | None


class TrendState(BaseModel):
    """The status of a whole series, regardless of which of its points are shown.

    The `index` of `last_change` is -1 if its point is not among those shown. While `analysed` is false, the newest
    points have not been searched for changes.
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
    """The metric or failing check, of one case on one phone, that a bisection measures."""

    suite: str
    build: str
    case: str
    params: Params
    phone_id: str
    metric: str | None = None
    check: str | None = None
    better: Direction | None = None


class Bisection(BaseModel):
    """The result of a bisection.

    `culprits` has one commit if the status is `found`, or the candidate commits, oldest first, if it is `range`.
    """

    status: BisectionStatus
    finding: Annotated[str, Field(min_length=1, max_length=10_000)]
    culprits: Annotated[list[Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]], Field(max_length=MOST_COMMITS)] = []
    runs: Annotated[list[Annotated[int, Field(gt=0, lt=2**31)]], Field(max_length=MOST_COMMITS)] = []


class Decision(BaseModel):
    """A request to accept, dismiss or reopen an alert.

    `seen` is the number of earlier decisions that the author knew of. If it is given and the alert has more, the
    request is refused.
    """

    status: Literal["accepted", "dismissed", "open"]
    reason: Annotated[str, Field(max_length=MOST_REASON)] | None = None
    seen: int | None = None


class DecisionView(BaseModel):
    """A recorded decision on an alert, with who made it and when."""

    status: Literal["accepted", "dismissed", "open"]
    reason: str | None
    by: str
    at: datetime | None


class SymptomView(BaseModel):
    """One symptom of an alert: a metric that moved, or a check that began to fail, on one phone."""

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
        """The suite and the case's label, without "run", the placeholder name of a cell's only case."""
        return f"{self.suite} {re.sub(r'^run( |$)', '', self.label)}".strip()


class AlertView(BaseModel):
    """An alert: one change for the worse, with its symptoms and what is known of its cause.

    The change began after commit `good` and no later than commit `bad`. If `cause` is set, no commit is to blame.
    `inquiry` is the progress of automatic confirmation and bisection, and `finding` is their result. `culprits` has one
    commit, or the range that holds it. `symptoms` lists the most severe ones, out of `symptom_count`. `suspect` is the
    symptom to bisect, and `change` is its size. `decisions` has every decision, oldest first.

    The values of `inquiry`:

    - `suspected`, `confirming`: a trend or a night's check showed it, and a comparison has not yet.
    - `confirmed`, `bisecting`: a comparison showed it. A slowdown that failed a nightly job starts here.
    - `bisected`: `culprits` has the commit, or the range.
    - `unconfirmed`: `finding` says why.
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
