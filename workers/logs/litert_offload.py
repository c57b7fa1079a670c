"""Reads from a log how much of each graph each LiteRT delegate took.

One delegation can be logged in three wordings, on both the console and logcat. The duplicates are merged.
"""

import posixpath
import re
from collections import Counter, defaultdict
from typing import Any

from workers.common.text import printable
from workers.logs.blocks import MOST_FINDINGS, LogBlock, in_order
from workers.protocol.offload import Offload

_N = r"\d{1,9}"
_REPLACED = re.compile(
    rf"Replacing (?P<taken>{_N}) (?:out of (?P<total>{_N}) )?node\(s\) with delegate \((?P<name>[^)\n]{{1,80}})\) node,"
    rf" yielding (?P<partitions>{_N}) partitions(?: for subgraph (?P<index>{_N})(?: \((?P<graph>[^\n]{{1,200}})\))?)?"
)
_DELEGATED = re.compile(
    rf" delegate: (?P<taken>{_N}) nodes delegated out of (?P<total>{_N}) nodes with (?P<partitions>{_N}) partitions"
)
_GPU_SPLIT = re.compile(rf" operations will run on the GPU, and (?:the remaining|all) (?P<rest>{_N}) operations")
_COMPILED = re.compile(
    rf"Partitioned subgraph<(?P<index>{_N})>, selected (?P<taken>{_N}) ops, from a total of (?P<total>{_N}) ops\."
    rf" resulted in (?P<partitions>{_N}) partitions"
)
_APPLIED = re.compile(r"Explicitly applied (\w{1,40}) delegate, and the model graph will be (completely|partially)")
_UNUSED = re.compile(r"Though (\w{1,40}) delegate is explicitly applied, the model graph will (not) be executed")
_UNDONE = re.compile(r"Restored original execution plan after delegate application failure")
_UNPREPARED = re.compile(r"Node number \d{1,9} \((\w{1,80})\) failed to prepare")
_MODELS = [re.compile(rf"{start}([^\n\]]{{1,1000}}\.tflite)") for start in ("Loaded model ", r"TFLite model: \[")]
_QNN_BACKEND = [re.compile(rf"{start}(htp|dsp|gpu)") for start in ("backend_type:", r"Using QNN Backend: \[")]
_EVENTS = (_REPLACED, _DELEGATED, _GPU_SPLIT, _COMPILED)
_BACKENDS = {
    "xnnpack": "xnnpack",
    "qnn": "qnn",
    "nnapi": "nnapi",
    "hexagon": "hexagon",
    "dispatch": "npu",
    "gpu": "gpu",
    "litert_": "gpu",
    "ml_drift": "gpu",
    "flex": "cpu",
}
_QUALCOMM = (
    "libLiteRtDispatch_Qualcomm",
    "libLiteRtCompilerPlugin_Qualcomm",
    "libQnn",
    "Found qnn graph",
    "QnnDelegate",
)
_NPU_DID_NOT_START = ("No usable Dispatch runtime found", "Failed to initialize Dispatch API")
_NOT_COMPILED = "Failed to apply compiler plugins"
_NNAPI_ON_CPU = "NNAPI accelerator name: [nnapi-reference]"


def _backend(name: str) -> str:
    return next((backend for part, backend in _BACKENDS.items() if part in name.lower()), printable(name.lower()))


