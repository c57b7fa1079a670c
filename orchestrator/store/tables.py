"""The core tables: workers, phones, runs, builds, jobs and their results.

A new database is created from these models, and a test checks the migrations against them.
"""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    text,
    true,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from orchestrator.api_models.farm import UNTRUSTED
from orchestrator.planning.submission import ALREADY_CHECKED, Submission, SuiteRequest

Json = dict[str, Any]
# SQLite auto-increments only a column declared INTEGER, which it stores in 64 bits anyway.
LONG = BigInteger().with_variant(Integer, "sqlite")
_LIVE = text("ended_at IS NULL")


def now() -> datetime:
    return datetime.now(UTC)


def index_where_set(column: str) -> Index:
    """An index of a foreign key that is often null. Without one, deleting each row that it refers to takes a scan."""
    is_set = text(f"{column} IS NOT NULL")
    return Index(None, column, sqlite_where=is_set, postgresql_where=is_set)


class UtcTime(TypeDecorator[datetime]):
    """A column type for UTC datetimes. Values are stored without a time zone, since SQLite has none."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and datetime.combine(value, value.time(), UTC)  # several times as fast as `replace`


class Base(DeclarativeBase):
    """The declarative base of all tables, with their constraint names and column types."""

    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        float: Double,
        datetime: UtcTime,
        Json: JSON(none_as_null=True),
        list[Json]: JSON,
        list[str]: JSON,
    }


class Worker(Base):
    """A worker process, as its last heartbeat described it."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    seen_at: Mapped[datetime]
    unusable: Mapped[list[Json]] = mapped_column(default=list)  # devices that adb lists but that have no identity
    tools: Mapped[list[str]] = mapped_column(default=list, server_default="[]")
    plugins: Mapped[Json | None]  # null until a heartbeat lists them
    toolchains: Mapped[Json] = mapped_column(default=dict, server_default="{}")
    host: Mapped[str] = mapped_column(default="", server_default="")
    state: Mapped[str] = mapped_column(default="up", server_default="stopped")  # or draining, stopped, lost
    trusted: Mapped[bool] = mapped_column(default=True, server_default=true())


class Phone(Base):
    """A phone that the farm knows.

    `state` is what its worker reports, and `health` is the coordinator's assessment. The phone is busy while it has a
    live attempt.
    """

    __tablename__ = "phones"

    id: Mapped[str] = mapped_column(primary_key=True)
    alias: Mapped[str] = mapped_column(unique=True)
    facts: Mapped[Json]
    sensors: Mapped[Json] = mapped_column(default=dict)
    tags: Mapped[list[str]] = mapped_column(default=list)
    state: Mapped[str] = mapped_column(default="absent")
    problem: Mapped[str | None]
    worker: Mapped[str | None] = mapped_column(ForeignKey("workers.name"), index=True)
    adb_serial: Mapped[str | None]
    boot_id: Mapped[str | None]  # distinguishes the phone from a clone on another host
    seen_at: Mapped[datetime] = mapped_column(default=now)
    idle_c: Mapped[float | None]
    holds: Mapped[list[str]] = mapped_column(default=list, server_default="[]")
    health: Mapped[str] = mapped_column(default="ok", server_default="ok")  # or recovering, quarantined
    health_reason: Mapped[str | None]
    strikes: Mapped[int] = mapped_column(default=0, server_default="0")  # since its last good job, as is `quarantines`
    quarantines: Mapped[int] = mapped_column(default=0, server_default="0")
    struck_in: Mapped[int | None]  # the run of its last strike
    quarantined_until: Mapped[datetime | None]
    lost_in: Mapped[int | None]  # the attempt whose fault the repair is diagnosing
    held_until: Mapped[datetime | None]
    held_by: Mapped[str | None]  # a token's name
    held_for: Mapped[str | None]  # the holder's reason
    unavailable_since: Mapped[datetime | None]  # set unless it is ready, healthy and not held
    fair_turn_at: Mapped[datetime | None]

    @property
    def trusted(self) -> bool:
        return UNTRUSTED not in self.tags


class PoolMember(Base):
    """A phone's membership in a pool, which is the set of phones that may take a job.

    Each phone is also a pool of one, named by its id.
    """

    __tablename__ = "pool_members"

    phone_id: Mapped[str] = mapped_column(ForeignKey("phones.id"), primary_key=True)
    pool: Mapped[str] = mapped_column(primary_key=True, index=True)


class Token(Base):
    """An API token, stored as the hash of its secret."""

    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    role: Mapped[str]
    sha256: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]


