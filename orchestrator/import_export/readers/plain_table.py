"""Reads a plain table: the columns date, commit, phone, case, metric and value, plus any that an export has.

The columns, in any order and letter case:

- `date` (or `time`, `timestamp`, `datetime`): without a zone it is UTC.
- `commit` (or `sha`, `hash`, `rev`, `revision`), `phone` (or `device`, `serial`), `case` (or `test`, `benchmark`):
  text.
- `project`, `suite`, `build`: text.
- `params`: a JSON object.
- `model`, `quant`, `threads`, `backend`, `delegate`, `gpu_layers`; `device` beside `phone`: one param each.
- `better`: `higher` or `lower`. The standard metrics need none.
- `unit`, or brackets as in `value (ms)`: it is stored, and must agree with the metric's name and its history. Nothing
  is converted.
- `os`, `driver`, `context` (a JSON object of text): what it was measured with. A change that coincides with a new value
  is not blamed on a commit.
- `temperature_c`, `depth`: numbers. `depth` counts the commits along first parents. `--param` makes `depth`, `os` or
  `driver` a param instead.
- `throttled`, `virtual`, `dated`, `dropped`, `phone_id`: `true` or `false`, and the phone's id.

An unknown column is left out only while it has one value throughout a series, in this import and in earlier ones.
Otherwise the import is refused until you give `--param` or `--ignore`. Columns about one row, such as `notes`, `run` or
`stddev`, are always left out.
"""

import difflib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

from orchestrator.analysis.units import usual_spelling
from orchestrator.csv_escaping import unescape
from orchestrator.import_export.readers.columns import OtherColumns, whole_or_text
from orchestrator.import_export.readers.commits import CommitColumn
from orchestrator.import_export.readers.csv_table import CsvTable, bracketed, column_name
from orchestrator.import_export.samples import (
    NO_DETAILS,
    REMEMBERED,
    BadInput,
    Details,
    ImportedSample,
    ImportedSeries,
    Origin,
    quoted,
    to_json,
)

MAIN = ("date", "commit", "phone", "case", "metric", "value")
MORE = ("project", "suite", "build", "params", "better", "phone_id", "virtual")
ABOUT_POINTS = ("dated", "depth", "temperature_c", "os", "driver", "context")
_DETAILS = ("dropped", *ABOUT_POINTS)
# Rows that differ in one of these columns are not comparable, so the columns become params.
_SETTINGS = ("model", "quant", "threads", "backend", "device", "delegate", "gpu_layers")
_KNOWN = (*MAIN, *MORE, *_DETAILS, *_SETTINGS, "throttled", "unit")
_OTHER_NAMES = {
    "date": ("datetime", "date_time", "timestamp", "time"),
    "commit": ("sha", "hash", "revision", "rev"),
    "phone": ("device", "serial"),
    "case": ("test", "benchmark"),
    "unit": ("units",),
}
_STATISTIC = re.compile(r"\b(?:mean|median|average|avg)\b", re.I)
_ZONE = re.compile(r"(?!GMT$)[A-Z]{2,3}T|(?:UTC|GMT) ?[-+].*|[A-Z][a-z]{3,}/[A-Z][a-z_]{3,}\w*")
_BOOLEANS = dict.fromkeys(("true", "yes", "1", "wahr", "vrai", "verdadero"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "0", "falsch", "faux", "falso"), False)


def _names(table: CsvTable) -> list[str]:
    """The canonical name of each column. Unnamed and duplicate columns get a unique name."""
    source, header = table.source, list(table.header)
    for name, others in _OTHER_NAMES.items():
        if name not in header and (other := next((other for other in others if other in header), None)):
            header[header.index(other)] = name
    for name in _KNOWN:
        if header.count(name) > 1:
            raise source.error(table.header_line, f"there are two columns called '{name}'")
    unknown = [name for name in header if name and name not in _KNOWN]
    for name in (name for name in MAIN if name not in header and not getattr(source.options, name, None)):
        close = difflib.get_close_matches(name, unknown, n=1)
        if close or name in ("case", "metric", "value"):
            advice = f"if that is {quoted(close[0])}, rename it" if close else f"the columns are {', '.join(MAIN)}"
            raise source.error(table.header_line, f"there is no column called '{name}'; {advice}")
    counts = Counter(header)
    return [name if name and counts[name] == 1 else f"{name or 'column'}_{at}" for at, name in enumerate(header, 1)]


def check_zone(about: str) -> None:
    """Raises if the brackets of a date column's title name a time zone other than UTC."""
    if _ZONE.fullmatch(about):
        advice = "write them like 2026-01-31T14:05+08:00"
        raise BadInput(f"dates without a zone are read as UTC, and not as {quoted(about)}; {advice}")


def _unit_of_values(table: CsvTable, at: Mapping[str, int]) -> str:
    """The unit in the brackets of the `value` header.

    Raises if the temperature's header names a unit other than °C, or the date's a time zone other than UTC.
    """
    said = {name: bracketed(table.titles[place]) for name, place in at.items() if place >= 0}
    if usual_spelling(said.get("temperature_c") or "°c") != "°c":
        raise table.source.error(
            table.header_line, f"temperature_c is in °C, and not in {quoted(said['temperature_c'])}"
        )
    try:
        check_zone(said.get("date", ""))
    except BadInput as flaw:
        raise table.source.error(table.header_line, flaw) from None
    return _STATISTIC.sub("", said["value"]).strip(" ,;")


