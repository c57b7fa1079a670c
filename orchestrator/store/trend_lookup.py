"""Finds or creates the rows that a point belongs to: its phone, chart, trend and context."""

import itertools
import json
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from orchestrator.api_models.history import ChartSubject, SeriesName
from orchestrator.api_models.history import Context as Circumstances
from orchestrator.csv_escaping import tidy
from orchestrator.store.history_tables import Chart, Context, Trend
from orchestrator.store.phones import FORGOTTEN
from orchestrator.store.run_views import labels_of
from orchestrator.store.tables import Phone, PoolMember, Series, now
from workers.common.blobs import hash_json
from workers.common.errors import UsageError
from workers.protocol import PhoneFacts
from workers.protocol.expectations import Measure, fraction
from workers.runtimes.metrics import RELATIVE, UNCOMPARED, direction_of, only_informs

_USUAL_TOLERANCE = fraction(Measure().tolerance)
_KEYS_AT_ONCE = 5000  # a statement has a limit on bound parameters
_Wanted = dict[str, tuple[SeriesName, dict[str, object]]]  # by the series' key, with its columns


def _identity(subject: ChartSubject) -> dict[str, object]:
    return subject.model_dump(include={"project", "suite", "build", "params", "metric"}) | {"case_name": subject.case}


def touch_suite(session: Session, project: str, suite: str) -> None:
    """Mark all trends of a suite for analysis."""
    charts = select(Chart.id).filter_by(project=project, suite=suite)
    session.execute(update(Trend).where(Trend.chart_id.in_(charts)).values(touched_at=now()))


class TrendLookup:
    """Finds or creates the phone, chart and trend rows for new points, and caches them for one transaction.

    Call `close()` before the commit.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._moment: datetime = now()
        self._phones: dict[tuple[str, str | None], str] = {}
        self._known: Sequence[Phone] = []
        self._trends: dict[str, Trend] = {}
        self._contexts: dict[tuple[tuple[str, str], ...], int] = {}
        self.given_direction: set[int] = set()  # ids of the charts that gained a `better`
        self._grown: set[tuple[str, str, str]] = set()

    def trends_of(self, records: Sequence[SeriesName]) -> list[Trend]:
        """Find or create each record's trend. Thousands take only a few statements, however many are new."""
        keys: list[str] = []
        wanted: _Wanted = {}
        for record in records:
            if (named := (record.phone, record.phone_id)) not in self._phones:
                self._phones[named] = self._phone(record)
            keys.append(key := hash_json(identity := _identity(record) | {"phone_id": self._phones[named]}))
            if key not in self._trends:
                wanted[key] = record, identity
            if len(wanted) == _KEYS_AT_ONCE:
                self._find_or_make(wanted)
                wanted.clear()
        if wanted:
            self._find_or_make(wanted)
        trends = [self._trends[key] for key in keys]
        for record, trend in zip(records, trends, strict=True):
            if record.better and not trend.chart.better:
                trend.chart.better = record.better
                self.given_direction.add(trend.chart_id)
                touch_suite(self._session, record.project, record.suite)
        return trends

    def _find_or_make(self, wanted: _Wanted) -> None:
        session = self._session
        series = {row.key: row for row in session.scalars(select(Series).where(Series.key.in_(wanted)))}
        found = select(Trend).where(Trend.series_id.in_([row.id for row in series.values()]))
        self._trends |= {trend.series.key: trend for trend in session.scalars(found)}
        new = {key: hash_json(_identity(record)) for key, (record, _) in wanted.items() if key not in self._trends}
        if not new:
            return
        charts = {row.key: row for row in session.scalars(select(Chart).where(Chart.key.in_(set(new.values()))))}
        for key, chart in new.items():
            record, identity = wanted[key]
            charts[chart] = charts.get(chart) or self._chart(chart, record)
            own = series.get(key) or Series(key=key, **identity)
            self._trends[key] = Trend(series=own, chart=charts[chart], touched_at=self._moment)
            session.add(self._trends[key])
        session.flush()

    def touch(self, trend: Trend) -> None:
        """Mark a trend for analysis."""
        trend.touched_at = self._moment

    def _chart(self, key: str, record: SeriesName) -> Chart:
        if "\\u0000" in json.dumps(record.params).replace("\\\\", ""):
            raise UsageError(f"a parameter of {record.case} has a NUL character")
        self._grown.add((record.project, record.suite, record.case))
        quiet = only_informs(record.metric) or record.metric in UNCOMPARED | RELATIVE
        better, tolerance = record.better or direction_of(record.metric), None if quiet else _USUAL_TOLERANCE
        return Chart(key=key, label=record.case, better=better, tolerance=tolerance, **_identity(record))

    def _phone(self, record: SeriesName) -> str:
        """Find or create the record's phone, and return its id.

        A phone known only from history is created as forgotten, so that no run waits for it.
        """
        session, name = self._session, record.phone
        if record.phone_id and session.get(Phone, record.phone_id):
            return record.phone_id
        known = self._known = self._known or session.scalars(select(Phone)).all()
        if not record.phone_id:
            named = [one for one in known if one.alias == name] or [
                one for one in known if tidy(name).casefold() in _names(one)
            ]
            if len(named) > 1:
                raise UsageError(f"several phones are called '{name}': {', '.join(one.alias for one in named)}")
            if named:
                return named[0].id
        taken = {one.alias for one in known}
        aliases = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        facts = PhoneFacts(id=record.phone_id or f"imported-{hash_json(name)[:16]}", virtual=record.virtual)
        if not session.get(Phone, facts.id):
            alias = next(one for one in aliases if one not in taken)
            stored = facts.model_dump(mode="json")
            session.add(Phone(id=facts.id, alias=alias, facts=stored, state=FORGOTTEN, unavailable_since=now()))
            session.flush()
            session.add(PoolMember(phone_id=facts.id, pool=facts.id))
            self._known = []
        return facts.id

    def context_of(self, content: Circumstances) -> int | None:
        if not content:
            return None
        if (items := tuple(content.items())) not in self._contexts:
            row = self._session.scalar(select(Context).filter_by(key=(key := hash_json(content))))
            if row is None:
                self._session.add(row := Context(key=key, content=content))
                self._session.flush()
            self._contexts[items] = row.id
        return self._contexts[items]

    def close(self) -> None:
        """Relabel the charts of each case that gained a chart, so that their labels stay distinct."""
        for project, suite, case in self._grown:
            label_charts(self._session, project, suite, case)


def label_charts(session: Session, project: str, suite: str, case: str) -> None:
    charts = session.scalars(select(Chart).filter_by(project=project, suite=suite, case_name=case)).all()
    for chart, label in zip(charts, labels_of([(case, one.build, one.params) for one in charts]), strict=True):
        chart.label = label


def _names(phone: Phone) -> set[str]:
    return {tidy(name).casefold() for name in (phone.alias, phone.id, phone.facts.get("serial")) if name}
