"""Keeps samples on disk until all of them are checked, and gives them back as points, series by series."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from orchestrator.analysis.units import usual_spelling
from orchestrator.exchange.lineage import Lineage
from orchestrator.exchange.records import checked
from orchestrator.exchange.samples import EPOCH, MICROSECOND, REMEMBERED, Flaw, Sample, Series, quoted
from orchestrator.exchange.source import Source
from orchestrator.history import MOST_SAMPLES
from workers.errors import LabError

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -16000;
CREATE TABLE series (id INTEGER PRIMARY KEY, fields TEXT UNIQUE, about TEXT);
CREATE TABLE samples (series, time, revision, file, line, value, throttled, shown_time, depth, temperature, context);
"""
# `time` is -1 for a sample without a date, whose point is shown at `shown_time`. `revision` is JSON. What is not known
# is '', because NULL takes several times as long to bind.
_POINT = "series, time, revision"
_LARGEST = f"SELECT file, max(line) FROM samples GROUP BY {_POINT}, file HAVING count(*) > ?"
_DEPTHS, _CONTEXTS = (f"min(nullif({name}, '')) < max(nullif({name}, ''))" for name in ("depth", "context"))
_UNLIKE = f"SELECT file, max(line), {_DEPTHS} FROM samples GROUP BY {_POINT}, file HAVING {_DEPTHS} OR {_CONTEXTS}"
_SORTED = f"SELECT * FROM samples ORDER BY {_POINT}, rowid"
_VALUE, _THROTTLED = itemgetter(5), itemgetter(6)
_MOST_PHONES, _TALLIES, _DAY = 1000, 4096, 86_400 * 10**6
_ANY_POINT = dict.fromkeys(("project", "suite", "build", "case", "metric", "phone"), "x")
_ANY_POINT_FIELDS: dict[str, Any] = {**_ANY_POINT, "params": {}, "time": EPOCH, "samples": [0]}
# For each point, the JSON members of its SeriesName and the JSON of its PointRecord.
Points = Iterator[tuple[str, str]]


