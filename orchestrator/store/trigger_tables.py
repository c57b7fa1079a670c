"""The tables behind automatic runs: registered projects, nightly runs, pull requests and the outbox."""

from datetime import datetime

from sqlalchemy import BigInteger, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from orchestrator.store.tables import Base, Json, Run


class RegisteredProject(Base):
    """A registered project. `schedule` is its config's `nightly`, as last read. Each of its `secrets` is encrypted."""

    __tablename__ = "projects"

    name: Mapped[str] = mapped_column(primary_key=True)
    settings: Mapped[Json]
    secrets: Mapped[Json]
    problems: Mapped[Json] = mapped_column(default=dict)  # keyed by the activity that failed
    schedule: Mapped[Json | None]
    registered_at: Mapped[datetime]
    scheduled_since: Mapped[datetime]
    poll_cursor: Mapped[Json | None]


def _project() -> Mapped[str]:
    return mapped_column(ForeignKey("projects.name", ondelete="CASCADE"))


class Night(Base):
    """One nightly run, scheduled for `slot` or, if that is null, requested by a user.

    The row is `closed` once its digest is queued.
    """

    __tablename__ = "nights"
    __table_args__ = (UniqueConstraint("project", "slot"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project: Mapped[str] = _project()
    slot: Mapped[datetime | None]
    missed: Mapped[int] = mapped_column(default=0)  # earlier slots that it makes up for
    created_at: Mapped[datetime]
    failing_since: Mapped[datetime | None]
    not_before: Mapped[datetime | None]
    problem: Mapped[str | None]
    run_id: Mapped[int | None] = mapped_column(ForeignKey("runs.id"))
    closed: Mapped[bool] = mapped_column(default=False, index=True)

    run: Mapped[Run | None] = relationship()


class PullRequest(Base):
    """A pull request that the coordinator tracks.

    `hints` counts the events that say it may have changed, so that an event which arrives during a sync is not lost.
    `look_at` is when the next sync is due.
    """

    __tablename__ = "pull_requests"
    __table_args__ = (UniqueConstraint("project", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project: Mapped[str] = _project()
    number: Mapped[int]
    hints: Mapped[int] = mapped_column(default=0)
    look_at: Mapped[datetime | None] = mapped_column(index=True)
    failing_since: Mapped[datetime | None]
    problem: Mapped[str | None]
    seen: Mapped[Json | None]  # as the forge last described it
    last_comment: Mapped[int] = mapped_column(BigInteger, default=0)
    approvals: Mapped[Json] = mapped_column(default=dict)  # the approver of each commit
    run_id: Mapped[int | None] = mapped_column(ForeignKey("runs.id"))
    unanswered: Mapped[bool] = mapped_column(default=False, index=True)
    commit: Mapped[str | None] = mapped_column(index=True)  # the commit that last got a status
    status: Mapped[Json | None]  # that commit's status, ignoring other pull requests with the same head

    run: Mapped[Run | None] = relationship()


class Post(Base):
    """One message in the outbox.

    A newer message on the same subject replaces the older one, sent or not, and increments `version`.
    """

    __tablename__ = "posts"
    __table_args__ = (UniqueConstraint("project", "kind", "subject"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project: Mapped[str] = _project()
    kind: Mapped[str]
    subject: Mapped[str]
    content: Mapped[Json]
    version: Mapped[int] = mapped_column(default=0)
    queued_at: Mapped[datetime]
    send_at: Mapped[datetime | None] = mapped_column(index=True)
    problem: Mapped[str | None]
    handle: Mapped[str | None]  # the receiver's id for it, such as a comment id


class Pause(Base):
    """A rate-limit pause on one channel, stored so that it survives a restart."""

    __tablename__ = "pauses"

    channel: Mapped[str] = mapped_column(primary_key=True)
    until: Mapped[datetime]
