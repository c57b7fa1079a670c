"""The tables of what starts runs by itself, and of what is said about them."""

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
    problems: Mapped[Json] = mapped_column(default=dict)  # by the activity that has one
    schedule: Mapped[Json | None]
    registered_at: Mapped[datetime]
    scheduled_since: Mapped[datetime]
    poll_cursor: Mapped[Json | None]


def _project() -> Mapped[str]:
    return mapped_column(ForeignKey("projects.name", ondelete="CASCADE"))


class Night(Base):
    """A slot that fired, or with no `slot` a night that was asked for. It is `closed` once its digest is queued."""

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
    """`hints` counts the times that it may have changed, so that one which arrives during a look is not lost."""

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
    approvals: Mapped[Json] = mapped_column(default=dict)  # who gave each commit's
    run_id: Mapped[int | None] = mapped_column(ForeignKey("runs.id"))
    unanswered: Mapped[bool] = mapped_column(default=False, index=True)
    commit: Mapped[str | None] = mapped_column(index=True)  # the one that it was last told of
    status: Mapped[Json | None]  # what that would show, were it no other pull request's head

    run: Mapped[Run | None] = relationship()


class Post(Base):
    """The outbox. A newer word on one subject replaces the older, sent or not, and raises `version`."""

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
    handle: Mapped[str | None]  # what the receiver calls it


class Pause(Base):
    """A rate limit, which outlasts a restart."""

    __tablename__ = "pauses"

    channel: Mapped[str] = mapped_column(primary_key=True)
    until: Mapped[datetime]