def read_plain(table: CsvTable) -> Iterator[ImportedSample]:
    names, options, others = _names(table), table.source.options, OtherColumns(table.source)
    # A missing column gets index -1, which is the empty cell appended to each row.
    at = {name: names.index(name) if name in names else -1 for name in _KNOWN}
    # `depth`, `os` and `driver` may be settings, like llama-bench's `depth`. Without commits, `depth` always is one.
    settings = set(map(column_name, (*options.params, *options.ignored)))
    if at["commit"] < 0:
        settings.add("depth")
    at |= dict.fromkeys(settings.intersection(("depth", "os", "driver")), -1)
    try:
        unknown = {
            name: place for place, name in enumerate(names) if at.get(name) != place and not others.can_be_skipped(name)
        }
    except BadInput as flaw:
        raise table.source.error(table.header_line, flaw) from None
    keys = (at["case"], at["metric"])
    is_export = at["phone_id"] >= 0 and at["dated"] >= 0
    number, degrees = (table.numbers(name, at[name], keys) for name in ("value", "temperature_c"))
    date = table.dates(at["date"], keys).read
    commit_of = CommitColumn(tuple if is_export else partial(table.column, at["commit"], keys)).read
    naming = itemgetter(*(at[name] for name in ("case", "metric", "phone", *MORE, "unit", *_SETTINGS)))
    named = lru_cache(REMEMBERED)(partial(_series, "export" if is_export else "table", _unit_of_values(table, at)))

    @lru_cache(REMEMBERED)
    def with_others(one: ImportedSeries, cells: tuple[str, ...]) -> ImportedSeries:
        params, left_out = others.sort(zip(unknown, cells, strict=True))
        own = to_json(params | json.loads(one.params or "{}")) if params else one.params
        return one._replace(params=own, left_out=to_json(left_out))

    about = itemgetter(*(at[name] for name in _DETAILS))
    context = lru_cache(256)(_context)

    def details(dropped: str, dated: str, depth: str, temperature: str, *circumstances: str) -> Details:
        warmth = degrees(temperature) if temperature.strip() else None
        is_dated, is_dropped = _boolean("dated", dated) is not False, bool(_boolean("dropped", dropped))
        return Details(is_dated, _depth(depth), warmth, context(*circumstances), is_dropped)

    date_at, commit_at, phone_at, _, _, value_at = (at[name] for name in MAIN)
    throttled_at = at["throttled"]
    has_details = any(at[name] >= 0 for name in _DETAILS)
    needs_phone = phone_at >= 0 and not options.phone
    needs_moment = max(date_at, commit_at) >= 0 and not (options.date or options.commit)
    line = table.header_line
    try:
        for line, cells in table.rows(*keys):
            time, commit, one = date(cells[date_at]), commit_of(cells[commit_at]), named(naming(cells))
            if unknown:
                one = with_others(one, tuple(cells[place] for place in unknown.values()))
            if needs_phone and not one.phone:
                raise BadInput("the phone is empty; fill it in, or pass --phone")
            if needs_moment and time is None and not commit:
                raise BadInput("the date and the commit are both empty; fill one in, or pass --date or --commit")
            throttled = _boolean("throttled", cells[throttled_at]) if cells[throttled_at] else None
            more = details(*about(cells)) if has_details else NO_DETAILS
            yield ImportedSample(line, one, time, commit, number(cells[value_at]), throttled, more)
    except BadInput as flaw:
        raise table.source.error(line, flaw) from None


def _series(origin: Origin, header_unit: str, cells: Sequence[str]) -> ImportedSeries:
    case, metric, phone, project, suite, build, text, better, phone_id, virtual, unit, *settings = map(unescape, cells)
    if better.lower() not in ("", "higher", "lower"):
        raise BadInput(f"better is {quoted(better)}, but must be higher or lower")
    if unit and header_unit and usual_spelling(unit) != usual_spelling(header_unit):
        raise BadInput(f"the unit is {quoted(unit)}, but the header says {quoted(header_unit)}")
    given = zip(_SETTINGS, settings, strict=True)
    params = {name: whole_or_text(value) for name, value in given if value} | _object("params", text)
    return ImportedSeries(
        *(origin, case, metric, phone, to_json(params) if params or text else "", project, suite, build),
        *(better.lower(), phone_id, bool(_boolean("virtual", virtual)), unit or header_unit),
    )


def _object(name: str, text: str) -> dict[str, Any]:
    try:
        found = json.loads(text or "{}")
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise BadInput(f'{name} must be a JSON object, such as {{"model": "qwen"}}, not {quoted(text)}')
    return found


def _context(os: str, driver: str, rest: str) -> str:
    context = _object("context", unescape(rest))
    context |= {name: text for name, text in (("os", unescape(os)), ("driver", unescape(driver))) if text}
    if not all(isinstance(value, str) for value in context.values()):
        raise BadInput("each value in context must be text")
    return to_json(context) if context else ""


def _boolean(name: str, cell: str) -> bool | None:
    if (text := cell.strip().lower()) and text not in _BOOLEANS:
        raise BadInput(f"{name} is {quoted(cell)}, but must be true or false")
    return _BOOLEANS.get(text)


def _depth(cell: str) -> int | None:
    if not (text := cell.strip()):
        return None
    if not isinstance(depth := whole_or_text(text), int) or not 0 <= depth < 2**31:
        raise BadInput(f"depth is {quoted(cell)}, but must be a count of commits")
    return depth
