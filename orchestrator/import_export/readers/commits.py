"""Reads a table's commit column, and detects hashes that a spreadsheet has reformatted as numbers."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import groupby

from orchestrator.csv_escaping import MANGLED, is_literal, unescape
from orchestrator.import_export.samples import REMEMBERED, BadInput

_FORMATTED = re.compile(r"(\d{7,}|\d{1,3}(?:[,. ']\d{3}){2,})(?:[.,]00?)?", re.A)
_HASH = re.compile(r"[0-9a-f]{7,64}")
_ADVICE = "format the column as text, enter the commits again, and save"


class CommitColumn:
    """Reads the cells of a commit column. `column` rereads the whole column, to find the usual hash length."""

    def __init__(self, column: Callable[[], Iterable[str]]) -> None:
        self._column = column
        self.read = lru_cache(REMEMBERED)(self._read)

    def _read(self, cell: str) -> str:
        text = unescape(cell)
        if is_literal(cell):
            return text
        if MANGLED.fullmatch(text):
            raise BadInput(f"a spreadsheet has turned a commit into the number {text}; {_ADVICE}")
        if (number := _FORMATTED.fullmatch(text)) and self._length:
            text = re.sub(r"\D", "", number[1])
        if text.isdecimal() and self._length not in (None, len(text)):
            problem = f"the other commits have {self._length} characters, so a spreadsheet took {text} for a number"
            raise BadInput(f"{problem}; {_ADVICE}")
        return text

    @cached_property
    def _length(self) -> int | None:
        """The length of the column's non-numeric commits, or None unless all are hashes of one length."""
        lengths = set()
        for text in (cell.strip() for cell, _ in groupby(self._column())):
            if text and not text.isdecimal() and not _FORMATTED.fullmatch(text) and not MANGLED.fullmatch(text):
                lengths.add(len(text) if _HASH.fullmatch(text) else None)
                if None in lengths or len(lengths) > 1:
                    return None
        return next(iter(lengths), None)
