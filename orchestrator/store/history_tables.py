"""The tables of performance history: trends, points, imports, commits, change points and alerts."""

from datetime import datetime

from sqlalchemy import JSON, ForeignKey, Index, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from orchestrator.store.tables import LONG, Base, Json, Phone, Series, index_where_set


class Chart(Base):
    """One metric of one case, across all phones. If `tolerance` is null, its changes raise no alert."""

    __tablename__ = "charts"
    __table_args__ = (Index(None, "project", "suite", "case_name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    project: Mapped[str]
    suite: Mapped[str]
    build: Mapped[str]
    case_name: Mapped[str]
    params: Mapped[Json]
    metric: Mapped[str]
    label: Mapped[str]
    better: Mapped[str | None]
    tolerance: Mapped[float | None]


class Trend(Base):
    """A series that has points. While `touched_at` is set, its change points and `baseline` are out of date."""

    __tablename__ = "trends"

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), primary_key=True)
    chart_id: Mapped[int] = mapped_column(ForeignKey("charts.id"), index=True)
    touched_at: Mapped[datetime | None] = mapped_column(index=True)
    baseline: Mapped[float | None]
    unit: Mapped[str | None]

    series: Mapped[Series] = relationship(lazy="joined", innerjoin=True)
    chart: Mapped[Chart] = relationship(lazy="joined", innerjoin=True)


class Context(Base):
    """The circumstances in which points were measured, stored once. `key` is the hash of `content`."""

    __tablename__ = "contexts"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    content: Mapped[Json]


class Point(Base):
    """A series' samples from one run or import. `hot` has a flag for each sample, if any was throttled."""

    __tablename__ = "points"
    __table_args__ = (Index(None, "series_id", "time"), index_where_set("run_id"))

    id: Mapped[int] = mapped_column(LONG, primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("trends.series_id"))
    time: Mapped[datetime]
    dated: Mapped[bool]
    commit: Mapped[str | None]
    depth: Mapped[int | None]
    value: Mapped[float]
    throttled: Mapped[bool]
    samples: Mapped[list[float]] = mapped_column(JSON)
    hot: Mapped[list[bool] | None] = mapped_column(JSON(none_as_null=True))
    temperature_c: Mapped[float | None]
    context_id: Mapped[int | None] = mapped_column(ForeignKey("contexts.id"))
    run_id: Mapped[int | None] = mapped_column(ForeignKey("runs.id"))
    import_id: Mapped[int | None]  # no foreign key, whose check would slow every import
    repeated_by: Mapped[int | None]  # the latest import that also contained all of this point's samples


class Import(Base):
    """One `phonerack import`, or one request that added points. The row is never deleted, so no id is reused."""

    __tablename__ = "imports"

    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str]
    source: Mapped[str]
    by: Mapped[str | None]
    at: Mapped[datetime | None]


class ImportedTrend(Base):
    """One import's effect on one trend: the number of samples added, and the metadata that came with them."""

    __tablename__ = "imported_trends"

    import_id: Mapped[int] = mapped_column(ForeignKey("imports.id"), primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("trends.series_id"), primary_key=True, index=True)
    samples: Mapped[int]
    better: Mapped[str | None]
    unit: Mapped[str | None]
    left_out: Mapped[Json | None]


class Addition(Base):
    """One import's contribution to a point that already existed.

    The added samples follow the point's own, in `id` order. `repeated` lists the import's samples that the point
    already had. `gave_depth` is true if the point had no depth before. The remaining columns are the import's metadata
    for the point.
    """

    __tablename__ = "additions"

    id: Mapped[int] = mapped_column(LONG, primary_key=True)
    point_id: Mapped[int] = mapped_column(LONG, ForeignKey("points.id"), index=True)
    import_id: Mapped[int] = mapped_column(ForeignKey("imports.id"))
    samples: Mapped[int]
    repeated: Mapped[list[float]] = mapped_column(JSON)
    gave_depth: Mapped[bool]
    depth: Mapped[int | None]
    temperature_c: Mapped[float | None]
    context_id: Mapped[int | None] = mapped_column(ForeignKey("contexts.id"))


