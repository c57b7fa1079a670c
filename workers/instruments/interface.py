"""The `Instrument` base class, and the types that its methods take and return."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar

from workers.device.adb_device import AdbDevice
from workers.device.launch_spec import LaunchSpec
from workers.device.launching import LaunchResult
from workers.logs.operators import Operator
from workers.protocol import Cell, Sensors
from workers.protocol.expectations import Direction
from workers.runtimes import Options, Reading

Poll = Callable[[], None]


@dataclass(frozen=True)
class Subject:
    """What is to be launched: one side of a cell. `app` is the package that it starts, if it is an app."""

    cell: Cell
    options: Options
    app: str | None = None

    def names(self, *metrics: str) -> bool:
        """Whether the suite sets a bound or a limit on any of these metrics."""
        return any(name in self.cell.expect.limit or name in self.cell.expect.metric_bounds for name in metrics)

    def declares(self, *metrics: str) -> bool:
        """Whether the program itself must report any of these metrics."""
        return any(name in case.metrics for case in self.cell.cases for name in metrics)


@dataclass(frozen=True)
class Launch:
    """One launch. An instrument keeps what it learns about it in `notes`, under its own name.

    A launch that `takes_turns` shares the phone with the other side's. `usual_s` is how long such launches have taken,
    and is known only for an instrument that disturbs timing.
    """

    subject: Subject
    spec: LaunchSpec
    warmup: bool = False
    takes_turns: bool = False
    usual_s: float | None = None
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """How a launch that worked has ended. `trace` has the sensors' readings from just before it to just after it."""

    result: LaunchResult
    trace: Sequence[Sensors]
    reading: Reading

    def in_every_case(self, metrics: Mapping[str, float]) -> dict[str, Mapping[str, float]]:
        return dict.fromkeys(self.reading.metrics, metrics)


@dataclass(frozen=True)
class Collected:
    """What an instrument got from one launch.

    `metrics` is keyed by case name, then by metric. `files` are kept with the launch, by name. `source` names what
    measured the figures, and `problem` says why some are missing.
    """

    metrics: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    operators: Sequence[Operator] = ()
    source: str | None = None
    problem: str | None = None


class Instrument:
    """The base class of instruments. A job makes one of each, and every method is optional.

    What an instrument enters in `cleanup` ends with the job.
    """

    # The metrics that it adds. They inform, unless a suite gives them a limit.
    metrics: ClassVar[Mapping[str, Direction]] = {}

    # If set, it is used only in the launches of a profile, which are never samples.
    disturbs_timing: ClassVar[bool] = False

    def __init__(self, phone: AdbDevice, cleanup: ExitStack) -> None:
        self.phone = phone
        self.cleanup = cleanup

    def applies(self, subject: Subject) -> bool:
        return True

    def check(self, subject: Subject) -> str | None:
        """Says why it cannot work here, in which case it is left out."""
        return None

    def wrap(self, launch: Launch) -> LaunchSpec:
        """The launch as it is to be run, such as inside a profiler."""
        return launch.spec

    def observe(self, launch: Launch) -> AbstractContextManager[Poll | None]:
        """A context in which the launch runs. It may give a quick function, which is called often meanwhile."""
        return nullcontext()

    def collect(self, launch: Launch, outcome: Outcome) -> Collected:
        """Gathers the results of a launch that worked. Its temporary files are still on the phone."""
        return Collected()
