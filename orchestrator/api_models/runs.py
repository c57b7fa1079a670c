"""API models for a run and its results. Every report format is rendered from these."""

from datetime import datetime
from enum import IntEnum
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, computed_field

from workers.protocol import (
    Check,
    DriverChange,
    EnergyNote,
    File,
    LaunchRecord,
    LibraryChange,
    MetricComparison,
    ModelFacts,
    Params,
    PhoneFacts,
    Produced,
    Profile,
    Quality,
    Role,
    Side,
    Sustained,
)
from workers.protocol.expectations import Direction
from workers.protocol.offload import Acceleration, Offload
from workers.runtimes.metrics import ENERGY_METRICS, only_informs, steady_values

RunStatus = Literal["running", "passed", "failed", "inconclusive", "cancelled"]
BuildStatus = Literal["queued", "running", "built", "failed", "error", "skipped", "cancelled"]
CaseStatus = Literal["passed", "failed", "skipped", "inconclusive"]
JobStatus = Literal["waiting", "queued", "running", "passed", "failed", "skipped", "inconclusive", "cancelled"]
NIGHTLY, PULL_REQUEST, BISECT = "nightly", "pull_request", "bisect"
UNFINISHED = ("waiting", "queued", "running")


def phone_label(phone: str, virtual: bool) -> str:
    return phone + (" (virtual)" if virtual and "virtual" not in phone else "")


class ExitStatus(IntEnum):
    """The exit statuses of commands that start a run."""

    PASSED = 0
    FAILED = 1
    USAGE = 2
    INCONCLUSIVE = 3

    @classmethod
    def of(cls, status: RunStatus) -> "ExitStatus":
        return {"passed": cls.PASSED, "failed": cls.FAILED}.get(status, cls.INCONCLUSIVE)


class Revision(BaseModel):
    """A tested revision: its name as the user gave it, and the commit that it resolved to.

    A release that exists only as a folder has no commit. With `merge_base`, `name` is a branch, and `commit` is where
    the head forked from it.
    """

    name: str
    commit: str | None = None
    subject: str | None = None
    merge_base: bool = False

    @property
    def short(self) -> str:
        if not self.commit:
            return self.name
        if self.merge_base:
            return f"the merge base with {self.name} ({self.commit[:7]})"
        return self.commit[:7] if self.commit.startswith(self.name) else f"{self.name} ({self.commit[:7]})"


class Gap(BaseModel):
    """Missing evidence that keeps a whole run from passing. `advice` is the command or config key that fixes it."""

    message: str
    advice: str


class BuildView(BaseModel):
    """One build of a run, and its outcome."""

    name: str
    side: Side | Literal["baseline"]
    revision: str
    target: str
    cached: bool
    status: BuildStatus
    reason: str | None
    digest: str | None
    log: str | None


class MetricView(BaseModel):
    """The head's samples of one metric in one case.

    `value` is the median of the samples that were not throttled. For temperature, it is the peak. `group` is set for a
    metric that the program's output named.
    """

    value: float
    samples: list[float]
    throttled: list[bool]
    better: Direction | None
    deterministic: bool = False
    group: str | None = None

    @property
    def steady(self) -> list[float]:
        return steady_values(list(zip(self.samples, self.throttled, strict=True)))


class Pair(BaseModel):
    """The samples of a comparison's two sides that have the same number."""

    base: float
    head: float
    base_throttled: bool
    head_throttled: bool


class ComparedSample(BaseModel):
    """One sample of either side of a comparison."""

    side: Role
    value: float
    throttled: bool


class ComparisonView(MetricComparison):
    """The comparison of one metric between two sides, with its `samples` in the order in which they were taken.

    `change` is head / base - 1, and `interval` is its 95% interval. `against` is `base`, `baseline` or the reference's
    values. `points` pairs each side's first, second and further samples.
    """

    samples: list[ComparedSample]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def points(self) -> list[Pair]:
        ours, theirs = ([one for one in self.samples if one.side == side] for side in ("head", self.role))
        return [
            Pair(base=base.value, head=head.value, base_throttled=base.throttled, head_throttled=head.throttled)
            for head, base in zip(ours, theirs, strict=False)
        ][: self.pairs]


class Noise(BaseModel):
    """The measurement noise of one metric, from running a build against itself.

    `noise` is the spread of one launch, and `detectable` is the smallest slowdown that is found 4 times in 5. Both are
    fractions.
    """

    metric: str
    pairs: int
    throttled: int
    noise: float | None
    detectable: float | None


class Sweep(BaseModel):
    """The best cell of a matrix for one metric of one case.

    `close` lists the cells that the best one does not clearly beat. If other phones ran some of the suite's
    cells, `among` counts those that were ranked here.
    """

    case: str
    metric: str
    best: str
    value: float
    close: list[str]
    moved_from: str | None
    among: int | None = None


