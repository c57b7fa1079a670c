"""Escapes CSV cells so that no spreadsheet runs them as formulas, and unescapes them without loss."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable

_MARK = "'"
_SIGNS = ("=", "+", "-", "@")
# A spreadsheet that expects another separator starts a new cell after one of these.
_AFTER_SEPARATOR, _BEFORE_SIGN = r"(?<=[,;\t\r\n])", r"""(?='*+(?>(?:"|[^\S\t\r\n])*)[=+@-])"""
_UNMARKED, _MARKED = re.compile(_AFTER_SEPARATOR + _BEFORE_SIGN), re.compile(_AFTER_SEPARATOR + _MARK + _BEFORE_SIGN)
# What a spreadsheet makes of a hash such as 12e4567, or of a long one without letters.
MANGLED = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d+")


def tidy(text: str) -> str:
    """Strips and normalises text, so that names that look the same are equal."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def _needs_mark(text: str) -> bool:
    bare = text.lstrip(_MARK)
    return bare.lstrip('" ').startswith(_SIGNS) or tidy(bare) != bare or bool(MANGLED.fullmatch(bare))


def is_literal(cell: str) -> bool:
    """Whether the cell starts with the apostrophe that `escape` adds."""
    return cell.startswith(_MARK) and _needs_mark(cell)


def escape(text: str) -> str:
    marked = _UNMARKED.sub(_MARK, text)
    return _MARK + marked if _needs_mark(marked) else marked


def unescape(cell: str) -> str:
    """Reverses `escape`. A cell that was not escaped is stripped and normalised."""
    text = cell[1:] if is_literal(cell) else tidy(cell)
    return _MARKED.sub("", text) if _MARK in text else text


def csv_line(values: Iterable[str | float | None]) -> str:
    line = io.StringIO()
    cells = (escape(one) if isinstance(one, str) else "" if one is None else repr(one).lower() for one in values)
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"
