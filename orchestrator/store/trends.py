"""Queries charts and trends, and converts them to the views that the API returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from itertools import starmap
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Select, Text, bindparam, cast, exists, func, or_, select, true
from sqlalchemy.orm import Session, aliased

from orchestrator.analysis.commit_order import in_history_order
from orchestrator.api_models.history import ChangeView, ChartSummary, PointView, TrendState, TrendView
from orchestrator.store.history_tables import Alert, Chart, Commit, Point, Step, Symptom, Trend
from orchestrator.store.run_views import NotFound
from orchestrator.store.tables import Phone, Run, Series


@dataclass(frozen=True)
class Filter:
    """The criteria that select charts and trends.

    `phone` is an alias or an id, and `case` is a name or a label. Each word of `search` must occur in the project,
    suite, build, label, metric or parameters.
    """

    project: str | None = None
    suite: str | None = None
    phone: str | None = None
    case: str | None = None
    metric: str | None = None
    search: str | None = None
    chart: int | None = None


@dataclass(slots=True)
class PointRow(PointView):
    """A point's view, with the database ids of the point and its context."""

    id: int
    context_id: int | None


_COLUMNS = [Point.run_id if field.name == "run" else getattr(Point, field.name) for field in fields(PointRow)]
_PROJECT = select(Series.project).where(Series.id == bindparam("series")).scalar_subquery()
_DROPPED = select(Commit.commit).where(Commit.project == _PROJECT, Commit.dropped == true())
IS_SHOWN = Point.run_id.is_(None) | Point.run_id.not_in(select(Run.id).where(Run.hidden == true()))
_SHOWS_A_POINT = exists().where(Point.series_id == Trend.series_id, IS_SHOWN)
_LATEST = (
    select(*_COLUMNS)
    .where(Point.series_id == bindparam("series"), Point.time.between(bindparam("since"), bindparam("until")))
    .where(Point.commit.is_(None) | Point.commit.not_in(_DROPPED), IS_SHOWN)
    .order_by(Point.time.desc(), Point.id.desc())
    .limit(bindparam("most"))
)
# A subquery instead of a join, so that the query planner does not search all points for the latest.
_STEP_TIME = select(Point.time).where(Point.id == Step.point_id).correlate(Step).scalar_subquery()
_LAST_CHANGE = select(func.max(_STEP_TIME)).where(Step.series_id == Trend.series_id).correlate(Trend).scalar_subquery()
_DAWN, _DUSK = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


def _on_charts(wanted: Filter) -> list[ColumnElement[bool]]:
    exact = (
        (Chart.project, wanted.project),
        (Chart.suite, wanted.suite),
        (Chart.metric, wanted.metric),
        (Chart.id, wanted.chart),
    )
    names = Chart.project, Chart.suite, Chart.build, Chart.label, Chart.metric, cast(Chart.params, Text)
    return [
        *(column == value for column, value in exact if value),
        *([or_(Chart.case_name == wanted.case, Chart.label == wanted.case)] if wanted.case else []),
        *(
            or_(*(name.icontains(word, autoescape=True) for name in names))
            for word in (wanted.search or "").split()[:20]
        ),
    ]


def _on_phones(names: Sequence[str]) -> ColumnElement[bool]:
    phones = select(Phone.id).where(or_(Phone.alias.in_(names), Phone.id.in_(names)))
    return Trend.series.has(Series.phone_id.in_(phones))


def projects(session: Session) -> list[str]:
    return list(session.scalars(select(Chart.project).distinct().order_by(Chart.project)))


def phones(session: Session) -> list[str]:
    """List the aliases of the phones that have history, measured or imported."""
    with_history = select(Series.phone_id).join(Trend)
    return list(session.scalars(select(Phone.alias).where(Phone.id.in_(with_history)).order_by(Phone.alias)))


def _summary(chart: Chart) -> dict[str, Any]:
    shared = ("project", "suite", "build", "params", "metric", "label", "better")
    return {name: getattr(chart, name) for name in shared} | {"case": chart.case_name, "chart": chart.id}


def list_charts(session: Session, wanted: Filter, limit: int, offset: int = 0) -> list[ChartSummary]:
    query = select(Chart).where(*_on_charts(wanted), exists().where(Trend.chart_id == Chart.id, _SHOWS_A_POINT))
    if wanted.phone:
        query = query.where(Chart.id.in_(select(Trend.chart_id).where(_on_phones([wanted.phone]))))
    # Charts that can raise an alert come before those that are only recorded.
    order = Chart.project, Chart.suite, Chart.tolerance.is_(None), Chart.label, Chart.metric, Chart.id
    return [
        ChartSummary(**_summary(one)) for one in session.scalars(query.order_by(*order).limit(limit).offset(offset))
    ]


