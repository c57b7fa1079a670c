"""Deletes a project or suite, with all that refers to it. Its blobs are left for `db prune`."""

import shlex
from collections.abc import Iterator

from sqlalchemy import ColumnElement, delete, func, insert, select, update
from sqlalchemy.orm import Session

from orchestrator.alerts.grouping import review
from orchestrator.api_models.housekeeping import Affected
from orchestrator.bisection.automatic_state import abandon
from orchestrator.housekeeping.scope import (
    Scope,
    count,
    is_known,
    require_idle,
    require_known,
    successor_of,
    tally,
)
from orchestrator.store.alerts import gravest
from orchestrator.store.former_names import former_suites
from orchestrator.store.history_tables import (
    Addition,
    Alert,
    Chart,
    Commit,
    ImportedTrend,
    Point,
    Step,
    Symptom,
    Trend,
)
from orchestrator.store.tables import (
    Accepted,
    Attempt,
    Base,
    Baseline,
    Build,
    DeletedRun,
    FormerName,
    Job,
    KnownCheckout,
    Launch,
    Phone,
    Run,
    Sample,
    Series,
    StoredCase,
    StoredComparison,
)
from orchestrator.store.trend_lookup import touch_suite
from orchestrator.store.trigger_tables import Night, PullRequest, QueueEntry, RegisteredProject
from workers.common.errors import UsageError
from workers.common.text import plural

_AT_ONCE = 500


def delete_history(session: Session, scope: Scope, *, dry_run: bool) -> Affected:
    """Deletes all of `scope`, or only frees its name if that is a former one. With `dry_run`, it only reads."""
    former = (FormerName.project == scope.project) & (FormerName.suite == (scope.suite or ""))
    if successor := successor_of(session, scope):
        if not dry_run:
            _delete(session, FormerName, former)
        return Affected(only_name=True, notes=[f"A run with that name no longer counts as '{successor}'."])
    require_known(session, scope)
    if not scope.suite and session.get(RegisteredProject, scope.project) is not None:
        raise UsageError(f"{scope} is registered; first run `phonerack project remove {shlex.quote(scope.name)}`")
    require_idle(session, scope)
    suites = _suites_in(session, scope)
    jobs = Scope(scope.project).jobs.where(Job.suite.in_(suites)) if scope.suite else scope.jobs
    runs = sorted(session.scalars(jobs.with_only_columns(Job.run_id).distinct() if scope.suite else scope.runs))
    staying = set(session.scalars(scope.runs.where(Run.jobs.any(Job.id.not_in(jobs)))))
    pins, affected = _pins_needing(session, scope, set(runs), suites), tally(session, scope)
    affected.runs = len(runs) - len(staying)
    affected.notes = list(_notes(session, scope, pins, len(staying), affected.accepted))
    if dry_run:
        return affected
    for pin in pins:
        touch_suite(session, pin.project, pin.suite)
        session.delete(pin)
    _delete_alerts(session, scope)
    _delete_trends(session, scope)
    for start in range(0, len(runs), _AT_ONCE):
        some = runs[start : start + _AT_ONCE]
        _delete_jobs(session, list(session.scalars(jobs.where(Job.run_id.in_(some)))))
        _delete_runs(session, [run for run in some if run not in staying])
    for run in staying:
        _drop_suites(session, run, suites)
    _delete(session, Sample, Sample.series_id.in_(scope.series))
    _delete(session, Series, scope.covers(Series))
    _forget_names(session, scope)
    return affected


def _delete(session: Session, table: type[Base], condition: ColumnElement[bool]) -> None:
    session.execute(delete(table).where(condition).execution_options(synchronize_session=False))


def _clear(session: Session, table: type[Base], condition: ColumnElement[bool], *columns: str) -> None:
    clearing = update(table).where(condition).values(dict.fromkeys(columns))
    session.execute(clearing.execution_options(synchronize_session=False))


def _suites_in(session: Session, scope: Scope) -> set[str]:
    """The suite's name, and those of suites that were merged into it, which some runs still have."""
    merged = (old for old, new in former_suites(session, scope.project).items() if new == scope.suite)
    return {scope.name, *(old for old in merged if not is_known(session, scope.called(old)))}


def _pins_needing(session: Session, scope: Scope, runs: set[int], suites: set[str]) -> list[Baseline]:
    """The scope's pins, and those that were carried over from it to another name."""
    return [
        pin
        for pin in session.scalars(select(Baseline).order_by(Baseline.project, Baseline.suite))
        if scope in (Scope(pin.project), Scope(pin.project, pin.suite))
        or (pin.run_id in runs and (not scope.suite or pin.old_suite in suites))
    ]


