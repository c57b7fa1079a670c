"""The interface that a forge (a host of pull requests) must implement. Text sent to a forge is Markdown."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from orchestrator.store.tables import Json
from workers.common.errors import LabError, PhonerackError

State = Literal["pending", "success", "failure", "error"]


class BadSignature(PhonerackError):
    """A webhook delivery that lacks the forge's valid signature."""


class ForgeNotFound(LabError):
    """The resource does not exist on the forge, or the token may not see it."""


class Unauthorised(LabError):
    """The forge refused the token. An admin can fix that, so the call is retried."""


class PullRequestInfo(BaseModel):
    """A pull request's current state. `ref` is the ref in the project's own repository that points to `head`."""

    number: int = Field(ge=1, lt=2**31)
    is_open: bool
    is_draft: bool
    from_fork: bool
    head: str = Field(pattern=r"^[0-9a-f]{40,64}$")
    ref: str
    target: str
    labels: list[str]
    updated_at: datetime


class Comment(BaseModel):
    """A comment on a pull request. Later comments have higher ids."""

    id: int
    author: str
    text: str


class Forge(Protocol):
    """A client for the service that hosts a project's pull requests.

    A call raises Postponed at a rate limit, RequestRejected if it can never succeed, and LabError otherwise.
    """

    most_comment_bytes: int

    def git_login(self) -> tuple[str, str]:
        """The user and password for git over HTTPS."""

    def check(self) -> None:
        """Raises UsageError if the token or the repository is unusable."""

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> int | None:
        """Returns the number of the pull request that a webhook delivery is about, if any.

        Makes no network call. Raises BadSignature unless the forge signed the delivery.
        """

    def changes(self, cursor: Json | None) -> tuple[list[PullRequestInfo], Json]:
        """Returns at least the pull requests that changed since `cursor`, and the next cursor.

        Without a cursor, it starts from the current time.
        """

    def change(self, number: int) -> PullRequestInfo: ...

    def comments(self, number: int) -> list[Comment]: ...

    def is_maintainer(self, user: str) -> bool: ...

    def set_status(self, commit: str, name: str, state: State, description: str, link: str | None) -> None: ...

    def put_comment(self, number: int, text: str, marker: str, handle: str | None) -> str:
        """Edits our comment that has `handle` or ends in `marker`, or else creates it. Returns its handle."""
