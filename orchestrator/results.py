"""A run as users see it. This is the JSON format, and every other report is drawn from it."""

from datetime import datetime
from enum import IntEnum
from typing import Literal

from pydantic import BaseModel, JsonValue

from workers.protocol import CaseStatus, Check, MetricComparison, Offload, Params, PhoneFacts, Side

RunStatus = Literal["running", "passed", "failed", "inconclusive", "cancelled"]
BuildStatus = Literal["queued", "running", "built", "failed", "error", "skipped", "cancelled"]
JobStatus = Literal["waiting", "queued", "running", "passed", "failed", "skipped", "inconclusive", "cancelled"]
UNFINISHED = ("waiting", "queued", "running")


class ExitStatus(IntEnum):
    PASSED = 0
    FAILED = 1
    USAGE = 2
    INCONCLUSIVE = 3

    @classmethod
    def of(cls, status: RunStatus) -> "ExitStatus":
        return {"passed": cls.PASSED, "failed": cls.FAILED}.get(status, cls.INCONCLUSIVE)


class Revision(BaseModel):
    """`name` is as the user gave it. A release that exists only as a folder has no commit."""

    name: str
    commit: str | None = None
    subject: str | None = None

    @property
    def short(self) -> str:
        if not self.commit:
            return self.name
        return self.commit[:7] if self.commit.startswith(self.name) else f"{self.name} ({self.commit[:7]})"


class BuildView(BaseModel):
    name: str
    side: Side
    revision: str
    target: str
    cached: bool
    status: BuildStatus
    reason: str | None
    digest: str | None
    log: str | None


class MetricView(BaseModel):
    """`value` is the median of the head's samples; for temperature, their peak."""

    value: float
    samples: list[float]
    base_samples: list[float]


class LaunchView(BaseModel):
    side: Side
    warmup: bool
    command: str
    duration_s: float
    exit_code: int | None
    failure: str | None
    temperature_c: float | None
    temperature_source: str | None
    log: str


class CaseView(BaseModel):
    name: str
    label: str
    build: str
    params: Params
    status: CaseStatus
    reason: str | None
    failure: str | None
    checks: list[Check]
    metrics: dict[str, MetricView]
    comparisons: list[MetricComparison]
    offload: list[Offload]
    base_offload: list[Offload]
    output: str | None
    base_output: str | None
    models: dict[str, JsonValue]
    launches: list[LaunchView]


class JobView(BaseModel):
    suite: str
    phone: str
    device: PhoneFacts
    status: JobStatus
    reason: str | None
    pushed_bytes: int
    cases: list[CaseView]

    @property
    def phone_label(self) -> str:
        return self.phone + (" (virtual)" if self.device.virtual and "virtual" not in self.phone else "")


class RunSummary(BaseModel):
    id: int
    project: str
    status: RunStatus
    reason: str | None
    head: Revision
    base: Revision | None
    started_at: datetime
    finished_at: datetime | None


class RunView(RunSummary):
    report: str | None = None
    strict: bool
    suites: list[str]
    warnings: list[str]
    not_tested: list[str]
    builds: list[BuildView]
    jobs: list[JobView]


class Step(BaseModel):
    name: str
    status: str
    detail: str


class Progress(BaseModel):
    status: RunStatus
    steps: list[Step]
