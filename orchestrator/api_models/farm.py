"""The farm as users see it, and what they may ask of it. These are JSON formats of the API."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field

from workers.common.text import printable
from workers.protocol import PhoneFacts, Sensors

T = TypeVar("T")
TokenRole = Literal["read", "submit", "worker", "untrusted", "admin"]
# A refusal for lack of a role gives the token's own in this header.
ROLE_HEADER = "Phonerack-Role"
# The tag of the phones that run forks' code, and nothing else.
UNTRUSTED = "untrusted"
Words = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(printable)]


class Page(BaseModel, Generic[T]):
    """To get the page after this one, give `next` as `after`. It is null on the last."""

    items: list[T]
    next: str | None


class DeviceView(Sensors, PhoneFacts):
    """`state` is what the phone is doing, and `health` whether the farm trusts it. `problem` explains both."""

    alias: str
    tags: list[str] = []
    worker: str | None = None
    adb_serial: str | None
    state: str
    health: Literal["ok", "recovering", "quarantined", "unusable"]
    problem: str | None = None
    held_until: datetime | None = None
    quarantined_until: datetime | None = None


class WorkerView(BaseModel):
    name: str
    state: Literal["up", "draining", "stopped", "lost", "outdated"]
    trusted: bool
    seen_at: datetime
    tools: list[str]

    @property
    def needs_upgrade(self) -> bool:
        """Whether it has lately tried to join with another version of the protocol."""
        return self.state == "outdated" and datetime.now(UTC) - self.seen_at < timedelta(days=1)


class TokenView(BaseModel):
    name: str
    role: TokenRole
    created_at: datetime
    revoked_at: datetime | None


class NewToken(TokenView):
    token: str


class PinView(BaseModel):
    project: str
    suite: str
    run: int
    revision: str
    reason: str


class Pruned(BaseModel):
    blobs: int
    bytes: int


class TokenRequest(BaseModel):
    name: Annotated[str, Field(pattern=r"^\w[\w.@-]{0,63}$")]
    role: TokenRole


class HoldRequest(BaseModel):
    seconds: float = Field(gt=0, le=30 * 86_400)
    reason: Words | None = None


class TagRequest(BaseModel):
    add: list[Words] = Field([], max_length=100)
    remove: list[Words] = Field([], max_length=100)


class BaselineRequest(BaseModel):
    """No `suites` means all of the run's."""

    reason: Words | None = None
    suites: list[Words] = []


class CarryRequest(BaselineRequest):
    """`to` is a run that has the new names: its number, or `last`."""

    to: Annotated[str, Field(max_length=100)]


class PruneRequest(BaseModel):
    keep_s: float = Field(ge=0, le=100 * 365 * 86_400)
    dry_run: bool = False
