"""Reads the INSERT statements of `llama-bench -o sql`, or of a dump of its database. No statement is executed."""

import re
from collections.abc import Iterator
from functools import lru_cache

from orchestrator.import_export.readers.import_file import LONGEST_LINE, ImportFile
from orchestrator.import_export.readers.llama_bench import Rows
from orchestrator.import_export.samples import BadInput, ImportedSample, quoted

STATEMENT = re.compile(r"[\s\ufeff]*(?:CREATE\s+TABLE|INSERT\s+(?:OR\s+\w+\s+)?INTO)\s", re.I)
_CHANGE = re.compile(r"\s*(?:UPDATE\s+\S+\s+SET|DELETE\s+FROM)\s", re.I)
_CREATE = re.compile(r"CREATE\s+TABLE\s+(?:IF\s+NOT\s+EXISTS\s+)?([^\s(]+)\s*\((.*)\)[^)]*", re.I | re.S)
_INSERT = re.compile(
    r"INSERT\s+(?:OR\s+\w+\s+)?INTO\s+([^\s(]+)\s*+(?:\(([^)]*)\))?\s*VALUES\s*\((.*)\)\s*;", re.I | re.S
)
_VALUE = re.compile(r"\s*+(?:'((?>(?:[^']++|'')*))'|([-+.\w]++))\s*+(,|\)\s*,\s*\(|\Z)")
_QUOTES = "\"`[]'"


def _statements(source: ImportFile) -> Iterator[tuple[int, str]]:
    """Yields each CREATE TABLE and INSERT with its first line. Other lines, such as a log's, are skipped."""
    parts: list[str] = []
    first = length = 0
    with source.open() as file:
        for number, line in enumerate(file, 1):
            if STATEMENT.match(line):
                if parts:
                    break
                first, length = number, 0
            elif not parts:
                if _CHANGE.match(line):
                    raise source.error(number, "SQL is never executed, so this change to the rows cannot be made")
                continue
            parts.append(line)
            if (length := length + len(line)) > LONGEST_LINE:
                raise source.error(first, f"the statement is longer than {LONGEST_LINE:,} characters")
            if line.rstrip().endswith(";"):
                yield first, "".join(parts).replace("\ufeff", "").strip()
                parts = []
    if parts:
        raise source.error(first, "the statement is cut short: it has no ';'")


@lru_cache(16)
def _columns(listing: str) -> tuple[str, ...]:
    return tuple(part.split()[0].strip(_QUOTES).lower() for part in listing.split(",") if part.strip())


def _values(text: str, count: int) -> list[list[str | None]]:
    """The rows of a statement's values, given without their outer brackets."""
    rows: list[list[str | None]] = [[]]
    # llama-bench quotes every value, and does not double a quote that is inside one.
    printed: list[str | None] = [*text[1:-1].split("', '")] if text[:1] == text[-1:] == "'" else []
    if len(printed) == count and "''" not in "\n".join(map(str, printed)):
        return [printed]
    at = 0
    while found := _VALUE.match(text, at):
        literal, bare, after = found.groups()
        rows[-1].append(literal.replace("''", "'") if bare is None else None if bare.upper() == "NULL" else bare)
        if not after and all(len(row) == count for row in rows):
            return rows
        rows += [[]] if after.startswith(")") else []
        at = found.end()
    raise BadInput(f"the statement must have a number or a quoted text for each of its {count} columns")


def read_sql(source: ImportFile) -> Iterator[ImportedSample]:
    source.check_line_lengths()
    rows, has_results = Rows(source), False
    tables: dict[str, tuple[str, ...]] = {}
    for line, statement in _statements(source):
        try:
            if created := _CREATE.fullmatch(statement):
                tables[created[1].strip(_QUOTES).lower()] = columns = _columns(created[2])
                has_results |= "avg_ts" in columns
                continue
            if not (insert := _INSERT.fullmatch(statement)):
                raise BadInput("the statement is not like INSERT INTO table (columns) VALUES (values);")
            if not (columns := _columns(insert[2]) if insert[2] else tables.get(insert[1].strip(_QUOTES).lower(), ())):
                raise BadInput(f"no CREATE TABLE before this line names the columns of {quoted(insert[1])}")
            if "avg_ts" not in columns:
                source.notes.left_out["because they are not llama-bench's"] += 1
                continue
            has_results = True
            for values in _values(insert[3], len(columns)):
                yield from rows.read(line, dict(zip(columns, values, strict=True)))
        except BadInput as flaw:
            raise source.error(line, flaw) from None
    if not has_results:
        raise source.error(1, "this SQL is not llama-bench's: no table has the column avg_ts")
