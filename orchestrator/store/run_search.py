"""Lists the runs that match a filter, with enough about each to tell them apart."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import AwareDatetime
from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from orchestrator.api_models.runs import BISECT, ListedRun, RunStatus
from orchestrator.store.tables import Job, Run

_CONFIG = Run.submission_json["config_name"].as_string()
_REVISIONS = [side[key].as_string() for side in (Run.head, Run.base) for key in ("name", "commit", "subject")]
_MOST_WORDS = 20


@dataclass(frozen=True)
class RunFilter:
    """The criteria that select runs.

    Each word of `search` must occur in the note, the reason, a revision or the config's name. Without `probes`, the
    runs of bisections are left out.
    """

    project: str | None = None
    status: RunStatus | None = None
    trigger: str | None = None
    suite: str | None = None
    search: str | None = None
    since: AwareDatetime | None = None
    probes: bool = True


def _conditions(wanted: RunFilter) -> Iterator[ColumnElement[bool]]:
    exact = (Run.project, wanted.project), (Run.status, wanted.status), (Run.trigger, wanted.trigger)
    yield from (column == value for column, value in exact if value)
    if wanted.suite:
        yield Run.jobs.any(Job.suite == wanted.suite)
    if wanted.since:
        yield Run.started_at >= wanted.since
    if not wanted.probes:
        yield Run.trigger != BISECT
    for word in (wanted.search or "").split()[:_MOST_WORDS]:
        yield or_(*(text.icontains(word, autoescape=True) for text in (Run.note, Run.reason, *_REVISIONS, _CONFIG)))


def search_runs(session: Session, wanted: RunFilter, limit: int, before: int | None = None) -> list[ListedRun]:
    """List runs, newest first."""
    query = select(Run, _CONFIG).where(*_conditions(wanted)).order_by(Run.id.desc()).limit(limit)
    rows = session.execute(query if before is None else query.where(Run.id < before)).all()
    suites = defaultdict(list)
    of_jobs = select(Job.run_id, Job.suite).where(Job.run_id.in_([run.id for run, _ in rows])).distinct()
    for run_id, suite in session.execute(of_jobs.order_by(Job.suite)):
        suites[run_id].append(suite)
    return [
        ListedRun.model_validate(run, from_attributes=True).model_copy(
            update={"suites": suites[run.id], "config": config}
        )
        for run, config in rows
    ]
