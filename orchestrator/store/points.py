"""Adds points to trends from runs and imports, and reads them back as the same kind of records."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Any

from sqlalchemy import select, tuple_, update
from sqlalchemy.orm import Session

from orchestrator.api_models.history import EARLIEST, Imported, OfferedSeries, PointRecord, SeriesRecord
from orchestrator.store.commits import dropped_commits, note_commits
from orchestrator.store.former_names import refuse_former_suites
from orchestrator.store.history_tables import Addition, Context, Point, Trend
from orchestrator.store.imports import ImportRecorder
from orchestrator.store.tables import Phone
from orchestrator.store.trend_lookup import TrendLookup
from orchestrator.store.trends import IS_SHOWN, Filter, matching_trends
from workers.common.errors import UsageError
from workers.runtimes.metrics import level, mostly_throttled

# What identifies a point within its series: its time (None if unknown) and its commit.
Identity = tuple[str | None, str | None]
Stored = tuple[int, list[float], int | None]  # a stored point's id, samples and depth
Cursor = tuple[int, int]
_SERIES_AT_ONCE = 50
_SERIES_IN_MEMORY = 1000  # a new series' rows take a hundred times the memory of its JSON
_PLAIN_EARLIEST = EARLIEST.replace(tzinfo=None)
_COLUMNS = [column.name for column in Point.__table__.columns if not column.primary_key]


def add_run_points(session: Session, records: Sequence[SeriesRecord], run_id: int) -> None:
    lookup = TrendLookup(session)
    _add(session, lookup, records, lookup.trends_of(records), run_id, None)


def import_points(session: Session, records: Sequence[OfferedSeries], import_id: int) -> Imported:
    refuse_former_suites(session, ((record.project, record.suite) for record in records))
    imported = 0
    for start in range(0, len(records), _SERIES_IN_MEMORY):
        imported += _import(session, records[start : start + _SERIES_IN_MEMORY], import_id)
        session.flush()
    offered = sum(len(point.samples) for record in records for point in record.points)
    return Imported(imported=imported, duplicates=offered - imported)


def _import(session: Session, records: Sequence[OfferedSeries], import_id: int) -> int:
    lookup = TrendLookup(session)
    trends = lookup.trends_of(records)
    recorder = ImportRecorder(session, import_id, trends)
    for record, trend in zip(records, trends, strict=True):
        recorder.admit(trend, record)
    added = _add(session, lookup, records, trends, None, import_id)
    imported = sum(added.values())
    for record, trend in zip(records, trends, strict=True):
        if trend.series_id in added or trend.chart_id in lookup.given_direction:
            recorder.entry(trend, record).samples += added.pop(trend.series_id, 0)
    return imported


def _add(
    session: Session,
    lookup: TrendLookup,
    records: Sequence[SeriesRecord],
    trends: Sequence[Trend],
    run_id: int | None,
    import_id: int | None,
) -> dict[int, int]:
    """Add the records' points. A point that is already stored gets only the samples that it lacks.

    Returns the number of new samples for each series that changed.
    """
    by_id = {trend.series_id: trend for trend in trends}
    incoming: dict[int, dict[Identity, PointRecord]] = {}
    for given, trend in zip(records, trends, strict=True):
        _gather(given, incoming.setdefault(trend.series_id, {}))
    stored, rows, repeated = _stored(session, incoming), [], []
    added: defaultdict[int, int] = defaultdict(int)
    commits: defaultdict[str, set[str]] = defaultdict(set)
    dropped: defaultdict[str, set[str]] = defaultdict(set)
    for series, points in incoming.items():
        known, metric = stored.get(series, {}), by_id[series].chart.metric
        commits[by_id[series].chart.project].update(commit for _, commit in points if commit)
        dropped[by_id[series].chart.project].update(one.commit for one in points.values() if one.dropped and one.commit)
        for identity, record in points.items():
            if not (known and (old := known.get(identity))):
                added[series] += len(record.samples)
                rows.append(
                    _row(series, metric, identity, record, lookup.context_of(record.context), run_id, import_id)
                )
                continue
            if import_id and (old[1] == record.samples or Counter(old[1]) <= Counter(record.samples)):
                repeated.append(old[0])
            if addition := _extend(session, metric, old, record):
                added[series] += addition.samples
                if import_id:
                    addition.import_id, addition.context_id = import_id, lookup.context_of(record.context)
                    session.add(addition)
        if series in added:
            lookup.touch(by_id[series])
    for project, names in commits.items():
        note_commits(session, project, names, dropped[project])
    lookup.close()
    session.flush()
    _insert(session, rows)
    if repeated:
        marking = update(Point).where(Point.id.in_(repeated)).values(repeated_by=import_id)
        session.execute(marking.execution_options(synchronize_session=False))
    return dict(added)


def _gather(series: SeriesRecord, points: dict[Identity, PointRecord]) -> None:
    """Add a series' points to `points`, merging those with the same identity."""
    for record in series.points:
        if record.throttled and len(record.throttled) != len(record.samples):
            raise UsageError(f"a point of {series.case} needs as many 'throttled' flags as samples, or none")
        identity = _stamp(record.time) if record.dated else None, record.commit
        if (first := points.setdefault(identity, record)) is not record:
            samples, hot = _merged(first.samples, first.throttled, record)
            points[identity] = first.model_copy(update={"samples": samples, "throttled": hot})


