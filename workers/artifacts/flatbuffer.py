"""A FlatBuffers reader that checks every offset. The reference Python library checks none."""

from collections.abc import Iterator
from typing import Any

from workers.artifacts.bounded_reader import Malformed, Window, as_text

_MOST_ENTRIES = 200_000
_MOST_STRING = 4096


class FlatBufferTable:
    """One table in a FlatBuffer. Its fields are addressed by their number in the schema."""

    def __init__(self, window: Window, pointer: int = 0) -> None:
        self._window = window
        self._at = pointer + window.number("I", pointer)
        start = self._at - window.number("i", self._at)
        self._fields = window.read(start + 4, max(0, min(window.number("H", start), 64) - 4))

    def _place(self, field: int) -> int | None:
        """The offset of a field, or None if the table omits it."""
        offset = int.from_bytes(self._fields[2 * field : 2 * field + 2], "little")
        return self._at + offset if offset else None

    def number(self, field: int, layout: str, default: int = 0) -> Any:
        place = self._place(field)
        return default if place is None else self._window.number(layout, place)

    def table(self, field: int) -> "FlatBufferTable | None":
        place = self._place(field)
        return None if place is None else FlatBufferTable(self._window, place)

    def vector(self, field: int) -> tuple[int, int]:
        """The offset of a vector's first element, and the number of elements."""
        if (place := self._place(field)) is None:
            return 0, 0
        start = place + self._window.number("I", place)
        return start + 4, self._window.number("I", start)

    def string(self, field: int) -> str:
        start, length = self.vector(field)
        return as_text(self._window.read(start, min(length, _MOST_STRING)))

    def tables(self, field: int) -> Iterator["FlatBufferTable"]:
        start, count = self.vector(field)
        if count > _MOST_ENTRIES:
            raise Malformed(f"is damaged: a list in it has {count:,} entries, and the limit is {_MOST_ENTRIES:,}")
        return (FlatBufferTable(self._window, start + 4 * index) for index in range(count))
