"""What Phonerack needs of a forge. Text for it is Markdown."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from orchestrator.store.tables import Json
from workers.common.errors import LabError, PhonerackError

State = Literal["pending", "success", "failure", "error"]


class BadSignature(PhonerackError):
    """A delivery that the forge did not sign."""


class ForgeNotFound(LabError):
    """It is not there, or the token may not see it."""


class Unauthorised(LabError):
    """An admin can mend this, so it is tried again."""


class PullRequestInfo(BaseModel):
    """A pull request as it stands. `ref` is where the project's own repository has its `head`."""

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
    """A later one has a higher `id`."""

    id: int
    author: str
    text: str


class Forge(Protocol):
    """A call raises Postponed at a rate limit, Rejected if it can never succeed, and else LabError."""

    most_comment_bytes: int

    def git_login(self) -> tuple[str, str]:
        """The user and password for git over HTTPS."""

    def check(self) -> None:
        """Raises UsageError if the token or the repository will not do."""

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> int | None:
        """The number of the pull request that a webhook tells of. It asks nobody, and raises Forged."""

    def changes(self, cursor: Json | None) -> tuple[list[PullRequestInfo], Json]:
        """At least those that changed since `cursor`, and the next cursor. With none, the start is now."""

    def change(self, number: int) -> PullRequestInfo: ...

    def comments(self, number: int) -> list[Comment]: ...

    def is_maintainer(self, user: str) -> bool: ...

    def set_status(self, commit: str, name: str, state: State, description: str, link: str | None) -> None: ...

    def put_comment(self, number: int, text: str, marker: str, handle: str | None) -> str:
        """Edits our comment that has the `handle` or ends in the `marker`, or else makes it. Returns its handle."""