class Run(Base):
    """One request to test a revision: its submission, builds, jobs and verdict."""

    __tablename__ = "runs"

    id: Mapped[int] = mapped_column(primary_key=True)
    project: Mapped[str] = mapped_column(index=True)
    trigger: Mapped[str] = mapped_column(default="cli")
    trusted: Mapped[bool] = mapped_column(default=True, server_default=true())
    priority: Mapped[int] = mapped_column(default=0)
    owner: Mapped[str | None]
    submitter: Mapped[str | None]  # a token's name
    key: Mapped[str | None] = mapped_column(unique=True, index=True)
    status: Mapped[str] = mapped_column(default="running", index=True)
    reason: Mapped[str | None]
    failing: Mapped[bool] = mapped_column(default=False, server_default=false())  # set at its first failure
    head: Mapped[Json]
    base: Mapped[Json | None]
    submission_json: Mapped[Json] = mapped_column("submission", deferred=True)
    family_size: Mapped[int]
    absences: Mapped[list[str]]
    away_phones: Mapped[list[str]] = mapped_column(default=list, server_default="[]")
    gaps: Mapped[list[Json]] = mapped_column(default=list, server_default="[]")
    started_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]
    note: Mapped[str | None]
    hidden: Mapped[bool] = mapped_column(default=False, server_default=false(), index=True)  # from the trends

    builds: Mapped[list["Build"]] = relationship(back_populates="run", order_by="Build.id")
    jobs: Mapped[list["Job"]] = relationship(back_populates="run", order_by="Job.id", foreign_keys="Job.run_id")

    @cached_property
    def submission(self) -> Submission:
        """The request, with the config's text. It is parsed lazily, so a bad one stops only its own run."""
        return Submission.model_validate(self.submission_json, context=ALREADY_CHECKED)


class Work(Base):
    """The columns that builds and jobs share: both are queued, leased and retried."""

    __abstract__ = True

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), sort_order=-1)
    target: Mapped[str]
    status: Mapped[str]
    reason: Mapped[str | None]
    lab_faults: Mapped[int] = mapped_column(default=0)
    not_before: Mapped[datetime] = mapped_column(default=now)  # also when its wait in the queue began


class Build(Work):
    """One side of one of a run's builds, for one target."""

    __tablename__ = "builds"
    __table_args__ = (Index(None, "run_id", "status"), Index(None, "status"))

    name: Mapped[str]
    side: Mapped[str]
    revision: Mapped[str]
    recipe: Mapped[Json | None]
    toolchain: Mapped[str | None]
    unable: Mapped[list[str]] = mapped_column(default=list, server_default="[]")  # workers that could not build it
    cache_key: Mapped[str | None] = mapped_column(index=True)
    inputs: Mapped[Json] = mapped_column(default=dict, server_default="{}")  # hashes of what it took from its host
    cached: Mapped[bool] = mapped_column(default=False)
    tree: Mapped[Json | None]
    log: Mapped[str | None]

    run: Mapped[Run] = relationship(back_populates="builds")


class Job(Work):
    """One suite on one phone. The job may move to another phone of its pool until it has measured something.

    If the phones of `shared_pool` share the suite, each has a job of its own, and `cells` is that job's share.
    """

    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "run_id", "status"),
        Index(None, "status", "pool", "lane", "id"),
        Index(None, "status", "pool", "not_before"),
        Index(None, "shared_pool", "status"),
        index_where_set("baseline_run_id"),
    )

    suite: Mapped[str]
    pool: Mapped[str] = mapped_column(server_default="")
    shared_pool: Mapped[str | None]
    cells: Mapped[list[int] | None] = mapped_column(JSON(none_as_null=True))
    lane: Mapped[int] = mapped_column(default=0, server_default="0")  # its run's priority, negated to sort first
    # `cells_done` and `standing` are derived from the cases, so that scheduling need not load those.
    cells_done: Mapped[list[int]] = mapped_column(JSON, default=list, server_default="[]")
    standing: Mapped[str] = mapped_column(default="skipped", server_default="skipped")
    seed: Mapped[int | None]  # sets the order of its launches; jobs that ended under 0.1.0 have none
    spent_s: Mapped[float] = mapped_column(default=0, server_default="0")
    phone_id: Mapped[str] = mapped_column(ForeignKey("phones.id"), index=True)
    phone_facts: Mapped[Json]  # as they were at the time, OS build included
    build_names: Mapped[list[str]]
    pushed_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    baseline_run_id: Mapped[int | None] = mapped_column(ForeignKey("runs.id"))
    baseline_names: Mapped[Json | None]  # the `OldNames` in the baseline run, if they differ
    sweeps: Mapped[list[Json]] = mapped_column(default=list)
    changes: Mapped[list[str]] = mapped_column(default=list, server_default="[]")
    accepted: Mapped[str | None]  # the user's reason, if the job was accepted

    run: Mapped[Run] = relationship(back_populates="jobs", foreign_keys="Job.run_id")
    baseline: Mapped[Run | None] = relationship(foreign_keys="Job.baseline_run_id")
    phone: Mapped[Phone] = relationship()
    cases: Mapped[list["StoredCase"]] = relationship(back_populates="job", order_by="StoredCase.cell, StoredCase.id")
    launches: Mapped[list["Launch"]] = relationship(order_by="Launch.id")

    @property
    def request(self) -> SuiteRequest:
        """The job's suite, as it was submitted."""
        return self.run.submission.suites[self.suite]


