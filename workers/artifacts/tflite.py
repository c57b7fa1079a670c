"""Reads a LiteRT `.tflite` model: its operators with their versions, and the SoC that it was compiled for."""

import itertools
from dataclasses import dataclass, field

from workers.artifacts.bounded_reader import Artifact, Window, as_text
from workers.artifacts.flatbuffer import FlatBufferTable

# Field numbers in the schema, a line each for a model, a subgraph, an operator code, a buffer and a node.
_OPERATOR_CODES, _SUBGRAPHS, _BUFFERS, _METADATA = 1, 2, 4, 6
_NODES, _NAME = 3, 4
_OLD_CODE, _CUSTOM_CODE, _VERSION, _CODE = 0, 1, 2, 3
_DATA, _OFFSET, _SIZE = 0, 1, 2
_CODE_INDEX, _OPTIONS, _OPTIONS_OFFSET, _OPTIONS_SIZE = 0, 5, 9, 10
# The stamp has two fields of this length: the manufacturer, then the SoC.
_STAMP, _STAMP_FIELD = "LiteRtStamp", 124
_DISPATCH, _MOST_NODES = "DISPATCH_OP", 20_000


@dataclass(frozen=True, order=True)
class Operator:
    """An operator that a model uses, with the version that it needs."""

    name: str
    version: int
    custom: bool


@dataclass(frozen=True)
class Subgraph:
    """A subgraph's name and its number of nodes."""

    name: str
    nodes: int


@dataclass
class Tflite(Artifact):
    """What was read from a `.tflite` model. `soc` is set only if the model was compiled for one."""

    soc: str | None = None
    operators: list[Operator] = field(default_factory=list)
    subgraphs: list[Subgraph] = field(default_factory=list)


def read_tflite(window: Window, found: Tflite) -> None:
    model = FlatBufferTable(window)
    found.operators = sorted(set(map(_operator, model.tables(_OPERATOR_CODES))))
    found.subgraphs = [Subgraph(graph.string(_NAME), graph.vector(_NODES)[1]) for graph in model.tables(_SUBGRAPHS)]
    stamps = {entry.number(1, "I") for entry in model.tables(_METADATA) if entry.string(0) == _STAMP}
    end = 0
    for index, buffer in enumerate(model.tables(_BUFFERS)):
        start, size = buffer.vector(_DATA)
        if not size:  # weights past 2 GB lie after the FlatBuffer
            start, size = buffer.number(_OFFSET, "Q"), buffer.number(_SIZE, "Q")
        end = max(end, start + size)
        if index in stamps and size >= 2 * _STAMP_FIELD:
            found.soc = as_text(window.read(start + _STAMP_FIELD, _STAMP_FIELD).partition(b"\0")[0]) or None
    window.require(end, "its last buffer")
    codes = {
        index for index, code in enumerate(model.tables(_OPERATOR_CODES)) if code.string(_CUSTOM_CODE) == _DISPATCH
    }
    nodes = (node for graph in model.tables(_SUBGRAPHS) for node in graph.tables(_NODES)) if codes else ()
    for node in itertools.islice(nodes, _MOST_NODES):
        if node.number(_CODE_INDEX, "I") in codes:
            window.require(_end_of_npu_code(window, node), "its code for the NPU")


def _end_of_npu_code(window: Window, node: FlatBufferTable) -> int:
    """The offset at which a dispatch node's NPU bytecode ends, or 0 if the node's options cannot be read.

    The bytecode follows the FlatBuffer, and only those options say how long it is.
    """
    from flatbuffers import flexbuffers  # slow to load

    start, size = node.vector(_OPTIONS)
    if not size:
        return int(node.number(_OPTIONS_OFFSET, "Q") + node.number(_OPTIONS_SIZE, "Q"))
    data = window.read(start, min(size, 4096))
    try:
        options = flexbuffers.GetRoot(data).AsMap  # type: ignore[no-untyped-call]
        return int(options["bytecode_offset"].AsInt + options["bytecode_size"].AsInt)
    except Exception:  # the layout differs between versions, and the library's exceptions have no common base
        return 0


def _operator(code: FlatBufferTable) -> Operator:
    from tflite import BUILTIN_OPCODE2NAME  # slow to load

    number = max(code.number(_OLD_CODE, "b"), code.number(_CODE, "i"))  # the old field stops at 127
    name = BUILTIN_OPCODE2NAME.get(number, f"operator {number}")
    return Operator(
        code.string(_CUSTOM_CODE) if name == "CUSTOM" else name, code.number(_VERSION, "i", 1), name == "CUSTOM"
    )
