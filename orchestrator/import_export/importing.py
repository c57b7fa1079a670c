"""Imports history files into the coordinator. Every file is read and validated before anything is sent."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from orchestrator.api_models.history import (
    MOST_NAME,
    MOST_RECORDS,
    Imported,
    ImportStart,
    ImportView,
    Undone,
)
from orchestrator.import_export.commit_positions import Lineage
from orchestrator.import_export.readers.csv_table import column_name
from orchestrator.import_export.readers.dates import Dates
from orchestrator.import_export.readers.detect_format import find_reader
from orchestrator.import_export.readers.import_file import open_source
from orchestrator.import_export.samples import BadInput, ImportOptions, Notes, quoted
from orchestrator.import_export.series_names import Naming
from orchestrator.import_export.spool import Spool, open_spool
from workers.client.http import Client, Query, Refused, Unavailable
from workers.common.errors import LabError, UsageError
from workers.common.text import printable, shorten, suggest

_BATCH_CHARACTERS = 4 << 20


@contextmanager
def read_files(paths: Sequence[Path], options: ImportOptions, notes: Notes) -> Iterator[Spool]:
    """Reads and validates all the files, and yields a spool that holds their samples."""
    try:
        date = Dates(options.date_order).read(options.date or "")
    except BadInput as flaw:
        raise UsageError(f"--date: {flaw}") from None
    if both := set(options.higher).intersection(options.lower):
        raise UsageError(f"--higher and --lower both name {quoted(min(both))}")
    lineage = Lineage(options.repo, notes)
    with open_spool(Naming(options, notes).whole) as spool:
        for path in paths:
            with open_source(path, options, notes, find_reader) as source:
                before = spool.count
                spool.add(source, find_reader(source)(), lineage, date)
                if spool.count == before:
                    notes.add(f"{source.name} has no samples.")
        for flag, names in (("--param", options.params), ("--ignore", options.ignored)):
            for name in (name for name in map(column_name, names) if name not in notes.columns):
                raise UsageError(f"{flag}: no unknown column is called {quoted(name)}; {suggest(name, notes.columns)}")
        _check_followed(options, notes)
        if notes.undirected:
            metrics = shorten(", ".join(map(printable, sorted(notes.undirected))), 200)
            notes.add(
                f"No direction is known for {metrics}, so nothing is called worse; --higher or --lower gives one."
            )
        if notes.empty_cells:
            notes.add(f"Cells without a value, such as N/A: {notes.empty_cells:,}.")
        if left_out := sorted(notes.columns.difference(map(column_name, options.params))):
            notes.add(f"Columns left out: {shorten(', '.join(left_out), 200)}.")
        spool.check_points()
        if spool.undated:
            notes.add(f"Samples without a date: {spool.undated:,}; --date gives them one.")
        if spool.without_commit:
            notes.add(f"Samples without a commit: {spool.without_commit:,}; --commit gives them one.")
        if spool.unplaced:
            notes.add(f"Samples whose commit git does not know: {spool.unplaced:,}; --repo orders them by commit.")
        yield spool


def _check_followed(options: ImportOptions, notes: Notes) -> None:
    """Raises for a flag that applied to nothing, since it is probably misspelt."""
    for flag, values, problem in (
        ("--metric", options.metrics, "no table with a column for each metric has the column"),
        ("--case", [options.case] if options.case else [], "only a table with a column for each metric can take"),
        ("--higher", options.higher, "no metric or case is called"),
        ("--lower", options.lower, "no metric or case is called"),
    ):
        for value in (value for value in values if (flag, value) not in notes.followed):
            raise UsageError(f"{flag}: {problem} {quoted(value)}")


def batches(points: Iterable[tuple[dict[str, Any], dict[str, Any]]]) -> Iterator[bytes]:
    """Packs points into request bodies of a limited size, each a JSON list of SeriesRecord."""
    batch: list[tuple[bytes, list[bytes]]] = []
    count, size, last = 0, 0, None
    for series, point in points:
        if series is not last:
            batch.append((fields := to_json(last := series), []))
            size += len(fields)
        batch[-1][1].append(record := to_json(point))
        count, size = count + 1, size + len(record)
        if count == MOST_RECORDS or size > _BATCH_CHARACTERS:
            yield _body(batch)
            batch, count, size, last = [], 0, 0, None
    if batch:
        yield _body(batch)


def _body(batch: Iterable[tuple[bytes, list[bytes]]]) -> bytes:
    """Joins the JSON of series and of their points, which was already written to measure its size."""
    return b"[%b]" % b",".join(b'%b,"points":[%b]}' % (fields[:-1], b",".join(points)) for fields, points in batch)


class ImportResult(Imported):
    """The outcome of an import. `id` is None if the import added no sample."""

    id: int | None


def send(spool: Spool, client: Client, source: str) -> ImportResult:
    """Sends the spooled points to the coordinator as one import.

    Only the coordinator can tell that a row conflicts with its stored history. If it refuses a batch, the batches
    already sent are undone.
    """
    start = ImportStart(source=shorten(printable(source), MOST_NAME))
    number = ImportView.model_validate_json(client.call("POST", "/imports", start)).id
    half_done = f"import {number} is unfinished: import again to add the rest, or `phonerack imports undo {number}`"
    try:
        try:
            for batch in batches(spool.points()):
                client.call("POST", "/points", batch, query={"import": number})
        except Refused:
            undo_import(client, number, {})
            raise
        added = ImportView.model_validate_json(client.call("POST", f"/imports/{number}/finish")).samples
    except Unavailable as error:
        raise LabError(f"{error}; {half_done}") from error
    return ImportResult(imported=added, duplicates=spool.count - added, id=number if added else None)


def undo_import(client: Client, number: int, filters: Query) -> dict[str, int]:
    """Undoes an import, and returns the numbers of samples, trends, phones and alerts that were removed."""
    counts: Counter[str] = Counter()
    while True:
        undone = Undone.model_validate_json(client.call("POST", f"/imports/{number}/undo", query=filters))
        counts.update(undone.model_dump(exclude={"more"}))
        if not undone.more:
            return dict(counts)
