"""Models that record how much of a model's work ran on which backend."""

from typing import Literal

from pydantic import BaseModel

Hardware = Literal["cpu", "gpu", "npu"]
# The backends that need no runtime to declare them.
BACKENDS: dict[str, Hardware | None] = {
    **dict.fromkeys(("cpu", "xnnpack"), "cpu"),
    **dict.fromkeys(("gpu", "opencl", "vulkan"), "gpu"),
    **dict.fromkeys(("npu", "hexagon"), "npu"),
    **dict.fromkeys(("qnn", "nnapi"), None),
}


class Offload(BaseModel, frozen=True):
    """The part of one graph that one backend ran, according to the log.

    A field is None if the log does not give it. `extent` is what the log says in words, which overrides the counts.
    `graph_nodes` is the size of a graph before an earlier delegate shrank it to `total`. Each node of a `precompiled`
    graph stands for a whole partition. `splits` counts the changes of backend for one token, and `batch_splits` for a
    prompt.
    """

    backend: str
    unit: Literal["layers", "nodes"]
    delegated: int | None = None
    total: int | None = None
    partitions: int | None = None
    partitions_count_cpu: bool = False
    model: str | None = None
    subgraph: int | None = None
    subgraph_name: str | None = None
    hardware: Hardware | None = None
    extent: Literal["all", "part", "none"] | None = None
    graph_nodes: int | None = None
    precompiled: bool = False
    weight_bytes: dict[str, int] = {}
    splits: int | None = None
    batch_splits: int | None = None

    @property
    def processor(self) -> Hardware | None:
        return self.hardware or BACKENDS.get(self.backend)

    @property
    def worked(self) -> bool:
        return self.extent != "none" and self.delegated != 0

    @property
    def accelerates(self) -> bool:
        return self.worked and self.processor != "cpu"

    @property
    def percent(self) -> float | None:
        if not self.worked:
            return 0.0
        if self.delegated is None or not self.total or (self.precompiled and self.delegated < self.total):
            return 100.0 if self.extent == "all" else None
        return 100 * self.delegated / (self.graph_nodes or self.total)

    @property
    def weight_percent(self) -> float | None:
        total = sum(self.weight_bytes.values())
        return 100 * self.weight_bytes.get(self.backend, 0) / total if total else None

    @property
    def share_text(self) -> str:
        if self.extent == "none" or self.delegated is None:
            unsaid = "everything" if self.backend == "cpu" else "an unknown share"
            return {"all": "everything", "part": "a part", "none": "nothing", None: unsaid}[self.extent]
        if self.total is None:
            return f"{self.delegated} {self.unit}"
        note = "precompiled" if self.precompiled else f"{self.percent or 0:.3g}%"
        return f"{self.delegated} of {self.graph_nodes or self.total} {self.unit} ({note})"


class Acceleration(BaseModel, frozen=True):
    """Whether a case that asked for an accelerator runs, is accelerated, and is faster than on the CPU.

    None means unknown. `obstacle` says what prevented it, such as "no device".
    """

    backend: str
    runs: bool
    accelerated: bool | None = None
    faster_than_cpu: bool | None = None
    obstacle: str | None = None
