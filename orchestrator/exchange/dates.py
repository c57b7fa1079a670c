"""Dates as spreadsheets spell them. The order of day, month and year is decided from the whole column."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta, timezone
from functools import cached_property, lru_cache
from itertools import groupby

from orchestrator.exchange.samples import REMEMBERED, Flaw, microseconds, quoted

_MONTH_NAMES = (  # how they start in English, German, French, Spanish, Italian, Portuguese and Dutch
    "jan ene gen",
    "feb fev",
    "mar mrz mrt maa",
    "apr avr abr",
    "may mai mag mei",
    "jun juin giu",
    "jul juil lug",
    "aug aou ago",
    "sep set",
    "oct okt ott out",
    "nov",
    "dec dez dic",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_CLOCK = re.compile(
    r"(?:[t_-]|,? +(?:at )?)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? *(?:([ap])\.?m\.?)?"
    r" *(?:z|utc|gmt)? *(?:(?<= )(\d{4}))? *(?:([-+])(\d\d?):?(\d\d)?)?$"
)
_WEEKDAY = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_DIGITS = re.compile(r"(\d{1,4})([-/.年]) ?(\d\d?)[-/.月] ?(\d{1,4})[.日]?")
_NAME = r"(?P<month>[a-z]{3,10})\.?"
_DAY, _YEAR, _GAP = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<year>\d{4}|\d\d)", r"(?: de |, ?|[-/ ] ?)?"
_WORDS = [
    re.compile(_GAP.join(parts))
    for parts in ((_DAY, _NAME, _YEAR), (_NAME, _DAY + r"(?!\d)", _YEAR), (r"(?P<year>\d{4})", _NAME, _DAY))
]
_SERIAL, _SERIAL_ZERO = re.compile(r"\d{5}(?:[.,]\d+)?"), datetime(1899, 12, 30, tzinfo=UTC)
_SERIALS = range(32_874, 73_051)  # from 1990 to 2099: another number in a column called `time` is no date
_RECENT_YEARS = 10
_EPOCH = re.compile(r"(\d{10})(?:[.,](\d+)|(\d{3}))?")


def _split(cell: str) -> tuple[str, re.Match[str] | None]:
    """The day's part of a date, in lower case without accents, and the time of day."""
    text = (
        cell
        if cell.isascii()
        else "".join(c for c in unicodedata.normalize("NFKD", cell) if not "\u0300" <= c < "\u0370")
    )
    text = " ".join(text[:100].lower().split())
    clock = _CLOCK.search(text)
    day = f"{text[: clock.start()]} {clock[6] or ''}".strip() if clock else text
    return (day[weekday.end() :] if (weekday := _WEEKDAY.match(day)) else day), clock


def _day(year: str, month: int | str, day: str) -> datetime:
    if len(year) not in (2, 4):
        raise ValueError(year)
    if len(year) == 2 and int(year) >= 69:
        raise Flaw(f"the year '{year}' is ambiguous; write all four digits, or pass the right --date-order")
    return datetime(int(year) + (2000 if len(year) == 2 else 0), int(month), int(day), tzinfo=UTC)


def _at(day: datetime, clock: re.Match[str]) -> datetime:
    hour, minute, second, fraction, half, _, sign, zone_hours, zone_minutes = clock.groups("")
    if half and int(hour) > 12:
        raise ValueError(hour)
    return day.replace(
        hour=int(hour) % 12 + 12 * (half == "p") if half else int(hour),
        minute=int(minute),
        second=int(second or 0),
        microsecond=int(fraction.ljust(6, "0")[:6]),
        tzinfo=timezone(int(f"{sign}1") * timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0))),
    )


def _may_start_with_year(digits: re.Match[str]) -> bool:
    """With dashes, as in ISO 8601, any year up to this one. Otherwise only a recent one, so 14/03/26 is in 2026."""
    try:
        day = _day(digits[1], digits[3], digits[4])
    except ValueError:
        return False
    today = datetime.now(UTC)
    return day.year <= today.year and (digits[2] == "-" or day.year > today.year - _RECENT_YEARS)


