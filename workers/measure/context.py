"""The state that all cells of a job share."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from workers.common.secret_masking import SecretMasker
from workers.device.adb_device import AdbDevice
from workers.device.apps import Apps
from workers.device.conditions import Conditions
from workers.device.flashing import BlobSource, Flasher
from workers.measure.artifact_cache import ArtifactCache
from workers.measure.budget import Budget
from workers.measure.launch.cooldown import CooldownGate
from workers.measure.launch.instrumentation import JobInstruments
from workers.measure.launch.telemetry import ThrottleDetector
from workers.measure.variant import Variant
from workers.protocol import JobOrder, Role
from workers.quality.saved_answers import SavedAnswers
from workers.runtimes.registry import load_runtime


class Blobs(BlobSource, Protocol):
    """A blob source that can also store new blobs, such as logs."""

    def publish(self, chunks: Iterable[bytes]) -> str: ...


@dataclass
class Tally:
    """Counts a job's launches, and those that the phone `outlived`. `last` is the latest one's role and cell."""

    launches: int = 0
    last: tuple[Role, int] | None = None
    outlived: Counter[tuple[int, Role]] = field(default_factory=Counter)

    def note(self, role: Role, cell: int) -> None:
        self.launches, self.last = self.launches + 1, (role, cell)


@dataclass(frozen=True)
class HostForTests:
    """What a host that runs users' code gives a build's tests: a folder, and a masker of the host's own secrets."""

    scratch: Path
    masker: SecretMasker


@dataclass(frozen=True)
class JobContext:
    """The order, phone, time budget and helpers that all cells of a job share."""

    order: JobOrder
    phone: AdbDevice
    blobs: Blobs
    flasher: Flasher
    cooldown: CooldownGate
    throttling: ThrottleDetector
    conditions: Conditions
    budget: Budget
    progress: Callable[[str], None]
    contents: ArtifactCache
    apps: Apps
    instruments: JobInstruments
    answers: SavedAnswers
    host: HostForTests | None
    tally: Tally = field(default_factory=Tally)
    # Each metric's spread from launch to launch, as last seen on this phone.
    noise: dict[str, float] = field(default_factory=dict)
    helps: dict[tuple[str, str], str] = field(default_factory=dict)

    def asked_by(self, variant: Variant) -> str | None:
        """The backend that a variant's runtime options ask for."""
        runtime = load_runtime(self.order.runtime)
        return runtime.backend(runtime.options.model_validate(variant.cell.options))
