"""The interface that a forge (a host of pull requests) must implement. Text sent to a forge is Markdown."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal, Protocol

from pydantic import BaseModel, Field

from orchestrator.store.tables import Json
from workers.common.errors import LabError, PhonerackError

State = Literal["pending", "success", "failure", "error"]
Number = Annotated[int, Field(ge=1, lt=2**31)]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


class BadSignature(PhonerackError):
    """A webhook delivery that lacks the forge's valid signature."""


class ForgeNotFound(LabError):
    """The resource does not exist on the forge, or the token may not see it."""


class Unauthorised(LabError):
    """The forge refused the token. An admin can fix that, so the call is retried."""


class RightsUnknown(LabError):
    """The forge will not say whether a user may write. That user's command is ignored."""


class PullRequestInfo(BaseModel):
    """A pull request's current state. `ref` is the ref in the project's own repository that points to `head`.

    `pipeline` is for a forge where a status lives in a pipeline, and is lost with it. `comments` is their count, for a
    forge where `updated_at` can miss one.
    """

    number: Number
    is_open: bool
    is_draft: bool
    from_fork: bool
    head: Commit
    ref: str
    target: str
    labels: list[str]
    updated_at: datetime
    pipeline: int | None = None
    comments: int = 0


class MergeGroup(BaseModel):
    """A commit that a merge queue wants checked: `target`, the entries ahead in the queue, and pull request `number`.

    `base` is the commit that the pull request was merged onto, which is the `head` of the entry ahead, if any.
    """

    number: Number
    head: Commit
    base: Commit
    target: str


@dataclass(frozen=True)
class User:
    """An account on a forge. `id` is needed only by a forge that looks rights up by number."""

    name: str
    id: int | None = None


class Comment(BaseModel):
    """A comment on a pull request. Later comments have higher ids."""

    id: int
    author: User
    text: str


class Status(BaseModel):
    """The answer for one commit. `report` is for a forge that can show Markdown with it.

    `number` is the pull request. It is None for a merge queue's commit, and in a post that an older release queued.
    `pipelines` has, by number, the pipeline of each pull request with this head. `run` is set once a run has started.
    """

    commit: str
    name: str
    state: State
    description: str
    link: str | None = None
    number: int | None = None
    pipelines: dict[int, int] = {}
    run: int | None = None
    report: str | None = None


class Rerun(BaseModel):
    """A press of a button that asks for a commit to be tested again.

    A repeated delivery has the same `id`. `name` is that of the status, or None for all of the commit's.
    """

    id: str = Field(max_length=100)
    commit: Commit
    name: str | None
    user: User


@dataclass(frozen=True)
class Delivery:
    """What a webhook delivery asks for: a look at pull request `number`, a look at the merge queue, or a re-run."""

    number: int | None = None
    queue_changed: bool = False
    rerun: Rerun | None = None


class Forge(Protocol):
    """A client for the service that hosts a project's pull requests. Subclass it, to inherit the defaults.

    A call raises Postponed at a rate limit, RequestRejected if it can never succeed, and LabError otherwise.
    """

    most_comment_bytes: int
    webhook_fields: Mapping[str, str] = {}  # what to enter in the form for a new webhook, by label

    def git_login(self) -> tuple[str, str]:
        """The user and password for git over HTTPS. It is asked before each fetch, and may call the forge."""

    def check(self) -> None:
        """Raises UsageError if the token or the repository is unusable."""

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> Delivery | None:
        """Returns what a webhook delivery asks for, or None if it is of no interest.

        Makes no network call. Raises BadSignature unless the forge signed the delivery.
        """

    def changes(self, cursor: Json | None) -> tuple[list[PullRequestInfo], Json]:
        """Returns at least the pull requests that changed since `cursor`, and the next cursor.

        Without a cursor, it starts from the current time.
        """

    def change(self, number: int) -> PullRequestInfo: ...

    def comments(self, number: int) -> list[Comment]: ...

    def is_maintainer(self, user: User) -> bool: ...

    def set_status(self, status: Status) -> None: ...

    def put_comment(self, number: int, text: str, marker: str, handle: str | None) -> str:
        """Edits our comment that has `handle` or ends in `marker`, or else creates it. Returns its handle."""

    def merge_groups(self) -> list[MergeGroup]:
        """Returns the commits that are now in the repository's merge queues. A branch points to each."""
        return []
