"""Reads the dates of an imported file. The order of day, month and year must fit the whole column."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property, lru_cache, partial

from babel.dates import get_month_names
from dateutil import parser

from orchestrator.import_export.samples import REMEMBERED, BadInput, microseconds, quoted

_LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl")
# A date whose order is ambiguous, such as 02/03/26.
_NUMERIC = re.compile(r"(?<![\d:])(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?![\d:])")
# dateutil would read GMT+8 as POSIX does, which is the wrong way round.
_BEFORE_AN_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[-+]\d)", re.I)
_SERIAL, _SERIAL_ZERO = re.compile(r"\d{5}(?:[.,]\d+)?"), datetime(1899, 12, 30, tzinfo=UTC)
_SERIALS = range(32_874, 73_051)  # spreadsheet day numbers from 1990 to 2099; other numbers are not dates
_UNIX = re.compile(r"(\d{10})(?:[.,](\d+)|(\d{3}))?")
_RECENT_YEARS = 10
_DEFAULT, _OTHER_DEFAULT = datetime(2004, 1, 1), datetime(2008, 3, 3)  # noqa: DTZ001


@cache
def _parser() -> parser.parser:
    names = [get_month_names(width, locale=name) for name in _LANGUAGES for width in ("wide", "abbreviated")]

    class Words(parser.parserinfo):
        JUMP = [*parser.parserinfo.JUMP, "de", "年", "月", "日"]
        MONTHS = [
            (*own, *(one[number].rstrip(".") for one in names), *["Mrz"] * (number == 3))  # type: ignore[misc]
            for number, own in enumerate(parser.parserinfo.MONTHS, 1)
        ]

    return parser.parser(Words())


def _offset(name: str | None, seconds: int | None) -> int:
    """A time zone's offset in seconds. A bare name such as CST is refused, because it can mean several zones."""
    if name and seconds is None:
        raise ValueError(name)
    return seconds or 0


def _in_order(found: re.Match[str], order: str) -> datetime | None:
    """The day that a numeric date names, if it can be read in this order."""
    parts = dict(zip(order, found.group(1, 3, 4), strict=True))
    with suppress(ValueError):
        if len(parts["y"]) > 1 and len(parts["d"]) < 3:
            return datetime(int(parts["y"]) + 2000 * (len(parts["y"]) == 2), int(parts["m"]), int(parts["d"]))  # noqa: DTZ001
    return None


def _possible_orders(found: re.Match[str]) -> set[str]:
    """The orders of day, month and year in which a numeric date is valid.

    A two-digit year may come first only if it is not in the future, and is recent or the date has dashes. So 14/03/26
    is in 2026.
    """
    orders = {order for order in ("dmy", "mdy") if _in_order(found, order)}
    if day := _in_order(found, "ymd"):
        age = datetime.now(UTC).year - day.year
        orders |= {"ymd"} if age >= 0 and (found[2] == "-" or age < _RECENT_YEARS) else set()
    return orders


class Dates:
    """Reads one column of dates. `order` is dmy, mdy or ymd if the user gave it, and `column` reads all the cells."""

    def __init__(self, order: str | None, column: Callable[[], Iterable[str]] = tuple) -> None:
        self._order, self._column = order, column
        self.read = lru_cache(REMEMBERED)(self._read)

    def _read(self, cell: str) -> int | None:
        """Parses a cell to microseconds since the Unix epoch, or to None if it is empty."""
        if not (text := cell.strip()):
            return None
        try:
            return microseconds(self._parse(text[:100]))
        except BadInput:
            raise
        except (ValueError, OverflowError):
            raise BadInput(f"{quoted(text)} is not a date; write it like 2026-01-31 or 2026-01-31 14:05") from None

    def _parse(self, text: str) -> datetime:
        if unix := _UNIX.fullmatch(text):
            return datetime.fromtimestamp(float(f"{unix[1]}.{unix[2] or unix[3] or 0}"), UTC)
        if _SERIAL.fullmatch(text) and int(text[:5]) in _SERIALS:
            return _SERIAL_ZERO + timedelta(seconds=round(86_400 * float(text.replace(",", "."))))
        # fromisoformat would take the ninth digit of a long number for the T before a time.
        if not re.match(r"\d{9}", text):
            with suppress(ValueError):
                return datetime.fromisoformat(text)
        if found := _NUMERIC.search(text):
            if not (day := _in_order(found, self._order or self._order_of(found))):
                raise ValueError(text)
            text = f"{text[: found.start()]}{day:%F}{text[found.end() :]}"
        year_first = self._order == "ymd" and text[0].isdecimal()
        parse = partial(_parser().parse, _BEFORE_AN_OFFSET.sub("", text), tzinfos=_offset, yearfirst=year_first)
        one: datetime = parse(_DEFAULT)
        # A missing part comes from the default, and changes with it. A weekday alone moves the day within a week.
        may_lack_a_part = one.year == _DEFAULT.year or one.month == _DEFAULT.month or one.day < _DEFAULT.day + 7
        if text.isdecimal() or (may_lack_a_part and one != parse(_OTHER_DEFAULT)):
            raise ValueError(text)
        return one

    def _order_of(self, found: re.Match[str]) -> str:
        own = _possible_orders(found)
        orders = own & self._fitting
        if own and not orders:
            raise BadInput(f"the dates are ambiguous: '{found[0]}' is in an order that does not fit all the others")
        if found[2] == "." and "dmy" in orders:  # nobody puts the month first with dots
            orders -= {"mdy"}
        if len({_in_order(found, order) for order in orders}) > 1:
            raise BadInput(f"the date '{found[0]}' is ambiguous; pass --date-order {' or '.join(sorted(orders))}")
        return min(orders, default="dmy")

    @cached_property
    def _fitting(self) -> set[str]:
        """The orders that fit every numeric date of the column."""
        orders = {"dmy", "mdy", "ymd"}
        for cell in self._column():
            if found := _NUMERIC.search(cell[:100]):
                orders &= _possible_orders(found) or orders
        return orders
