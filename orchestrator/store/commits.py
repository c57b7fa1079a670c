"""Tracks the commits that a project's points refer to, and which of them a force-push dropped."""

import re
from collections.abc import Collection

from sqlalchemy import Exists, exists, insert, select, true, update
from sqlalchemy.orm import Session

from orchestrator.api_models.history import HASH, KnownCommit, LineReport
from orchestrator.store.history_tables import Chart, Commit, Point, Trend
from orchestrator.store.tables import Run, now

_HASH = re.compile(HASH)


def note_commits(session: Session, project: str, names: Collection[str], dropped: Collection[str] = ()) -> None:
    """Record the commit hashes among `names`.

    Tags and version names are skipped, since they are never dropped. `dropped` applies only to new rows.
    """
    if hashes := set(filter(_HASH.fullmatch, names)):
        known = session.scalars(select(Commit.commit).where(Commit.project == project, Commit.commit.in_(hashes)))
        if new := sorted(hashes.difference(known)):
            rows = [{"project": project, "commit": commit, "dropped": commit in dropped} for commit in new]
            session.execute(insert(Commit), rows)


def list_commits(session: Session, project: str, limit: int | None = None, after: str = "") -> list[KnownCommit]:
    """List the commits that a force-push could drop, which are the untagged ones."""
    columns = Commit.commit, Commit.line, Commit.since, Commit.dropped
    query = select(*columns).where(Commit.project == project, Commit.commit > after, ~Commit.tagged)
    return [KnownCommit(**row) for row in session.execute(query.order_by(Commit.commit).limit(limit)).mappings()]


def dropped_commits(session: Session, project: str) -> set[str]:
    return set(session.scalars(select(Commit.commit).where(Commit.project == project, Commit.dropped == true())))


def head_was_dropped() -> Exists:
    """Return a SQL condition on `Run`: a force-push dropped its head commit."""
    return exists().where(
        Commit.project == Run.project, Commit.commit == Run.head["commit"].as_string(), Commit.dropped
    )


def store_report(session: Session, report: LineReport) -> set[str]:
    """Record which commits are still on the main line, and return the newly dropped ones.

    Trends that lose or regain a point are marked for analysis.
    """
    note_commits(session, report.project, {*report.present, *report.tagged})
    before, own = dropped_commits(session, report.project), update(Commit).filter_by(project=report.project)
    session.execute(own.where(Commit.commit.in_(report.tagged)).values(tagged=True, dropped=False))
    for commits, dropped in ((report.dropped, True), (report.present, False)):
        named = own.where(Commit.commit.in_(commits), ~Commit.tagged)
        session.execute(named.values(line=report.line, since=now(), dropped=dropped))
    after = dropped_commits(session, report.project)
    if changed := before ^ after:
        charts = select(Chart.id).filter_by(project=report.project)
        has_one = exists().where(Point.series_id == Trend.series_id, Point.commit.in_(changed))
        session.execute(update(Trend).where(Trend.chart_id.in_(charts), has_one).values(touched_at=now()))
    return after - before