class Attempt(Base):
    """One try at a build, a job, a repair or a user's lease. It expires, and its id is the fencing token."""

    __tablename__ = "attempts"
    __table_args__ = (
        *(
            Index(f"one_live_attempt_per_{name}", f"{name}_id", unique=True, sqlite_where=_LIVE, postgresql_where=_LIVE)
            for name in ("build", "job", "phone")
        ),
        index_where_set("build_id"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    build_id: Mapped[int | None] = mapped_column(ForeignKey("builds.id"))
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    phone_id: Mapped[str | None] = mapped_column(ForeignKey("phones.id"))
    worker: Mapped[str] = mapped_column(ForeignKey("workers.name"))
    owner: Mapped[str | None]
    progress: Mapped[str] = mapped_column(default="")
    expected_end: Mapped[datetime | None]
    outcome: Mapped[str | None]
    loss: Mapped[Json | None]
    reason: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    protected_until: Mapped[datetime | None]  # the job cannot be preempted until then
    expires_at: Mapped[datetime]
    ended_at: Mapped[datetime | None] = mapped_column(index=True)

    build: Mapped[Build | None] = relationship()
    job: Mapped[Job | None] = relationship()
    phone: Mapped[Phone | None] = relationship()
    _lease: Mapped["PhoneLease | None"] = relationship(back_populates="attempt")

    @property
    def work(self) -> Build | Job | None:
        return self.build or self.job

    @property
    def lease(self) -> "PhoneLease | None":
        return None if self.work else self._lease


class PhoneLease(Base):
    """A user's request for one phone of a pool. It is `waiting`, then `starting`, `held` and `ended`.

    Its holder renews `expires_at`, and its worker renews its attempt. It ends if either stops, and at `ends_at`.
    """

    __tablename__ = "leases"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    holder: Mapped[str]  # a token's name
    reason: Mapped[str | None]
    phones: Mapped[list[str]]  # the selectors, as they were typed
    pool: Mapped[str]
    length_s: Mapped[float]
    status: Mapped[str] = mapped_column(default="waiting", index=True)
    why_ended: Mapped[str | None]
    lab_faults: Mapped[int] = mapped_column(default=0)
    attempt_id: Mapped[int | None] = mapped_column(ForeignKey("attempts.id"), unique=True)
    not_before: Mapped[datetime] = mapped_column(default=now)
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime]
    ends_at: Mapped[datetime | None]

    attempt: Mapped[Attempt | None] = relationship(back_populates="_lease")


class Launch(Base):
    """One process that ran on a phone."""

    __tablename__ = "launches"

    id: Mapped[int] = mapped_column(LONG, primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    cell: Mapped[int]
    side: Mapped[str]
    phase: Mapped[str]
    pair: Mapped[int]
    warmup: Mapped[bool]
    command: Mapped[str]
    started_at: Mapped[datetime]
    duration_s: Mapped[float]
    exit_code: Mapped[int | None]
    failure: Mapped[str | None]
    throttled: Mapped[str | None]
    trace: Mapped[list[Json]]
    log: Mapped[str]
    rested: Mapped[bool] = mapped_column(default=True, server_default=true())
    turns: Mapped[int] = mapped_column(default=0, server_default="0")
    artifacts: Mapped[Json] = mapped_column(default=dict, server_default="{}")


class StoredCase(Base):
    """The result of one case in one job."""

    __tablename__ = "cases"
    __table_args__ = (UniqueConstraint("job_id", "cell", "name"),)

    id: Mapped[int] = mapped_column(LONG, primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    cell: Mapped[int]
    name: Mapped[str]
    build: Mapped[str]
    params: Mapped[Json]
    files: Mapped[Json]  # this column and the next three are keyed by role
    offload: Mapped[Json]
    produced: Mapped[Json]
    sustained: Mapped[Json]
    better: Mapped[Json]
    conditions: Mapped[list[str]]
    cores: Mapped[str | None]
    differences: Mapped[Json]
    noise: Mapped[list[Json]] = mapped_column(default=list)
    models: Mapped[Json] = mapped_column(default=dict, server_default="{}")
    libraries: Mapped[list[Json]] = mapped_column(default=list, server_default="[]")
    drivers: Mapped[list[Json]] = mapped_column(default=list, server_default="[]")
    acceleration: Mapped[Json | None]
    energy: Mapped[Json | None]
    profile: Mapped[Json | None]
    quality: Mapped[Json | None]
    known_failure: Mapped[str | None]
    status: Mapped[str]
    reason: Mapped[str | None]
    failure: Mapped[str | None]
    checks: Mapped[list[Json]]

    job: Mapped[Job] = relationship(back_populates="cases")
    samples: Mapped[list["Sample"]] = relationship(order_by="Sample.id")
    comparisons: Mapped[list["StoredComparison"]] = relationship(order_by="StoredComparison.id")


class Series(Base):
    """One metric of one case on one phone, across runs. `key` is the hash of the other columns."""

    __tablename__ = "series"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    project: Mapped[str] = mapped_column(index=True)
    suite: Mapped[str]
    build: Mapped[str]
    case_name: Mapped[str]
    params: Mapped[Json]
    phone_id: Mapped[str] = mapped_column(ForeignKey("phones.id"))
    metric: Mapped[str]


class Sample(Base):
    """One value of one metric, from one launch."""

    __tablename__ = "samples"

    id: Mapped[int] = mapped_column(LONG, primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), index=True)
    launch_id: Mapped[int] = mapped_column(ForeignKey("launches.id"), index=True)
    value: Mapped[float]

    series: Mapped[Series] = relationship(lazy="joined")
    launch: Mapped[Launch] = relationship()


class StoredComparison(Base):
    """One metric of one case, compared between the head and another side."""

    __tablename__ = "comparisons"

    id: Mapped[int] = mapped_column(LONG, primary_key=True)
    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), index=True)
    role: Mapped[str]
    against: Mapped[str]
    metric: Mapped[str]
    base: Mapped[float]
    change: Mapped[float | None]
    low: Mapped[float | None]
    high: Mapped[float | None]
    verdict: Mapped[str]
    pairs: Mapped[int]
    decides: Mapped[bool]
    launches: Mapped[int] = mapped_column(default=0, server_default="0")
    noise: Mapped[float | None]


