"""Reads measurements from tables and JSON in a log.

The formats are those of llama-bench, Google Benchmark and simpleperf.
"""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workers.common.text import printable, shorten
from workers.logs.blocks import NUMBER, LogBlock

COUNTER = "counter."
_TO_MS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
_JSON = json.JSONDecoder()
_MOST_MISSES = 1000  # failed JSON parses per key and block; each costs far more than a line does
_UNREADABLE = (ValueError, KeyError, TypeError, ArithmeticError, RecursionError, csv.Error)

_MARKDOWN = re.compile(
    rf"\| {{0,40}}(pp|tg) ?(\d{{1,9}})(?: @ d(\d{{1,9}}))? {{0,40}}\| {{0,40}}({NUMBER}) (?:±|[^\s|]{{1,3}} +\d)"
)
# A spreadsheet may have changed the quotes and the separator.
_CSV_HEADER = re.compile(r'\n(?>(?:[ "]{0,3}+\w{1,40}+[ "]{0,3}+([,;\t])){3,200})[ "\w]{0,46}+(?=\n)')
_LINE = re.compile(r"\n([^\n]{1,4000})")
_SQL = re.compile(r"INSERT INTO \w{1,40} \(([^\n()]{1,4000})\) VALUES \(([^\n]{1,4000})\);")
_BENCHMARK_NAME = r"\S{1,200}+(?>(?: [^\s\d]\S{0,99}+| \d{1,9}[,>]\S{0,99}+){0,9})"  # templates have spaces
_BENCHMARK_ROW = re.compile(rf"\n({_BENCHMARK_NAME}) {{1,200}}+({NUMBER}) (ns|us|ms|s) {{1,40}}{NUMBER} \w\w? +\d")
_COUNTERS_BEGIN, _COUNTERS_END = "Performance counter statistics", "Total test time"
# Columns for a core or a thread may come first.
_COUNT, _EVENT = r"(?:\.\d{1,9})?)(?:\(ms\))?", r"([a-zA-Z][\w:.-]{1,60}+)"
_COUNTER_ROWS = (
    re.compile(rf"\n(?:[^\n#]{{0,120}}? )?(\d{{1,20}}(?:,\d{{3}}){{0,6}}{_COUNT} {{1,40}}+{_EVENT}(?= {{0,60}}[#\n])"),
    re.compile(rf"\n(?:[^\n,]{{1,60}},){{0,4}}?(\d{{1,20}}{_COUNT},{_EVENT},"),
)


@dataclass(frozen=True)
class LoggedMetric:
    """One measurement found in a log. `case` names its row, for a tool that prints several."""

    name: str
    value: float
    case: str | None = None


Found = Iterator[tuple[int, LoggedMetric]]


def scaled(value: float, scale: float) -> float:
    """Multiply by `scale`, and round away the floating-point error that this adds."""
    return value if scale == 1 else float(f"{value * scale:.12g}")


def row_name(kind: str, tokens: int, depth: int = 0) -> str:
    """The name of a llama-bench row, such as `pp512` or `tg128@d1024`."""
    return f"{kind}{tokens}" + (f"@d{depth}" if depth else "")


def markdown_rows(text: str) -> Found:
    for match in _MARKDOWN.finditer(text):
        yield match.start(), _llama_figure(match[1], int(match[2]), int(match[3] or 0), float(match[4]))


class RecordReader:
    """Reads tables and JSON records, block by block. It remembers table headers, to parse rows in later blocks."""

    def __init__(self) -> None:
        self._columns: list[str] = []
        self._separator = ","
        self._in_benchmarks = self._in_counters = False

    def read(self, block: LogBlock) -> Found:
        text = block.text
        yield from _objects(text)
        for match in _SQL.finditer(text):
            yield from _each(match.start(), _llama_table, match[1].split(", "), match[2], ",", "'")
        yield from self._csv(text)
        self._in_benchmarks |= "CPU   Iterations" in text
        for match in _BENCHMARK_ROW.finditer(text) if self._in_benchmarks else ():
            if not match[1].endswith(("_mean", "_median", "_stddev", "_cv")):
                yield (
                    match.start(),
                    LoggedMetric("latency_ms", scaled(float(match[2]), _TO_MS[match[3]]), _name(match[1])),
                )
        yield from self._counters(text)

    def _csv(self, text: str) -> Found:
        for header in _CSV_HEADER.finditer(text) if "avg_ts" in text or "AVG_TS" in text else ():
            columns = [name.strip('\n "').lower() for name in header[0].split(header[1])]
            if "avg_ts" in columns:
                self._separator, self._columns = header[1], columns
        for line in _LINE.finditer(text) if self._columns else ():
            if line[1].count(self._separator) >= len(self._columns) - 1:
                yield from _each(line.start(), _llama_table, self._columns, line[1], self._separator, '"')

    def _counters(self, text: str) -> Found:
        start = 0 if self._in_counters else text.find(_COUNTERS_BEGIN)
        while start >= 0:
            end = text.find(_COUNTERS_END, start)
            self._in_counters = end < 0
            for pattern in _COUNTER_ROWS:
                for match in pattern.finditer(text, start, len(text) if end < 0 else end):
                    yield from _each(match.start(), _counter, match[1], match[2])
            start = -1 if end < 0 else text.find(_COUNTERS_BEGIN, end)


