"""The state that all cells of a job share."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from workers.device.adb_device import AdbDevice
from workers.device.apps import Apps
from workers.device.conditions import Conditions
from workers.device.flashing import BlobSource, Flasher
from workers.measure.artifact_cache import ArtifactCache
from workers.measure.budget import Budget
from workers.measure.launch.cooldown import CooldownGate
from workers.measure.launch.telemetry import ThrottleDetector
from workers.measure.variant import Variant
from workers.protocol import JobOrder, Role
from workers.runtimes.registry import load_runtime


class Blobs(BlobSource, Protocol):
    """A blob source that can also store new blobs, such as logs."""

    def publish(self, chunks: list[bytes]) -> str: ...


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
    has_rusage: bool = False
    # The role of each launch that the current cell has started, and how many of each role the phone survived.
    launched: list[Role] = field(default_factory=list)
    outlived: Counter[Role] = field(default_factory=Counter)
    helps: dict[tuple[str, str], str] = field(default_factory=dict)

    def asked_by(self, variant: Variant) -> str | None:
        """The backend that a variant's runtime options ask for."""
        runtime = load_runtime(self.order.runtime)
        return runtime.backend(runtime.options.model_validate(variant.cell.options))
