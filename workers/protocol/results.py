"""What a job measured."""

from collections.abc import Sequence
from datetime import datetime

from workers.expectations import CheckName, Direction
from workers.offload import Acceleration, Offload
from workers.protocol.base import CaseStatus, CheckStatus, Message, Params, Phase, Role, Sha256, Verdict
from workers.protocol.phones import Probe, Sensors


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


class Check(Message):
    """One thing that a case was held to. A `notice` only informs.

    `unknown` means that evidence is missing, which never passes; `advice` then says what settles it. Of two checks
    with one name and status, the one with the larger `severity` is worse.
    """

    name: CheckName
    status: CheckStatus
    message: str
    detail: str | None = None
    advice: str | None = None
    failure: str | None = None
    severity: float = 0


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
