"""Reads Google Benchmark's JSON output.

Each repetition is a sample. A benchmark's median or mean is used only if its repetitions were not written.
"""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import Any

from orchestrator.csv_escaping import tidy
from orchestrator.import_export.readers.dates import Dates
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.readers.json_stream import Records, open_json
from orchestrator.import_export.samples import REMEMBERED, BadInput, ImportedSample, ImportedSeries, quoted, to_json
from workers.common.text import bounded, printable
from workers.logs.records import scaled

_TO_MS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
AGGREGATE = re.compile(r"(.+)_(mean|median|stddev|cv|BigO|RMS)", re.S)
STAND_INS = ("median", "mean")
# Context keys that may hold the commit, if the user added one with `--benchmark_context`.
COMMIT_KEYS = ("commit", "git_commit", "git_sha", "revision")


def _contexts(source: ImportFile, first_line: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each result's line and context, in a separate pass: sorted keys put it after the benchmarks."""
    with open_json(source, first_line) as cursor:
        for _ in cursor.documents():
            context: tuple[int, dict[str, Any]] = (cursor.line, {})
            has_benchmarks = False
            for key in cursor.keys():  # noqa: SIM118 - no dictionary
                if key == "context":
                    context = cursor.record()
                elif key == "benchmarks":
                    has_benchmarks = True
                    for _record in cursor.records():
                        pass
                else:
                    cursor.value()
            if not has_benchmarks:
                raise source.error(context[0], "this result has no list of benchmarks")
            yield context


def each_result(source: ImportFile, first_line: int) -> Iterator[tuple[int, dict[str, Any], Records]]:
    """Yields each result's line, context and benchmarks. The caller must read all the benchmarks."""
    with open_json(source, first_line) as cursor:
        for (line, context), _ in zip(_contexts(source, first_line), cursor.documents(), strict=True):
            for key in cursor.keys():  # noqa: SIM118 - no dictionary
                if key == "benchmarks":
                    yield line, context, cursor.records()
                else:
                    cursor.value()


def commit_in(context: Mapping[str, Any]) -> str:
    return next((tidy(str(context[key])) for key in COMMIT_KEYS if context.get(key)), "")


def one_line(name: str) -> str:
    """A tool's name for something, as one printable line of bounded length."""
    return bounded(" ".join(printable(tidy(name)).split()), 200)


def read_google_benchmark(source: ImportFile, first_line: int) -> Iterator[ImportedSample]:
    dates, series = Dates(source.options.date_order or "mdy"), lru_cache(REMEMBERED)(_series)
    for line, context, benchmarks in each_result(source, first_line):
        try:
            time = dates.read(str(context.get("date") or ""))
        except BadInput as flaw:
            raise source.error(line, flaw) from None
        commit = commit_in(context)
        program, host = str(context.get("executable") or ""), tidy(str(context.get("host_name") or ""))
        for at, name, value in _times(source, benchmarks):
            yield ImportedSample(at, series(name, program, host), time, commit, value)


def _series(name: str, program: str, host: str) -> ImportedSeries:
    params = {"program": printable(PureWindowsPath(program).name)} if program else {}
    case = one_line(name)
    return ImportedSeries(
        "google-benchmark", case, "latency_ms", "", to_json(params), host="" if host == "localhost" else host
    )


def _times(source: ImportFile, benchmarks: Records) -> Iterator[tuple[int, str, float]]:
    """Yields each sample's line, benchmark name and time in ms. A benchmark's aggregates follow its repetitions."""
    repeated: set[str] = set()
    stand_ins: dict[str, tuple[int, str, float]] = {}
    for line, row in benchmarks:
        try:
            name, aggregate = _kind(row)
            if row.get("error_occurred") or row.get("skipped"):
                source.notes.left_out["because the benchmark failed or was skipped"] += 1
            elif not aggregate:
                if len(repeated) > REMEMBERED:
                    repeated.clear()
                repeated.add(name)
                yield line, name, _milliseconds(row)
            elif aggregate in STAND_INS and name not in repeated and (aggregate == "median" or name not in stand_ins):
                stand_ins[name] = (line, name, _milliseconds(row))
        except BadInput as flaw:
            raise source.error(line, flaw) from None
    yield from (found for name, found in stand_ins.items() if name not in repeated)


def _kind(row: Mapping[str, Any]) -> tuple[str, str | None]:
    """The benchmark's name, and the aggregate's name if the row is one. Old versions mark that only by a suffix."""
    if not isinstance(name := row.get("name"), str):
        raise BadInput("the benchmark has no name")
    if row.get("run_type") == "iteration":
        return name, None
    if row.get("run_type") == "aggregate" and row.get("run_name") and row.get("aggregate_name"):
        return str(row["run_name"]), str(row["aggregate_name"])
    parts = AGGREGATE.fullmatch(name)
    return (parts[1], parts[2]) if parts else (name, "other" if row.get("run_type") == "aggregate" else None)


def _milliseconds(row: Mapping[str, Any]) -> float:
    unit, time = str(row.get("time_unit")), row.get("real_time")
    if "time_unit" not in row and time is None:
        raise BadInput("the benchmark has no real_time, so this is not Google Benchmark's output")
    if unit not in _TO_MS:
        raise BadInput(f"time_unit is {quoted(unit)}, but must be one of {', '.join(_TO_MS)}")
    try:
        value = scaled(float(str(time)), _TO_MS[unit])
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BadInput(
            "real_time is missing" if time is None else f"real_time is {quoted(time)}, which is not a number"
        )
    return value
