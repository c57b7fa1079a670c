"""API models for running a farm: phones, workers, tokens, baselines and pruning."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field

from workers.common.text import printable
from workers.protocol import PhoneFacts, Sensors

T = TypeVar("T")
TokenRole = Literal["read", "submit", "worker", "untrusted", "admin"]
# When a request is refused for lack of a role, this response header gives the role that the token has.
ROLE_HEADER = "Phonerack-Role"
# The tag of phones that are set aside to run only code from forks.
UNTRUSTED = "untrusted"
# The states of a worker that no longer serves its phones.
GONE = ("stopped", "lost", "outdated")
Words = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(printable)]


class Page(BaseModel, Generic[T]):
    """One page of a paginated list.

    To get the following page, pass `next` as the `after` parameter. `next` is null on the last page.
    """

    items: list[T]
    next: str | None


class DeviceView(Sensors, PhoneFacts):
    """A phone, with its hardware facts, sensor readings and status in the farm.

    `state` is what the phone is doing, and `health` is whether the farm trusts it. `problem` explains both.
    `adb_serial` is what `adb -s` takes, on the phone's host or in a lease.

    The states:

    - `ready`, `busy`, `held`: free, in a job, or lent out.
    - `absent`: not attached, or its worker is gone or needs an upgrade.
    - `unauthorized`, `no permissions`, `offline`, `recovery`, : as adb says.
    - `booting`, `boot-looping`: not up yet; three boots in 15 min that never finished, or one of over 10 min.
    - `unresponsive`, `unsupported`: it does not answer; it is older than Android 9.
    """

    alias: str
    tags: list[str] = []
    worker: str | None = None
    adb_serial: str | None
    state: str
    health: Literal["ok", "recovering", "quarantined", "unusable"]
    problem: str | None = None
    held_until: datetime | None = None
    quarantined_until: datetime | None = None
    leased_by: str | None = None
    leased_until: datetime | None = None


class WorkerView(BaseModel):
    """A worker host, with its state and the tools that it has installed."""

    name: str
    state: Literal["up", "draining", "stopped", "lost", "outdated"]
    trusted: bool
    seen_at: datetime
    tools: list[str]

    @property
    def needs_upgrade(self) -> bool:
        """Whether the worker tried to join with another protocol version within the last day."""
        return self.state == "outdated" and datetime.now(UTC) - self.seen_at < timedelta(days=1)


class TokenView(BaseModel):
    """An API token, without its secret."""

    name: str
    role: TokenRole
    created_at: datetime
    revoked_at: datetime | None


class NewToken(TokenView):
    """A newly created API token with its secret, which is shown only this once."""

    token: str


class PinView(BaseModel):
    """The run that is pinned as a suite's baseline."""

    project: str
    suite: str
    run: int
    revision: str
    reason: str
    commit: str | None = None


StoredKind = Literal[
    "database", "models", "builds", "logs", "outputs", "unused", "unknown", "reports", "virtual", "caches"
]
MOST_KEEP_S = 100 * 365 * 86_400


class Pruned(BaseModel):
    """What pruning removed, or would remove in a dry run.

    `parts` has the bytes of each kind. `over_cap` says why the size cap is not met, if it is not.
    """

    blobs: int
    bytes: int
    parts: dict[StoredKind, int] = {}
    over_cap: str | None = None


class ProjectUsage(BaseModel):
    """The size of the stored files that a project's runs use. A file that projects share counts for each."""

    name: str
    bytes: int
    pinned_bytes: int


class Usage(BaseModel):
    """What takes a coordinator's space.

    `pinned_bytes` is what baselines, references, accepted output, open alerts and unfinished runs need.
    """

    bytes: int
    max_bytes: int | None
    parts: dict[StoredKind, int]
    projects: list[ProjectUsage]
    pinned_bytes: int
    prunable_bytes: int


class TokenRequest(BaseModel):
    """A request to create an API token."""

    name: Annotated[str, Field(pattern=r"^\w[\w.@-]{0,63}$")]
    role: TokenRole


class HoldRequest(BaseModel):
    """A request to reserve a phone for a person, so that it gets no jobs for a time."""

    seconds: float = Field(gt=0, le=30 * 86_400)
    reason: Words | None = None


class TagRequest(BaseModel):
    """A request to add or remove a phone's tags."""

    add: list[Words] = Field([], max_length=100)
    remove: list[Words] = Field([], max_length=100)


class BaselineRequest(BaseModel):
    """A request to pin, unpin or accept a run. An empty `suites` means all of the run's suites."""

    reason: Words | None = None
    suites: list[Words] = []


class CarryRequest(BaselineRequest):
    """A request to keep a baseline after a rename.

    `to` is a run that has the new names: its number, or `last`.
    """

    to: Annotated[str, Field(max_length=100)]


class PruneRequest(BaseModel):
    """A request to remove the stored files of runs older than `keep_s` seconds."""

    keep_s: float = Field(ge=0, le=MOST_KEEP_S)
    dry_run: bool = False