def _each(at: int, read: Callable[..., Iterable[LoggedMetric]], *arguments: object) -> Found:
    """Yield each measurement from `read(*arguments)` with the position `at`. A malformed record is skipped."""
    with suppress(*_UNREADABLE):
        for figure in read(*arguments):
            yield at, figure


def _name(text: object) -> str:
    return shorten(" ".join(printable(str(text)).split()), 200)


def _objects(text: str) -> Found:
    for key, read in {"avg_ts": _llama_row, "real_time": _benchmark_row}.items():
        for at, found in _located_objects(text, key):
            yield from _each(at, read, found)


def json_objects(text: str, key: str) -> Iterator[dict[str, Any]]:
    """The JSON objects in a log that have this key. Each may be up to 16,000 characters long."""
    return (found for _, found in _located_objects(text, key) if key in found)


def _located_objects(text: str, key: str) -> Iterator[tuple[int, dict[str, Any]]]:
    misses = 0
    for match in re.finditer(re.escape(f'"{key}"'), text):
        if found := _object_around(text, match.start()):
            yield match.start(), found
        elif (misses := misses + 1) > _MOST_MISSES:
            break


def _object_around(text: str, key_at: int) -> Any:
    """Parse the JSON object that contains the key at `key_at`, or return None.

    Only that object is parsed, because the whole document may be truncated or mixed with other output.
    """
    start = key_at
    for _ in range(4):  # a brace may be part of a name
        if (start := text.rfind("{", max(0, key_at - 4000), start)) < 0:
            break
        with suppress(ValueError, RecursionError):
            found, length = _JSON.raw_decode(text[start : key_at + 16_000])
            if start + length > key_at:
                return found
    return None


def _llama_figure(kind: str, tokens: int, depth: int, rate: float) -> LoggedMetric:
    return LoggedMetric("prefill_tps" if kind == "pp" else "decode_tps", rate, row_name(kind, tokens, depth))


def _llama_row(row: Mapping[str, Any]) -> Iterator[LoggedMetric]:
    prompt, generated = int(float(row["n_prompt"])), int(float(row["n_gen"]))
    if bool(prompt) != bool(generated):  # a row with both is neither prefill nor decode
        yield _llama_figure(
            "pp" if prompt else "tg", prompt or generated, int(float(row.get("n_depth", 0))), float(row["avg_ts"])
        )


def _llama_table(columns: list[str], line: str, separator: str, quote: str) -> Iterator[LoggedMetric]:
    values = next(csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True))
    row = dict(zip(columns, values, strict=True))
    return _llama_row(row | {"avg_ts": row["avg_ts"].replace(",", ".")} if separator == ";" else row)


def _benchmark_row(row: Mapping[str, Any]) -> Iterator[LoggedMetric]:
    if row.get("run_type", "iteration") == "iteration" and not (row.get("error_occurred") or row.get("skipped")):
        yield LoggedMetric("latency_ms", scaled(float(row["real_time"]), _TO_MS[row["time_unit"]]), _name(row["name"]))


def counter_metric(event: str) -> str:
    """The name of the metric for a simpleperf event."""
    return COUNTER + event.removesuffix(":u")


def _counter(count: str, event: str) -> Iterator[LoggedMetric]:
    # simpleperf adds :u to the event's name when the phone does not let it count the kernel.
    yield LoggedMetric(counter_metric(event), float(count.replace(",", "")))