def _notes(session: Session, scope: Scope, pins: list[Baseline], staying: int, accepted: int) -> Iterator[str]:
    for pin in pins:
        yield f"The baseline of {Scope(pin.project, pin.suite)} goes: run {pin.run_id} ({pin.reason})."
    if accepted:
        yield "Later runs are no longer checked against its accepted output, even under another name."
    if still_open := count(session, select(Alert.id).where(Alert.id.in_(scope.alerts), Alert.status == "open")):
        yield f"It is part of {plural(still_open, 'open alert')}."
    if staying:
        yield f"Its results also leave {plural(staying, 'run')} with other suites, whose verdicts stay."
    yield "Its files stay until `phonerack db prune`."


def _delete_alerts(session: Session, scope: Scope) -> None:
    alerts = session.scalars(select(Alert).where(Alert.id.in_(scope.alerts))).all()
    _delete(session, Symptom, Symptom.id.in_(scope.symptoms))
    for alert in alerts:
        if alert.suspect["suite"] == scope.suite:
            abandon(session, alert, f"{scope} was deleted")
        if lead := gravest(session, alert, 1):
            alert.suspect = lead[0].suspect if alert.suspect["suite"] == scope.suite else alert.suspect
            review(session, alert)
        else:
            _clear(session, Step, Step.alert_id == alert.id, "alert_id")
            session.delete(alert)


def _delete_trends(session: Session, scope: Scope) -> None:
    _delete(session, Addition, Addition.point_id.in_(select(Point.id).where(Point.series_id.in_(scope.series))))
    for table in (Step, ImportedTrend, Point, Trend):
        _delete(session, table, table.series_id.in_(scope.series))
    _delete(session, Chart, scope.covers(Chart))


def _delete_attempts(session: Session, own: ColumnElement[bool]) -> None:
    """The latest attempt's row stays, or SQLite would give its id, which is a fencing token, to the next."""
    _clear(session, Phone, Phone.lost_in.in_(select(Attempt.id).where(own)), "lost_in")
    _delete(session, Attempt, own & (Attempt.id != (session.scalar(select(func.max(Attempt.id))) or 0)))
    _clear(session, Attempt, own, "job_id", "build_id")


def _delete_jobs(session: Session, jobs: list[int]) -> None:
    for some in (jobs[start : start + _AT_ONCE] for start in range(0, len(jobs), _AT_ONCE)):
        cases = select(StoredCase.id).where(StoredCase.job_id.in_(some))
        for part in (Accepted, Sample, StoredComparison):
            _delete(session, part, part.case_id.in_(cases))
        for table in (StoredCase, Launch):
            _delete(session, table, table.job_id.in_(some))
        _delete_attempts(session, Attempt.job_id.in_(some))
        _delete(session, Job, Job.id.in_(some))


def _delete_runs(session: Session, runs: list[int]) -> None:
    _delete_attempts(session, Attempt.build_id.in_(select(Build.id).where(Build.run_id.in_(runs))))
    _delete(session, Build, Build.run_id.in_(runs))
    _clear(session, Job, Job.baseline_run_id.in_(runs), "baseline_run_id", "baseline_names")
    for table in (Point, Symptom, Night, PullRequest, QueueEntry):
        _clear(session, table, table.run_id.in_(runs), "run_id")
    for alert in session.scalars(select(Alert)):
        if not set(alert.runs).isdisjoint(runs):
            alert.runs = [run for run in alert.runs if run not in runs]
    session.execute(
        insert(DeletedRun).from_select(["id", "started_at"], select(Run.id, Run.started_at).where(Run.id.in_(runs)))
    )
    _delete(session, Run, Run.id.in_(runs))


def _drop_suites(session: Session, run: int, suites: set[str]) -> None:
    """Takes the suites out of a run that stays, so that a rerun neither repeats them nor is compared with them."""
    stored = session.scalars(select(Run.submission_json).filter_by(id=run)).one()
    kept = {name: suite for name, suite in stored["suites"].items() if name not in suites}
    session.execute(update(Run).filter_by(id=run).values(submission_json=stored | {"suites": kept}))
    for job in session.scalars(select(Job).filter_by(baseline_run_id=run)):
        if job.baseline_names and job.baseline_names["suite"] in suites:
            job.baseline_run_id = job.baseline_names = None


def _forget_names(session: Session, scope: Scope) -> None:
    is_own, leads_here = FormerName.project == scope.project, FormerName.successor == scope.name
    if scope.suite:
        _delete(session, FormerName, is_own & leads_here)
        return
    _delete(session, FormerName, is_own | ((FormerName.suite == "") & leads_here))
    for table in (Commit, KnownCheckout):
        _delete(session, table, table.project == scope.project)
