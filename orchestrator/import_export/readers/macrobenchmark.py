"""Reads the `benchmarkData.json` of Jetpack's Macrobenchmark and Microbenchmark. Each run is one sample."""

import re
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.import_export.readers.columns import OtherColumns
from orchestrator.import_export.readers.dates import Dates
from orchestrator.import_export.readers.google_benchmark import COMMIT_KEYS, commit_in, each_result, one_line
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.samples import BadInput, Details, ImportedSample, ImportedSeries, quoted, to_json

# The library ends a metric's name with its unit, and less of each of these is better.
_UNITS = {"Ns": "ns", "Us": "us", "Ms": "ms", "Kb": "KB", "Bytes": "bytes", "Uws": "uWs", "Uw": "uW", "Mah": "mAh"}
_ENDING = re.compile(f"({'|'.join(_UNITS)})$")
_COSTS = re.compile(r"allocationCount|gfxFrameJankPercent")
_CHARGE_LEFT = ("batteryStartMah", "batteryEndMah")
_PERCENTILES = (50, 90, 95, 99)
_CIRCUMSTANCES = ("cpuLocked", "sustainedPerformanceModeEnabled", "compilationMode", "artMainlineVersion")


def read_macrobenchmark(source: ImportFile, first_line: int) -> Iterator[ImportedSample]:
    others, dates = OtherColumns(source), Dates(source.options.date_order)
    for line, context, benchmarks in each_result(source, first_line):
        try:
            # The file has no date or commit, except in the payload that a user may add.
            build, payload = _object(context, "build"), _object(context, "payload")
            time, commit = dates.read(str(payload.get("date") or "")), commit_in(payload)
            params, left_out = others.sort(pair for pair in payload.items() if pair[0] not in (*COMMIT_KEYS, "date"))
            about = {"os": build.get("fingerprint"), **{name: context.get(name) for name in _CIRCUMSTANCES}}
            details = Details(context=to_json({name: str(text) for name, text in about.items() if text is not None}))
            phone = one_line(str(build.get("model") or ""))
            for line, benchmark in benchmarks:
                case, own = _case(benchmark)
                named = ImportedSeries("macrobenchmark", case, "", phone, to_json(params | own))
                for metric, suffix, values in _figures(benchmark):
                    unit = _UNITS[ending[1]] if (ending := _ENDING.search(metric)) else ""
                    better = "lower" if (unit and metric not in _CHARGE_LEFT) or _COSTS.fullmatch(metric) else ""
                    series = named._replace(
                        metric=one_line(metric) + suffix, unit=unit, better=better, left_out=to_json(left_out)
                    )
                    yield from (ImportedSample(line, series, time, commit, value, None, details) for value in values)
        except BadInput as flaw:
            raise source.error(line, flaw) from None


def _object(parent: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(found := parent.get(key) or {}, dict):
        raise BadInput(f"{quoted(key)} must be a JSON object")
    return found


def _case(benchmark: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A benchmark's case and params. The name of a parameterised test has its parameters already, in brackets."""
    if not isinstance(name := benchmark.get("name"), str):
        raise BadInput("the benchmark has no name")
    package, _, owner = str(benchmark.get("className") or "").rpartition(".")
    params = {} if "[" in name else _object(benchmark, "params")
    return one_line(f"{owner}.{name}" if owner else name), params | ({"package": package} if package else {})


def _figures(benchmark: Mapping[str, Any]) -> Iterator[tuple[str, str, list[float]]]:
    """Yields each metric's name, the suffix of a percentile, and the samples."""
    if "metrics" not in benchmark and "sampledMetrics" not in benchmark:
        raise BadInput("the benchmark has no metrics")
    for name in (metrics := _object(benchmark, "metrics")):
        result = _object(metrics, name)
        yield name, "", _numbers(name, result.get("runs") or [result.get("median")])
    # A sampled metric has a value for each frame. The library reports percentiles of all runs' frames together.
    for name in (metrics := _object(benchmark, "sampledMetrics")):
        result = _object(metrics, name)
        given = {rank: result[f"P{rank}"] for rank in _PERCENTILES if f"P{rank}" in result}
        for rank, value in (given or _percentiles(name, result.get("runs"))).items():
            yield name, f"_p{rank}", _numbers(name, [value])


def _percentiles(name: str, runs: object) -> dict[int, float]:
    frames = [value for run in (runs if isinstance(runs, list) else ()) for value in _numbers(name, run)]
    if len(frames) < 2:
        raise BadInput(f"{quoted(name)} has no percentiles, and too few values to give any")
    cuts = statistics.quantiles(frames, n=100, method="inclusive")
    return {rank: cuts[rank - 1] for rank in _PERCENTILES}


def _numbers(name: str, values: object) -> list[float]:
    if not isinstance(values, list) or not all(type(one) in (int, float) and abs(one) < 1e300 for one in values):
        raise BadInput(f"{quoted(name)} must have a list of numbers as its runs")
    return list(map(float, values))
