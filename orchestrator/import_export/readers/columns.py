"""Handles the columns that a file's format does not define.

They cannot simply be dropped, because one of them may be the only difference between two rows.
"""

import json
import re
from collections.abc import Iterable
from functools import lru_cache

from orchestrator.api_models.history import MOST_COLUMNS
from orchestrator.csv_escaping import unescape
from orchestrator.import_export.readers.csv_table import column_name, is_total
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.samples import BadInput
from workers.common.text import bounded, printable
from workers.protocol import Params

# Columns with these names annotate a single row. They are not settings of the measurement.
REMARKS = re.compile(r"(note|comment|remark)s?|author|(commit_)?(message|subject)|url|link")
# These columns are annotations too, but only if they hold a number or a time. A `run` called "cold" is a setting.
_FIGURES = re.compile(
    r"(run|rep|repeat|repetition|iteration|trial|sample|row)(_id|_no|_index|_number)?|id|index|time|column_1"
    r"|std|stdev|stddev|std_dev|stderr|sd|error|variance|min|max|mean|median|avg|p\d\d|speedup_?%?"
)
_FIGURE = re.compile(r"[-+±\d\s.,:%]*(?:e[-+]?\d+|[ap]m|x)?", re.I)


def whole_or_text(text: str) -> int | str:
    """The cell as an integer if it is one, such as `4` or `4.0`, and otherwise unchanged."""
    whole = text.removesuffix(".0").removesuffix(",0")
    return int(whole) if len(whole) < 20 and whole.removeprefix("-").isdecimal() else text


class OtherColumns:
    """Classifies a file's unknown columns according to `--param` and `--ignore`."""

    def __init__(self, source: ImportFile) -> None:
        self._met = source.notes.columns
        self._params = set(map(column_name, source.options.params))
        self._ignored = set(map(column_name, source.options.ignored))
        self._name = lru_cache(MOST_COLUMNS)(self._meet)

    def _meet(self, column: str) -> str:
        """Records that the column was seen, and returns its normalised name."""
        self._met.add(name := bounded(printable(column_name(column)), 200) or "unnamed")
        if len(self._met) > MOST_COLUMNS:
            raise BadInput(f"there are more than {MOST_COLUMNS:,} unknown columns")
        return name

    def can_be_skipped(self, column: str) -> bool:
        return (name := self._name(column)) in self._ignored and name not in self._params

    def sort(self, cells: Iterable[tuple[str, object]]) -> tuple[Params, dict[str, str]]:
        """Splits a row's unknown cells into `--param` values, and values that must be constant within a series."""
        params: Params = {}
        left_out: dict[str, str] = {}
        for column, cell in cells:
            name = self._name(column)
            text = unescape(cell) if isinstance(cell, str) else "" if cell is None else json.dumps(cell)
            if name in self._params:
                params |= {name: whole_or_text(text)} if text else {}
            elif name not in self._ignored and not _is_about_the_row(name, text):
                left_out[name] = bounded(printable(str(whole_or_text(text))), 200)
        return params, left_out


def _is_about_the_row(name: str, text: str) -> bool:
    return bool(not is_total(text) if REMARKS.fullmatch(name) else _FIGURES.fullmatch(name) and _FIGURE.fullmatch(text))
