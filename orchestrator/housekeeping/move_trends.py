"""Gives series and charts another project or suite. Those that then have the same key become one."""

from typing import TypeVar

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from orchestrator.analysis.units import usual_spelling
from orchestrator.housekeeping.scope import Scope
from orchestrator.store.history_tables import Chart, ImportedTrend, Point, Step, Symptom, Trend
from orchestrator.store.tables import Sample, Series
from orchestrator.store.trend_lookup import label_charts, touch_suite
from workers.common.blobs import hash_json
from workers.common.errors import UsageError

Row = TypeVar("Row", Series, Chart)


def _with_twins(session: Session, table: type[Row], old: Scope, new: Scope) -> list[tuple[Row, str, Row | None]]:
    """Returns each row of `old` with its key in `new`, and the row that already has that key."""
    theirs, found = {row.key: row for row in session.scalars(select(table).where(new.covers(table)))}, []
    kept = "build", "case_name", "params", "metric", *(["phone_id"] if table is Series else [])
    for row in session.scalars(select(table).where(old.covers(table))):
        names = {"project": new.project, "suite": new.suite or row.suite}
        key = hash_json(names | {name: getattr(row, name) for name in kept})
        found.append((row, key, theirs.get(key)))
    return found


def count_joined(session: Session, old: Scope, new: Scope) -> int:
    """Returns how many charts both have. Raises if the points of one would mean different things."""
    twins = [(chart, twin) for chart, _, twin in _with_twins(session, Chart, old, new) if twin]
    for chart, twin in twins:
        what = f"{chart.metric} of {chart.label}"
        if chart.better and twin.better and chart.better != twin.better:
            raise UsageError(f"{chart.better} is better for {what} in {old}, but {twin.better} in {new}")
        stated = select(Trend.unit).where(Trend.chart_id.in_((chart.id, twin.id))).distinct()
        if len(units := {usual_spelling(unit) for unit in session.scalars(stated) if unit}) > 1:
            raise UsageError(f"{what} is in {' and '.join(sorted(units))}, which cannot share a trend")
    return len(twins)


def move_trends(session: Session, old: Scope, new: Scope) -> None:
    cases = set()
    for chart, key, twin in _with_twins(session, Chart, old, new):
        cases.add((new.suite or chart.suite, chart.case_name))
        if twin:
            twin.better = twin.better or chart.better
            session.execute(update(Trend).filter_by(chart_id=chart.id).values(chart_id=twin.id))
            session.execute(delete(Chart).filter_by(id=chart.id))
        else:
            chart.key, chart.project, chart.suite = key, new.project, new.suite or chart.suite
    for series, key, other in _with_twins(session, Series, old, new):
        if other:
            _join(session, series.id, other.id)
        else:
            series.key, series.project, series.suite = key, new.project, new.suite or series.suite
    for suite, case in cases:
        label_charts(session, new.project, suite, case)
    for suite in {suite for suite, _ in cases}:
        touch_suite(session, new.project, suite)


def _join(session: Session, old: int, new: int) -> None:
    """Moves all that refers to the series `old` to `new`, and deletes it. No point is changed."""
    session.execute(update(Sample).filter_by(series_id=old).values(series_id=new))
    if trend := session.get(Trend, old):
        if not (target := session.get(Trend, new)):
            session.add(target := Trend(series_id=new, chart_id=trend.chart_id))
        target.unit = target.unit or trend.unit
        session.flush()
        for entry in session.scalars(select(ImportedTrend).filter_by(series_id=old)).all():
            if same_import := session.get(ImportedTrend, (entry.import_id, new)):
                same_import.samples += entry.samples
                session.delete(entry)
            else:
                entry.series_id = new
        # The steps move too, until the next analysis, since they link the trend's changes to their alerts.
        for table in (Point, Step, Symptom):
            session.execute(update(table).filter_by(series_id=old).values(series_id=new))
        session.execute(delete(Trend).filter_by(series_id=old))
    session.execute(delete(Series).filter_by(id=old))
