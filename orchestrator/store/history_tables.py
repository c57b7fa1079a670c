"""The tables of trends, of the imports and commits behind them, of the changes in them, and of alerts."""

from datetime import datetime

from sqlalchemy import JSON, ForeignKey, Index, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from orchestrator.store.tables import LONG, Base, Json, Phone, Series


class Chart(Base):
    """What the series of several phones share. With no `tolerance`, its changes raise no alert."""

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
    """A series that has points. Its changes and `baseline` are out of date from `touched_at`, if that is set."""

    __tablename__ = "trends"

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), primary_key=True)
    chart_id: Mapped[int] = mapped_column(ForeignKey("charts.id"), index=True)
    touched_at: Mapped[datetime | None] = mapped_column(index=True)
    baseline: Mapped[float | None]
    unit: Mapped[str | None]

    series: Mapped[Series] = relationship(lazy="joined", innerjoin=True)
    chart: Mapped[Chart] = relationship(lazy="joined", innerjoin=True)


class Context(Base):
    __tablename__ = "contexts"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    content: Mapped[Json]


class Point(Base):
    """`hot` has a flag for each sample, if any was throttled. It was made by a run or by an import."""

    __tablename__ = "points"
    __table_args__ = (Index(None, "series_id", "time"),)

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
    repeated_by: Mapped[int | None]  # the latest import that had all of its samples too


class Import(Base):
    """One `phonerack import`, or one request that added points. Its row stays, so no id is used twice."""

    __tablename__ = "imports"

    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str]
    source: Mapped[str]
    by: Mapped[str | None]
    at: Mapped[datetime | None]


class ImportedTrend(Base):
    """A trend that an import changed: the number of samples that it added, and what it said of the series."""

    __tablename__ = "imported_trends"

    import_id: Mapped[int] = mapped_column(ForeignKey("imports.id"), primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("trends.series_id"), primary_key=True, index=True)
    samples: Mapped[int]
    better: Mapped[str | None]
    unit: Mapped[str | None]
    left_out: Mapped[Json | None]


class Addition(Base):
    """What an import added to a point that was there. Its samples follow the point's own, in the order of `id`.

    `repeated` are its samples that the point had already. The other columns are what it said of the point.
    `gave_depth` tells that the point had none before.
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
    """A hash that points name, as they spell it. A `tagged` one was measured as a release, and is never dropped."""

    __tablename__ = "commits"
    __table_args__ = (Index(None, "project", "dropped"),)

    project: Mapped[str] = mapped_column(primary_key=True)
    commit: Mapped[str] = mapped_column(primary_key=True)
    line: Mapped[str | None]
    since: Mapped[datetime | None]
    dropped: Mapped[bool] = mapped_column(default=False, server_default=false())
    tagged: Mapped[bool] = mapped_column(default=False, server_default=false())


class Step(Base):
    """A change in a trend, at the first point of the new level. Each analysis writes them afresh."""

    __tablename__ = "steps"

    series_id: Mapped[int] = mapped_column(ForeignKey("trends.series_id"), primary_key=True)
    point_id: Mapped[int] = mapped_column(LONG, ForeignKey("points.id"), primary_key=True, index=True)
    before: Mapped[float]
    after: Mapped[float]
    cause: Mapped[str | None]
    alert_id: Mapped[int | None] = mapped_column(ForeignKey("alerts.id"))


class Alert(Base):
    """`kind`, `began_at`, `good`, `bad` and `suspect` are those of its gravest symptom. `hunt` is the inquiry's own."""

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
    """Rows are only added. The alert's own columns repeat the one that gave it its status."""

    __tablename__ = "alert_decisions"

    id: Mapped[int] = mapped_column(primary_key=True)
    alert_id: Mapped[int] = mapped_column(ForeignKey("alerts.id"), index=True)
    status: Mapped[str]
    reason: Mapped[str | None]
    by: Mapped[str]
    at: Mapped[datetime | None]


class Symptom(Base):
    """One metric or check of one case on one phone, from `good` to `bad`. A `nightly` one failed a night's job."""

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

    alert: Mapped[Alert] = relationship()
    phone: Mapped[Phone] = relationship()
    trend: Mapped[Trend | None] = relationship()
