"""LiteRT's `.tflite`: its operators with their versions, and the SoC that it was compiled for."""

from dataclasses import dataclass, field

from workers.artifacts.flatbuffer import Table
from workers.artifacts.names import TFLITE_OPERATORS
from workers.artifacts.window import Artifact, Window, as_text

_OPERATOR_CODES, _SUBGRAPHS, _BUFFERS, _METADATA = 1, 2, 4, 6
# Two fields of this length: the maker, then the SoC.
_STAMP, _STAMP_FIELD = "LiteRtStamp", 124


@dataclass(frozen=True, order=True)
class Operator:
    name: str
    version: int
    custom: bool


@dataclass(frozen=True)
class Subgraph:
    name: str
    nodes: int


@dataclass
class Tflite(Artifact):
    soc: str | None = None
    operators: list[Operator] = field(default_factory=list)
    subgraphs: list[Subgraph] = field(default_factory=list)


def read_tflite(window: Window, found: Tflite) -> None:
    model = Table(window)
    found.operators = sorted(set(map(_operator, model.tables(_OPERATOR_CODES))))
    found.subgraphs = [Subgraph(graph.string(4), graph.vector(3)[1]) for graph in model.tables(_SUBGRAPHS)]
    stamps = {entry.number(1, "I") for entry in model.tables(_METADATA) if entry.string(0) == _STAMP}
    end = 0
    for index, buffer in enumerate(model.tables(_BUFFERS)):
        start, size = buffer.vector(0)
        if not size:  # weights past 2 GB lie after the FlatBuffer
            start, size = buffer.number(1, "Q"), buffer.number(2, "Q")
        end = max(end, start + size)
        if index in stamps and size >= 2 * _STAMP_FIELD:
            found.soc = as_text(window.read(start + _STAMP_FIELD, _STAMP_FIELD).partition(b"\0")[0]) or None
    window.require(end, "its last buffer")


def _operator(code: Table) -> Operator:
    number = max(code.number(0, "b"), code.number(3, "i"))  # the first field is the older, and stops at 127
    name = TFLITE_OPERATORS.get(number, f"operator {number}")
    return Operator(code.string(1) if name == "CUSTOM" else name, code.number(2, "i", 1), name == "CUSTOM")
