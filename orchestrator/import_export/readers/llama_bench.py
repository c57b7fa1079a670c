"""Reads `llama-bench` output in Markdown, CSV, JSON or JSONL. A row's mean is one sample, as in a run."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from orchestrator.import_export.readers import mnn_bench
from orchestrator.import_export.readers.columns import OtherColumns
from orchestrator.import_export.readers.commits import CommitColumn
from orchestrator.import_export.readers.csv_table import CsvTable, header_in
from orchestrator.import_export.readers.dates import Dates
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.readers.llama_settings import other_columns, params_of_row, setting_columns
from orchestrator.import_export.readers.numbers import Numbers
from orchestrator.import_export.samples import REMEMBERED, BadInput, ImportedSample, ImportedSeries, quoted, to_json
from workers.common.text import strip_colours
from workers.logs.records import row_name

_TEST = re.compile(r"(?=.)(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: ?@ ?d(\d{1,9}))?")
_MEAN = re.compile(r"[^\s±]*")
_BUILD = re.compile(r"\bbuild: (\S{1,100}) \(\d+\)$")
_RULE = re.compile(r"[\s|:-]*")
_LOG = re.compile(r"[A-Za-z_][\w.-]*: ")  # with 2>&1, a backend logs between the rows
_MOST_HEADERS = 100
_ABOUT = ("n_prompt", "n_gen", "n_depth", "test", "phone", "cpu_info", "gpu_info")


class Rows:
    """Converts the llama-bench rows of one file to samples."""

    def __init__(self, source: ImportFile) -> None:
        self._notes = source.notes
        self.number = Numbers("speed", tuple, source.options.decimal, ".")
        self.date = Dates(source.options.date_order).read
        self.commit: Callable[[str], str] = str.strip
        self._naming = lru_cache(64)(lambda columns: (*_ABOUT, *setting_columns(columns)))
        self._unknown = lru_cache(64)(lambda columns: other_columns(columns, self._naming(columns)))
        self._others = OtherColumns(source)
        self._series = lru_cache(REMEMBERED // 8)(_series)

    def read(self, line: int, row: Mapping[str, Any]) -> Iterator[ImportedSample]:
        names = self._naming(columns := tuple(row))
        try:
            series = self._series(names, tuple(map(row.get, names)))
        except TypeError:
            raise BadInput("a setting is a list or an object") from None
        if series is None:
            self._notes.left_out["because pp+tg is neither prefill nor decode"] += 1
            return
        if unknown := self._unknown(columns):
            params, left_out = self._others.sort((name, row[name]) for name in unknown)
            series = series._replace(params=to_json(json.loads(series.params) | params), left_out=to_json(left_out))
        if (speed := row.get("avg_ts")) is None:
            raise BadInput("avg_ts is missing")
        if not (type(speed) is float and 0 < speed < 1e300) and (speed := self.number(str(speed))) <= 0:
            raise BadInput(f"the speed is {speed:g}, so nothing was measured")
        commit = self.commit(str(row.get("commit") or row.get("build_commit") or ""))
        time = self.date(str(row.get("test_time") or row.get("date") or ""))
        yield ImportedSample(line, series, time, "" if commit == "unknown" else commit, speed)


def _count(name: str, value: object) -> int:
    if not (count := re.fullmatch(r"\s*(\d{1,9}|\d{1,3}[,.\s]\d{3})(?:[.,]00?)?\s*", str(value))):
        raise BadInput(f"{name} is missing" if value is None else f"{name} is {quoted(value)}, not a count of tokens")
    return int(re.sub(r"\D", "", count[1]))


def _series(names: tuple[str, ...], values: tuple[Any, ...]) -> ImportedSeries | None:
    prompt, generated, depth, test, phone, cpu, gpu, *settings = values
    if prompt is None and test is not None:
        if not (parts := _TEST.fullmatch(str(test))):
            raise BadInput(f"the test {quoted(test)} is not like pp512 or tg128")
        prompt, generated, depth = parts.groups("0")
    prompt, generated, depth = _count("n_prompt", prompt), _count("n_gen", generated), _count("n_depth", depth or 0)
    if prompt and generated:
        return None
    if not (prompt or generated):
        raise BadInput("n_prompt and n_gen are both 0")
    kind, metric = ("pp", "prefill_tps") if prompt else ("tg", "decode_tps")
    params = params_of_row(dict(zip(names[len(_ABOUT) :], settings, strict=True)))
    params |= {kind: prompt or generated} | ({"depth": depth} if depth else {})
    # "CPU" is what llama.cpp calls a processor whose name it cannot find.
    host = ", ".join(name for name in (str(cpu or "").strip(), str(gpu or "").strip()) if name not in ("", "CPU"))
    case = row_name(kind, prompt or generated, depth)
    return ImportedSeries("llama-bench", case, metric, str(phone or "").strip(), to_json(params), host=host[:200])


def read_csv(table: CsvTable) -> Iterator[ImportedSample]:
    """Reads a file that runs were appended to. The header changes where a newer build has other columns."""
    header, changes = [*filter(None, table.header)], 0
    with table.source.open() as file:
        for number, line in enumerate(islice(file, table.header_line, None), table.header_line + 1):
            names = [*filter(None, header_in(line, table.separator))] if "avg_ts" in line else []
            if "avg_ts" in names and names != header:
                if (changes := changes + 1) > _MOST_HEADERS:
                    raise table.source.error(number, f"the columns change more than {_MOST_HEADERS} times")
                yield from _read_part(replace(table, last_line=number - 1))
                table, header = replace(table, header_line=number), names
    yield from _read_part(table)


def _read_part(table: CsvTable) -> Iterator[ImportedSample]:
    header, rows, line = table.header, Rows(table.source), table.header_line
    for name in ("n_prompt", "n_gen"):
        if name not in header:
            raise table.source.error(line, f"there is no column called '{name}'")
    keys = (header.index("n_gen"), header.index("n_prompt"))

    def place(*names: str) -> int:
        return next((header.index(name) for name in names if name in header), -1)

    rows.number = table.numbers("speed", place("avg_ts"), keys)
    rows.date = table.dates(place("test_time", "date"), keys).read
    rows.commit = CommitColumn(partial(table.column, place("commit", "build_commit"), keys)).read
    try:
        for line, cells in table.rows(*keys):
            if cells[keys[0]] or not _LOG.match(cells[0]):
                yield from rows.read(line, dict(zip(header, cells, strict=False)))
    except BadInput as flaw:
        raise table.source.error(line, flaw) from None


def _table_part(line: str) -> str:
    """Strips a line of any log or quotation prefix, and adds the outer bars that Markdown may omit."""
    text = strip_colours(line).replace("\xa0", " ").strip()
    if text.endswith("|"):
        return text[text.index("|") :]
    return f"|{text}|" if text.count(" | ") > 1 and not text.startswith("|") else text


def markdown_header(line: str) -> list[str] | None:
    """The column names if the line is the header of a table of llama-bench or MNN's llm_bench, or else None."""
    if "/s" not in line.lower():
        return None
    names = header_in(_table_part(line).strip("|"), "|")
    return names if ("test" in names and "t/s" in names) or mnn_bench.is_header(names) else None