class Spool:
    def __init__(self, database: sqlite3.Connection, name: Callable[[Series], dict[str, Any]]) -> None:
        self._database, self._name = database, name
        self._number_of = lru_cache(REMEMBERED)(self._enter)
        self._sources: list[Source] = []
        self._phones: set[tuple[str, str | None]] = set()
        self._dropped: set[str] = set()  # commits, as JSON
        self._has_details = False
        self._tallies = [0] * _TALLIES  # each is at least the size of any point of its series
        self._now = time.time_ns() // 1000
        self.count = self.undated = self.without_commit = self.unplaced = 0

    def _enter(self, series: Series) -> int:
        fields = self._name(series)
        about = {"better": fields.pop("better"), "unit": series.unit, "left_out": json.loads(series.left_out or "{}")}
        about = {key: value for key, value in about.items() if value}
        self._phones.add((fields["phone"], fields["phone_id"]))
        if len(self._phones) > _MOST_PHONES:
            raise Flaw(f"there are more than {_MOST_PHONES:,} phones")
        text, run = json.dumps(fields, sort_keys=True), self._database.execute
        if not (known := run("SELECT id, about FROM series WHERE fields = ?", (text,)).fetchone()):
            return run("INSERT INTO series VALUES (NULL, ?, ?)", (text, json.dumps(about))).lastrowid or 0
        if (joined := _joined(before := json.loads(known[1]), about)) != before:
            run("UPDATE series SET about = ? WHERE id = ?", (json.dumps(joined), known[0]))
        return int(known[0])

    def add(self, source: Source, samples: Iterable[Sample], lineage: Lineage, date: int | None) -> None:
        """`date`, and the source's `--commit`, are for the samples that have none."""
        self._sources.append(source)
        file, number_of, otherwise = len(self._sources) - 1, self._number_of, source.options.commit or ""

        @lru_cache(REMEMBERED)
        def place_of(commit: str) -> tuple[str, int | str, int | None]:
            if not (commit.isalnum() and commit.isascii() and len(commit) <= 64):
                checked(_ANY_POINT_FIELDS | {"commit": commit or None})
            text, place = json.dumps(commit or None), lineage.place(commit)
            return (text, place.depth, min(max(place.time_s * 10**6, 0), self._now)) if place else (text, "", None)

        def rows() -> Iterator[tuple[Any, ...]]:
            for line, series, when, commit, value, hot, (dated, own_depth, temperature, context, dropped) in samples:
                try:
                    number, commit = number_of(series), commit or otherwise
                    revision, depth, committed = place_of(commit)
                except Flaw as flaw:
                    raise source.error(line, flaw) from None
                self.count += 1
                self._tallies[number % _TALLIES] += 1
                if when is None and (when := date) is None:
                    # The order of the rows is all that is known, if git does not know better.
                    when, dated = committed or self._now + self.count, False
                    self.undated += 1
                if own_depth is not None:
                    depth = own_depth
                if own_depth is not None or context:
                    self._has_details = True
                if dropped:
                    self._dropped.add(revision)
                if not commit:
                    self.without_commit += 1
                elif depth == "":
                    self.unplaced += 1
                identity, warmth = when if dated else -1, "" if temperature is None else temperature
                yield number, identity, revision, file, line, value, 1 if hot else 0, when, depth, warmth, context

        self._database.executemany(f"INSERT INTO samples VALUES ({', '.join('?' * 11)})", rows())

    def check_points(self) -> None:
        for file, line, by_depth in self._database.execute(_UNLIKE) if self._has_details else ():
            what, flag = ("depths", "depth") if by_depth else ("values of os, driver or context", "COLUMN")
            problem = f"rows of one series, date and commit have different {what}; `--param {flag}` keeps them apart"
            raise self._sources[file].error(line, problem)
        if max(self._tallies) > MOST_SAMPLES:
            for file, line in self._database.execute(_LARGEST, (MOST_SAMPLES,)):
                problem = f"more than {MOST_SAMPLES:,} samples of one series have the same date and commit"
                raise self._sources[file].error(line, problem)

    def points(self) -> Points:
        """A point that several files have comes once for each, since equal values in them are the same samples."""
        return self._points(self._database.execute(_SORTED))

    def _points(self, samples: Iterable[Any]) -> Points:
        """Put together as text, because that is several times faster."""
        for number, points in groupby(samples, itemgetter(0)):
            [(fields, about)] = self._database.execute("SELECT fields, about FROM series WHERE id = ?", (number,))
            name = fields[1:-1] + ("" if about == "{}" else f",{about[1:-1]}")
            for _, group in groupby(points, itemgetter(1, 2, 3)):
                rows = list(group)
                _, identity, commit, _, _, value, hot, when, depth, temperature, context = rows[0]
                values, flags = repr(value), "true" if hot else ""
                if len(rows) > 1:
                    depth, temperature, context = _first(rows, 8), _first(rows, 9), _first(rows, 10)
                    values = ",".join(map(repr, map(_VALUE, rows)))
                    if any(map(_THROTTLED, rows)):
                        flags = ",".join("true" if flag else "false" for flag in map(_THROTTLED, rows))
                more = "" if depth == "" else f',"depth":{depth}'
                if identity < 0:
                    more += ',"dated":false'
                if commit in self._dropped:
                    more += ',"dropped":true'
                if temperature != "":
                    more += f',"temperature_c":{temperature!r}'
                yield (
                    name,
                    (
                        f'{{"time":"{_day(when // _DAY)}T{_clock(when % _DAY)}Z","commit":{commit}{more},'
                        f'"samples":[{values}],"throttled":[{flags}],"context":{context or "{}"}}}'
                    ),
                )


def _joined(before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """What two rows say of their series. Raises if they disagree."""
    earlier = "in an earlier row of the same series"
    for key in ("better", "unit"):
        if key in before and key in now and usual_spelling(before[key]) != usual_spelling(now[key]):
            raise Flaw(f"{key} is {quoted(now[key])}, but {quoted(before[key])} {earlier}")
    left_out = now.get("left_out", {}) | before.get("left_out", {})
    for column, cell in now.get("left_out", {}).items():
        if cell != left_out[column]:
            advice = f"`--param {column}` keeps them apart, and `--ignore {column}` joins them"
            raise Flaw(f"{column} is {quoted(cell)}, but {quoted(left_out[column])} {earlier}; {advice}")
    return now | before | ({"left_out": left_out} if left_out else {})


def _first(rows: list[Any], at: int) -> Any:
    return next((row[at] for row in rows if row[at] != ""), "")


@lru_cache(REMEMBERED)
def _day(number: int) -> str:
    return (EPOCH + timedelta(number)).date().isoformat()


@lru_cache(REMEMBERED)
def _clock(microseconds: int) -> str:
    return (EPOCH + microseconds * MICROSECOND).time().isoformat()


@contextmanager
def open_spool(name: Callable[[Series], dict[str, Any]]) -> Iterator[Spool]:
    try:
        # A database without a name is a temporary file that nothing can leave behind.
        with closing(sqlite3.connect("")) as database:
            database.executescript(_SCHEMA)
            yield Spool(database, name)
    except sqlite3.OperationalError as error:
        raise LabError(f"cannot keep the rows in a temporary file: {error}; TMPDIR names another folder") from error