@lru_cache(4096)
def _stamp(time: datetime) -> str:
    """Format a time as the database stores it. Text is also faster to compare than a timezone-aware datetime."""
    return (_PLAIN_EARLIEST + (time - EARLIEST)).isoformat(" ", "microseconds")


def _level(metric: str, samples: Sequence[float], hot: Sequence[bool]) -> float:
    if len(samples) == 1:
        return samples[0]
    return level(metric, list(zip(samples, hot or [False] * len(samples), strict=True)))


def _merged(samples: list[float], hot: list[bool] | None, record: PointRecord) -> tuple[list[float], list[bool]]:
    had, samples, hot = Counter(samples), list(samples), list(hot or [False] * len(samples))
    for value, throttled in zip(record.samples, record.throttled or [False] * len(record.samples), strict=True):
        had[value] -= 1
        if had[value] < 0:
            samples.append(value)
            hot.append(throttled)
    return samples, hot


def _stored(session: Session, wanted: dict[int, dict[Identity, PointRecord]]) -> dict[int, dict[Identity, Stored]]:
    found: dict[int, dict[Identity, Stored]] = {}
    series_ids = sorted(wanted)
    columns = Point.series_id, Point.time, Point.dated, Point.commit, Point.id, Point.samples, Point.depth
    for start in range(0, len(series_ids), _SERIES_AT_ONCE):
        some = series_ids[start : start + _SERIES_AT_ONCE]
        query = select(*columns).where(Point.series_id.in_(some))
        stamps = [stamp for series in some for stamp, _ in wanted[series]]
        if len(dated := list(filter(None, stamps))) == len(stamps):
            first, last = (datetime.fromisoformat(f"{stamp}Z") for stamp in (min(dated), max(dated)))
            query = query.where(Point.time.between(first, last))
        for series, time, is_dated, commit, point_id, samples, depth in session.connection().execute(query).all():
            found.setdefault(series, {})[_stamp(time) if is_dated else None, commit] = point_id, samples, depth
    return found


def set_samples(point: Point, metric: str, samples: list[float], hot: list[bool]) -> None:
    point.samples, point.hot, point.throttled = samples, hot if any(hot) else None, mostly_throttled(hot)
    point.value = _level(metric, samples, hot)