def select_trends(wanted: Filter) -> Select[Trend]:
    query = select(Trend).where(Trend.chart_id.in_(select(Chart.id).where(*_on_charts(wanted))))
    return (query.where(_on_phones([wanted.phone])) if wanted.phone else query).order_by(Trend.series_id)


def matching_trends(session: Session, wanted: Filter, limit: int, after: int | None = None) -> Sequence[Trend]:
    return session.scalars(
        select_trends(wanted).where(Trend.series_id > (after or 0), _SHOWS_A_POINT).limit(limit)
    ).all()


def points_of(
    session: Session,
    series_id: int,
    since: datetime | None = None,
    until: datetime | None = None,
    most: int | None = None,
) -> list[PointRow]:
    """Return a series' points in history order, without those of hidden runs or of commits that a force-push dropped.

    If there are more than `most`, the latest ones are returned.
    """
    limits = {"series": series_id, "since": since or _DAWN, "until": until or _DUSK, "most": most or 2**31 - 1}
    return in_history_order(starmap(PointRow, reversed(session.connection().execute(_LATEST, limits).all())))


def start_of(session: Session, trends: Sequence[Trend], days: int | None) -> datetime | None:
    """Return the time `days` before the trends' newest point, so that history which has ended is still shown."""
    times = [point.time for trend in trends if days for point in points_of(session, trend.series_id, most=1)]
    if not (days and times):
        return None
    try:
        return max(times) - timedelta(days=days)
    except OverflowError:
        return None


def fraction_changed(before: float | None, after: float | None) -> float | None:
    return (after - before) / abs(before) if before and after is not None else None


def verdict_of(better: str | None, before: float, after: float) -> Literal["better", "worse", "changed"]:
    return "changed" if not better else "better" if (after > before) == (better == "higher") else "worse"


class _PlacedStep(NamedTuple):
    """A step, with the time, commit and depth of its point."""

    series_id: int
    point_id: int
    before: float
    after: float
    cause: str | None
    alert_id: int | None
    time: datetime
    commit: str | None
    depth: int | None


_STEPS = select(*(getattr(Step if hasattr(Step, name) else Point, name) for name in _PlacedStep._fields))


def _steps_of(session: Session, trends: Sequence[Trend]) -> dict[int, list[_PlacedStep]]:
    """Return the trends' steps by series id, in history order."""
    found: dict[int, list[_PlacedStep]] = {trend.series_id: [] for trend in trends}
    for row in session.execute(
        _STEPS.join_from(Step, Point, Step.point_id == Point.id).where(Step.series_id.in_(found))
    ):
        found[row.series_id].append(_PlacedStep(*row))
    return {series: in_history_order(steps) for series, steps in found.items()}


def _change(trend: Trend, step: _PlacedStep, index: int) -> ChangeView:
    return ChangeView(
        index=index,
        time=step.time,
        commit=step.commit,
        before=step.before,
        after=step.after,
        change=fraction_changed(step.before, step.after),
        verdict=verdict_of(trend.chart.better, step.before, step.after),
        cause=step.cause,
        alert=step.alert_id,
    )


def _states(session: Session, trends: Sequence[Trend], steps: Mapping[int, list[_PlacedStep]]) -> list[TrendState]:
    alerts: dict[int | None, set[int]] = {series: set() for series in steps}
    showing = select(Symptom.series_id, Alert.id).join(Alert).where(Alert.status == "open", ~Symptom.recovered)
    for series, alert in session.execute(showing.where(Symptom.series_id.in_(steps))):
        alerts[series].add(alert)
    return [
        TrendState(
            last_change=next((_change(trend, step, -1) for step in steps[trend.series_id][-1:]), None),
            open_alerts=sorted(alerts[trend.series_id]),
            analysed=trend.touched_at is None,
        )
        for trend in trends
    ]


def states_of_chart(session: Session, chart_id: int, phones: Sequence[str] = ()) -> list[TrendState]:
    trends = session.scalars(_of_chart(chart_id, phones)).all()
    return _states(session, trends, _steps_of(session, trends))


