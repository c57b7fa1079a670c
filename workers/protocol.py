"""The messages between coordinator and worker.

Within one version, fields may be added if they have a default: both sides ignore unknown ones.
"""

import hashlib
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from workers.errors import UsageError
from workers.expectations import CheckName, Direction, Expect, Measure
from workers.offload import Acceleration, Offload

VERSION = 1
API = "/api/v1"
TASK = "phonerack.attempt"
DRIVER = " driver: "  # marks an entry of a case's `differences`
FROM_STDOUT = "stdout:\n"  # starts a check's `detail` that may be generated text

Side = Literal["base", "head"]
# The head is compared with any of the other three.
Role = Literal["head", "base", "baseline", "reference"]
# What a launch was for: a comparison with that role, or neither.
Phase = Literal["base", "baseline", "reference", "alone", "sustained"]
Verdict = Literal["better", "worse", "same", "inconclusive"]
CaseStatus = Literal["passed", "failed", "skipped", "inconclusive"]
CheckStatus = Literal["passed", "failed", "unknown", "notice", "known"]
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


def is_library(path: str) -> bool:
    return bool(re.search(r"\.(so(\.\d+)*|dylib)$", path))


class Tree(Message):
    """The files of a build. Paths are relative and use `/`."""

    files: list[File]
    links: dict[str, str] = {}
    folders: list[str] = []

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(include={"files", "links", "folders"}).encode()).hexdigest()

    def with_files(self, added: Sequence[File]) -> "Tree":
        """Each added file replaces whatever had its path."""
        paths = {file.path for file in added}
        taken = {*(file.path for file in self.files), *self.links, *paths}
        for path in paths:
            if path in self.folders or any(other.startswith(f"{path}/") for other in taken):
                raise UsageError(f"cannot add a file as {path}, which is a folder; to put it inside, write {path}/")
            if above := [other for other in taken if path.startswith(f"{other}/")]:
                raise UsageError(f"cannot add {path}, because {above[0]} is a file or a symlink")
        return Tree(
            files=[*(file for file in self.files if file.path not in paths), *added],
            links={path: target for path, target in self.links.items() if path not in paths},
            folders=self.folders,
        )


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
    gpu_driver: str | None = None
    vulkan_features: list[str] = []  # and extensions
    abi: str | None = None
    machines: list[str] = []  # the kinds of program that it runs
    android: str | None = None
    os_build: str | None = None
    features: list[str] = []
    clusters: list[Cluster] = []
    memory_mb: int | None = None
    virtual: bool = False

    @property
    def all_features(self) -> set[str]:
        return {name.casefold() for name in (*self.features, *self.vulkan_features)}

    @property
    def target(self) -> str:
        return "host" if self.virtual else f"android-{self.abi or 'arm64-v8a'}"


class Sensors(Message):
    temperature_c: float | None = None
    temperature_source: str | None = None
    thermal_status: int | None = None
    battery_percent: int | None = None
    cpu_c: float | None = None
    gpu_c: float | None = None
    clocks_mhz: list[int | None] = []  # this and the caps are by cluster
    caps_mhz: list[int | None] = []
    memory_mb: float | None = None


class Probe(Sensors):
    """A reading `at_s` seconds into a launch."""

    at_s: float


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
    tools: list[str] = []


class Renewal(Message):
    """Work on an attempt that is not listed must stop."""

    attempts: list[int]
    lease_s: float
    interval_s: float


# Work


class CMakeRecipe(Message):
    """Each entry of `targets` lists the names that one program has had, the latest first."""

    kind: Literal["cmake", "llama.cpp"]
    source: str = "."
    targets: list[list[str]] = []
    backends: list[str] = []
    cflags: str = ""
    defines: dict[str, str] = {}
    ccache: bool = True


class Recipe(Message):
    """Has a command to `run`, or `cmake`. The `added` files are laid over what it makes."""

    repo: str
    commit: str
    run: str = ""
    cmake: CMakeRecipe | None = None
    added: list[File] = []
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
    deterministic: list[str] = []


class Produced(Message):
    """What a cell's program made: its text, and the hashes of the files that `expect` names."""

    text: str | None = None
    files: dict[str, Sha256] = {}
    reason: str | None = None  # why it was accepted, if it was