class Dates:
    """`column` reads all of the column again. `order` is dmy, mdy or ymd, if it is known."""

    def __init__(self, order: str | None, column: Callable[[], Iterable[str]] = tuple) -> None:
        self._order, self._column = order, column
        self._midnight = lru_cache(REMEMBERED)(self._read_day)
        self.read = lru_cache(REMEMBERED)(self._read)

    def _read(self, cell: str) -> int | None:
        """In microseconds, or None for an empty cell."""
        if not (text := cell.strip()):
            return None
        try:
            return microseconds(self._parse(text))
        except Flaw:
            raise
        except (ValueError, OverflowError):
            raise Flaw(f"{quoted(text)} is not a date; write it like 2026-01-31 or 2026-01-31 14:05") from None

    def _parse(self, text: str) -> datetime:
        if not text[:10].isdecimal() or len(text) == 8:
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                pass
        if epoch := _EPOCH.fullmatch(text):
            fraction = timedelta(microseconds=int((epoch[2] or epoch[3] or "").ljust(6, "0")[:6]))
            return datetime.fromtimestamp(int(epoch[1]), UTC) + fraction
        if _SERIAL.fullmatch(text) and int(text[:5]) in _SERIALS:
            return _SERIAL_ZERO + timedelta(seconds=round(86_400 * float(text.replace(",", "."))))
        day, clock = _split(text)
        return _at(self._midnight(day), clock) if clock else self._midnight(day)

    def _read_day(self, text: str) -> datetime:
        for pattern in _WORDS:
            if (words := pattern.fullmatch(text)) and (name := words["month"]):
                year, day = words["year"], words["day"]
                if self._order == "ymd" and len(year) == 2 and text[0].isdecimal():
                    year, day = day, year
                return _day(year, _MONTHS.get(name[:4]) or _MONTHS.get(name[:3], 0), day)
        if not (digits := _DIGITS.fullmatch(text)):
            raise ValueError(text)
        first, mark, second, third = digits.groups()
        order = "ymd" if len(first) == 4 or mark == "年" else self._order
        if not order and len(third) == 2 and first != third and _may_start_with_year(digits) and self._years_first:
            raise Flaw(f"the date '{text}' is ambiguous: is the year first or last? Pass --date-order ymd, dmy or mdy")
        order = order or self._decide(text, mark, int(first), int(second))
        parts = dict(zip(order, (first, second, third), strict=True))
        return _day(parts["y"], parts["m"], parts["d"])

    def _decide(self, text: str, mark: str, first: int, second: int) -> str:
        if len(self._shown) > 1:
            days, months = self._shown["dmy"], self._shown["mdy"]
            raise Flaw(f"the dates are ambiguous: '{days}' starts with its day, but '{months}' with its month")
        if self._shown:
            return next(iter(self._shown))
        if mark == "." or first == second or max(first, second) > 12:  # nobody puts the month first with dots
            return "mdy" if second > 12 else "dmy"
        raise Flaw(f"the date '{text}' is ambiguous: is the day or the month first? Pass --date-order dmy or mdy")

    @cached_property
    def _years_first(self) -> bool:
        """Whether every date of the column with a short year could start with it."""
        found = (_DIGITS.search(cell) for cell, _ in groupby(cell.lstrip()[:40] for cell in self._column()))
        return all(_may_start_with_year(one) for one in found if one and len(one[1]) < 3 and len(one[4]) < 3)

    @cached_property
    def _shown(self) -> dict[str, str]:
        """A date for each order that is the only one that some date fits."""
        found: dict[str, str] = {}
        for cell, _ in groupby(cell.lstrip()[:40] for cell in self._column()):
            if (digits := _DIGITS.search(cell)) and len(digits[1]) < 3:
                first, second = int(digits[1]), int(digits[3])
                if min(first, second) <= 12 < max(first, second) <= 31:
                    found.setdefault("dmy" if first > 12 else "mdy", digits[0])
        return found