class Commit(Base):
    """A commit hash that points refer to, spelled as they spell it.

    A `tagged` commit was measured as a release, and is never dropped.
    """

    __tablename__ = "commits"
    __table_args__ = (Index(None, "project", "dropped"),)

    project: Mapped[str] = mapped_column(primary_key=True)
    commit: Mapped[str] = mapped_column(primary_key=True)
    line: Mapped[str | None]
    since: Mapped[datetime | None]
    dropped: Mapped[bool] = mapped_column(default=False, server_default=false())
    tagged: Mapped[bool] = mapped_column(default=False, server_default=false())


class Step(Base):
    """A change point in a trend, placed at the first point of the new level. Each analysis rewrites these rows."""

    __tablename__ = "steps"

    series_id: Mapped[int] = mapped_column(ForeignKey("trends.series_id"), primary_key=True)
    point_id: Mapped[int] = mapped_column(LONG, ForeignKey("points.id"), primary_key=True, index=True)
    before: Mapped[float]
    after: Mapped[float]
    cause: Mapped[str | None]
    alert_id: Mapped[int | None] = mapped_column(ForeignKey("alerts.id"))


class Alert(Base):
    """One change for the worse, with a symptom for each place where it shows.

    `kind`, `began_at`, `good`, `bad` and `suspect` come from its most severe symptom. `inquiry` is the status of its
    automatic bisection, and `hunt` is that bisection's internal state.
    """

    __tablename__ = "alerts"
    __table_args__ = (Index(None, "status", "project"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project: Mapped[str]
    status: Mapped[str]
    kind: Mapped[str]
    began_at: Mapped[datetime]
    good: Mapped[str | None]
    bad: Mapped[str | None]
    cause: Mapped[str | None]
    cause_key: Mapped[str | None]
    suspect: Mapped[Json]
    inquiry: Mapped[str]
    hunt: Mapped[Json | None]
    finding: Mapped[str | None]
    culprits: Mapped[list[str]] = mapped_column(default=list)
    runs: Mapped[list[int]] = mapped_column(JSON, default=list)
    reason: Mapped[str | None]
    decided_by: Mapped[str | None]
    decided_at: Mapped[datetime | None]

    decisions: Mapped[list["AlertDecision"]] = relationship(order_by="AlertDecision.id", cascade="all, delete-orphan")


class AlertDecision(Base):
    """One entry in an alert's append-only log of decisions.

    The alert's own columns repeat the decision that gave it its status.
    """

    __tablename__ = "alert_decisions"

    id: Mapped[int] = mapped_column(primary_key=True)
    alert_id: Mapped[int] = mapped_column(ForeignKey("alerts.id"), index=True)
    status: Mapped[str]
    reason: Mapped[str | None]
    by: Mapped[str]
    at: Mapped[datetime | None]


class Symptom(Base):
    """One metric or check of one case on one phone that got worse between `good` and `bad`.

    `nightly` is true if it failed a job of a nightly run. `hidden` says that it counts as recovered only because the
    runs that showed it are hidden.
    """

    __tablename__ = "symptoms"
    __table_args__ = (Index(None, "alert_id", "gravity"), Index(None, "phone_id", "suite"))

    id: Mapped[int] = mapped_column(primary_key=True)
    alert_id: Mapped[int] = mapped_column(ForeignKey("alerts.id"))
    kind: Mapped[str]
    nightly: Mapped[bool]
    gravity: Mapped[float]
    phone_id: Mapped[str] = mapped_column(ForeignKey("phones.id"))
    suite: Mapped[str]
    label: Mapped[str]
    suspect: Mapped[Json]
    series_id: Mapped[int | None] = mapped_column(ForeignKey("trends.series_id"), index=True)
    good: Mapped[Json | None]
    bad: Mapped[Json]
    run_id: Mapped[int | None] = mapped_column(ForeignKey("runs.id"))  # the first that showed it
    message: Mapped[str | None]
    before: Mapped[float | None]
    after: Mapped[float | None]
    recovered: Mapped[bool] = mapped_column(default=False)
    hidden: Mapped[bool] = mapped_column(default=False, server_default=false())

    alert: Mapped[Alert] = relationship()
    phone: Mapped[Phone] = relationship()
    trend: Mapped[Trend | None] = relationship()