class Cell(Message):
    """One combination of build and matrix values. Each of its launches feeds all of its cases.

    `files` are its inputs, by role and by the option that names them. `reference` is the index of the
    cell that `compare:` sets it against, which may be itself. `pinned` has the baseline's levels, by
    case and metric.
    """

    index: int
    build: str
    params: Params
    options: Params
    cases: list[CasePlan]
    expect: Expect
    files: dict[Role, dict[str, File]] = {}
    files_by_soc: dict[str, dict[Role, dict[str, File]]] | None = None
    reference: int | None = None
    accepted: Produced | None = None
    pinned: dict[str, dict[str, float]] = {}

    def serves(self, soc: str | None) -> bool:
        return self.files_by_soc is None or (soc or "") in self.files_by_soc

    def on(self, soc: str | None) -> "Cell":
        """With the files for this SoC, if they depend on it."""
        if self.files_by_soc is None:
            return self
        return self.model_copy(update={"files": self.files_by_soc.get(soc or "", {}), "files_by_soc": None})

    def unmeasured(self, status: CaseStatus, reason: str) -> list["CaseResult"]:
        return [CaseResult(name=case.name, params=case.params, status=status, reason=reason) for case in self.cases]


class JobOrder(Message):
    """`against` lists the revisions that were asked for; `trees` lacks those that were not built."""

    kind: Literal["job"] = "job"
    phone: PhoneFacts
    adb_serial: str
    idle_c: float | None = None
    runtime: str
    cells: list[Cell]
    references: dict[int, Cell] = {}
    reference_name: str = ""
    trees: dict[str, dict[Role, Tree]]
    against: list[Literal["base", "baseline"]] = []
    baseline_required: bool = False
    measure: Measure
    family_size: int
    noise_pairs: int | None = None


class Claim(Message):
    order: BuildOrder | JobOrder = Field(discriminator="kind")
    lease_s: float


# Results


class ModelFacts(Message):
    format: str
    architecture: str | None = None
    quantisation: str | None = None
    licence: str | None = None
    soc: str | None = None


class LibraryChange(Message):
    """A hash is None on a side that lacks the library."""

    against: str
    path: str
    base: Sha256 | None
    head: Sha256 | None


class Check(Message):
    """`unknown` means that evidence is missing, which never passes. A `notice` only informs."""

    name: CheckName
    status: CheckStatus
    message: str
    detail: str | None = None
    advice: str | None = None
    failure: str | None = None


class Launch(Message):
    """`trace` starts just before the launch and ends just after it. `throttled` says what showed it."""

    side: Role
    phase: Phase
    pair: int
    warmup: bool
    command: str
    started_at: datetime
    duration_s: float
    exit_code: int | None
    failure: str | None
    throttled: str | None
    trace: list[Probe]
    log: Sha256

    @property
    def hottest(self) -> Sensors:
        """The first reading is left out: that heat is the launch before's."""
        return max(self.trace[1:], key=lambda probe: probe.temperature_c or 0, default=Sensors())


class Sample(Message):
    launch: int
    metric: str
    value: float


class MetricComparison(Message):
    role: Role
    against: str
    metric: str
    base: float
    change: float | None
    interval: tuple[float, float] | None
    verdict: Verdict
    pairs: int
    decides: bool


class Sustained(Message):
    """`curve` holds, for each launch, the seconds since the start, the value, and whether it throttled."""

    metric: str
    curve: list[tuple[float, float, bool]]
    ratio: float | None
    time_to_throttle_s: float | None


class CaseResult(Message):
    """A sample's `launch` is an index into the launches of its cell."""

    name: str
    params: Params
    status: CaseStatus
    reason: str | None = None
    failure: str | None = None
    known_failure: str | None = None
    checks: list[Check] = []
    samples: list[Sample] = []
    comparisons: list[MetricComparison] = []
    better: dict[str, Direction] = {}
    offload: dict[Role, list[Offload]] = {}
    produced: dict[Role, Produced] = {}
    sustained: dict[Role, Sustained] = {}
    conditions: list[str] = []
    differences: dict[str, list[str]] = {}
    models: dict[str, ModelFacts] = {}
    libraries: list[LibraryChange] = []
    acceleration: Acceleration | None = None


def conclude(checks: Sequence[Check]) -> tuple[CaseStatus, str | None]:
    """A case's status and reason, from its checks."""
    outcomes: dict[CheckStatus, CaseStatus] = {"failed": "failed", "unknown": "inconclusive", "known": "skipped"}
    for wanted, status in outcomes.items():
        if messages := [check.message for check in checks if check.status == wanted]:
            return status, "; ".join(messages)
    return "passed", None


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
    lost_during: Role | None = None  # whose launch was running when the phone was lost
    pushed_bytes: int = 0
    built: Built | None = None
    cached: bool = False
    log: Sha256 | None = None
