"""The background loop that analyses trends with new points."""

import logging
from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import and_, exists, func, select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from orchestrator.alerts.detect import survey
from orchestrator.alerts.update_symptoms import SymptomUpdate
from orchestrator.analysis.change_points.change import SHORTEST
from orchestrator.store.database import Database
from orchestrator.store.history_tables import Chart, Point, Step, Symptom, Trend
from orchestrator.store.tables import Baseline, now
from workers.common.periodic import Periodic

_LOOK_S = 2.0
# Wait until no points have arrived for this long, so that a half-finished import is not analysed.
_QUIET = timedelta(seconds=3)
_TOUCHED = Trend.touched_at.is_not(None)
_ENOUGH_POINTS = select(Point.id).where(Point.series_id == Trend.series_id).offset(2 * SHORTEST - 1).limit(1)
_NOTHING_TO_FIND = and_(
    _ENOUGH_POINTS.scalar_subquery().is_(None),
    ~exists().where(Step.series_id == Trend.series_id),
    ~exists().where(Symptom.series_id == Trend.series_id),
    ~exists().where(Chart.id == Trend.chart_id, Baseline.project == Chart.project, Baseline.suite == Chart.suite),
)

log = logging.getLogger(__name__)


def count_behind(session: Session) -> int:
    """Counts the trends that are waiting to be analysed."""
    return session.scalar(select(func.count()).select_from(Trend).where(_TOUCHED)) or 0


def analyse(database: Database, series_id: int) -> None:
    """Analyses one trend and stores the result, unless the trend changed meanwhile."""
    with database.reading() as session:
        trend = session.get(Trend, series_id)  # its import may have been undone
        if trend is None or trend.touched_at is None:
            return
        try:
            found = survey(session, trend)
        except (ArithmeticError, ValueError):  # one series must not hold up all the others
            log.exception("a trend could not be analysed", extra={"series": series_id})
            found = None
    with database.writing() as session:
        latest = session.get(Trend, series_id)
        if latest and latest.touched_at == trend.touched_at:
            latest.touched_at = None
            if found:
                SymptomUpdate(session, latest, found).store()


def pass_over_short(database: Database) -> None:
    """Marks the trends with too few points for a change as analysed.

    It uses one statement, because a first run can start thousands of trends.
    """
    with database.reading() as session:
        if session.scalar(select(Trend.series_id).where(_TOUCHED, _NOTHING_TO_FIND).limit(1)) is None:
            return
    with database.writing() as session:
        settle = update(Trend).where(_TOUCHED, _NOTHING_TO_FIND).values(touched_at=None, baseline=None)
        session.execute(settle.execution_options(synchronize_session=False))


def catch_up(database: Database, project: str | None = None, enough: Callable[[], bool] = lambda: False) -> None:
    """Analyses each waiting trend once. Stops early when `enough` returns true."""
    pass_over_short(database)
    behind = select(Trend.series_id).where(_TOUCHED)
    if project:
        behind = behind.join(Chart).where(Chart.project == project)
    with database.reading() as session:
        series_ids = sorted(session.scalars(behind))
    for series_id in series_ids:
        if enough():
            return
        analyse(database, series_id)


def _is_quiet(database: Database) -> bool:
    with database.reading() as session:
        latest = session.scalar(select(func.max(Trend.touched_at)))
    return latest is not None and abs(now() - latest) >= _QUIET


def analysing(database: Database) -> Periodic:
    """The loop that looks for changes in trends that have new points."""

    def enough() -> bool:
        # Sleep briefly: requests from browsers and workers share this interpreter, and are more urgent.
        return loop.stopping.wait(0.01) or not _is_quiet(database)

    def turn() -> None:
        if _is_quiet(database):
            catch_up(database, enough=enough)

    loop = Periodic("analysing trends", turn, _LOOK_S, retry_s=30, expected=(OperationalError,))
    return loop
