"""Undoes an import: removes its samples from a trend, and deletes the rows that are then unused."""

from collections import Counter

from sqlalchemy import delete, exists, func, or_, select, update
from sqlalchemy.orm import Session

from orchestrator.store.history_tables import Addition, Chart, Commit, Import, ImportedTrend, Point, Symptom, Trend
from orchestrator.store.phones import FORGOTTEN
from orchestrator.store.points import set_samples
from orchestrator.store.tables import Attempt, Job, Phone, PoolMember, Sample, Series
from orchestrator.store.trend_lookup import label_charts, touch_suite
from workers.runtimes.metrics import direction_of


def remove_samples(session: Session, trend: Trend, import_id: int) -> tuple[int, int]:
    """Remove an import's samples from a trend. The trend must have no steps, since those refer to points.

    Returns the number of samples removed, and the number kept because later imports contained them too.
    """
    passed = _pass_on_whole_points(session, trend, import_id)
    shared = select(Point).join(Addition).where(Point.series_id == trend.series_id)
    shared = shared.where(or_(Point.import_id == import_id, Addition.import_id == import_id))
    for point in session.scalars(shared).unique().all():
        passed += _remove_from(session, point, trend.chart.metric, import_id)
    session.flush()
    own = delete(Point).where(Point.series_id == trend.series_id, Point.import_id == import_id)
    session.execute(own.execution_options(synchronize_session=False))
    session.delete(entry := session.get_one(ImportedTrend, (import_id, trend.series_id)))
    for heir, count in passed.items():
        said = {name: getattr(entry, name) for name in ("better", "unit", "left_out")}
        if not (theirs := session.get(ImportedTrend, (heir, trend.series_id))):
            session.add(theirs := ImportedTrend(import_id=heir, series_id=trend.series_id, samples=0, **said))
        theirs.samples += count
    session.flush()
    units = select(ImportedTrend.unit).where(
        ImportedTrend.series_id == trend.series_id, ImportedTrend.unit.is_not(None)
    )
    trend.unit = session.scalar(units.order_by(ImportedTrend.import_id).limit(1))
    if entry.better:
        _restore_direction(session, trend.chart)
    return entry.samples - passed.total(), passed.total()


def _pass_on_whole_points(session: Session, trend: Trend, import_id: int) -> Counter[int]:
    """Reassign the import's share of each point to a later import that contained the whole point.

    Returns the number of reassigned samples, by the id of the receiving import.
    """
    passed: Counter[int] = Counter()
    own = select(Point).where(Point.series_id == trend.series_id)
    heirs = select(Import.id).where(Import.id > import_id, Import.status != "undone")
    points = {point.id: point for point in session.scalars(own.where(Point.repeated_by.in_(heirs)))}
    added: Counter[int] = Counter()
    for addition in session.scalars(select(Addition).join(Point).where(Point.series_id == trend.series_id)):
        added[addition.point_id] += addition.samples
        if addition.import_id == import_id and (point := points.get(addition.point_id)) and point.repeated_by:
            addition.import_id = point.repeated_by
            passed[point.repeated_by] += addition.samples
    for point in points.values():
        if point.import_id == import_id and point.repeated_by:
            point.import_id = point.repeated_by
            passed[point.repeated_by] += len(point.samples) - added[point.id]
    session.execute(update(Point).filter_by(series_id=trend.series_id, repeated_by=import_id).values(repeated_by=None))
    return passed


def _remove_from(session: Session, point: Point, metric: str, import_id: int) -> Counter[int]:
    """Remove the import's samples from a point that has several contributors.

    If the import created the point, the next import with samples in it becomes its owner. A sample that a later import
    repeated is reassigned to that import. Returns the number of such samples, by import id.
    """
    additions = session.scalars(select(Addition).filter_by(point_id=point.id).order_by(Addition.id)).all()
    owners = [point.import_id or 0, *(one.import_id for one in additions)]
    shares = [share for share, one in enumerate(additions, 1) for _ in range(one.samples)]
    shares[:0] = [0] * (len(point.samples) - len(shares))
    passed: Counter[int] = Counter()
    for share, one in enumerate(additions, 1):
        claims = Counter(one.repeated if one.import_id > import_id else ())
        claims -= Counter(
            value for value, of in zip(point.samples, shares, strict=True) if of < share and owners[of] != import_id
        )
        for at, value in enumerate(point.samples):
            if claims[value] and owners[shares[at]] == import_id:
                claims[value], shares[at], one.samples = claims[value] - 1, share, one.samples + 1
                passed[one.import_id] += 1
    kept = sorted((at for at, share in enumerate(shares) if owners[share] != import_id), key=shares.__getitem__)
    staying = [one for one in additions if kept and one.import_id != import_id]
    if kept:
        hot = point.hot or [False] * len(shares)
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
    return passed


def _restore_direction(session: Session, chart: Chart) -> None:
    """Reset the chart's `better` to what other imports stated, or else to what the metric's name implies.

    A chart that has points from a run keeps its direction, which came from the run's config.
    """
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
    """Delete a trend that has no points and no symptoms, with its chart and series if they become unused.

    Returns whether its phone was deleted too, which happens only to a phone known from imports alone.
    """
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
    was_seen = phone.state != FORGOTTEN or phone.problem  # a real phone that was forgotten has a `problem`
    users = (exists().where(table.phone_id == phone.id) for table in (Series, Job, Symptom, Attempt))
    session.flush()
    if was_seen or any(session.scalar(select(user)) for user in users):
        return False
    session.execute(delete(PoolMember).filter_by(phone_id=phone.id))
    session.delete(phone)
    return True


def remove_unused_commits(session: Session) -> None:
    """Delete the commits of projects that have no history left."""
    session.execute(delete(Commit).where(Commit.project.not_in(select(Chart.project))))
