"""Buffers imported samples on disk until all are validated, then returns them as points, series by series."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from orchestrator.analysis.units import usual_spelling
from orchestrator.api_models.history import MOST_SAMPLES
from orchestrator.import_export.commit_positions import CommitPosition, Lineage
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.readers.json_points import checked
from orchestrator.import_export.samples import (
    EPOCH,
    MICROSECOND,
    REMEMBERED,
    BadInput,
    ImportedSample,
    ImportedSeries,
    quoted,
)
from workers.common.errors import LabError

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -16000;
CREATE TABLE series (id INTEGER PRIMARY KEY, fields TEXT UNIQUE, about TEXT);
CREATE TABLE samples (
    series, identity, revision, file, line, value, throttled, time, depth, temperature, context, dropped
);
"""
# A point's `identity` is its time, or NULL if its file gave it none.
_POINT = "series, identity, revision, file"
_BAD_POINTS = f"""
SELECT file, max(line), count(*) > ? AS large, min(depth) < max(depth) AS depths FROM samples
GROUP BY {_POINT} HAVING large OR depths OR min(context) < max(context)
"""
_MOST_PHONES = 1000
_ANY_POINT = dict.fromkeys(("project", "suite", "build", "case", "metric", "phone"), "x")
_ANY_POINT_FIELDS: dict[str, Any] = {**_ANY_POINT, "params": {}, "time": EPOCH, "samples": [0]}


class Spool:
    """A temporary SQLite store for one import's samples. It counts those that lack a date, commit or depth."""

    def __init__(self, database: sqlite3.Connection, name: Callable[[ImportedSeries], dict[str, Any]]) -> None:
        self._database, self._name = database, name
        self._number_of = lru_cache(REMEMBERED)(self._enter)
        self._sources: list[ImportFile] = []
        self._phones: set[tuple[str, str | None]] = set()
        self._now = time.time_ns() // 1000
        self.count = self.undated = self.without_commit = self.unplaced = 0

    def _enter(self, series: ImportedSeries) -> int:
        """Stores the series if it is new, and returns its id."""
        fields = self._name(series)
        about = {"better": fields.pop("better"), "unit": series.unit, "left_out": json.loads(series.left_out or "{}")}
        about = {key: value for key, value in about.items() if value}
        self._phones.add((fields["phone"], fields["phone_id"]))
        if len(self._phones) > _MOST_PHONES:
            raise BadInput(f"there are more than {_MOST_PHONES:,} phones")
        text, run = json.dumps(fields, sort_keys=True), self._database.execute
        if not (known := run("SELECT id, about FROM series WHERE fields = ?", (text,)).fetchone()):
            return run("INSERT INTO series VALUES (NULL, ?, ?)", (text, json.dumps(about))).lastrowid or 0
        if (joined := _joined(before := json.loads(known[1]), about)) != before:
            run("UPDATE series SET about = ? WHERE id = ?", (json.dumps(joined), known[0]))
        return int(known[0])

    def add(self, source: ImportFile, samples: Iterable[ImportedSample], lineage: Lineage, date: int | None) -> None:
        """Stores one file's samples. `date` and the `--commit` option are defaults for samples that have none."""
        self._sources.append(source)
        file, otherwise = len(self._sources) - 1, source.options.commit or ""

        @lru_cache(REMEMBERED)
        def place_of(commit: str) -> CommitPosition | None:
            checked(_ANY_POINT_FIELDS | {"commit": commit or None})
            return lineage.place(commit)

        def row_of(sample: ImportedSample) -> tuple[Any, ...]:
            commit, details, when = (
                sample.commit or otherwise,
                sample.details,
                date if sample.time is None else sample.time,
            )
            try:
                series, place = self._number_of(sample.series), place_of(commit)
            except BadInput as flaw:
                raise source.error(sample.line, flaw) from None
            identity, depth = when if details.dated else None, details.depth
            self.count += 1
            if when is None:
                # Use the commit's time if git knows it. Otherwise keep the order of the rows.
                when = min(max(place.time_s * 10**6, 0), self._now) if place else self._now + self.count
                self.undated += 1
            if depth is None and place:
                depth = place.depth
            self.without_commit += not commit
            self.unplaced += bool(commit) and depth is None
            about = depth, details.temperature_c, details.context or None, details.dropped
            return series, identity, commit or None, file, sample.line, sample.value, sample.throttled, when, *about

        self._database.executemany(f"INSERT INTO samples VALUES ({', '.join('?' * 12)})", map(row_of, samples))

    def check_points(self) -> None:
        """Raises if a point has too many samples, or its rows disagree on depth or context."""
        for file, line, is_large, by_depth in self._database.execute(_BAD_POINTS, [MOST_SAMPLES]):
            what, flag = ("depths", "depth") if by_depth else ("values of os, driver or context", "COLUMN")
            problem = f"rows of one series, date and commit have different {what}; `--param {flag}` keeps them apart"
            if is_large:
                problem = f"more than {MOST_SAMPLES:,} samples of one series have the same date and commit"
            raise self._sources[file].error(line, problem)

    def points(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Yields each point with the fields of its series. A point in several files is yielded once for each."""
        samples = self._database.execute(f"SELECT * FROM samples ORDER BY {_POINT}, rowid")
        for number, own in groupby(samples, itemgetter("series")):
            [stored] = self._database.execute("SELECT fields, about FROM series WHERE id = ?", (number,))
            series = json.loads(stored["fields"]) | json.loads(stored["about"])
            for _, rows in groupby(own, itemgetter("identity", "revision", "file")):
                yield series, _point(list(rows))


def _point(rows: list[sqlite3.Row]) -> dict[str, Any]:
    """The fields of a PointRecord. The readers have checked them, and the coordinator will, so no model is built."""
    first, flags = rows[0], [bool(row["throttled"]) for row in rows]

    def given(name: str) -> Any:
        for row in rows:
            if row[name] is not None:
                return row[name]
        return None

    return {
        "time": EPOCH + first["time"] * MICROSECOND,
        "dated": first["identity"] is not None,
        "commit": first["revision"],
        "depth": given("depth"),
        "samples": [row["value"] for row in rows],
        "throttled": flags if any(flags) else [],
        "temperature_c": given("temperature"),
        "context": json.loads(context) if (context := given("context")) else {},
        "dropped": any(row["dropped"] for row in rows),
    }


def _joined(before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Merges what two rows say about their series. Raises if they disagree."""
    earlier = "in an earlier row of the same series"
    for key in ("better", "unit"):
        if key in before and key in now and usual_spelling(before[key]) != usual_spelling(now[key]):
            raise BadInput(f"{key} is {quoted(now[key])}, but {quoted(before[key])} {earlier}")
    left_out = now.get("left_out", {}) | before.get("left_out", {})
    for column, cell in now.get("left_out", {}).items():
        if cell != left_out[column]:
            advice = f"`--param {column}` keeps them apart, and `--ignore {column}` joins them"
            raise BadInput(f"{column} is {quoted(cell)}, but {quoted(left_out[column])} {earlier}; {advice}")
    return now | before | ({"left_out": left_out} if left_out else {})


@contextmanager
def open_spool(name: Callable[[ImportedSeries], dict[str, Any]]) -> Iterator[Spool]:
    try:
        # SQLite keeps an unnamed database in a temporary file that is never left behind.
        with closing(sqlite3.connect("")) as database:
            database.row_factory = sqlite3.Row
            database.executescript(_SCHEMA)
            yield Spool(database, name)
    except sqlite3.OperationalError as error:
        raise LabError(f"cannot keep the rows in a temporary file: {error}; TMPDIR names another folder") from error
