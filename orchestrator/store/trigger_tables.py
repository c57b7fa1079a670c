"""The tables behind automatic runs: projects, nightly runs, pull requests, merge queues, the outbox."""

from datetime import datetime

from sqlalchemy import BigInteger, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, declared_attr, mapped_column, relationship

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
    queue_hints: Mapped[int] = mapped_column(default=0, server_default="0")  # counts events about its merge queues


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


class Answered(Base):
    """Something on a forge whose head commit gets a run and a status: a pull request, or an entry of a merge queue.

    `hints` counts the events that say it may have changed, so that an event which arrives during a sync is not lost.
    `look_at` is when the next sync is due. `presses` has the presses of its re-run buttons by delivery id, each turned
    to null once it is handled.
    """

    __abstract__ = True

    id: Mapped[int] = mapped_column(primary_key=True)
    project: Mapped[str] = _project()
    number: Mapped[int]  # the pull request's
    hints: Mapped[int] = mapped_column(default=0)
    look_at: Mapped[datetime | None] = mapped_column(index=True)
    failing_since: Mapped[datetime | None]
    problem: Mapped[str | None]
    seen: Mapped[Json | None]  # as the forge last described it
    presses: Mapped[Json | None]
    run_id: Mapped[int | None] = mapped_column(ForeignKey("runs.id"))
    unanswered: Mapped[bool] = mapped_column(default=False, index=True)
    commit: Mapped[str | None] = mapped_column(index=True)  # the commit that `status` is for
    status: Mapped[Json | None]  # that commit's status, ignoring other pull requests with the same head

    @declared_attr
    @classmethod
    def run(cls) -> Mapped[Run | None]:
        return relationship(Run)

    @property
    def state(self) -> str | None:
        return self.status["state"] if self.status else None

    def look_again(self, moment: datetime) -> None:
        self.hints, self.look_at = (self.hints or 0) + 1, moment


class PullRequest(Answered):
    """A pull request that the coordinator tracks."""

    __tablename__ = "pull_requests"
    __table_args__ = (UniqueConstraint("project", "number"),)

    last_comment: Mapped[int] = mapped_column(BigInteger, default=0)
    approvals: Mapped[Json] = mapped_column(default=dict)  # the approver of each commit


class QueueEntry(Answered):
    """A commit that is in a merge queue. The row is deleted when it leaves."""

    __tablename__ = "queue_entries"
    # An id is not used twice, so that a slow sync cannot mistake a new entry for its own.
    __table_args__ = (UniqueConstraint("project", "commit"), {"sqlite_autoincrement": True})


ANSWERED: tuple[type[Answered], ...] = (PullRequest, QueueEntry)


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