def has_test(line: str) -> bool:
    """Whether a Markdown row names a test as these tools do."""
    return any(_TEST.fullmatch(cell) or mnn_bench.is_test(cell) for cell in _cells(_table_part(line)))


def _cells(line: str) -> list[str]:
    return [cell.strip().replace("**", "") for cell in line.strip("|").split("|")]


def _lines(source: ImportFile, is_wanted: Callable[[str], object] | None = None) -> Iterator[str]:
    with source.open() as file:
        yield from map(_table_part, filter(is_wanted, file))


def _commits(source: ImportFile) -> Iterator[str]:
    """Yields each table's commit, from the `build:` line that llama-bench prints below the table."""
    is_owed = False
    for line in _lines(source, lambda line: "/" in line or ":" in line):  # most rows have neither
        if markdown_header(line):
            yield from [""] * is_owed
            is_owed = True
        elif is_owed and (build := _BUILD.search(line)):
            yield build[1]
            is_owed = False


def read_markdown(source: ImportFile) -> Iterator[ImportedSample]:
    """Reads every table of llama-bench, and of MNN's llm_bench, which copies its layout."""
    source.check_line_lengths()
    rows, commits, commit, number = Rows(source), _commits(source), "", 0
    header: list[str] | None = None
    mnn_rows, is_mnn = mnn_bench.Rows(source), False
    try:
        for number, line in enumerate(_lines(source), 1):
            if names := markdown_header(line):
                header, commit, is_mnn = names, next(commits, ""), mnn_bench.is_header(names)
            elif header and line.startswith("|") and not _RULE.fullmatch(line):
                cells = _cells(line)
                if len(cells) != len(header) or not line.endswith("|"):
                    if line.endswith("|") and not has_test(line):
                        source.notes.left_out["because they are not llama-bench's"] += 1
                        continue
                    raise BadInput(f"the row is cut short, or has not the {len(header)} cells of its header")
                row = dict(zip(header, cells, strict=True))
                if is_mnn:
                    yield from mnn_rows.read(number, row)
                    continue
                mean = _MEAN.match(row["t/s"])
                yield from rows.read(number, row | {"avg_ts": mean and mean[0], "build_commit": commit})
    except BadInput as flaw:
        raise source.error(number, flaw) from None
