"""What LiteRT prints: latency, and how many nodes each delegate took."""

import re

from workers.protocol import Offload
from workers.runtimes.metrics import NUMBER

_TIMINGS = re.compile(rf"Inference timings in us: Init: ({NUMBER}),.{{0,200}}?Inference \(avg\): ({NUMBER})")
_REPLACED = re.compile(
    r"Replacing (?P<taken>\d+) out of (?P<total>\d+) node\(s\) with delegate \((?P<name>[^)]{1,80})\) node,"
    r" yielding (?P<partitions>\d+) partitions(?: for subgraph (?P<subgraph>\d+))?"
)
_DELEGATED = re.compile(
    r"\b(?P<name>\w{1,80}) delegate: (?P<taken>\d+) nodes delegated out of (?P<total>\d+) nodes"
    r" with (?P<partitions>\d+) partitions"
)
_GPU_SPLIT = re.compile(
    r"\b(No|\d{1,9}) operations will run on the GPU, and (?:the remaining|all) (\d+) operations will run on the CPU"
)
_BACKENDS = {
    "xnnpack": "xnnpack",
    "qnn": "qnn",
    "nnapi": "nnapi",
    "hexagon": "hexagon",
    "dispatch": "npu",
    "gpu": "gpu",
    "litert_": "gpu",
    "ml_drift": "gpu",
}


def timings(log: str) -> dict[str, float]:
    found = _TIMINGS.findall(log)
    return {"load_ms": float(found[-1][0]) / 1000, "latency_ms": float(found[-1][1]) / 1000} if found else {}


def offload(log: str) -> list[Offload]:
    """One entry per delegate and subgraph. An event can be printed in up to three wordings."""
    events = [_event(match) for match in _REPLACED.finditer(log)]
    others = [_event(match) for match in _DELEGATED.finditer(log)]
    for count, rest in _GPU_SPLIT.findall(log):
        taken = 0 if count == "No" else int(count)
        others.append(Offload(backend="gpu", unit="nodes", delegated=taken, total=taken + int(rest)))
    unmatched = list(range(len(events)))
    for other in others:
        twin = next((at for at in unmatched if _counts(events[at]) == _counts(other)), None)
        if twin is None:
            events.append(other)
            continue
        unmatched.remove(twin)
        if other.partitions is not None:  # this count leaves out the CPU's stretches
            events[twin] = events[twin].model_copy(update={"partitions": other.partitions})
    return events


def _counts(event: Offload) -> tuple[str, int, int]:
    return event.backend, event.delegated, event.total


def _event(match: re.Match[str]) -> Offload:
    name, subgraph = match["name"].lower(), match.groupdict().get("subgraph")
    return Offload(
        backend=next((backend for part, backend in _BACKENDS.items() if part in name), name),
        unit="nodes",
        delegated=int(match["taken"]),
        total=int(match["total"]),
        partitions=int(match["partitions"]),
        subgraph=None if subgraph is None else int(subgraph),
    )