class Baseline(Base):
    """The run that is pinned as the baseline of a project's suite."""

    __tablename__ = "baselines"

    project: Mapped[str] = mapped_column(primary_key=True)
    suite: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    reason: Mapped[str]
    pinned_at: Mapped[datetime]
    names: Mapped[Json | None]  # the `OldNames` in its run, if it was carried over a rename

    run: Mapped[Run] = relationship()

    @property
    def old_suite(self) -> str:
        return str(self.names["suite"]) if self.names else self.suite


class KnownCheckout(Base):
    """A folder whose config names no project, with the project name that was chosen for it."""

    __tablename__ = "checkouts"

    folder: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str]
    checkout: Mapped[Json]
    seen_at: Mapped[datetime] = mapped_column(default=now)


class Accepted(Base):
    """Output that a user accepted as correct. The table is append-only, and the latest row for a key counts."""

    __tablename__ = "accepted"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(index=True)
    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), index=True)
    produced: Mapped[Json]
    reason: Mapped[str]
    accepted_at: Mapped[datetime] = mapped_column(default=now)


class FormerName(Base):
    """A name that was renamed or merged away, and today's name for it. `suite` is empty for a project's name."""

    __tablename__ = "former_names"

    project: Mapped[str] = mapped_column(primary_key=True)
    suite: Mapped[str] = mapped_column(primary_key=True)
    successor: Mapped[str]


class DeletedRun(Base):
    """The number of a deleted run, which links and notes may still have, so that no new run gets it."""

    __tablename__ = "deleted_runs"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    started_at: Mapped[datetime]  # its blobs are this database's to prune
