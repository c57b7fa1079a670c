"""Records each import, and checks its data against what is already stored for each series."""

import statistics
from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from orchestrator.analysis.units import contradicts_name, unit_in_name, usual_spelling
from orchestrator.api_models.history import ImportView, OfferedSeries
from orchestrator.store.history_tables import Import, ImportedTrend, Point, Trend
from orchestrator.store.run_views import NotFound
from orchestrator.store.tables import now
from workers.common.errors import UsageError
from workers.common.text import number, printable, shorten

# Values this many times apart suggest different units. The closest common pair, seconds and minutes, is 60 apart.
_OTHER_SCALE, _RECENT_POINTS = 30, 15
_SAMPLES = (
    select(func.coalesce(func.sum(ImportedTrend.samples), 0))
    .where(ImportedTrend.import_id == Import.id)
    .scalar_subquery()
)


def start_import(session: Session, source: str, who: str, status: str = "unfinished") -> Import:
    session.add(row := Import(status=status, source=printable(source), by=who, at=now()))
    session.flush()
    return row


def find_import(session: Session, import_id: int) -> Import:
    if 0 < import_id < 2**31 and (row := session.get(Import, import_id)):
        return row
    raise NotFound(f"there is no import {import_id}; `phonerack imports` lists them")


def unfinished_import(session: Session, import_id: int) -> Import:
    if (row := find_import(session, import_id)).status != "unfinished":
        raise UsageError(f"import {import_id} is {row.status}, so nothing can be added to it")
    return row


def _view(row: Import, samples: int) -> ImportView:
    return ImportView(id=row.id, status=row.status, source=row.source, by=row.by, at=row.at, samples=samples)


def view_import(session: Session, row: Import) -> ImportView:
    return _view(row, session.scalar(select(_SAMPLES).select_from(Import).where(Import.id == row.id)) or 0)


def list_imports(session: Session, limit: int, before: int | None) -> list[ImportView]:
    """List imports, newest first, omitting those that changed nothing."""
    changed = select(ImportedTrend.series_id).where(ImportedTrend.import_id == Import.id).exists()
    query = select(Import, _SAMPLES).where(changed | (Import.status == "undone"), Import.id < (before or 2**31 - 1))
    return [_view(*row) for row in session.execute(query.order_by(Import.id.desc()).limit(limit))]


class ImportRecorder:
    """Validates one import's series and records its effect on their trends, within one transaction."""

    def __init__(self, session: Session, import_id: int, trends: Sequence[Trend]) -> None:
        self._session, self.import_id = session, import_id
        ids = {trend.series_id for trend in trends}
        own = select(ImportedTrend).where(ImportedTrend.series_id.in_(ids))
        self._own = {row.series_id: row for row in session.scalars(own.where(ImportedTrend.import_id == import_id))}
        self._left_out: dict[int, list[ImportedTrend]] = {}
        for row in session.scalars(own.where(ImportedTrend.left_out.is_not(None))):
            self._left_out.setdefault(row.series_id, []).append(row)
        stated = select(Trend.chart_id, Trend.unit).where(Trend.unit.is_not(None)).distinct()
        self._units = dict(session.execute(stated.where(Trend.chart_id.in_({one.chart_id for one in trends}))).all())

    def entry(self, trend: Trend, record: OfferedSeries) -> ImportedTrend:
        """Find or create this import's row for `trend`, and fill in the metadata from `record`."""
        if trend.series_id not in self._own:
            self._own[trend.series_id] = ImportedTrend(import_id=self.import_id, series_id=trend.series_id, samples=0)
            self._session.add(self._own[trend.series_id])
        row = self._own[trend.series_id]
        row.better, row.unit = row.better or record.better, row.unit or record.unit
        row.left_out = {**record.left_out, **(row.left_out or {})} or None
        return row

    def admit(self, trend: Trend, record: OfferedSeries) -> None:
        """Raise if the record's unit, scale or omitted columns conflict with the series' history."""
        name = shorten(f"{record.metric} of {record.case} on {record.phone}", 200)
        if record.unit and contradicts_name(record.metric, record.unit):
            raise UsageError(f"{name} is in '{record.unit}', but its name says {unit_in_name(record.metric)}")
        stored = self._units.get(trend.chart_id)
        if record.unit and stored and usual_spelling(record.unit) != usual_spelling(stored):
            advice = "convert the values, or undo the earlier import, which `phonerack imports` lists"
            raise UsageError(f"{name} is in '{record.unit}', but its history is in '{stored}'; {advice}")
        if bool(record.unit) != bool(trend.unit):
            self._check_scale(name, trend, record)
        for earlier in self._left_out.get(trend.series_id, ()):
            for column, cell in record.left_out.items():
                if (before := (earlier.left_out or {}).get(column, cell)) != cell:
                    raise UsageError(
                        f"{name} has {column} '{shorten(cell, 60)}', but had '{shorten(before, 60)}' in import"
                        f" {earlier.import_id}; `--param {column}` keeps them apart, and `--ignore {column}` joins them"
                    )
        if record.unit and not trend.unit:
            trend.unit = self._units[trend.chart_id] = record.unit
            self.entry(trend, record)

    def _check_scale(self, name: str, trend: Trend, record: OfferedSeries) -> None:
        """Detect a unit mismatch from the size of the values, since runs and some files state no unit."""
        if unit_in_name(record.metric):
            return
        recent = select(Point.value).filter_by(series_id=trend.series_id).order_by(Point.time.desc())
        if not (values := self._session.scalars(recent.limit(_RECENT_POINTS)).all()):
            return
        old, new = statistics.median(values), statistics.median(point.samples[0] for point in record.points)
        if 0 < _OTHER_SCALE * min(abs(old), abs(new)) <= max(abs(old), abs(new)):
            ours, theirs = (f"in '{unit}'" if unit else "with no unit" for unit in (record.unit, trend.unit))
            advice = "convert the values, or give the metric another name"
            raise UsageError(
                f"{name} is about {number(new)} {ours}, but its history is {number(old)} {theirs}; {advice}"
            )
