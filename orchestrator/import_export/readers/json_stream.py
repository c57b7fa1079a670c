"""A streaming JSON parser that reads one value at a time and tracks line numbers."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from orchestrator.import_export.readers.import_file import LONGEST_LINE, ImportFile
from workers.common.errors import UsageError

Records = Iterator[tuple[int, dict[str, Any]]]
_BLOCK = 1 << 16
_DECODER = json.JSONDecoder()
_STARTS = frozenset("{[],")
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
# Lines that may appear between records: a tool's stderr, or a Markdown fence.
_NOISE = re.compile(r"(?:```|[A-Za-z_][\w.-]{0,80}: )[^\n\r]*")


class Cursor:
    """A read position in a JSON file of any length. `line` is the current line number."""

    def __init__(self, source: ImportFile, file: TextIO, line: int) -> None:
        self._source, self._file, self._text, self._at = source, file, "", 0
        self.line = line

    def _fill(self, size: int = _BLOCK) -> bool:
        more = self._file.read(size)
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def error(self, problem: str) -> UsageError:
        return self._source.error(self.line, problem)

    def peek(self) -> str:
        """Skips whitespace and returns the next character, or an empty string at the end of the file."""
        if (first := self._text[self._at : self._at + 1]) in _STARTS:
            return first
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._move(len(self._text))
            if not self._fill():
                return ""
        self._move(found.start())
        return found[0]

    def peek_past_noise(self) -> str:
        """Like `peek`, but also skips log lines and Markdown fences."""
        while (first := self.peek()) and first not in '{[],"':
            if len(self._text) - self._at < _BLOCK:
                self._fill()
            if not (noise := _NOISE.match(self._text, self._at)):
                break
            self._move(noise.end())
        return first

    def skip(self, pattern: re.Pattern[str]) -> None:
        """Moves past a short text that is not JSON, if it comes next."""
        if self.peek() and len(self._text) - self._at < _BLOCK:
            self._fill()
        if found := pattern.match(self._text, self._at):
            self._move(found.end())

    def _take(self, *allowed: str) -> str:
        if (found := self.peek_past_noise()) not in allowed:
            wanted = " or ".join(f"'{one}'" for one in allowed)
            raise self.error(f"this is not JSON: expected {wanted}" if found else f"the file ends before its {wanted}")
        self._at += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                found, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                line, held = self.line + self._text.count("\n", self._at, error.pos), len(self._text) - self._at
                is_cut = error.pos > len(self._text) - 20 or error.msg.startswith("Unterminated")
                if is_cut and held >= LONGEST_LINE:
                    raise self.error(f"a record is longer than {LONGEST_LINE:,} characters") from None
                if not (is_cut and self._fill(max(held, _BLOCK))):
                    raise self._source.error(line, f"this is not JSON: {error.msg.removesuffix(' at')}") from None
            except (ValueError, RecursionError):
                raise self.error("a record is nested too deeply, or has a number that is too long") from None
            else:
                if not isinstance(found, int | float) or end < len(self._text) - 20:
                    self._move(end)
                    return found
                end -= self._at  # the rest of a number may be in the next block
                if not self._fill():
                    self._move(end)
                    return found

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek_past_noise() == closing:
            self._at += 1
            return
        while True:
            if not self.peek_past_noise():
                raise self.error(f"the file ends before its '{closing}'")
            yield
            if self._take(",", closing) == closing:
                return

    def record(self) -> tuple[int, dict[str, Any]]:
        """Reads an object, and returns the line that it starts on and the object."""
        if self.peek_past_noise() != "{":
            raise self.error("expected a JSON object")
        return self.line, self.value()

    def records(self) -> Records:
        """Yields each object of the list at the cursor, with its line."""
        return (self.record() for _ in self._members("[", "]"))

    def keys(self) -> Iterator[Any]:
        """Yields each key of the object at the cursor. The caller must read each key's value."""
        for _ in self._members("{", "}"):
            key = self.value()
            self._take(":")
            yield key

    def documents(self) -> Iterator[None]:
        """Pauses before each top-level value, or each item of a top-level list. The caller must read the value."""
        while first := self.peek_past_noise():
            yield from self._members("[", "]") if first == "[" else [None]


@contextmanager
def open_json(source: ImportFile, line: int) -> Iterator[Cursor]:
    with source.path.open(encoding=source.encoding) as file:
        for _ in range(line - 1):
            file.readline()
        yield Cursor(source, file, line)
