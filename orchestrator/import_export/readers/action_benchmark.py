"""Reads the history that github-action-benchmark keeps: `data.js`, or the same JSON alone. No script is executed."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from orchestrator.analysis.units import usual_spelling
from orchestrator.import_export.readers.dates import Dates
from orchestrator.import_export.readers.google_benchmark import AGGREGATE, STAND_INS, one_line
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.readers.json_stream import open_json
from orchestrator.import_export.readers.metric_names import SECONDS, direction_of_unit, metric_name
from orchestrator.import_export.samples import REMEMBERED, BadInput, ImportedSample, ImportedSeries, quoted, to_json
from workers.logs.records import scaled

ASSIGNMENT = re.compile(r"\s*window\.BENCHMARK_DATA\s*=")
_END = re.compile(";")
_CUSTOM = {"customBiggerIsBetter": "higher", "customSmallerIsBetter": "lower"}
# The `extra` of Go and JMH has a setting that the benchmark's name lacks.
_IN_EXTRA = {"go": ("procs", re.compile(r"(\d{1,9}) procs")), "jmh": ("threads", re.compile(r"threads: (\d{1,9})"))}
_usual = lru_cache(1024)(usual_spelling)


class _Bench(NamedTuple):
    name: str
    value: object
    unit: str
    extra: str


def read_action_benchmark(source: ImportFile, first_line: int) -> Iterator[ImportedSample]:
    entries = _Entries(source)
    with open_json(source, first_line) as cursor:
        while cursor.peek():
            cursor.skip(ASSIGNMENT)
            for key in cursor.keys():  # noqa: SIM118 - no dictionary
                if key != "entries":
                    cursor.value()
                    continue
                for suite in cursor.keys():  # noqa: SIM118 - no dictionary
                    for line, entry in cursor.records():
                        try:
                            yield from entries.read(line, str(suite), entry)
                        except BadInput as flaw:
                            raise source.error(line, flaw) from None
            cursor.skip(_END)


class _Entries:
    """Converts entries to samples. An entry has one run's results for one suite."""

    def __init__(self, source: ImportFile) -> None:
        self._notes, self._date = source.notes, Dates(source.options.date_order).read
        self._first_units: dict[tuple[str, str, str], str] = {}
        self._series = lru_cache(REMEMBERED)(self._named)

    def read(self, line: int, suite: str, entry: Mapping[str, Any]) -> Iterator[ImportedSample]:
        commit, tool = entry.get("commit"), str(entry.get("tool"))
        commit = str((commit.get("id") if isinstance(commit, dict) else commit) or "")
        time = self._date(str(entry.get("date") or ""))
        for bench in _results(tool, _benches(entry)):
            if bench.value is None:  # JavaScript writes NaN as null
                self._notes.left_out["because their value is null"] += 1
                continue
            series, scale = self._series(suite, tool, bench.name, bench.unit, _params(tool, bench.extra))
            yield ImportedSample(line, series, time, commit, scaled(_number(bench), scale))

    def _named(self, suite: str, tool: str, name: str, unit: str, params: str) -> tuple[ImportedSeries, float]:
        """A benchmark's series, and the factor that puts a value in the series' unit.

        Catch2 and others choose ns, us or ms anew for each value, so a series keeps the first that it had.
        """
        kind, size = _dimension(unit)
        first = self._first_units.setdefault((suite, name, kind), unit) if kind else unit
        if (scale := size / _dimension(first)[1]) != 1:
            self._notes.add(f"Values in {quoted(unit)} were converted to {quoted(first)}, which their series began in.")
        usual = _usual(first)
        metric, better = metric_name("", usual)[:200], _direction(tool, first)
        named = ImportedSeries("github-action-benchmark", one_line(name), metric, "", params, suite=one_line(suite))
        return named._replace(better=better, unit=one_line(first)), scale


def _params(tool: str, extra: str) -> str:
    if tool not in _IN_EXTRA:
        return "{}"
    name, pattern = _IN_EXTRA[tool]
    return to_json({name: int(found[1])} if (found := pattern.search(extra)) and found[1] != "1" else {})


def _dimension(unit: str) -> tuple[str, float]:
    """For a time or a rate, its unit with seconds for the time, and how many of those one `unit` is."""
    top, bar, bottom = _usual(unit).partition("/")
    if top in SECONDS:
        return f"s{bar}{bottom}", SECONDS[top]
    return (f"{top}/s", 1 / SECONDS[bottom]) if bottom in SECONDS else ("", 1)


def _direction(tool: str, unit: str) -> str:
    """The unit decides: the action's one direction for each tool is wrong for JMH's ops/s and Go's MB/s.

    A custom tool states its direction. That holds unless a time or a rate contradicts it.
    """
    by_unit = direction_of_unit(_usual(unit))
    if stated := _CUSTOM.get(tool):
        return "" if _dimension(unit)[0] and by_unit != stated else stated
    return by_unit or ("lower" if unit.endswith(("/op", "/iter")) else "")


def _benches(entry: Mapping[str, Any]) -> list[_Bench]:
    benches = entry.get("benches")
    if not isinstance(benches, list) or not all(isinstance(one, dict) and "name" in one for one in benches):
        raise BadInput("the entry must have a list of benches, each with a name")
    return [
        _Bench(str(one["name"]), one.get("value"), str(one.get("unit") or "").strip(), str(one.get("extra") or ""))
        for one in benches
    ]


def _results(tool: str, benches: list[_Bench]) -> Iterator[_Bench]:
    """Yields each measurement once, under its benchmark's name."""
    names = {bench.name for bench in benches}
    for bench in benches:
        if tool == "go":
            # With -benchmem, the unit holds the other figures: "ns/op 16 B/op 1 allocs/op". Newer versions of the
            # action also list each figure alone, as "NAME - UNIT".
            unit, *rest = bench.unit.split() or [""]
            if f"{bench.name} - {unit}" not in names:
                yield bench._replace(name=bench.name.removesuffix(f" - {unit}"), unit=unit)
                yield from (bench._replace(value=v, unit=u) for v, u in zip(rest[::2], rest[1::2], strict=False))
        elif tool == "googlecpp" and (parts := AGGREGATE.fullmatch(bench.name)):
            stand_in = next((kind for kind in STAND_INS if f"{parts[1]}_{kind}" in names), None)
            if not any(f"{parts[1]}_{kind}" in names for kind in ("stddev", "BigO")):
                yield bench  # a benchmark that is only called like an aggregate
            elif parts[1] not in names and parts[2] == stand_in:
                yield bench._replace(name=parts[1])
        elif tool == "benchmarkluau":  # the action leaves the value's first digit in the unit
            yield bench._replace(unit=bench.unit.lstrip("0123456789"))
        else:
            yield bench


def _number(bench: _Bench) -> float:
    try:
        value = float(str(bench.value))  # older versions store a custom tool's value as it came, which may be text
    except ValueError:
        value = math.nan
    if not abs(value) < 1e290:
        raise BadInput(f"the value of {quoted(bench.name)} is {quoted(bench.value)}, which is not a number")
    return value
