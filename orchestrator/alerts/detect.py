"""Analyses one trend to find its steps and their causes. This is slow, so it only reads the database."""

import statistics
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.alerts.grouping import span_of
from orchestrator.analysis import Change, creep, find_changes
from orchestrator.analysis.change_causes import ENERGY_SOURCE, NO_NEW_COMMIT, Cause, find_cause
from orchestrator.analysis.commit_order import Position, Span
from orchestrator.store.history_tables import Alert, Context, Symptom, Trend
from orchestrator.store.tables import Baseline
from orchestrator.store.trends import PointRow, points_of

_LEEWAY = 2  # points by which a step may be misplaced
_NIGHTS_TO_WITHDRAW = 3
_SHARP_SPREADS = 6
# The detector may withdraw only these alerts: not one that paired runs have confirmed or are still testing.
_UNPROVEN = (Alert.status == "open") & Alert.inquiry.in_(("suspected", "unconfirmed"))


@dataclass(frozen=True)
class TrendAnalysis:
    """The result of analysing one trend: its points, its steps and their causes.

    `pinned` is the index of the baseline's point, and `since_the_pin` is what besides the code has changed since then.
    `withdrawn` has the ids of the symptoms whose step the detector has stopped finding.
    """

    points: list[PointRow]
    changes: list[Change]
    causes: list[Cause | None]
    pinned: int | None
    since_the_pin: Cause | None
    withdrawn: set[int]

    @property
    def values(self) -> list[float]:
        return [point.value for point in self.points]

    def span(self, change: Change) -> Span:
        return _span(self.points, change, 0)

    def near(self, change: Change) -> Span:
        """Returns the step's span, widened to allow for a slightly misplaced step."""
        return _span(self.points, change, _LEEWAY)

    def is_sharp(self, change: Change) -> bool:
        """Whether the step is so far above the noise that it cannot be a slope or a few lucky nights."""
        around = self.points[max(0, change.index - 50) : change.index + 50]
        noise = creep.spread([point.value for point in around], lag=1)
        return change.earliest == change.latest and abs(change.after - change.before) >= _SHARP_SPREADS * noise

    def level_after(self, place: Position) -> float | None:
        """Returns the trend's current level, or None until there are enough points after `place`."""
        recent = [point.value for point in self.points[-creep.RECENT :] if place.precedes(point)]
        return statistics.median(recent) if len(recent) == creep.RECENT else None

    def step_across(self, span: Span) -> float:
        """Returns how far this trend moved across a span in which other trends have a step."""
        before = [point.value for point in self.points if span.good and not span.good.precedes(point)]
        after = [point.value for point in self.points if span.bad.precedes(point)]
        if not (before and after):
            return 0
        return statistics.median(after[: creep.RECENT]) - statistics.median(before[-creep.RECENT :])


def _span(points: list[PointRow], change: Change, leeway: int) -> Span:
    first, last = max(0, change.earliest - 1 - leeway), min(len(points) - 1, change.latest + leeway)
    return Span(good=Position.of(points[first]), bad=Position.of(points[last]))


def is_step_of(symptom: Symptom, points: list[PointRow], change: Change) -> bool:
    """Whether a symptom and a change are the same step. Its estimated place can shift as points are added."""
    same_way = ((symptom.after or 0) > (symptom.before or 0)) == (change.after > change.before)
    return symptom.kind != "creep" and same_way and _span(points, change, _LEEWAY).overlaps(span_of(symptom))


def survey(session: Session, trend: Trend) -> TrendAnalysis:
    """Analyses a trend. Throttled points are left out, unless they are the majority.

    So are figures of energy from another source than the latest one's.
    """
    points = points_of(session, trend.series_id)
    ids = {point.context_id for point in points}
    known = {row.id: row.content for row in session.scalars(select(Context).where(Context.id.in_(ids - {None})))}
    sources = [known.get(point.context_id or 0, {}).get(ENERGY_SOURCE) for point in points]
    points = [point for point, source in zip(points, sources, strict=True) if source == sources[-1]]
    steady = [point for point in points if not point.throttled]
    points = steady if 2 * len(steady) >= len(points) else points
    changes = find_changes([point.value for point in points])
    contexts = [known.get(point.context_id or 0, {}) for point in points]
    causes = [_cause(points, contexts, change.earliest - 1, change.latest) for change in changes]
    pinned = _pinned(session, trend, points)
    since_the_pin = None if pinned is None else _cause(points, contexts, pinned, len(points) - 1)
    return TrendAnalysis(points, changes, causes, pinned, since_the_pin, _withdrawn(session, trend, points, changes))


def _pinned(session: Session, trend: Trend, points: list[PointRow]) -> int | None:
    if not (pin := session.get(Baseline, (trend.chart.project, trend.chart.suite))):
        return None
    own = [index for index, point in enumerate(points) if point.run == pin.run_id]
    alike = [index for index, point in enumerate(points) if point.commit and point.commit == pin.run.head["commit"]]
    return next(iter(own or alike), None)


def _cause(points: list[PointRow], contexts: list[dict[str, str]], good: int, bad: int) -> Cause | None:
    commits = {point.commit for point in points[good : bad + 1]}
    return find_cause(contexts, good, bad) or (NO_NEW_COMMIT if len(commits) == 1 and None not in commits else None)


def _withdrawn(session: Session, trend: Trend, points: list[PointRow], changes: list[Change]) -> set[int]:
    """Returns the ids of unproven symptoms whose step has not been found for several nights in a row.

    One night is not enough, because the detector can briefly miss a small step that is real.
    """
    own = select(Symptom).filter_by(series_id=trend.series_id, nightly=False, recovered=False)
    missing = session.scalars(own.where(Symptom.kind != "creep", Symptom.alert.has(_UNPROVEN))).all()
    for nights_ago in range(_NIGHTS_TO_WITHDRAW):
        if missing and nights_ago:
            changes = find_changes([point.value for point in points[:-nights_ago]])
        missing = [one for one in missing if not any(is_step_of(one, points, change) for change in changes)]
    return {one.id for one in missing}
