"""Reads the header of a GGUF model.

The `gguf` package's own reader builds an object for every token, which takes many seconds.
"""

import hashlib
import math
import struct
from collections import Counter
from dataclasses import dataclass, field
from functools import cache

from workers.artifacts.bounded_reader import MOST_BYTES, Artifact, Malformed, Window, as_text

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MOST_KEYS, _MOST_TENSORS, _MOST_STRINGS = 20_000, 100_000, 3_000_000
_AHEAD = 1 << 20
_LENGTH = struct.Struct("<Q")


@dataclass
class Gguf(Artifact):
    """What was read from a GGUF model. `parts` is the number of files that the model is split into.

    `tokenizer` is a hash that two models share if they cut a text into the same tokens.
    """

    version: int | None = None
    name: str | None = None
    architecture: str | None = None
    quantisation: str | None = None
    licence: str | None = None
    parameters: int | None = None
    context: int | None = None
    tokenizer: str | None = None
    parts: int = 1
    tensor_types: dict[str, int] = field(default_factory=dict)


class _Cursor:
    """A buffered, sequential reader of a GGUF header."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._buffer, self._buffer_at = b"", 0
        self._strings_left = _MOST_STRINGS
        self.at = 4

    def skip(self, count: int) -> None:
        if self.at + count > MOST_BYTES:
            raise Malformed(f"is damaged, or its header passes the limit of {MOST_BYTES >> 20} MiB")
        self.at += count
        self._window.require(self.at, "its header")

    def take(self, count: int) -> bytes:
        start = self.at
        self.skip(count)
        if self.at > self._buffer_at + len(self._buffer):
            self._buffer, self._buffer_at = self._window.read(start, min(_AHEAD, self._window.size - start)), start
        return self._buffer[start - self._buffer_at : self.at - self._buffer_at]

    def hash_since(self, start: int) -> str:
        digest = hashlib.sha256()
        for at in range(start, self.at, _AHEAD):
            digest.update(self._window.read(at, min(_AHEAD, self.at - at)))
        return digest.hexdigest()[:12]

    def number(self, layout: str) -> int:
        value: int = struct.unpack(f"<{layout}", self.take(struct.calcsize(layout)))[0]
        return value

    def count(self, most: int, what: str, layout: str = "Q") -> int:
        """Read a count, and reject one above `most`."""
        if (found := self.number(layout)) > most:
            raise Malformed(f"is damaged: it claims {found:,} {what}, and the limit is {most:,}")
        return found

    def string(self) -> str:
        length = self.number("Q")
        text = as_text(self.take(min(length, 4096)))
        self.skip(max(0, length - 4096))
        return text

    def _skip_strings(self, count: int) -> None:
        """Skip `count` strings. The vocabulary is most of the header, so the inner loop reads the buffer directly."""
        while count:
            self.skip(self.number("Q"))
            count -= 1
            buffer, start, unpack = self._buffer, self.at - self._buffer_at, _LENGTH.unpack_from
            at, last = start, len(buffer) - 8
            while count and at <= last:
                at += 8 + unpack(buffer, at)[0]
                count -= 1
            self.skip(at - start)

    def value(self) -> str | int | None:
        """Read one metadata value. A list is skipped, and gives None."""
        kind = self.number("I")
        if kind in _SCALARS:
            return self.number(_SCALARS[kind])
        if kind == _STRING:
            return self.string()
        element = self.number("I") if kind == _ARRAY else None
        if element in _SCALARS:
            self.skip(self.number("Q") * struct.calcsize(_SCALARS[element]))
        elif element == _STRING:
            count = self.count(self._strings_left, "more strings")
            self._strings_left -= count
            self._skip_strings(count)
        elif element == _ARRAY:
            raise Malformed("has lists inside lists, which llama.cpp does not load")
        else:
            raise Malformed(f"is damaged: a value in its header has the unknown type {element or kind}")
        return None


def read_gguf(window: Window, found: Gguf) -> None:
    cursor = _Cursor(window)
    found.version = cursor.number("I")
    if found.version not in (2, 3):
        raise Malformed(f"is of GGUF version {found.version}; little-endian versions 2 and 3 can be read")
    tensors, keys = cursor.count(_MOST_TENSORS, "tensors"), cursor.count(_MOST_KEYS, "keys")
    values: dict[str, str | int | None] = {}
    try:
        for _ in range(keys):
            key = cursor.string()
            start = cursor.at
            values[key] = cursor.value()
            # Merges say more than tokens, because a fine-tune may rename a few special ones.
            if key == "tokenizer.ggml.merges" or (key == "tokenizer.ggml.tokens" and not found.tokenizer):
                found.tokenizer = cursor.hash_since(start)
    finally:
        _describe(found, values)
    alignment = values.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise Malformed(f"is damaged: its alignment is {alignment}")
    data_size = _read_tensors(cursor, tensors, found)
    if tensors:
        window.require(-(-cursor.at // alignment) * alignment + data_size, "its last tensor")


def _describe(found: Gguf, values: dict[str, str | int | None]) -> None:
    texts = {key: value for key, value in values.items() if isinstance(value, str)}
    numbers = {key: value for key, value in values.items() if isinstance(value, int)}
    found.name, found.architecture = texts.get("general.name"), texts.get("general.architecture")
    licence = texts.get("general.license")
    found.licence = texts.get("general.license.name", licence) if licence in (None, "other") else licence
    found.quantisation = _file_types().get(numbers.get("general.file_type", -1))
    found.context, found.parts = numbers.get(f"{found.architecture}.context_length"), numbers.get("split.count") or 1


def _read_tensors(cursor: _Cursor, count: int, found: Gguf) -> int:
    """Read the tensor table, and return the size of the tensors' data.

    A tensor of an unknown type is assumed to need one byte.
    """
    tensors: Counter[str] = Counter()
    values: Counter[str] = Counter()
    end = 0
    for _ in range(count):
        cursor.skip(cursor.number("Q"))
        size = math.prod(cursor.number("Q") for _ in range(cursor.count(8, "dimensions", "I")))
        kind, offset = cursor.number("I"), cursor.number("Q")
        name, block, block_bytes = _tensor_types().get(kind, (f"type {kind}", size or 1, 1))
        tensors[name] += 1
        values[name] += size
        end = max(end, offset + size // block * block_bytes)
    found.tensor_types, found.parameters = dict(tensors.most_common(50)), values.total()
    found.quantisation = found.quantisation or next((name for name, _ in values.most_common(1)), None)
    return end


@cache
def _tensor_types() -> dict[int, tuple[str, int, int]]:
    """Map each tensor type's number to its name, its values per block and its bytes per block."""
    from gguf import GGML_QUANT_SIZES  # it loads numpy, which most commands never need

    return {kind.value: (kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}


@cache
def _file_types() -> dict[int, str]:
    from gguf import LlamaFileType

    return {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType if "_" in kind.name}
