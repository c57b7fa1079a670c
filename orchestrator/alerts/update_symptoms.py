"""Stores a trend's steps, and creates or ends the symptoms of those steps and of creep (a slow slide)."""

import statistics
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session, joinedload

from orchestrator.alerts import grouping
from orchestrator.alerts.detect import TrendAnalysis, is_step_of
from orchestrator.alerts.grouping import describe, review, span_of
from orchestrator.analysis import Change, creep
from orchestrator.analysis.change_causes import Cause
from orchestrator.analysis.commit_order import Position, Span
from orchestrator.api_models.history import Suspect
from orchestrator.store.commits import dropped_commits
from orchestrator.store.history_tables import Alert, Step, Symptom, Trend
from orchestrator.store.trends import verdict_of

# Imported history is full of old steps, which nobody will act on.
_NEWS_FOR, _NEWS_FOR_POINTS = timedelta(days=90), 30


def _is_back(before: float, after: float, level: float | None) -> bool:
    """Whether `level` has gone at least two thirds of the way from `after` back to `before`."""
    return level is not None and (after == before or (level - before) / (after - before) <= 1 / 3)


class SymptomUpdate:
    """Applies one trend's analysis to its stored steps, symptoms and alerts."""

    def __init__(self, session: Session, trend: Trend, found: TrendAnalysis) -> None:
        self._session, self._trend, self._chart, self._found = session, trend, trend.chart, found
        own = select(Symptom).filter_by(series_id=trend.series_id).options(joinedload(Symptom.alert))
        self._symptoms = list(session.scalars(own.order_by(Symptom.id)))
        if self._symptoms and (dropped := dropped_commits(session, trend.chart.project)):
            self._symptoms = [one for one in self._symptoms if not grouping.rests_on(one, dropped)]

    def store(self) -> None:
        session, found = self._session, self._found
        session.execute(delete(Step).filter_by(series_id=self._trend.series_id))
        for change, cause in zip(found.changes, found.causes, strict=True):
            alert = self._alert_of(change, cause)
            step = Step(series_id=self._trend.series_id, point_id=found.points[change.index].id)
            step.cause = cause.text if cause else None
            step.before, step.after, step.alert_id = change.before, change.after, alert.id if alert else None
            session.add(step)
        for symptom in [one for one in self._symptoms if not one.recovered]:
            if self._has_recovered(symptom):
                symptom.recovered = True
                review(session, symptom.alert)
            elif symptom.id in found.withdrawn:
                self._symptoms.remove(symptom)
                grouping.withdraw(session, symptom)
        self._trend.baseline = None
        if found.pinned is not None:
            self._trend.baseline = creep.level_at(found.values, found.pinned, found.changes)
            self._look_for_creep(found.pinned, self._trend.baseline)

    def revive_proven(self) -> None:
        """Reopens nightly symptoms whose step still stands.

        Call it after removing points, which may have been the only evidence of a recovery.
        """
        for change in filter(self._still_stands, self._found.changes):
            for symptom in self._symptoms:
                if symptom.nightly and symptom.recovered and is_step_of(symptom, self._found.points, change):
                    grouping.revive(symptom)

    def _new(self, kind: str) -> Symptom:
        chart = self._chart
        where = {"suite": chart.suite, "build": chart.build, "case": chart.case_name, "params": chart.params}
        suspect = Suspect(**where, phone_id=self._trend.series.phone_id, metric=chart.metric, better=chart.better)
        return grouping.new_symptom(kind, suspect, chart.label, self._trend.series_id)

    def _alert_of(self, change: Change, cause: Cause | None) -> Alert | None:
        """Returns a step's alert, creating or updating its symptom. None if the step deserves no alert."""
        found, chart = self._found, self._chart
        verdict, span = verdict_of(chart.better, change.before, change.after), found.span(change)
        if verdict == "better":
            return None
        run = found.points[change.latest].run
        if symptom := next((one for one in self._symptoms if is_step_of(one, found.points, change)), None):
            if not symptom.nightly:
                describe(symptom, span, run, change.before, change.after)
                if symptom.recovered and self._still_stands(change):
                    grouping.revive(symptom)
                review(self._session, symptom.alert)
            return symptom.alert
        if chart.tolerance is None or abs(change.after - change.before) < chart.tolerance * abs(change.before):
            return None
        if not self._is_news(change):
            return None
        symptom = self._new("slowdown" if verdict == "worse" else "change")
        describe(symptom, span, run, change.before, change.after)
        alert = grouping.file_step(
            self._session, chart.project, symptom, cause, found.near(change), found.is_sharp(change)
        )
        if symptom.id:
            self._symptoms.append(symptom)
        return alert

    def _still_stands(self, change: Change) -> bool:
        level = statistics.median(self._found.values[change.index :][-creep.RECENT :])
        return change is self._found.changes[-1] and _is_back(change.after, change.before, level)

    def _is_undone(self, before: float, after: float, bad: Position) -> bool:
        found = self._found
        later = (one for one in found.changes if bad.precedes(found.points[one.index]))
        levels = [one.after for one in later if (one.after > one.before) != (after > before)]
        return any(_is_back(before, after, level) for level in levels)

    def _is_news(self, change: Change) -> bool:
        """Whether a step deserves a new symptom: it is recent, and has not been undone."""
        found, points = self._found, self._found.points
        bad = found.span(change).bad
        if self._is_undone(change.before, change.after, bad):
            return False
        if _is_back(change.before, change.after, found.level_after(bad)):
            return False
        if not self._chart.better:  # with no better direction, only the previous step shows that this is a recovery
            undone = [one for one in found.changes if one.index < change.index][-1:]
            if any(_is_back(one.before, one.after, change.after) for one in undone):
                return False
        age = max(point.time for point in points) - points[change.index].time
        return age <= _NEWS_FOR or len(points) - change.index <= _NEWS_FOR_POINTS

    def _has_recovered(self, symptom: Symptom) -> bool:
        before, after, bad, found = symptom.before, symptom.after, span_of(symptom).bad, self._found
        if before is None or after is None or not found.points:
            return False
        if symptom.kind == "creep":
            return _is_back(before, after, statistics.median(found.values[-creep.RECENT :]))
        # A step back can be lost in the noise. A symptom from nightly pairs needs more than the recent level.
        return self._is_undone(before, after, bad) or (
            not symptom.nightly and _is_back(before, after, found.level_after(bad))
        )

    def _look_for_creep(self, pinned: int, baseline: float) -> None:
        found, chart = self._found, self._chart
        if not chart.better or chart.tolerance is None:
            return
        pin, values = Position.of(found.points[pinned]), found.values
        # Changes that already have an alert are not creep, unless paired runs found no step there.
        told = [
            one
            for one in self._symptoms
            if not one.recovered
            and pin.precedes(span_of(one).bad)
            and (one.kind == "creep" or one.alert.inquiry != "unconfirmed")
        ]
        if any(one.alert.kind == "creep" and one.alert.status == "open" for one in told):
            return
        expected = baseline + sum((one.after or 0) - (one.before or 0) for one in told)
        if not creep.has_crept(values[pinned:], expected, 1 if chart.better == "higher" else -1, chart.tolerance):
            return
        symptom, newest, level = self._new("creep"), found.points[-1], statistics.median(values[-creep.RECENT :])
        # A noisy trend can miss a step that others have shown, and still end up below its baseline.
        for alert, span in grouping.slowdowns_since(self._session, chart.project, pin):
            if all(one.alert is not alert for one in told) and found.step_across(span) / (level - expected) >= 1 / 3:
                describe(symptom, span, None, expected, level)
                if grouping.covers(self._session, alert, symptom):
                    grouping.attach(self._session, alert, symptom)
                    return
        describe(symptom, Span(good=pin, bad=Position.of(newest)), newest.run, expected, level)
        grouping.file_symptom(self._session, chart.project, symptom, found.since_the_pin)