class FirstLoad(BaseModel):
    """The load time of a side's first launch in a cell, and the median of its later ones.

    `used_before` is what an earlier launch of the job had already used, and so may have left in a cache.
    """

    first_ms: float
    later_ms: float | None
    used_before: Literal["model", "build"] | None


class CaseView(BaseModel):
    """The results of one case on one phone: its status, checks, metrics, comparisons and launches.

    `model_folder` stands for all files of a model that is a folder of the head's build.
    """

    name: str
    label: str
    build: str
    params: Params
    status: CaseStatus
    reason: str | None
    failure: str | None
    known_failure: str | None
    checks: list[Check]
    metrics: dict[str, MetricView]
    comparisons: list[ComparisonView]
    offload: list[Offload]
    base_offload: list[Offload]
    output: str | None
    base_output: str | None
    produced: dict[Role, Produced]
    files: dict[Role, dict[str, File]]
    sustained: dict[Role, Sustained]
    noise: list[Noise]
    conditions: list[str]
    cores: str | None = None
    differences: dict[str, list[str]]
    models: dict[str, ModelFacts]
    libraries: list[LibraryChange]
    drivers: list[DriverChange] = []
    acceleration: Acceleration | None
    launches: list[LaunchRecord]
    energy: EnergyNote | None = None
    profile: Profile | None = None
    quality: Quality | None = None
    model_folder: File | None = None
    first_loads: dict[Role, FirstLoad] = {}

    def is_speed(self, metric: str) -> bool:
        """Whether cells are ranked by the metric. Power is one only if the program itself reports it."""
        is_named = metric in self.metrics and self.metrics[metric].group
        return not (only_informs(metric) or is_named) and not (self.energy and metric in ENERGY_METRICS)


class JobView(BaseModel):
    """The results of one suite on one phone."""

    suite: str
    phone: str
    device: PhoneFacts
    status: JobStatus
    reason: str | None
    pushed_bytes: int
    seed: int | None = None
    baseline_run: int | None
    baseline: Revision | None = None
    sweeps: list[Sweep]
    changes: list[str]
    cases: list[CaseView]

    def short_label(self, case: CaseView) -> str:
        """Returns the case's label, without the case's name if all of the job's cases share that name."""
        return case.label.removeprefix(case.name).strip() if self._case_names <= {case.name} else case.label

    @cached_property
    def _case_names(self) -> set[str]:
        return {case.name for case in self.cases}

    @property
    def phone_label(self) -> str:
        return phone_label(self.phone, self.device.virtual)


class Invocation(BaseModel):
    """How a run was started, which the commands at the end of its report depend on. The defaults are a farm's own run.

    `config` is what `--config` needs, if anything. `again` are the words that start the same run, less `--config` and
    `--virtual`. `ancestors` are the other sides' commits from which a bisection can search; None means any. A run
    `beside_farm` is stored locally, although PHONERACK_URL was set. `unchecked` is what `compare` could not check.
    """

    has_config: bool = True
    config: str | None = None
    again: list[str] = []
    ancestors: list[str] | None = None
    virtual: int | None = None
    beside_farm: bool = False
    unchecked: list[str] = []


class RunSummary(BaseModel):
    """A run's revisions and status, without its results. A run is `failing` from its first failure until it ends."""

    id: int
    project: str
    trigger: str
    trusted: bool = True
    status: RunStatus
    failing: bool = False
    reason: str | None
    head: Revision
    base: Revision | None
    started_at: datetime
    finished_at: datetime | None
    note: str | None = None
    hidden: bool = False


class ListedRun(RunSummary):
    """A run in a list, with the suites that had jobs and the name of its config file."""

    suites: list[str] = []
    config: str | None = None


class RunView(RunSummary):
    """A run with all its builds, jobs and results.

    `report` is the HTML file. A `log` or an artifact is the SHA-256 of a blob. In `params`, each value of `env` is a
    short hash. `missing_phones` has the aliases of phones that were away. Unknown values are null.
    """

    report: str | None = None
    strict: bool
    suites: list[str]
    warnings: list[str]
    not_tested: list[str]
    missing_phones: list[str] = []
    gaps: list[Gap] = []
    invocation: Invocation = Invocation()
    builds: list[BuildView]
    jobs: list[JobView]


class ReproView(BaseModel):
    """A script of adb commands that repeats one launch.

    `others` counts the other cells that matched the request. The script expects each of `blobs` in the folder that the
    request named.
    """

    title: str
    script: str
    blobs: list[str]
    others: int


class ProgressLine(BaseModel):
    """The status of one build or job in a run's progress display."""

    name: str
    status: str
    detail: str


class Progress(BaseModel):
    """The current status of a run and of each of its steps.

    `failure` describes the first failure of a run that is still going. `left_s` is the time that it should yet take.
    """

    status: RunStatus
    steps: list[ProgressLine]
    failure: str | None = None
    left_s: float | None = None
