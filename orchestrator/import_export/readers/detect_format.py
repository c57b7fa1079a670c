"""Detects a file's format from its content."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from orchestrator.import_export.readers import llama_bench
from orchestrator.import_export.readers.action_benchmark import ASSIGNMENT, read_action_benchmark
from orchestrator.import_export.readers.columns import OtherColumns
from orchestrator.import_export.readers.csv_table import SEPARATORS, CsvTable, header_in
from orchestrator.import_export.readers.google_benchmark import read_google_benchmark
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.readers.json_points import read_point
from orchestrator.import_export.readers.json_stream import open_json
from orchestrator.import_export.readers.llama_sql import STATEMENT, read_sql
from orchestrator.import_export.readers.macrobenchmark import read_macrobenchmark
from orchestrator.import_export.readers.plain_table import MAIN, read_plain
from orchestrator.import_export.readers.wide_rows import HeaderSearch, csv_tables, is_rule, markdown_tables
from orchestrator.import_export.readers.wide_table import read_wide
from orchestrator.import_export.samples import BadInput, ImportedSample
from workers.common.errors import UsageError

_MOST_PREAMBLE, _LONGEST_HEADER = 10_000, 20_000
_EMPTY_ROW = ' \t\r\n\xa0,;"'
_JSON = re.compile(r'\s*(?:\[\s*)?(?:\{\s*(?:"|\}|$))|\s*\[\s*(?:\]\s*)?$')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.I)
_KNOWN = (
    f"a table with the columns {', '.join(MAIN)} or with a column for each metric, an export, or the output of "
    "llama-bench, MNN's llm_bench, Google Benchmark, Macrobenchmark or github-action-benchmark"
)
Reader = Callable[[], Iterator[ImportedSample]]


def find_reader(source: ImportFile) -> Reader:
    """Returns the reader for the file's format. Lines before the header, such as a title or a log, are skipped.

    A wide table has no fixed names, so a file is taken for one only if it has nothing else.
    """
    separators, limit = SEPARATORS, ""
    nearest: tuple[int, CsvTable] | None = None
    search = HeaderSearch(source)
    previous, has_markdown, has_tool_header, is_fenced = "", False, False, False
    with source.open() as file:
        for number in range(1, _MOST_PREAMBLE + 2):
            line = file.readline(_LONGEST_HEADER)
            is_fenced ^= line.startswith("```")
            # A block of code that follows a document's table is not its data.
            if not (has_markdown and is_fenced) and (reader := _by_opening(source, line, number)):
                return reader
            if len(line) == _LONGEST_HEADER:
                limit = (
                    f"line {number} is too long for a header or a title: the limit is {_LONGEST_HEADER:,} characters"
                )
            if not line or limit:
                break
            if not line.strip(_EMPTY_ROW):
                continue
            # A table that someone has cut down is told from a wide one by its rows.
            header = llama_bench.markdown_header(line) or []
            if (
                {"size", "params"} < {*header}
                or "modelsize" in header
                or (has_tool_header and llama_bench.has_test(line))
            ):
                return partial(llama_bench.read_markdown, source)
            has_tool_header = has_tool_header or bool(header)
            has_markdown = has_markdown or (is_rule(line) and "|" in previous)
            if told := _SEPARATOR_LINE.fullmatch(line):
                separators = told[1].replace('"', "") + SEPARATORS
                continue
            for separator in (separator for separator in separators if separator in line):
                names, table = set(header_in(line, separator)), CsvTable(source, separator, number)
                if "avg_ts" in names:
                    return partial(llama_bench.read_csv, table)
                if {"metric", "value"} < names:
                    return partial(read_plain, table)
                is_long = not source.options.metrics and not names.isdisjoint(("metric", "value"))
                found = len(names.intersection(MAIN))
                if found > 1 and (found := found + len(MAIN) * is_long) > (nearest[0] if nearest else 0):
                    nearest = (found, table)
                search.see(number, line, separator)
            previous = line
        else:
            limit = f"at most {_MOST_PREAMBLE:,} lines may come before the header"
    if nearest and (nearest[0] > len(MAIN) or not (has_markdown or search.table)):
        return partial(read_plain, nearest[1])  # this reader reports which columns are missing
    if has_markdown:
        return partial(read_wide, source, partial(markdown_tables, source), ".")
    if wide := search.table:
        return partial(read_wide, source, partial(csv_tables, wide), "," if wide.separator == ";" else ".")
    if not previous and not limit:
        raise UsageError(f"{source.name} is empty")
    raise source.error(1, f"this is not {_KNOWN}" + (f"; {limit}" if limit else ""))


def _by_opening(source: ImportFile, line: str, number: int) -> Reader | None:
    """The reader of the JSON, JavaScript or SQL that starts on this line, if any does."""
    if _JSON.match(line):
        return lambda: _json_reader(source, number)(source, number)
    if ASSIGNMENT.match(line):
        return partial(read_action_benchmark, source, number)
    return partial(read_sql, source) if STATEMENT.match(line) else None


def _json_reader(source: ImportFile, first_line: int) -> Callable[[ImportFile, int], Iterator[ImportedSample]]:
    """Tells the JSON formats apart by the keys of the first object."""
    with open_json(source, first_line) as cursor:
        for _ in cursor.documents():
            for key in cursor.keys() if cursor.peek() == "{" else ():
                if key == "entries" and cursor.peek() == "{":
                    return read_action_benchmark
                if key == "benchmarks":
                    _line, first = next(cursor.records(), (0, {}))
                    is_jetpack = "real_time" not in first and ("metrics" in first or "className" in first)
                    return read_macrobenchmark if is_jetpack else read_google_benchmark
                cursor.value()
            break
    return _read_json


def _read_json(source: ImportFile, first_line: int) -> Iterator[ImportedSample]:
    rows, others = llama_bench.Rows(source), OtherColumns(source)
    with open_json(source, first_line) as cursor:
        for _ in cursor.documents():
            line, record = cursor.record()
            try:
                if "avg_ts" in record or "n_prompt" in record:
                    yield from rows.read(line, record)
                elif "samples" in record or "suite" in record:
                    yield from read_point(line, record, others)
                else:
                    raise BadInput(f"this is not {_KNOWN}")
            except BadInput as flaw:
                raise source.error(line, flaw) from None
