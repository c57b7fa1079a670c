"""Detects a file's format from its content."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from orchestrator.import_export.readers import llama_bench
from orchestrator.import_export.readers.columns import OtherColumns
from orchestrator.import_export.readers.csv_table import SEPARATORS, CsvTable, header_in
from orchestrator.import_export.readers.google_benchmark import read_google_benchmark
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.readers.json_points import read_point
from orchestrator.import_export.readers.json_stream import open_json
from orchestrator.import_export.readers.plain_table import MAIN, read_plain
from orchestrator.import_export.samples import BadInput, ImportedSample
from workers.common.errors import UsageError

_MOST_PREAMBLE, _LONGEST_HEADER = 10_000, 20_000
_JSON = re.compile(r'\s*(?:\[\s*)?(?:\{\s*(?:"|\}|$))|\s*\[\s*(?:\]\s*)?$')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.I)
_KNOWN = f"a table with the columns {', '.join(MAIN)}, an export, or the output of llama-bench or Google Benchmark"


def find_reader(source: ImportFile) -> Callable[[], Iterator[ImportedSample]]:
    """Returns the reader for the file's format. Lines before the header, such as a title or a log, are skipped."""
    separators, is_empty, limit = SEPARATORS, True, ""
    nearest: tuple[int, CsvTable] | None = None
    with source.open() as file:
        for number in range(1, _MOST_PREAMBLE + 2):
            line = file.readline(_LONGEST_HEADER)
            is_empty = is_empty and not line.strip()
            if _JSON.match(line):
                return partial(_read_any_json, source, number)
            if len(line) == _LONGEST_HEADER:
                limit = (
                    f"line {number} is too long for a header or a title: the limit is {_LONGEST_HEADER:,} characters"
                )
            if not line or limit:
                break
            if llama_bench.markdown_header(line):
                return partial(llama_bench.read_markdown, source)
            if told := _SEPARATOR_LINE.fullmatch(line):
                separators = told[1].replace('"', "") + SEPARATORS
                continue
            for separator in (separator for separator in separators if separator in line):
                names, table = set(header_in(line, separator)), CsvTable(source, separator, number)
                if "avg_ts" in names and not line.startswith("INSERT INTO"):
                    return partial(llama_bench.read_csv, table)
                if {"metric", "value"} < names:
                    return partial(read_plain, table)
                if (found := len(names.intersection(MAIN))) > (nearest[0] if nearest else 1):
                    nearest = (found, table)
        else:
            limit = f"at most {_MOST_PREAMBLE:,} lines may come before the header"
    if nearest:
        return partial(read_plain, nearest[1])  # this reader reports which columns are missing
    if is_empty and not limit:
        raise UsageError(f"{source.name} is empty")
    raise source.error(1, f"this is not {_KNOWN}" + (f"; {limit}" if limit else ""))


def _read_any_json(source: ImportFile, line: int) -> Iterator[ImportedSample]:
    return read_google_benchmark(source, line) if _has_benchmarks(source, line) else _read_json(source, line)


def _has_benchmarks(source: ImportFile, first_line: int) -> bool:
    with open_json(source, first_line) as cursor:
        for _ in cursor.documents():
            for key in cursor.keys() if cursor.peek() == "{" else ():
                if key == "benchmarks":
                    return True
                cursor.value()
            break
    return False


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
