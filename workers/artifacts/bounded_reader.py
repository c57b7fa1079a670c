"""Bounds-checked reading of a file whose own sizes and offsets cannot be trusted."""

import os
import struct
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from workers.common.text import decode, printable, shorten

MOST_BYTES = 128 << 20
MOST_READS = 1_000_000
_MOST_TEXT = 1000


class Malformed(Exception):
    """A file cannot be parsed. The message completes the sentence "the file ..."."""


class Truncated(Malformed):
    """A file ends before the data that its headers describe."""

    def __init__(self, what: str, end: int, size: int) -> None:
        super().__init__(f"is truncated: {what} ends at byte {end:,}, and there are only {size:,}")


@dataclass
class Artifact:
    """What was read from a file of any format, with the problems that were found in it.

    `truncated` marks the one problem that stops every version of a runtime from loading the file.
    """

    format: str
    size: int = 0
    problems: list[str] = field(default_factory=list)
    truncated: bool = False

    def note(self, problem: Malformed) -> None:
        """Record a problem with the file."""
        self.problems.append(f"the file {problem}")
        self.truncated |= isinstance(problem, Truncated)


@dataclass
class _Allowance:
    bytes: int = MOST_BYTES
    reads: int = MOST_READS


class Window:
    """A bounds-checked byte range of a file.

    All windows on one file share a limit on bytes and reads, which bounds the time that parsing takes.
    """

    def __init__(self, file: BinaryIO, size: int, start: int = 0, allowance: _Allowance | None = None) -> None:
        self.file = file
        self.size = size
        self._start = start
        self._allowance = allowance or _Allowance()

    def require(self, end: int, what: str) -> None:
        """Raise `Truncated` if the window is shorter than `end` bytes. `what` names the data for the message."""
        if end > self.size:
            raise Truncated(what, end, self.size)

    def part(self, start: int, end: int, what: str) -> "Window":
        if not 0 <= start <= end:
            raise Malformed(f"is damaged: {what} ends before it starts")
        self.require(end, what)
        return Window(self.file, end - start, self._start + start, self._allowance)

    def read(self, at: int, count: int, what: str = "its header") -> bytes:
        if at < 0 or count < 0:
            raise Malformed(f"is damaged: {what} has a negative offset")
        self.require(at + count, what)
        self._allowance.bytes -= count
        self._allowance.reads -= 1
        if self._allowance.bytes < 0 or self._allowance.reads < 0:
            raise Malformed(f"is damaged, or its headers pass the limit of {MOST_BYTES >> 20} MiB or a million parts")
        data = os.pread(self.file.fileno(), count, self._start + at)
        if len(data) < count:
            raise Malformed("shrank while it was being read")
        return data

    def number(self, layout: str, at: int) -> Any:
        """Read one little-endian number. `layout` is a `struct` format character."""
        return struct.unpack(f"<{layout}", self.read(at, struct.calcsize(layout)))[0]


class WindowFile:
    """A file-like wrapper of a `Window`, for third-party parsers. Their reads count towards its limit."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._at = 0

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._window.size)[whence]) < 0:
            raise OSError("seek before the start")
        self._at = at
        return at

    def read(self, count: int = -1) -> bytes:
        left = max(0, self._window.size - self._at)
        data = self._window.read(self._at, left if count < 0 else min(count, left)) if left else b""
        self._at += len(data)
        return data


def as_text(data: bytes) -> str:
    """Decode untrusted bytes into printable text of limited length."""
    return shorten(printable(decode(data[: 4 * _MOST_TEXT])), _MOST_TEXT)
