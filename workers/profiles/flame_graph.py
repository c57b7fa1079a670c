"""Builds the frames of a differential flame graph, and a file that speedscope opens."""

import heapq
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from workers.common.text import shorten
from workers.profiles.functions import Functions
from workers.profiles.rows import rounded
from workers.profiles.stacks import Stack
from workers.protocol import FlameFrame, Side
from workers.protocol.profiles import MOST_FRAMES

SPEEDSCOPE = "speedscope.json"
_NARROWEST, _LONGEST_NAME = 0.001, 120


@dataclass
class _Box:
    function: int
    depth: int
    base_ms: float = 0
    head_ms: float = 0
    stacks: list[tuple[Stack, float, float]] = field(default_factory=list)
    children: list["_Box"] = field(default_factory=list)


def flame_frames(stacks: Mapping[Side, Mapping[Stack, float]], functions: Functions) -> list[FlameFrame]:
    """The widest frames, each before those that it calls. The time of the rest stays with their callers."""
    base, head = stacks["base"], stacks["head"]
    root = _Box(-1, 0, sum(base.values()), sum(head.values()))
    root.stacks = [(stack, base.get(stack, 0), head.get(stack, 0)) for stack in base.keys() | head.keys()]
    least_ms = _NARROWEST * max(root.base_ms, root.head_ms)
    waiting: list[tuple[float, int, _Box, _Box | None]] = [(0, 0, root, None)]
    for _ in range(MOST_FRAMES):
        if not waiting:
            break
        _, _, box, parent = heapq.heappop(waiting)
        if parent:
            parent.children.append(box)
        for child in _callees(box):
            if (width := max(child.base_ms, child.head_ms)) >= least_ms:
                heapq.heappush(waiting, (-width, id(child), child, box))
    return list(_frames(root, functions))


def _callees(box: _Box) -> list[_Box]:
    children: dict[int, _Box] = {}
    stacks, box.stacks, depth = box.stacks, [], box.depth
    for entry in stacks:
        stack, base_ms, head_ms = entry
        if len(stack) > depth:
            function = stack[-1 - depth]
            child = children.get(function) or children.setdefault(function, _Box(function, depth + 1))
            child.base_ms += base_ms
            child.head_ms += head_ms
            child.stacks.append(entry)
    return list(children.values())


def _frames(box: _Box, functions: Functions) -> Iterator[FlameFrame]:
    name = shorten(functions.name(box.function), _LONGEST_NAME) if box.depth else "all"
    yield FlameFrame(name=name, depth=box.depth, base_ms=rounded(box.base_ms), head_ms=rounded(box.head_ms))
    for child in sorted(box.children, key=lambda one: functions.name(one.function)):
        yield from _frames(child, functions)


def speedscope(stacks: Mapping[str, Mapping[Stack, float]], functions: Functions) -> bytes:
    """Every stack of each named side."""
    frames = [{"name": functions.name(n), "file": function.library} for n, function in enumerate(functions.all)]
    profiles = [
        {"type": "sampled", "name": name, "unit": "milliseconds", "startValue": 0, "endValue": sum(own.values())}
        | {"samples": [stack[::-1] for stack in own], "weights": list(own.values())}
        for name, own in stacks.items()
    ]
    document = {"$schema": "https://www.speedscope.app/file-format-schema.json", "shared": {"frames": frames}}
    return json.dumps(document | {"profiles": profiles}, separators=(",", ":"), check_circular=False).encode()
