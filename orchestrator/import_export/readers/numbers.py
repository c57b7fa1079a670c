"""Reads the numbers of an imported file. A value that could be read two ways is read like the rest of its column."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property

from babel import Locale
from babel.numbers import parse_decimal

from orchestrator.import_export.samples import BadInput, quoted

_MARKS = {"point": ".", "comma": ","}
_LOCALES = {".": Locale("en"), ",": Locale("de")}
_SHAPE = re.compile(r"[-+]?[\d.,' ]{1,400}(?:[eE][-+]?\d{1,3})?", re.A)
_THOUSANDS = re.compile(r"[.,]\d{3}(?!\d)")
_SIGNS = str.maketrans({"\u2212": "-", "\u2019": "'"})


def _readings(cell: str, marks: str = ".,") -> dict[str, float]:
    """The cell's value with each of the decimal `marks` that fits it."""
    text, found = unicodedata.normalize("NFKC", cell).translate(_SIGNS).strip().removeprefix("+"), {}
    # Normalising turns a footnote's mark, as in 16.4¹, into a digit.
    is_marked = not cell.isascii() and any(sign.isdigit() and not sign.isdecimal() for sign in cell)
    for mark in marks if _SHAPE.fullmatch(text) and not is_marked else ():
        group = "," if mark == "." else "."
        number = text.replace("'", group).replace(" ", group)
        try:
            if group not in number:
                found[mark] = float(number.replace(mark, "."))
            elif _THOUSANDS.search(number):  # Babel is slow, so it only checks what may be grouped digits
                found[mark] = float(parse_decimal(number, _LOCALES[mark], strict=True))
        except (ValueError, ArithmeticError):
            continue
    return {mark: value for mark, value in found.items() if math.isfinite(value)}


class Numbers:
    """Reads one column of numbers.

    `column` yields all its cells, and `usual` is the decimal mark that usually goes with the file's separator.
    """

    def __init__(self, name: str, column: Callable[[], Iterable[str]], flag: str | None, usual: str) -> None:
        self._name, self._column, self._usual = name, column, usual
        self._given = _MARKS[flag] if flag else None

    def __call__(self, cell: str) -> float:
        found, text = _readings(cell, self._given or ".,"), cell.strip()
        if not found:
            how = f" with '{self._given}' as its decimal mark" if _readings(cell) else ""
            raise BadInput(
                f"the {self._name} {quoted(cell)} is not a number{how}" if text else f"the {self._name} is empty"
            )
        if len({*found.values()}) == 1:
            return found[min(found)]
        if len(self._shown) == 1 or (not self._shown and self._usual in text):
            return found[min(self._shown, default=self._usual)]
        both = " or ".join(f"{value:g}" for value in sorted(found.values()))
        raise BadInput(f"the {self._name} '{text}' is ambiguous: {both}? Pass --decimal point or --decimal comma")

    @cached_property
    def _shown(self) -> set[str]:
        """The decimal marks of the values that can be read in only one way."""
        return {min(found) for found in map(_readings, self._column()) if len(found) == 1}
