"""The measurements and results that a job sends to the coordinator."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from workers.protocol.base import Message, Params, Phase, Role, Sha256, Verdict
from workers.protocol.checks import Check
from workers.protocol.expectations import Direction
from workers.protocol.offload import Acceleration, Offload
from workers.protocol.phones import Sensors, SensorSample
from workers.protocol.profiles import Artifacts, Profile
from workers.protocol.quality import Quality

EnergySource = Literal["rails", "battery"]


class Produced(Message):
    """The output of a cell's program: its text, and the hashes of the files that `expect` names."""

    text: str | None = None
    files: dict[str, Sha256] = {}
    reason: str | None = None  # why it was accepted, if it was
    measured: list[float] = []  # for accepted output, the metric values of its run that appear in the text


class ModelFacts(Message):
    """The metadata read from a model file."""

    format: str
    architecture: str | None = None
    quantisation: str | None = None
    licence: str | None = None
    soc: str | None = None


class LibraryChange(Message):
    """A shared library that differs between the head and another side. A side that lacks it has None as its hash."""

    against: str
    path: str
    base: Sha256 | None
    head: Sha256 | None


class DriverChange(Message):
    """A driver whose version, as the logs give it, differs between the head and another side."""

    against: str
    name: str
    base: str
    head: str

    def __str__(self) -> str:
        return f"{self.name} driver: {self.head} against {self.base}"


class LaunchRecord(Message):
    """The record of one launch of a program on a phone.

    `trace` has the sensor readings from just before the launch to just after it. `throttled` describes the evidence of
    throttling, if there was any. `pair` numbers the launches of one side in one phase. A launch is `rested` if it
    waited for the phone to cool. `turns` counts the measured turns of a program that stayed loaded beside the other
    side's. `artifacts` has the files that instruments kept and that the suite's `artifacts` names, by name.
    """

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
    trace: list[SensorSample]
    log: Sha256
    rested: bool = True
    turns: int = Field(0, ge=0, lt=2**31)
    artifacts: Artifacts = {}

    @property
    def hottest(self) -> Sensors:
        """The hottest sensor reading, except the first, whose heat comes from the previous launch."""
        return max(self.trace[1:], key=lambda probe: probe.temperature_c or 0, default=Sensors())


class SampleValue(Message):
    """One value of one metric. `launch` is an index into the launches of its cell."""

    launch: int
    metric: str
    value: float


class MetricComparison(Message):
    """The comparison of one metric between the head and another side. Unless it `decides`, it fails nothing.

    `launches` counts the samples of both sides, and `pairs` those of the side that has fewer. `noise` is the spread of
    one launch.
    """

    role: Role
    against: str
    metric: str
    base: float
    change: float | None
    interval: tuple[float, float] | None
    verdict: Verdict
    pairs: int
    decides: bool
    launches: int = Field(0, ge=0, lt=2**31)
    noise: float | None = Field(None, gt=0, lt=100)


class Sustained(Message):
    """The result of running a program back to back, to see how far heat slows it.

    `curve` holds, for each launch, the seconds since the start, the value, and whether it throttled. `ratio` is the
    final speed over the peak speed.
    """

    metric: str
    curve: list[tuple[float, float, bool]]
    ratio: float | None
    time_to_throttle_s: float | None


class EnergyNote(Message):
    """What measured a case's power, or the `reason` that nothing did."""

    source: EnergySource | None = None
    reason: str | None = None


class NotMeasured(Message):
    """The reason that a case has no checks. A `skipped` case does not suit this phone; any other lacks evidence."""

    reason: str
    skipped: bool


class CaseResult(Message):
    """A worker's samples, comparisons and checks for one case, from which the coordinator decides its status.

    A sample's `launch` is an index into the launches of its cell. `cores` is the mask that the head was pinned to.
    `same_files` says that no other side was launched, because each has the same files as the head.
    """

    name: str
    params: Params
    not_measured: NotMeasured | None = None
    same_files: bool = False
    failure: str | None = None
    checks: list[Check] = []
    samples: list[SampleValue] = []
    comparisons: list[MetricComparison] = []
    better: dict[str, Direction] = {}
    offload: dict[Role, list[Offload]] = {}
    produced: dict[Role, Produced] = {}
    sustained: dict[Role, Sustained] = {}
    conditions: list[str] = []
    cores: str | None = None
    differences: dict[str, list[str]] = {}
    models: dict[str, ModelFacts] = {}
    libraries: list[LibraryChange] = []
    drivers: list[DriverChange] = []
    acceleration: Acceleration | None = None
    energy: EnergyNote | None = None
    profile: Profile | None = None
    quality: Quality | None = None
