"""Reads the rows of a CSV file, with any separator and with its header on any line."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

from orchestrator.import_export.readers.dates import Dates
from orchestrator.import_export.readers.import_file import LONGEST_LINE, ImportFile
from orchestrator.import_export.readers.numbers import Numbers

_END = "\udfff"  # a lone surrogate, which no decoded file contains
SEPARATORS = ",;\t|"
_TOTALS = {"total", "totals", "subtotal", "grand total", "sum", "average", "mean", "summe", "gesamt", "合计", "总计"}
# Date and commit columns. A data row never has "sum" or "mean" in one, so such a cell marks a row of totals.
_MOMENTS = (
    "date",
    "datetime",
    "date_time",
    "timestamp",
    "time",
    "commit",
    "build_commit",
    "sha",
    "hash",
    "revision",
    "rev",
)
_FIGURE = re.compile(r"[-+]?[\d\s.,']+(?:[eE][-+]?\d+)?")
_BRACKETS = re.compile(r"[(\[]([^)\]]*)")
_DECORATION = re.compile(r"[\s:=-]*|\s*```\w*\s*")


def column_name(cell: str) -> str:
    """Normalises a header cell to snake_case, dropping any unit in brackets."""
    text = unicodedata.normalize("NFKC", cell).replace("\ufeff", "").casefold().strip('#"* \t\r\n')
    return "_".join(re.split(r"[(\[]", text, maxsplit=1)[0].replace("-", " ").split())


def bracketed(cell: str) -> str:
    """The text in a header cell's brackets, usually a unit."""
    return found[1].strip() if (found := _BRACKETS.search(unicodedata.normalize("NFKC", cell))) else ""


def is_total(cell: str) -> bool:
    return cell.strip().rstrip(":").lower() in _TOTALS


def header_in(line: str, separator: str) -> list[str]:
    return [column_name(cell) for cell in line.split(separator)]


@dataclass(frozen=True)
class CsvTable:
    """A table in a CSV file, whose separator and header line are known."""

    source: ImportFile
    separator: str
    header_line: int
    last_line: int | None = None

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        """A CSV reader that starts at the header. A sentinel line is appended, to detect an unclosed quote."""
        csv.field_size_limit(LONGEST_LINE)
        with self.source.open() as file:
            lines = chain(islice(file, self.header_line - 1, self.last_line), [_END])
            yield csv.reader(lines, delimiter=self.separator, skipinitialspace=True)

    @cached_property
    def titles(self) -> list[str]:
        """The header's cells as they were typed."""
        self.source.check_line_lengths()
        with self.source.open() as file:
            line = next(islice(file, self.header_line - 1, None))
        return next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))

    @cached_property
    def header(self) -> tuple[str, ...]:
        names = list(map(column_name, self.titles))
        return tuple(names[: max((at + 1 for at, name in enumerate(names) if name), default=0)])

    def rows(self, *keys: int, keeps_totals: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yields the line number and cells of each data row, with one empty cell appended.

        `keys` are the indices of two columns that every data row fills. Blank rows, comments, totals and repeated
        headers are skipped.
        """
        header, (one, other) = self.header, keys
        width, title, next_line = len(header), header[other], self.header_line
        starts_with_a_moment, left_out = header[0] in _MOMENTS, self.source.notes.left_out
        with self._reader() as reader:
            try:
                for cells in reader:
                    if cells and cells[-1].endswith(_END):
                        if cells != [_END]:
                            raise csv.Error
                        return
                    line, next_line = next_line, self.header_line + reader.line_num
                    if len(cells) != width:
                        self._fit(line, cells, keys)
                    cells.append("")
                    is_whole = cells[one].strip(" :-") and cells[other].strip(" :-")
                    if line == self.header_line or (not is_whole and _is_blank_or_comment(cells)):
                        continue
                    if title in cells[other].lower() and tuple(map(column_name, cells[:-1])) == header:
                        if any(bracketed(a) != bracketed(b) for a, b in zip(cells, self.titles, strict=False)):
                            raise self.source.error(
                                line, "this header has other units than the first; import each alone"
                            )
                        continue  # a repeated header, from concatenated files
                    is_sum = (starts_with_a_moment and is_total(cells[0])) or (not is_whole and _is_only_a_total(cells))
                    if is_sum and not keeps_totals:
                        left_out["because they are totals"] += 1
                    else:
                        yield line, cells
            except csv.Error:
                raise self.source.error(next_line, "a quote is opened and never closed") from None

    def _fit(self, line: int, cells: list[str], keys: Sequence[int]) -> None:
        """Pads or trims `cells` to the header's width. Raises if that would drop data."""
        width = len(self.header)
        if any(cell.strip() for cell in cells[width:]) and (cells[0][:1] != "#" or all(cells[at] for at in keys)):
            advice = f"a cell that holds {self.separator!r} needs quotes"
            raise self.source.error(line, f"there are {len(cells)} cells, but {width} columns; {advice}")
        cells[width:] = [""] * (width - len(cells))

    def column(self, at: int, keys: Sequence[int]) -> Iterator[str]:
        """Yields one column's cells without validating them. It serves only to infer the column's format."""
        (one, other), last = keys, max(at, *keys)
        with self._reader() as reader, suppress(csv.Error):
            next(reader)
            yield from (cells[at] for cells in reader if len(cells) > last and cells[one] and cells[other])

    def numbers(self, name: str, at: int, keys: Sequence[int]) -> Numbers:
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        usual = "," if self.separator == ";" else "."
        decimal = self.source.options.decimal or ("point" if self._has_no_comma_in_a_cell else None)
        return Numbers(name, partial(self.column, at, keys), decimal, usual)

    @cached_property
    def _has_no_comma_in_a_cell(self) -> bool:
        return self.separator == "," and not self.source.holds('"')

    def dates(self, at: int, keys: Sequence[int]) -> Dates:
        return Dates(self.source.options.date_order, partial(self.column, at, keys))


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if not _DECORATION.fullmatch(cell)]


def _is_blank_or_comment(cells: Sequence[str]) -> bool:
    return not (filled := _filled(cells)) or filled[0].startswith("#")


def _is_only_a_total(cells: Sequence[str]) -> bool:
    """Whether a row is a label such as "total", followed only by numbers."""
    label, *rest = _filled(cells)
    return is_total(label) and all(map(_FIGURE.fullmatch, rest))
