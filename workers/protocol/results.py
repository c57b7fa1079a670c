"""What a job measured."""

from datetime import datetime

from workers.protocol.base import Message, Params, Phase, Role, Sha256, Verdict
from workers.protocol.checks import Check
from workers.protocol.expectations import Direction
from workers.protocol.offload import Acceleration, Offload
from workers.protocol.phones import Sensors, SensorSample


class Produced(Message):
    """What a cell's program made: its text, and the hashes of the files that `expect` names."""

    text: str | None = None
    files: dict[str, Sha256] = {}
    reason: str | None = None  # why it was accepted, if it was
    measured: list[float] = []  # if it was accepted, its run's own figures that the text holds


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


class DriverChange(Message):
    """A driver whose version, as the logs give it, differs between the head and another side."""

    against: str
    name: str
    base: str
    head: str

    def __str__(self) -> str:
        return f"{self.name} driver: {self.head} against {self.base}"


class LaunchRecord(Message):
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
    trace: list[SensorSample]
    log: Sha256

    @property
    def hottest(self) -> Sensors:
        """The first reading is left out: that heat is the launch before's."""
        return max(self.trace[1:], key=lambda probe: probe.temperature_c or 0, default=Sensors())


class SampleValue(Message):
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


class NotMeasured(Message):
    """Why a case has no checks. One that is `skipped` does not suit this phone; any other lacks evidence."""

    reason: str
    skipped: bool


class CaseResult(Message):
    """What a worker found for one case. The coordinator decides its status from that.

    A sample's `launch` is an index into the launches of its cell. `cores` is the mask that the head was pinned to.
    `same_files` says that no other side was launched, because each has the head's own files.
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