class LitertReader:
    """Collects LiteRT's delegation events from a log, and turns them into `Offload` entries."""

    def __init__(self) -> None:
        self._events: list[dict[str, Any]] = []
        self._alike: defaultdict[tuple[object, ...], list[dict[str, Any]]] = defaultdict(list)
        self._told: Counter[tuple[object, ...]] = Counter()
        self._in_words: dict[tuple[str, str | None], str] = {}
        self._signs: set[str] = set()
        self._applying: dict[object, dict[str, Any]] = {}  # the latest delegate's events, by subgraph
        self._model: str | None = None
        self._qnn_hardware: str | None = None
        self.full = False

    def feed(self, block: LogBlock) -> None:
        signs = (*_QUALCOMM, *_NPU_DID_NOT_START, _NOT_COMPILED, _NNAPI_ON_CPU)
        self._signs |= {sign for sign in signs if sign in block.text}
        patterns = (*_EVENTS, _APPLIED, _UNUSED, _UNDONE, _UNPREPARED, *_MODELS, *_QNN_BACKEND)
        for match in () if self.full else in_order(block, patterns):
            self.full = len(self._events) + len(self._in_words) >= MOST_FINDINGS
            if self.full:
                return
            if match.re in _EVENTS:
                self._add(block, match)
            elif match.re in _MODELS:
                self._model, self._applying = printable(posixpath.basename(match[1])), {}
            elif match.re in _QNN_BACKEND:
                self._qnn_hardware = "gpu" if match[1] == "gpu" else "npu"
            elif match.re is _UNDONE:
                self._undo()
            elif match.re is _UNPREPARED:
                self._undo(_backend(match[1]))
            else:
                extent = {"completely": "all", "partially": "part", "not": "none"}[match[2]]
                self._in_words[_backend(match[1]), self._model] = extent

    def _add(self, block: LogBlock, match: re.Match[str]) -> None:
        """Record a delegation event, or merge it into the same event in another wording or channel."""
        if not (event := _event(block, match)):
            return
        # The nth line with these counts in one wording is the same event as the nth in any other wording.
        counts = (event["backend"], event["delegated"], event["total"], match.re is _COMPILED)
        nth = self._told[counts, match.re, block.channel]
        self._told[counts, match.re, block.channel] += 1
        if nth == len(self._alike[counts]):
            self._alike[counts].append({"model": self._model})
            self._events.append(self._alike[counts][-1])
        known = self._alike[counts][nth]
        if known.get("partitions_count_cpu") is False:  # prefer the count that leaves out the CPU's partitions
            event |= {key: known[key] for key in ("partitions", "partitions_count_cpu")}
        known |= event
        subgraph, earlier = known.get("subgraph") or 0, next(iter(self._applying.values()), known)
        if earlier["backend"] != known["backend"] or self._applying.get(subgraph, known) is not known:
            self._applying = {}
        self._applying[subgraph] = known

    def _undo(self, backend: str | None = None) -> None:
        """Mark the latest delegate as unused, after it failed. With `backend`, only if it is that one."""
        for event in self._applying.values():
            if backend in (None, event["backend"]):
                event["extent"] = "none"

    def entries(self) -> list[Offload]:
        # The oldest wording has no total, so it is dropped where another gives one.
        whole = {(event["backend"], event["delegated"]) for event in self._events if event["total"]}
        events = [
            dict(one)
            for one in self._events
            if one["total"] is not None or (one["backend"], one["delegated"]) not in whole
        ]
        _find_original_sizes(events)
        by_model: defaultdict[str | None, set[str]] = defaultdict(set)
        for event in events:
            by_model[event["model"]].add(event["backend"])
        several = len({model for _, model in self._in_words}) > 1
        everywhere = {event["backend"] for event in events}
        for (backend, model), extent in self._in_words.items():
            counted = by_model[model] if several and extent == "none" else everywhere
            if backend not in counted and not (backend == "external" and counted - {"xnnpack", "cpu"}):
                events.append({"backend": backend, "model": model, "extent": extent})
        return [Offload(unit="nodes", **self._completed(event)) for event in events]

    def _completed(self, event: dict[str, Any]) -> dict[str, Any]:
        """Fill in an event's backend, hardware and extent from other lines of the log."""
        backend, qualcomm = event["backend"], not self._signs.isdisjoint(_QUALCOMM)
        if backend == "npu":
            event |= {"backend": "qnn" if qualcomm else "npu", "hardware": "npu"}
            # LiteRT prints the counts even when the NPU did not start or compilation failed.
            if not self._signs.isdisjoint(_NPU_DID_NOT_START) or (
                _NOT_COMPILED in self._signs and not event.get("precompiled")
            ):
                event["extent"] = "none"
        elif backend == "qnn" or (backend == "external" and qualcomm):
            event = {"hardware": self._qnn_hardware} | event | {"backend": "qnn"}
        elif backend == "nnapi" and _NNAPI_ON_CPU in self._signs:
            event["hardware"] = "cpu"
        return event


def _event(block: LogBlock, match: re.Match[str]) -> dict[str, Any] | None:
    found = match.groupdict()
    before = re.search(r"\w+$", block.text[max(0, match.start() - 80) : match.start()].rpartition(" ")[2])
    word = before[0] if before else ""
    if match.re is _GPU_SPLIT:
        if not re.fullmatch(f"No|{_N}", word):
            return None
        taken = 0 if word == "No" else int(word)
        return {"backend": "gpu", "delegated": taken, "total": taken + int(found["rest"])}
    event = {
        "backend": "npu" if match.re is _COMPILED else _backend(found.get("name") or word or "unknown"),
        "delegated": int(found["taken"]),
        "total": found["total"] and int(found["total"]),
        "partitions": int(found["partitions"]),
        "partitions_count_cpu": match.re is _REPLACED,
    }
    if found.get("index"):
        event |= {"subgraph": int(found["index"]), "subgraph_name": found.get("graph") and printable(found["graph"])}
    return event | {"precompiled": match.re is _REPLACED and event["backend"] == "npu"}


def _find_original_sizes(events: list[dict[str, Any]]) -> None:
    """Set `graph_nodes`, the graph's original size, on the events that follow another delegate's.

    A later delegate sees a graph in which each partition of an earlier one has become a single node.
    """
    latest: dict[int, dict[str, Any]] = {}
    for event in events:
        before = latest.get(event.get("subgraph") or 0)
        latest[event.get("subgraph") or 0] = event
        if before and before["total"] and event["total"] and before["backend"] not in (event["backend"], "xnnpack"):
            left, taken = before["total"] - before["delegated"], before["delegated"]
            if left + bool(taken) <= event["total"] <= left + min(taken, before.get("partitions") or taken):
                event["graph_nodes"] = before.get("graph_nodes") or before["total"]
