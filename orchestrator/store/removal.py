"""Takes an import's samples out of a trend, and removes the rows that nothing needs afterwards."""

from sqlalchemy import delete, exists, func, or_, select
from sqlalchemy.orm import Session

from orchestrator.store.charts import label_charts, touch_suite
from orchestrator.store.history_tables import Addition, Chart, Commit, ImportedTrend, Point, Symptom, Trend
from orchestrator.store.phones import FORGOTTEN
from orchestrator.store.points import set_samples
from orchestrator.store.tables import Attempt, Job, Phone, PoolMember, Sample, Series
from workers.runtimes.metrics import direction_of


def remove_samples(session: Session, trend: Trend, import_id: int) -> int:
    """Returns their number. The trend must have no steps, which refer to points."""
    shared = select(Point).join(Addition).where(Point.series_id == trend.series_id)
    shared = shared.where(or_(Point.import_id == import_id, Addition.import_id == import_id))
    for point in session.scalars(shared).unique().all():
        _remove_from(session, point, trend.chart.metric, import_id)
    session.flush()
    own = delete(Point).where(Point.series_id == trend.series_id, Point.import_id == import_id)
    session.execute(own.execution_options(synchronize_session=False))
    session.delete(entry := session.get_one(ImportedTrend, (import_id, trend.series_id)))
    session.flush()
    units = select(ImportedTrend.unit).where(
        ImportedTrend.series_id == trend.series_id, ImportedTrend.unit.is_not(None)
    )
    trend.unit = session.scalar(units.order_by(ImportedTrend.import_id).limit(1))
    if entry.better:
        _restore_direction(session, trend.chart)
    return entry.samples


def _remove_from(session: Session, point: Point, metric: str, import_id: int) -> None:
    """For a point that several have a share in. If its maker's share goes, it passes to the next with samples."""
    additions = session.scalars(select(Addition).filter_by(point_id=point.id).order_by(Addition.id)).all()
    owners = [one.import_id for one in additions for _ in range(one.samples)]
    owners[:0] = [point.import_id or 0] * (len(point.samples) - len(owners))
    kept = [at for at, owner in enumerate(owners) if owner != import_id]
    staying = [one for one in additions if kept and one.import_id != import_id]
    if kept:
        hot = point.hot or [False] * len(owners)
        set_samples(point, metric, [point.samples[at] for at in kept], [hot[at] for at in kept])
    loses_depth = any(one.gave_depth for one in additions if one not in staying)
    if kept and point.import_id == import_id:
        staying.remove(heir := next(one for one in staying if one.samples))
        point.import_id, point.temperature_c, point.context_id = heir.import_id, heir.temperature_c, heir.context_id
        point.depth, loses_depth = heir.depth, heir.depth is None
    if loses_depth:
        giver = next((one for one in staying if one.depth is not None), None)
        point.depth = giver.depth if giver else None
        for one in staying:
            one.gave_depth = one is giver
    for one in additions:
        if one not in staying:
            session.delete(one)


def _restore_direction(session: Session, chart: Chart) -> None:
    """To what other imports said, or else the metric's name. What a run's config said stands."""
    series = select(Trend.series_id).filter_by(chart_id=chart.id)
    said = select(ImportedTrend.better).where(ImportedTrend.series_id.in_(series), ImportedTrend.better.is_not(None))
    better = session.scalar(said.order_by(ImportedTrend.import_id).limit(1)) or direction_of(chart.metric)
    was_measured = exists().where(Point.series_id.in_(series), Point.run_id.is_not(None))
    if better != chart.better and not session.scalar(select(was_measured)):
        chart.better = better
        touch_suite(session, chart.project, chart.suite)


def has_points(session: Session, trend: Trend) -> bool:
    return bool(session.scalar(select(exists().where(Point.series_id == trend.series_id))))


def remove_trend(session: Session, trend: Trend) -> bool:
    """For one with no points and no symptoms. Returns whether its phone, which only history knew, went with it."""
    series, chart = trend.series, trend.chart
    session.execute(delete(ImportedTrend).filter_by(series_id=series.id))
    session.delete(trend)
    session.flush()
    if not session.scalar(select(func.count()).select_from(Trend).filter_by(chart_id=chart.id)):
        session.delete(chart)
        label_charts(session, chart.project, chart.suite, chart.case_name)
    if not session.scalar(select(exists().where(Sample.series_id == series.id))):
        session.delete(series)
    phone = session.get_one(Phone, series.phone_id)
    was_seen = phone.state != FORGOTTEN or phone.problem  # a real one that was forgotten says why
    users = (exists().where(table.phone_id == phone.id) for table in (Series, Job, Symptom, Attempt))
    session.flush()
    if was_seen or any(session.scalar(select(user)) for user in users):
        return False
    session.execute(delete(PoolMember).filter_by(phone_id=phone.id))
    session.delete(phone)
    return True


def remove_unused_commits(session: Session) -> None:
    """Those of projects that have no history left."""
    session.execute(delete(Commit).where(Commit.project.not_in(select(Chart.project))))
