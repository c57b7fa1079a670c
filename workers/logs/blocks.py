"""Splits a log into blocks of whole lines, and separates console lines from logcat lines."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal

from workers.common.errors import UsageError
from workers.common.text import printable, saved_decoder, shorten, strip_colours

MOST_FINDINGS = 5000
NUMBER = r"\d{1,20}(?:\.\d{1,30})?(?:[eE][-+]?\d{1,3})?"
_BLOCK = 1 << 20
_LONGEST_OBJECT = 16 << 10
_TIME = r"(?:(?:(?:\d{4}-)?\d\d-\d\d )?\d\d:\d\d:\d\d| {0,9}\d{10})\.\d{3,9}"
_ID, _LEVEL = r" {1,8}\d{1,7}", "[VDIWEFA]"
_LOGCAT_PREFIXES = (
    rf"{_TIME}(?: {{1,8}}\w{{1,12}})??{_ID}{_ID} {_LEVEL} [^\n]{{0,100}}?:(?: |(?=\n))",  # threadtime
    rf"(?:{_TIME}:? )?{_LEVEL}/[^\n:]{{1,100}}: ?",  # time, brief, tag and DDMS
    rf"{_TIME}{_ID}-\d{{1,7}}(?: [^\n]{{1,200}}? {_LEVEL}  |(?:/\S{{1,200}})? {_LEVEL}/[^\n:]{{0,100}}: )",  # Studio
)
# Android Studio indents the further lines of a message, and gives them no prefix.
_LOGCAT_LINE = re.compile(rf"\n(?:{'|'.join(_LOGCAT_PREFIXES)})([^\n]*+(?>(?:\n {{12}}[^\n]*+){{0,200}}))")
_TOOL_PREFIXES = (
    r"[IWEF]\d{4} [\d:.]{1,40} {1,9}\d{1,9} \S{1,200}\] ",  # Abseil
    r"\d{1,6}\.\d\d\.\d{3}\.\d{3} [DIWE] ",  # llama.cpp
    r"[DIWE] [\d:.]{1,40} executorch:\S{1,200}\] ",
    r"INFO: (?:\[\S{1,200}:\d{1,9}\] )?",  # LiteRT
)
_TOOL_PREFIX = re.compile(rf"\n(?:{'|'.join(_TOOL_PREFIXES)})")
_MARGIN = re.compile(r"\n{1,9}((?:> ?){1,9}|[ \t]{1,16})")
_NOT_TEXT = re.compile(r"[\x00-\x07\x0e-\x1a\x1c-\x1f\ufffd]")

Channel = Literal["console", "logcat"]


@dataclass(frozen=True)
class LogBlock:
    """Consecutive lines of one channel of a log, without colours or line prefixes.

    `text` starts and ends with a line break, so that patterns can anchor on one.
    """

    channel: Channel
    text: str

    def line_at(self, position: int) -> str:
        """The line around `position`, shortened and safe to print."""
        start = self.text.rfind("\n", max(0, position - 200), position + 1) + 1 or position
        return shorten(printable(self.text[start : start + 600].partition("\n")[0].strip()), 400)


def decoded(file: BinaryIO, name: str) -> Iterator[str]:
    """Decode a log file in chunks, as UTF-8 or as the UTF-16 that PowerShell writes.

    Invalid bytes are replaced, because generated text may contain them. A file that has too many is refused.
    """
    decoder = saved_decoder(errors="replace")
    text = decoder.decode(file.read(_BLOCK))
    if len(_NOT_TEXT.findall(text)) > 0.3 * len(text):
        raise UsageError(f"{name} is not a text log; unpack it if it is compressed, or save it as UTF-8")
    yield text
    while data := file.read(_BLOCK):
        yield decoder.decode(data)


def blocks(pieces: Iterable[str]) -> Iterator[LogBlock]:
    """Join pieces of text, and split them into blocks of about a million characters."""
    rest = ""
    for piece in pieces:
        for at in range(0, len(piece), _BLOCK):
            rest += piece[at : at + _BLOCK]
            if len(rest) >= _BLOCK:
                cut = _end_of_block(rest)
                yield from _by_channel(rest[:cut])
                rest = rest[cut:]
    yield from _by_channel(rest)


def _end_of_block(text: str) -> int:
    """Choose where to end a block: between lines, and outside the innermost JSON object.

    A line or an object is split only if it is longer than any that a tool prints.
    """
    earliest = len(text) - _LONGEST_OBJECT
    end = text.rfind("\n", earliest)
    opened = text.rfind("{", earliest, max(end, 0))
    if opened > text.rfind("}", earliest, max(end, 0)):
        end = text.rfind("\n", earliest, opened)
    return end if end > 0 else len(text)


def _by_channel(text: str) -> Iterator[LogBlock]:
    plain = "\n" + strip_colours(text).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") + "\n"
    plain = plain.replace("\xa0", " ")  # text copied from a web page has no-break spaces
    parts = _LOGCAT_LINE.split(_without_margin(plain))
    yield LogBlock("console", _TOOL_PREFIX.sub("\n", "".join(parts[::2])))
    if len(parts) > 1:
        yield LogBlock("logcat", _TOOL_PREFIX.sub("\n", "\n".join(["", *parts[1::2], ""])))


def _without_margin(text: str) -> str:
    """Remove the quote marks or the indent that all lines share, as in a log that was pasted into Markdown."""
    if (margin := _MARGIN.match(text)) and not re.search(rf"\n(?!{margin[1]}|[> \t]{{0,99}}\n|\Z)", text):
        return text.replace(f"\n{margin[1]}", "\n")
    return text


def in_order(block: LogBlock, patterns: Iterable[re.Pattern[str]]) -> list[re.Match[str]]:
    """All matches of the patterns, in order of position.

    Patterns that start with literal text are many times faster to search separately than joined with `|`.
    """
    return sorted((match for pattern in patterns for match in pattern.finditer(block.text)), key=re.Match.start)
