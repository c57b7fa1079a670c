"""What a job lends to each of its cells, and the two things that a comparison sets side by side."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from workers.device.apps import Apps
from workers.device.conditions import Conditions
from workers.device.flashing import BlobSource, Flasher, model_folder
from workers.device.phone import AdbDevice
from workers.measure.contents import ArtifactCache
from workers.measure.gates import CooldownGate
from workers.measure.telemetry import ThrottleDetector
from workers.protocol import Cell, File, JobOrder, Role, Tree
from workers.runtimes.registry import load_runtime


class Blobs(BlobSource, Protocol):
    def publish(self, chunks: list[bytes]) -> str: ...


class Budget:
    """A suite's time on one phone. What a comparison does not use passes to those after it."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def left_s(self) -> float:
        return max(0.0, self._end - time.monotonic())


@dataclass(frozen=True)
class JobContext:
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
    # Whose launches the present cell has started, and how many of them the phone outlived.
    launched: list[Role] = field(default_factory=list)
    outlived: Counter[Role] = field(default_factory=Counter)
    helps: dict[tuple[str, str], str] = field(default_factory=dict)

    def asked_by(self, variant: "Variant") -> str | None:
        """The backend that its options name."""
        runtime = load_runtime(self.order.runtime)
        return runtime.backend(runtime.options.model_validate(variant.cell.options))


@dataclass(frozen=True)
class Variant:
    """One side of a comparison. `name` is what the JSON calls it, and `title` what a sentence does."""

    role: Role
    name: str
    cell: Cell
    tree: Tree
    files: dict[str, File]

    @property
    def title(self) -> str:
        return self.name if self.role == "reference" else f"the {self.name}"

    @property
    def paths(self) -> list[str]:
        return [*(file.path for file in self.tree.files), *self.tree.links]

    def folder_of(self, option: str) -> str:
        return model_folder(self.role, option)

    def same_inputs(self, other: "Variant") -> bool:
        return (self.tree, self.files, self.cell.params) == (other.tree, other.files, other.cell.params)
