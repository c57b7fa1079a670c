"""Finds the tables of a CSV or Markdown file whose columns have no fixed names, and reads their cells."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.import_export.readers.csv_table import CsvTable
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.samples import Notes

Rows = Iterator[tuple[int, list[str]]]
_RULE = re.compile(r"(?=.*\|)(?=.*-)[\s|:>-]+")
_BAR = re.compile(r"(?<!\\)\|")
_LINK = re.compile(r"\[([^\[\]]*)\]\([^()]*\)")
_MARKUP = re.compile(r"\*\*|`|</?(?:b|i|em|strong|code)>")
_BREAK = re.compile(r"<br ?/?>|&nbsp;")
_PROSE = re.compile(r"^.{100}|: |=.*=| = |[{}]")  # a log's line, which may have commas too
_NUMBER = re.compile(r"[-+]?\d[\d\s.,']*+(?:[eE][-+]?\d+)?(?:±.*|[a-zµμ/%]{1,8}|[KMG]i?B)?")


@dataclass(frozen=True)
class WideTable:
    """A table's titles and rows. `rows` may be called again, and yields each row's line and one cell for each title."""

    line: int
    titles: list[str]
    rows: Callable[[], Rows]
    heading: str = ""


def is_rule(line: str) -> bool:
    """Whether the line is the one under a Markdown table's header."""
    return bool(_RULE.fullmatch(line))


class HeaderSearch:
    """Finds a CSV table's header among a file's lines: the widest row of text that rows with numbers follow."""

    def __init__(self, source: ImportFile) -> None:
        self._source, self._width = source, 1
        self._candidates: dict[str, tuple[int, int, int]] = {}  # for each separator: the titles, cells and line
        self.table: CsvTable | None = None

    def see(self, number: int, line: str, separator: str) -> None:
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        except csv.Error:
            return
        width, count, at = self._candidates.get(separator, (0, 0, 0))
        if not any(map(_NUMBER.fullmatch, cells)):
            titles = [cell for cell in cells if cell]
            if len(titles) > width and not any(map(_PROSE.search, titles)):
                self._candidates[separator] = (len(titles), len(cells), number)
            return
        if width > self._width and width <= len(cells) <= count + 1:
            self._width, self.table = width, CsvTable(self._source, separator, at)
        self._candidates.pop(separator, None)


def csv_tables(table: CsvTable) -> Iterator[WideTable]:
    # The rows are read several times, so the caller counts the ones that it leaves out.
    quiet = replace(table, source=replace(table.source, notes=Notes()))
    titles = [title.replace("\ufeff", "").strip() for title in table.titles]
    titles = titles[: len(table.header)]

    def rows() -> Rows:
        for line, cells in quiet.rows(min(1, len(titles) - 1), 0, keeps_totals=True):
            own = [cell.strip() for cell in cells[:-1]]
            if [own[0].lstrip('\ufeff"').rstrip('"'), *own[1:]] != titles and not own[0].startswith("# "):
                yield line, own

    yield WideTable(table.header_line, titles, rows)


def _plain(cell: str) -> str:
    """A Markdown cell's text, without emphasis or links."""
    text = _BREAK.sub(" ", _MARKUP.sub("", _LINK.sub(r"\1", cell))).replace("\\|", "|").replace("\\_", "_").strip()
    return text.strip(text[0]) if len(text) > 2 and text[0] == text[-1] and text[0] in "*_" else text


def _cells(line: str) -> list[str]:
    return [_plain(cell) for cell in _BAR.split(line.strip().lstrip("> ").removeprefix("|").removesuffix("|"))]


def markdown_tables(source: ImportFile) -> Iterator[WideTable]:
    """Yields each table of a document, with the heading or other line of text that is last before it."""
    source.check_line_lengths()
    heading = caption = previous = ""
    with source.open() as file:
        number = 0
        while line := file.readline():
            number += 1
            if is_rule(line) and "|" in previous and not is_rule(previous):
                titles = _cells(previous)
                rows = partial(_markdown_rows, source, file.tell(), number + 1, len(titles))
                yield WideTable(number - 1, titles, rows, ": ".join(filter(None, (heading, caption))))
            elif line.startswith("#"):
                heading, caption = _plain(line.strip().strip("#")), ""
            elif line.strip() and "|" not in line:
                caption = _plain(line)
            previous = line


def _markdown_rows(source: ImportFile, offset: int, first: int, width: int) -> Rows:
    with source.open() as file:
        file.seek(offset)
        held: list[tuple[int, list[str]]] = []  # a row waits for the next line, which may show it to be a header
        for number, line in enumerate(file, first):
            if is_rule(line) and "--" in line:
                return
            yield from (_fitted(source, *row, width) for row in held)
            cells, follows_a_gap = _cells(line), not held and number > first
            is_prose = follows_a_gap and len(cells) != width and not line.lstrip("> ").startswith("|")
            if line.strip() and ("|" not in line or is_prose):
                return
            held = [(number, cells)] if line.strip() else []
        yield from (_fitted(source, *row, width) for row in held)


def _fitted(source: ImportFile, line: int, cells: list[str], width: int) -> tuple[int, list[str]]:
    if any(cells[width:]) or (len(cells) < width and any(cells[1:])):
        raise source.error(line, f"there are {len(cells)} cells, but {width} columns")
    return line, (cells + [""] * width)[:width]
