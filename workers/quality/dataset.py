"""Reads the items of a JSONL or CSV dataset, one at a time.

The columns:

- `prompt`, `question`, `input` or `audio` has what is asked.
- `expected`, `answer`, `answers`, `expected_answer`, `expected_output`, `target`, `reference` or `transcript` has the
  right answer. In JSONL, a list gives several.
- `choices` or `options` has a list, or texts joined by `|`. Columns `A`, `B` and so on do too.
"""

import csv
import io
import json
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from workers.common.errors import UsageError
from workers.common.text import saved_decoder, shorten

MOST_ITEMS, MOST_BYTES, LONGEST_LINE = 100_000, 64 << 20, 1 << 20
LETTERS = string.ascii_uppercase
_LATEST_HEADER = 30
_SEPARATORS = ",;\t|"
# The first name of each is preferred, so that it settles a file which has several of the others.
_PROMPTS = ("prompt", "question", "input", "audio")
_ANSWERS = ("expected", "answer", "answers", "expected_answer", "expected_output", "target", "reference", "transcript")
_UNDECODED = re.compile("[\ud800-\udfff]")
_SAVE_AS = 'save it as "CSV UTF-8", or as JSONL'


class BadItem(ValueError):
    """An item cannot be used. The message says why."""


@dataclass(frozen=True)
class Item:
    """One row of a dataset. Any of `expected` is right. `row` has all of its columns, by their names in lower case."""

    line: int
    prompt: str
    expected: Sequence[str]
    choices: Sequence[str]
    row: Mapping[str, Any]


@dataclass(frozen=True)
class Dataset:
    """A dataset's file. `name` is what messages call it."""

    path: Path
    name: str

    def error(self, line: int, problem: object) -> UsageError:
        return UsageError(f"{self.name}, line {line}: {problem}")

    def __iter__(self) -> Iterator[Item]:
        if self.path.stat().st_size > MOST_BYTES:
            raise UsageError(f"{self.name} is larger than {MOST_BYTES >> 20} MiB, the limit for a dataset")
        count = 0
        for count, (line, row) in enumerate(self._rows(), 1):
            if count > MOST_ITEMS:
                raise self.error(line, f"a dataset may have at most {MOST_ITEMS:,} items")
            try:
                yield _item(line, row)
            except BadItem as problem:
                raise self.error(line, problem) from None
        if not count:
            raise UsageError(f"{self.name} has no items")

    def _lines(self) -> Iterator[str]:
        with self.path.open("rb") as file:
            (decoder := saved_decoder(errors="replace")).decode(start := file.read(4), final=True)
            if start in (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1"):
                raise UsageError(f"{self.name} is a workbook, an archive or a Parquet file; {_SAVE_AS}")
            file.seek(0)
            text, number = io.TextIOWrapper(file, str(decoder.encoding and decoder.encoding.name), "surrogateescape"), 0
            try:
                for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), 1):
                    if len(line) > LONGEST_LINE:
                        raise self.error(number, f"the line is longer than {LONGEST_LINE:,} characters")
                    if "\0" in line or _UNDECODED.search(line):
                        raise self.error(number, f"this is not UTF-8 text; {_SAVE_AS}")
                    yield line.lstrip("\ufeff")
            except UnicodeError:
                raise self.error(number + 1, f"the text is damaged; {_SAVE_AS}") from None
            finally:
                text.detach()

    def _rows(self) -> Iterator[tuple[int, Mapping[str, Any]]]:
        lines = self._lines()
        first = list(islice(lines, _LATEST_HEADER))
        opening = next((line.strip() for line in first if line.strip()), "")
        if opening.startswith("{") or not opening:
            return self._json_rows(chain(first, lines))
        lines_and_separators = [(at, separator) for at in range(len(first)) for separator in _SEPARATORS]
        headers = {(at, one): set(map(_column, first[at].split(one))) for at, one in lines_and_separators}
        # A title may be the one word "Question", so a line that names the answers too is preferred.
        found = [place for place, names in headers.items() if names & set(_PROMPTS)]
        for at, separator in sorted(found, key=lambda place: headers[place].isdisjoint(_ANSWERS))[:1]:
            return self._csv_rows(chain(first[at:], lines), at, separator)
        if opening.startswith("["):
            raise UsageError(f"{self.name} is one JSON list; JSONL has an object on each line, as `jq -c '.[]'` writes")
        if any(line.lstrip().startswith("{") for line in first):  # this names the line that is not JSON
            return self._json_rows(first)
        raise UsageError(f"{self.name} has no header with a column called {' or '.join(_PROMPTS)}")

    def _json_rows(self, lines: Iterable[str]) -> Iterator[tuple[int, Mapping[str, Any]]]:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line.strip())
            except (ValueError, RecursionError) as error:
                why = (
                    f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too large"
                )
                raise self.error(number, f"this is not one whole JSON object ({why})") from None
            if not isinstance(row, dict):
                raise self.error(number, 'expected an object such as {"prompt": "...", "expected": "..."}')
            yield number, {_column(key): value for key, value in row.items()}

    def _csv_rows(self, lines: Iterable[str], skipped: int, separator: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        reader, next_line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), skipped + 1
        header: list[str] = []
        try:
            for cells in reader:
                line, next_line = next_line, skipped + reader.line_num + 1
                names = list(map(_column, cells))
                if not header:
                    header = names
                    if twice := [name for name in header if name and header.count(name) > 1]:
                        raise self.error(line, f"two columns are called {twice[0]}")
                elif any(names) and names != header:
                    width = max(at for at, name in enumerate(header, 1) if name)
                    if any(cell.strip() for cell in cells[width:]):
                        advice = f"a cell that holds {separator!r} needs quotes"
                        raise self.error(line, f"there are more cells than the {width} columns; {advice}")
                    yield line, dict(zip(header, chain(cells, [""] * width), strict=False))
        except csv.Error:
            problem = 'a quote is never closed, or is followed by more text; write a quote inside a cell as ""'
            raise self.error(next_line, problem) from None


def _column(name: str) -> str:
    return "_".join(name.strip().strip('"').casefold().replace("-", " ").split())


def _value(row: Mapping[str, Any], names: Sequence[str]) -> Any:
    found = [names[0]] if names[0] in row else [name for name in names if name in row]
    if len(found) > 1:
        raise BadItem(f"both {found[0]} and {found[1]} could be meant; call the right one {names[0]}")
    return row[found[0]] if found else None


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if _UNDECODED.search(text):
        raise BadItem("half of a character is missing from a \\u escape")
    return text.strip()


def _choices(row: Mapping[str, Any]) -> list[str]:
    given = row.get("choices") or row.get("options")
    if given is None:
        given = [row.get(letter) for letter in LETTERS.lower()]
        given = given[: given.index(None)] if None in given else given
    elif not isinstance(given, list):
        given = str(given).split("|")
    choices = list(map(_text, given))
    while choices and not choices[-1]:
        choices.pop()
    return choices


def _item(line: int, row: Mapping[str, Any]) -> Item:
    prompt, expected = _value(row, _PROMPTS), _value(row, _ANSWERS)
    if row.keys().isdisjoint(_PROMPTS):
        raise BadItem(f"there is no prompt; it has {shorten(', '.join(row), 100) or 'no keys'}")
    if isinstance(prompt, list | dict):
        raise BadItem("the prompt is not text")
    if prompt is None or not _text(prompt):
        raise BadItem("the prompt is empty")
    several = expected if isinstance(expected, list) else [] if expected is None else [expected]
    return Item(line, _text(prompt), [text for text in map(_text, several) if text], _choices(row), row)
