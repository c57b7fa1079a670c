"""Selects and counts the rows of one project or suite, and checks that they may be changed."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Select, func, or_, select
from sqlalchemy.orm import Session, joinedload

from orchestrator.api_models.housekeeping import Affected
from orchestrator.store.baselines import output_key
from orchestrator.store.former_names import current_project, former_suites
from orchestrator.store.history_tables import Alert, Chart, Point, Symptom, Trend
from orchestrator.store.run_views import NotFound
from orchestrator.store.tables import Accepted, Attempt, Baseline, Build, Job, Run, Series, StoredCase
from orchestrator.store.trigger_tables import ANSWERED, Night, RegisteredProject
from workers.common.errors import UsageError
from workers.common.text import suggest


@dataclass(frozen=True)
class Scope:
    """A whole project, or one of its suites."""

    project: str
    suite: str | None = None

    def __str__(self) -> str:
        return f"suite '{self.suite}' of {self.project}" if self.suite else f"project '{self.project}'"

    @property
    def kind(self) -> str:
        return "suite" if self.suite else "project"

    @property
    def name(self) -> str:
        return self.suite or self.project

    def called(self, name: str) -> "Scope":
        return Scope(self.project, name) if self.suite else Scope(name)

    def covers(self, table: type[Series | Chart | Baseline]) -> ColumnElement[bool]:
        return (table.project == self.project) & (table.suite == (self.suite or table.suite))

    @property
    def jobs(self) -> Select[int]:
        own = select(Job.id).join(Job.run).where(Run.project == self.project).correlate(None)
        return own.where(Job.suite == self.suite) if self.suite else own

    @property
    def runs(self) -> Select[int]:
        own = select(Run.id).where(Run.project == self.project).correlate(None)
        return own.where(Run.jobs.any(Job.suite == self.suite)) if self.suite else own

    @property
    def series(self) -> Select[int]:
        return select(Series.id).where(self.covers(Series)).correlate(None)

    @property
    def symptoms(self) -> Select[int]:
        own = select(Symptom.id).join(Alert).where(Alert.project == self.project).correlate(None)
        return own.where(Symptom.suite == self.suite) if self.suite else own

    @property
    def alerts(self) -> Select[int]:
        return select(Symptom.alert_id).where(Symptom.id.in_(self.symptoms)).distinct().correlate(None)


def count(session: Session, query: Select[Any]) -> int:
    return session.scalar(select(func.count()).select_from(query.subquery())) or 0


def suites_of(session: Session, project: str) -> set[str]:
    """The suites that have history. A merged suite's jobs keep its name in the runs that had both suites."""
    named = {
        name
        for table in (Series, Baseline)
        for name in session.scalars(select(table.suite).filter_by(project=project).distinct())
    }
    with_jobs = session.scalars(Scope(project).jobs.with_only_columns(Job.suite).distinct())
    return named | (set(with_jobs) - former_suites(session, project).keys())


def _names_beside(session: Session, scope: Scope) -> set[str]:
    if scope.suite:
        return suites_of(session, scope.project)
    columns = Run.project, Series.project, Baseline.project, RegisteredProject.name
    return {name for column in columns for name in session.scalars(select(column).distinct())}


def is_known(session: Session, scope: Scope) -> bool:
    return scope.name in _names_beside(session, scope)


def successor_of(session: Session, scope: Scope) -> str | None:
    if scope.suite:
        return former_suites(session, scope.project).get(scope.suite)
    return current if (current := current_project(session, scope.project)) != scope.project else None


def require_known(session: Session, scope: Scope) -> None:
    if scope.suite:
        require_known(session, Scope(scope.project))
    if scope.name not in (names := _names_beside(session, scope)):
        if successor := successor_of(session, scope):
            raise NotFound(f"{scope} is now called '{successor}'")
        raise NotFound(f"{scope} has no history; {suggest(scope.name, names) if names else f'no {scope.kind} has any'}")


def require_idle(session: Session, scope: Scope) -> None:
    """Raise if unfinished work has the scope's name, or is compared with one of its runs."""
    running = select(Run.id).where(Run.status == "running")
    own = or_(Run.id.in_(scope.runs), Run.jobs.any(Job.baseline_run_id.in_(scope.runs)))
    if run := session.scalar(running.where(own).limit(1)):
        raise UsageError(f"run {run} is using {scope}; wait for it, or end it with `phonerack cancel {run}`")
    for work in (Job, Build):
        live = select(work.run_id).join(Attempt).where(Attempt.ended_at.is_(None), work.run_id.in_(scope.runs))
        if run := session.scalar(live.limit(1)):
            raise UsageError(f"a worker is still stopping run {run}, of {scope}; try again in a minute")
    if session.scalar(select(Night.id).filter_by(project=scope.project, closed=False).limit(1)):
        raise UsageError(f"a night of {scope.project} is under way; try again once the coordinator has ended it")
    for table in ANSWERED:
        if number := session.scalar(select(table.number).where(table.unanswered, table.run_id.in_(scope.runs))):
            raise UsageError(f"pull request {number} still waits for a verdict of {scope}; try again once it has it")


def accepted_in(session: Session, scope: Scope) -> list[tuple[Accepted, StoredCase, str]]:
    """Returns the scope's accepted outputs, each with its case and the suite whose name is in its key."""
    suites, found = suites_of(session, scope.project), []
    query = select(Accepted, StoredCase).join(StoredCase).where(StoredCase.job_id.in_(Scope(scope.project).jobs))
    for row, case in session.execute(query.options(joinedload(StoredCase.job))):
        # After a merge, the key has another suite than the job, if the job's run had both.
        for suite in [scope.suite] if scope.suite else [case.job.suite, *suites]:
            if row.key == output_key(case.job, scope.project, suite, case.build, case.name, case.params):
                found.append((row, case, suite))
                break
    return found


def tally(session: Session, scope: Scope) -> Affected:
    return Affected(
        runs=count(session, scope.runs),
        trends=count(session, select(Trend.series_id).where(Trend.series_id.in_(scope.series))),
        points=count(session, select(Point.id).where(Point.series_id.in_(scope.series))),
        alerts=count(session, scope.alerts),
        accepted=len({row.key for row, _, _ in accepted_in(session, scope)}),
    )