def _extend(session: Session, metric: str, old: Stored, record: PointRecord) -> Addition | None:
    """Merge a record into a stored point. Returns what was added, or None if the record is an exact repeat."""
    point_id, had, depth = old
    gives_depth = depth is None and record.depth is not None
    if (had == record.samples or Counter(had) == Counter(record.samples)) and not gives_depth:
        return None
    point = session.get_one(Point, point_id)
    set_samples(point, metric, *_merged(had, point.hot, record))
    point.depth = record.depth if gives_depth else depth
    about = {"gave_depth": gives_depth, "depth": record.depth, "temperature_c": record.temperature_c}
    repeated = list((Counter(had) & Counter(record.samples)).elements())
    return Addition(point_id=point_id, samples=len(point.samples) - len(had), repeated=repeated, **about)


def _row(
    series: int, metric: str, identity: Identity, record: PointRecord, context: int | None, *made_by: int | None
) -> tuple[Any, ...]:
    """Build a row of `points`, in `_COLUMNS` order. Flags are integers, which both drivers bind faster."""
    (stamp, commit), samples, hot = identity, record.samples, record.throttled if True in record.throttled else ()
    return (
        series,
        stamp or _stamp(record.time),
        1 if stamp else 0,
        commit,
        record.depth,
        _level(metric, samples, hot),
        1 if hot and mostly_throttled(hot) else 0,
        repr(samples),  # finite numbers are spelled as in JSON
        json.dumps(hot) if hot else None,
        record.temperature_c,
        context,
        *made_by,
        None,
    )


def _insert(session: Session, rows: list[tuple[Any, ...]]) -> None:
    """Bulk-insert rows through the database driver, which makes an import several times as fast."""
    if not rows:
        return
    # Binding a NULL is slow, so omit the columns that are NULL in every row.
    filled = {
        name: values
        for name, values in zip(_COLUMNS, zip(*rows, strict=True), strict=True)
        if values.count(None) < len(rows)
    }
    connection, columns = session.connection(), ", ".join(f'"{name}"' for name in filled)
    rows = list(zip(*filled.values(), strict=True))
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"INSERT INTO points ({columns}) VALUES ({', '.join('?' * len(filled))})", rows)
        return
    driver: Any = connection.connection.driver_connection
    with driver.cursor() as cursor, cursor.copy(f"COPY points ({columns}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def read_points(
    session: Session, wanted: Filter, limit: int, after: Cursor | None
) -> tuple[list[SeriesRecord], Cursor | None]:
    """Read up to `limit` points, ordered by series and time, and return them with the next page's cursor."""
    records: list[SeriesRecord] = []
    dropped_from = cache(partial(dropped_commits, session))
    for trend in matching_trends(session, wanted, limit + 1, after[0] - 1 if after else None):
        query = select(Point.__table__, Context.content).outerjoin(Context).where(Point.series_id == trend.series_id)
        query = query.where(IS_SHOWN)
        if after and after[0] == trend.series_id and (last := session.get(Point, after[1])):
            query = query.where(Point.time >= last.time, tuple_(Point.time, Point.id) > (last.time, last.id))
        if rows := session.execute(query.order_by(Point.time, Point.id).limit(limit)).all():
            records.append(_series_record(session, trend, rows, dropped_from(trend.chart.project)))
            if not (limit := limit - len(rows)):
                return records, (trend.series_id, rows[-1].id)
    return records, None


def _series_record(session: Session, trend: Trend, rows: Sequence[Any], dropped: set[str]) -> SeriesRecord:
    """Build a `SeriesRecord` without validation, since a run's names and samples have limits of their own."""
    phone, chart = session.get_one(Phone, trend.series.phone_id), trend.chart
    names = {name: getattr(chart, name) for name in ("project", "suite", "build", "params", "metric", "better")}
    names |= {"case": chart.case_name, "phone": phone.alias, "phone_id": phone.id, "virtual": phone.facts["virtual"]}
    points = [
        PointRecord.model_construct(
            **{name: getattr(row, name) for name in ("time", "dated", "commit", "depth", "samples", "temperature_c")},
            throttled=row.hot or [],
            context=row.content or {},
            dropped=row.commit in dropped,
        )
        for row in rows
    ]
    return SeriesRecord.model_construct(**names, unit=trend.unit, points=points)