def each_view(
    session: Session, trends: Sequence[Trend], points: Callable[[Trend], list[PointRow]]
) -> Iterator[TrendView]:
    """Yield each trend's view. `points` is called lazily, for one trend at a time."""
    own = select(Phone).where(Phone.id.in_({trend.series.phone_id for trend in trends}))
    by_id, steps = {phone.id: phone for phone in session.scalars(own)}, _steps_of(session, trends)
    for trend, state in zip(trends, _states(session, trends, steps), strict=True):
        phone, shown, own_steps = by_id[trend.series.phone_id], points(trend), steps[trend.series_id]
        by_point = {step.point_id: step for step in own_steps}
        changes = {one.id: _change(trend, by_point[one.id], at) for at, one in enumerate(shown) if one.id in by_point}
        if own_steps:
            state.last_change = changes.get(own_steps[-1].point_id, state.last_change)
        about = {"phone": phone.alias, "virtual": phone.facts["virtual"], "baseline": trend.baseline, **dict(state)}
        yield TrendView.model_validate(
            _summary(trend.chart) | about | {"points": shown, "changes": [*changes.values()]}
        )


def _views(
    session: Session, trends: Sequence[Trend], since: datetime | None, until: datetime | None, most: int | None
) -> list[TrendView]:
    """Return the trends' views, sorted by phone, with up to `most` points each."""
    views = each_view(session, trends, lambda trend: points_of(session, trend.series_id, since, until, most))
    return sorted(views, key=lambda view: view.phone)


def last_days_of(session: Session, trend: Trend, days: int | None) -> list[PointRow]:
    return points_of(session, trend.series_id, start_of(session, [trend], days))


def view_trends(session: Session, trends: Sequence[Trend], days: int | None, most: int | None) -> list[TrendView]:
    """Return the trends' views. The limit of `most` points is divided equally among them."""
    each = most and max(1, most // max(1, len(trends)))
    return _views(session, trends, start_of(session, trends, days), None, each)


def _of_chart(chart_id: int, phones: Sequence[str]) -> Select[Trend]:
    query = select(Trend).filter_by(chart_id=chart_id)
    return query.where(_on_phones(phones)) if phones else query


def latest_to_change(session: Session, chart_id: int, phones: Sequence[str], most: int) -> Sequence[Trend]:
    """Return up to `most` of a chart's trends, the most recently changed first."""
    query = _of_chart(chart_id, phones).order_by(_LAST_CHANGE.desc().nulls_last(), Trend.series_id)
    return session.scalars(query.limit(most)).all()


def view_chart(
    session: Session, chart_id: int, days: int | None, phones: Sequence[str] = (), most: int | None = None
) -> list[TrendView]:
    if not 0 < chart_id < 2**31 or not session.get(Chart, chart_id):
        raise NotFound(f"there is no chart {chart_id}")
    return view_trends(session, session.scalars(_of_chart(chart_id, phones)).all(), days, most)


def view_around(
    session: Session, chart_id: int, phones: Sequence[str], moment: datetime, days: int, most: int
) -> list[TrendView]:
    """Return a chart's trends within `days` of `moment`, with up to `most` points for each phone."""
    span = timedelta(days=days)
    since, until = max(moment, _DAWN + span) - span, min(moment, _DUSK - span) + span
    return _views(session, session.scalars(_of_chart(chart_id, phones)).all(), since, until, most)


def drops_without_alert(session: Session, most: int) -> tuple[list[tuple[ChartSummary, int]], int]:
    """Find the charts with a lasting regression, of at least their tolerance, that was too old for an alert.

    Returns up to `most` charts, each with its number of affected phones, and the number of all such charts.
    """
    later, its_point, size = aliased(Step), aliased(Point), Step.after - Step.before
    came_back = exists().where(
        later.series_id == Step.series_id,
        its_point.id == later.point_id,
        its_point.time > Point.time,
        (later.after - Step.before) / func.nullif(size, 0) <= 1 / 3,  # recovered at least two thirds of the drop
    )
    is_worse = ((Chart.better == "higher") & (size < 0)) | ((Chart.better == "lower") & (size > 0))
    query = (
        select(Trend.chart_id, func.count(Step.series_id.distinct()), func.count().over())
        .join_from(Step, Trend, Trend.series_id == Step.series_id)
        .join(Chart)
        .join(Point, Point.id == Step.point_id)
        .where(Step.alert_id.is_(None), is_worse, func.abs(size) >= Chart.tolerance * func.abs(Step.before), ~came_back)
        .group_by(Trend.chart_id)
    )
    rows = session.execute(query.order_by(func.max(Point.time).desc(), Trend.chart_id).limit(most)).all()
    charts = [(ChartSummary(**_summary(session.get_one(Chart, chart))), phones) for chart, phones, _ in rows]
    return charts, rows[0][2] if rows else 0
