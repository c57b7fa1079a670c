"""What a worker says about itself and the attempts that it holds, and the answers."""

import base64
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from workers.protocol.base import VERSION, Message, Role, Sha256, StrictMessage
from workers.protocol.files import Tree
from workers.protocol.phones import DeviceStatus
from workers.protocol.results import CaseResult, LaunchRecord

MOST_PHONES = 2000  # on one host
WorkerState = Literal["up", "draining", "stopped"]


def _from_base64(value: object) -> object:
    return base64.urlsafe_b64decode(value) if isinstance(value, str) else value


class ClaimRequest(StrictMessage):
    """The random `owner` lets a claim be repeated after a lost reply, while a doubled message is refused."""

    worker: str
    owner: str
    version: int


class Lease(Message):
    attempt: int
    owner: str
    progress: str = ""


class Heartbeat(StrictMessage):
    """`host` tells apart two workers that were given one name. A `fresh` one has just started, and holds nothing.

    `toolchains` has the identity of this host's, for each target; a host that takes no builds has none.
    """

    version: int = Field(VERSION, ge=VERSION, le=VERSION)
    host: str = ""
    trusted: bool = True
    fresh: bool = False
    state: WorkerState = "up"
    leases: list[Lease] = []
    phones: Annotated[list[DeviceStatus], Field(max_length=MOST_PHONES)] | None = None
    tools: list[str] = []
    toolchains: dict[str, str] = {}


class OtherVersion(Message):
    """A heartbeat in another version of the protocol. Only the fields that every version has are read."""

    version: int
    host: str = ""
    trusted: bool = True

    @model_validator(mode="after")
    def _is_other(self) -> Self:
        if self.version == VERSION:
            raise ValueError("it is this version's")
        return self


class HeartbeatReply(StrictMessage):
    """Work on an attempt that is not in `attempts` must stop. `waiting` are those that Celery has not delivered.

    A fresh worker is told of a `home_marker`: the path of a file that only the coordinator's home has.
    """

    attempts: list[int]
    waiting: list[int] = []
    wants_phones: bool = False
    duplicates: dict[str, str] = {}  # by adb serial, the boot id of another host's phone that has the same id
    lease_s: float
    interval_s: float
    home_marker: str | None = None


class CellResult(StrictMessage):
    """Small blobs, as most logs are, come `attached`, which spares a request for each."""

    model_config = ConfigDict(ser_json_bytes="base64")

    attached: list[Annotated[bytes, BeforeValidator(_from_base64)]] = []
    owner: str
    index: int
    launches: list[LaunchRecord]
    cases: list[CaseResult]


class ResultReply(StrictMessage):
    """Unless it is to `go_on`, the job gives up its phone before its next cell."""

    go_on: bool = True


class PhoneLoss(Message):
    """A phone that was lost in or after a launch of `role`, and how many launches of that cell it had outlived."""

    role: Role
    cell: int
    boot_id: str | None = None
    head_launches: int = 0
    base_launches: int = 0
    rebooted: bool | None = None  # known once the phone has been checked

    @property
    def under_head(self) -> bool:
        return self.role in ("head", "reference")


class AttemptOutcome(StrictMessage):
    """How an attempt ended. `failed` blames the code under test and `error` the lab. `yielded` blames nobody.

    A job's `last` result comes with it, which spares its phone the wait for one more request.
    """

    owner: str
    status: Literal["done", "failed", "error", "cancelled", "yielded"]
    reason: str | None = None
    retry: bool = False
    last: CellResult | None = None
    phone_fault: bool = False
    loss: PhoneLoss | None = None
    rebooted: bool = False
    pushed_bytes: int = Field(0, ge=0, lt=2**50)
    spent_s: float = Field(0, ge=0, allow_inf_nan=False)
    tree: Tree | None = None
    inputs: dict[str, str] = {}  # of a build. One that is done with no tree has found these among the order's `known`.
    log: Sha256 | None = None


class FinishReply(StrictMessage):
    """`status` is that of the attempt's job or build, now that the attempt has ended. A repair has its outcome."""

    status: str


class Hashes(Message):
    hashes: list[Sha256]
