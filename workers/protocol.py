"""The messages between coordinator and worker.

Within one version, fields may be added if they have a default: both sides ignore unknown ones.
"""

import hashlib
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from workers.expectations import Direction, Expect, Measure

VERSION = 1
API = "/api/v1"
TASK = "phonerack.attempt"

Side = Literal["base", "head"]
Verdict = Literal["better", "worse", "same", "inconclusive"]
CaseStatus = Literal["passed", "failed", "skipped", "inconclusive"]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Params = dict[str, JsonValue]


def queue_of(worker: str) -> str:
    return f"phonerack.{worker}"


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)


# Files


class File(Message):
    path: str
    sha256: Sha256
    size: int
    mode: int = 0o644


class Tree(Message):
    """The files of a build. Paths are relative and use `/`."""

    files: list[File]
    links: dict[str, str] = {}
    folders: list[str] = []

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(include={"files", "links", "folders"}).encode()).hexdigest()


# Phones


class Cluster(Message):
    cores: list[int]
    max_mhz: int | None


class PhoneFacts(Message):
    """What stays the same between reboots. None means unknown."""

    id: str
    serial: str | None = None
    model: str | None = None
    soc: str | None = None
    gpu: str | None = None
    abi: str | None = None
    android: str | None = None
    os_build: str | None = None
    features: list[str] = []
    clusters: list[Cluster] = []
    memory_mb: int | None = None
    virtual: bool = False

    @property
    def target(self) -> str:
        return "host" if self.virtual else f"android-{self.abi or 'arm64-v8a'}"


class Sensors(Message):
    temperature_c: float | None = None
    temperature_source: str | None = None
    thermal_status: int | None = None
    battery_percent: int | None = None


class Sighting(Message):
    """One entry of a host's adb device list. Only a ready phone has facts."""

    adb_serial: str
    state: str
    problem: str | None = None
    facts: PhoneFacts | None = None
    sensors: Sensors = Sensors()


# Leases


class Lease(Message):
    attempt: int
    owner: str
    progress: str = ""


class Heartbeat(Message):
    version: int = VERSION
    leases: list[Lease] = []
    phones: list[Sighting] | None = None


class Renewal(Message):
    """Work on an attempt that is not listed must stop."""

    attempts: list[int]
    lease_s: float
    interval_s: float


# Work


class Recipe(Message):
    repo: str
    commit: str
    run: str
    timeout_s: float


class BuildOrder(Message):
    kind: Literal["build"] = "build"
    recipe: Recipe
    target: str
    trusted: bool = True


class CasePlan(Message):
    name: str
    params: Params
    metrics: dict[str, Direction]


class Cell(Message):
    """One combination of build and matrix values. Each of its launches feeds all of its cases."""

    index: int
    build: str
    params: Params
    options: Params
    cases: list[CasePlan]
    expect: Expect
    models: dict[Side, File] = {}

    def unmeasured(self, status: CaseStatus, reason: str) -> list["CaseResult"]:
        return [CaseResult(name=case.name, params=case.params, status=status, reason=reason) for case in self.cases]


class JobOrder(Message):
    kind: Literal["job"] = "job"
    phone_id: str
    adb_serial: str
    runtime: str
    cells: list[Cell]
    trees: dict[str, dict[Side, Tree]]
    has_base: bool
    measure: Measure
    family_size: int


class Claim(Message):
    order: BuildOrder | JobOrder = Field(discriminator="kind")
    lease_s: float


# Results


class Offload(Message):
    backend: str
    unit: Literal["layers", "nodes"]
    delegated: int
    total: int
    partitions: int | None = None
    model: str | None = None
    subgraph: int | None = None

    @property
    def percent(self) -> float:
        return 100 * self.delegated / self.total if self.total else 0.0


class Check(Message):
    """`unknown` means that evidence is missing, which never passes. A `notice` only informs."""

    name: Literal["launch", "speed", "output", "temperature", "offload", "metric", "base"]
    status: Literal["passed", "failed", "unknown", "notice"]
    message: str
    detail: str | None = None


class Launch(Message):
    side: Side
    warmup: bool
    command: str
    started_at: datetime
    duration_s: float
    exit_code: int | None
    failure: str | None
    sensors: Sensors
    log: Sha256


class Sample(Message):
    launch: int
    metric: str
    value: float


class MetricComparison(Message):
    against: str = "base"
    metric: str
    base: float
    change: float | None
    interval: tuple[float, float] | None
    verdict: Verdict
    pairs: int
    decides: bool


class CaseResult(Message):
    """A sample's `launch` is an index into the launches of its cell."""

    name: str
    params: Params
    status: CaseStatus
    reason: str | None = None
    failure: str | None = None
    checks: list[Check] = []
    samples: list[Sample] = []
    comparisons: list[MetricComparison] = []
    offload: dict[Side, list[Offload]] = {}
    output: dict[Side, str] = {}


class CellResult(Message):
    owner: str
    index: int
    launches: list[Launch]
    cases: list[CaseResult]


class Built(Message):
    key: Sha256
    tree: Tree
    log: Sha256 | None = None


class Outcome(Message):
    """How an attempt ended. `failed` blames the code under test and `error` the lab."""

    owner: str
    status: Literal["done", "failed", "error", "cancelled"]
    reason: str | None = None
    retry: bool = False
    pushed_bytes: int = 0
    built: Built | None = None
    cached: bool = False
    log: Sha256 | None = None
