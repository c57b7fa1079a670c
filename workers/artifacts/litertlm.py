"""Reads LiteRT-LM's `.litertlm` container.

The official reader accepts a truncated file, and trusts the size that the header states.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from workers.artifacts.bounded_reader import Artifact, Malformed, Window
from workers.artifacts.flatbuffer import FlatBufferTable
from workers.artifacts.tflite import Operator, Tflite, read_tflite

_HEADER_AT, _MOST_HEADER = 32, 16 << 20
_KINDS = {1: "binary", 3: "tflite", 4: "sentencepiece", 5: "llm metadata", 6: "hf tokenizer", 7: "tflite weights"}
_SCALARS, _STRING = {1: "B", 2: "b", 3: "H", 4: "h", 5: "I", 6: "i", 7: "f", 8: "?", 10: "Q", 11: "q", 12: "d"}, 9


@dataclass
class LitertlmSection:
    """One section of a `.litertlm` file, such as a model or a tokenizer."""

    kind: str
    model_type: str | None
    backend: str | None
    start: int
    size: int
    operators: list[Operator] = field(default_factory=list)


@dataclass
class Litertlm(Artifact):
    """What was read from a `.litertlm` file. `has_aux` is whether it has the TF_LITE_AUX model that an NPU needs."""

    version: str | None = None
    has_aux: bool | None = None
    soc: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    sections: list[LitertlmSection] = field(default_factory=list)


def read_litertlm(window: Window, found: Litertlm) -> None:
    version = [window.number("I", at) for at in (8, 12, 16)]
    found.version, end = ".".join(map(str, version)), window.number("Q", 24)
    if version[0] != 1:
        raise Malformed(f"is of version {found.version}; only version 1 can be read")
    if not _HEADER_AT < end <= _MOST_HEADER:
        raise Malformed(f"is damaged: its header would end at byte {end:,}")
    header = window.part(_HEADER_AT, end, "its header")
    try:
        root = FlatBufferTable(header)
        system, listing = root.table(0), root.table(1)
        found.metadata = _items(system.tables(0) if system else ())
        found.sections = list(map(_section, listing.tables(0) if listing else ()))
    except Malformed as error:
        raise Malformed("is damaged: its list of sections cannot be read") from error
    if not found.sections:
        raise Malformed("has no sections")
    found.has_aux = any((section.model_type or "").casefold() == "tf_lite_aux" for section in found.sections)
    parts = [window.part(one.start, one.start + one.size, f"section {n}") for n, one in enumerate(found.sections)]
    for number, (section, part) in enumerate(zip(found.sections, parts, strict=True)):
        if section.kind == "tflite":
            _read_model(part, number, section, found)


def _read_model(window: Window, number: int, section: LitertlmSection, found: Litertlm) -> None:
    model = Tflite("tflite")
    try:
        if window.read(4, 4) != b"TFL3":
            raise Malformed("is no .tflite model")
        read_tflite(window, model)
    except Malformed as error:
        found.problems += [f"section {number} {error}"] * (len(found.problems) < 10)
    section.operators, found.soc = model.operators, found.soc or model.soc


def _section(entry: FlatBufferTable) -> LitertlmSection:
    items, start, kind = _items(entry.tables(0)), entry.number(1, "Q"), entry.number(3, "B")
    size = entry.number(2, "Q") - start
    return LitertlmSection(
        _KINDS.get(kind, f"type {kind}"), items.get("model_type"), items.get("backend_constraint"), start, size
    )


def _items(pairs: Iterable[FlatBufferTable]) -> dict[str, str]:
    """Read a list of key-value pairs, keeping the strings and scalars as text."""
    items = {}
    for pair in pairs:
        kind, value = pair.number(1, "B"), pair.table(2)
        if value and (kind == _STRING or kind in _SCALARS):
            items[pair.string(0)] = value.string(0) if kind == _STRING else str(value.number(0, _SCALARS[kind]))
    return items
