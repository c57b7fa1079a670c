"""The messages for heartbeats, claims, results and attempt outcomes, and the coordinator's replies."""

import base64
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from workers.protocol.base import VERSION, Message, Role, Sha256, StrictMessage
from workers.protocol.files import Tree
from workers.protocol.phones import DeviceStatus
from workers.protocol.results import CaseResult, LaunchRecord

MOST_PHONES = 2000  # on one host
PluginKind = Literal["runtime", "instrument", "scorer"]
WorkerState = Literal["up", "draining", "stopped"]


def _from_base64(value: object) -> object:
    return base64.urlsafe_b64decode(value) if isinstance(value, str) else value


class ClaimRequest(StrictMessage):
    """A worker's request to take an attempt.

    `owner` is random for each task. A claim can thus be repeated after a lost reply, while the claim from a duplicate
    Celery message is refused.
    """

    worker: str
    owner: str
    version: int


class Lease(Message):
    """An attempt that a worker holds, with its progress and the time that it should yet take."""

    attempt: int
    owner: str
    progress: str = ""
    left_s: float | None = Field(None, ge=0, le=1e8)


class Heartbeat(StrictMessage):
    """A worker's periodic report of its state, leases, phones and build tools.

    `host` distinguishes two workers that were given the same name. A `fresh` worker has just started, and holds no
    leases. `toolchains` maps each target to the identity of this host's toolchain, and is empty if the host takes no
    builds. `plugins` has the names of what it has installed, the built-in runtimes included.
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
    plugins: dict[PluginKind, list[str]] | None = None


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
    """The coordinator's reply to a heartbeat.

    `attempts` lists the renewed leases; work on any other attempt must stop. `waiting` lists the attempts that Celery
    has not delivered, and `yielding` those whose phone is wanted for something else. A fresh worker also gets
    `home_marker`, the path of a file that only the coordinator's home folder has.
    """

    attempts: list[int]
    waiting: list[int] = []
    yielding: list[int] = []
    wants_phones: bool = False
    duplicates: dict[str, str] = {}  # by adb serial, the boot id of another host's phone that has the same id
    lease_s: float
    interval_s: float
    home_marker: str | None = None


class CellResult(StrictMessage):
    """The launches and case results of one cell.

    A cell that has failed may be reported `early`, while its other metrics are still measured. Its later result then
    `replaces` that one.

    Small blobs, such as most logs, are sent in `attached`, which saves a request for each.
    """

    model_config = ConfigDict(ser_json_bytes="base64")

    attached: list[Annotated[bytes, BeforeValidator(_from_base64)]] = []
    owner: str
    index: int
    launches: list[LaunchRecord]
    cases: list[CaseResult]
    early: bool = False
    replaces: bool = False


class ResultReply(StrictMessage):
    """The reply to a `CellResult`. If `go_on` is false, the job gives up its phone before its next cell.

    `withdrawn` lists the cells that are no longer this job's to measure.
    """

    go_on: bool = True
    withdrawn: list[int] = []


class PhoneLoss(Message):
    """The loss of a phone during or after a launch of `role`, with how many of the cell's launches it survived."""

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
    """A worker's report of how an attempt ended.

    `failed` blames the code under test, `error` blames the infrastructure, and `yielded` blames nobody. `last` holds
    the result of a job's last cell, so that the phone need not wait for one more request.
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
    # A build's inputs. If it is done but has no tree, these matched a stored build in the order's `known`.
    inputs: dict[str, str] = {}
    log: Sha256 | None = None


class FinishReply(StrictMessage):
    """The reply to an `AttemptOutcome`, with the resulting status of the job or build, or a repair's outcome."""

    status: str


class Hashes(Message):
    """A list of blob hashes: the request and the reply when asking which blobs the coordinator lacks."""

    hashes: list[Sha256]
