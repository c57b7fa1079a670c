"""Renames a project or suite, or merges it into another. A rename is a merge into a name that has no history."""

import shlex

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from orchestrator.api_models.housekeeping import Affected
from orchestrator.bisection.automatic_state import abandon
from orchestrator.config.schema import Name
from orchestrator.housekeeping.move_trends import count_joined, move_trends
from orchestrator.housekeeping.scope import (
    Scope,
    accepted_in,
    is_known,
    require_idle,
    require_known,
    successor_of,
    suites_of,
    tally,
)
from orchestrator.store.baselines import output_key
from orchestrator.store.history_tables import Alert, Commit, Symptom
from orchestrator.store.tables import Baseline, FormerName, Job, Json, KnownCheckout, Run
from orchestrator.store.trigger_tables import Night, Post, PullRequest, QueueEntry, RegisteredProject
from workers.common.errors import UsageError
from workers.common.text import plural


def move(session: Session, old: Scope, name: str, *, merging: bool, dry_run: bool) -> Affected:
    """Moves all of `old` to the project or suite called `name`. With `dry_run`, it only reads."""
    new = old.called(name)
    _check(session, old, new, merging)
    affected = tally(session, old)
    affected.notes = [*(_merge_notes(session, old, new) if merging else []), *_what_to_change(session, old, new)]
    if dry_run:
        return affected
    for row, case, suite in accepted_in(session, old):
        row.key = output_key(case.job, new.project, new.suite or suite, case.build, case.name, case.params)
    _remember_name(session, old, new)
    move_trends(session, old, new)
    for pin in session.scalars(select(Baseline).where(old.covers(Baseline))).all():
        if session.get(Baseline, (new.project, new.suite or pin.suite)):
            session.delete(pin)
        else:
            pin.names = _naming(pin.names, pin.old_suite, new.suite or pin.suite)
            pin.project, pin.suite = new.project, new.suite or pin.suite
    if old.suite:
        _move_suite(session, old, name)
    else:
        _move_project(session, old.project, name)
    return affected


def _check(session: Session, old: Scope, new: Scope, merging: bool) -> None:
    require_known(session, old)
    if old == new:
        raise UsageError(f"both names are '{old.name}'")
    if merging:
        require_known(session, new)
        require_idle(session, new)
    elif is_known(session, new):
        command = shlex.join(["phonerack", old.kind, "merge", old.name, new.name])
        raise UsageError(f"{new} has history already; `{command}` joins the two")
    elif (successor := successor_of(session, new)) not in (None, old.name):
        command = shlex.join(["phonerack", old.kind, "delete", new.name])
        raise UsageError(f"'{new.name}' is the former name of '{successor}'; `{command}` frees it")
    else:
        try:
            TypeAdapter(Name).validate_python(new.name)
        except ValidationError as error:
            raise UsageError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    if not old.suite and all(session.get(RegisteredProject, one.project) for one in (old, new)):
        raise UsageError(f"both projects are registered; first run `phonerack project remove {shlex.quote(old.name)}`")
    require_idle(session, old)


def _merge_notes(session: Session, old: Scope, new: Scope) -> list[str]:
    joined = count_joined(session, old, new)
    notes = [f"The two have {plural(joined, 'chart')} in common. Every point is kept as it is."]
    for pin in session.scalars(select(Baseline).where(old.covers(Baseline)).order_by(Baseline.suite)):
        suite = new.suite or pin.suite
        if not (theirs := session.get(Baseline, (new.project, suite))):
            notes.append(f"Run {pin.run_id} stays the baseline, now of {Scope(new.project, suite)}.")
        elif theirs.run_id != pin.run_id:
            command = shlex.join(["phonerack", "baseline", str(pin.run_id), "--suite", suite, "--reason", pin.reason])
            notes.append(
                f"Both have a baseline for {suite}: run {theirs.run_id} stays pinned, and run {pin.run_id} is"
                f" unpinned. To have it the other way, then run `{command}`."
            )
    if accepted_in(session, old) and accepted_in(session, new):
        notes.append("Where both have accepted output for a case, the later one counts.")
    return notes


def _what_to_change(session: Session, old: Scope, new: Scope) -> list[str]:
    later = f"A run that still says '{old.name}' counts as '{new.name}', with a warning."
    if old.suite:
        return [f"In the config, call it '{new.name}': under `suites`, and in each rule that lists it. {later}"]
    notes = [f"Put `project: {new.name}` in the config. {later}"]
    if (registered := session.get(RegisteredProject, old.project)) and registered.settings.get("forge"):
        notes.append(
            f"Its status on commits becomes phonerack/{new.name}: change the repository's required checks. An open"
            " pull request gets that status with its next run. The webhook keeps working."
        )
    return notes


def _remember_name(session: Session, old: Scope, new: Scope) -> None:
    """Makes the old name, and those that led to it, lead to the new one."""
    session.execute(delete(FormerName).filter_by(project=new.project, suite=new.suite or ""))
    if not old.suite:
        _move_former_suites(session, old.project, new.project)
    of_its_kind = (
        (FormerName.project == old.project) & (FormerName.suite != "") if old.suite else FormerName.suite == ""
    )
    session.execute(update(FormerName).where(of_its_kind, FormerName.successor == old.name).values(successor=new.name))
    session.merge(FormerName(project=old.project, suite=old.suite or "", successor=new.name))


def _move_former_suites(session: Session, old: str, new: str) -> None:
    """A name that one project gave up is not a former name if the other still uses it."""
    for project, other in ((old, new), (new, old)):
        session.execute(
            delete(FormerName).where(FormerName.project == project, FormerName.suite.in_(suites_of(session, other)))
        )
    for row in session.scalars(select(FormerName).where(FormerName.project == old, FormerName.suite != "")).all():
        if session.get(FormerName, (new, row.suite)):
            session.delete(row)
        else:
            row.project = new


def _naming(names: Json | None, then: str, today: str) -> Json | None:
    """Returns the `OldNames` for a suite that is called `today`, and `then` in its baseline's run."""
    return None if not names and then == today else {**(names or {}), "suite": then}


def _move_suite(session: Session, old: Scope, name: str) -> None:
    for alert in session.scalars(select(Alert).where(Alert.id.in_(old.alerts))).all():
        if alert.suspect["suite"] == old.suite:
            abandon(session, alert, f"{old} was renamed")
            alert.suspect = alert.suspect | {"suite": name}
    for symptom in session.scalars(select(Symptom).where(Symptom.id.in_(old.symptoms))).all():
        symptom.suite, symptom.suspect = name, symptom.suspect | {"suite": name}
    for run_id in sorted(session.scalars(old.runs)):
        _rename_in_run(session, run_id, old.name, name)


def _rename_in_run(session: Session, run_id: int, old: str, new: str) -> None:
    """Renames a suite in one run, and in what is compared with that run. A run that had both suites keeps both."""
    stored = session.scalars(select(Run.submission_json).filter_by(id=run_id)).one()
    if new in stored["suites"]:
        return
    renamed = {
        "suites": {new if name == old else name: suite for name, suite in stored["suites"].items()},
        "unselected_suites": [name for name in stored.get("unselected_suites", []) if name != new],
    }
    session.execute(update(Run).filter_by(id=run_id).values(submission_json=stored | renamed))
    for job in session.scalars(select(Job).filter_by(run_id=run_id, suite=old)).all():
        if job.baseline_run_id:
            job.baseline_names = _naming(job.baseline_names, _suite_then(job), new)
        job.suite = new
    for job in session.scalars(select(Job).filter_by(baseline_run_id=run_id)).all():
        if _suite_then(job) == old:
            job.baseline_names = _naming(job.baseline_names, new, job.suite)
    for pin in session.scalars(select(Baseline).filter_by(run_id=run_id)).all():
        if pin.old_suite == old:
            pin.names = _naming(pin.names, new, pin.suite)


def _suite_then(job: Job) -> str:
    return str(job.baseline_names["suite"]) if job.baseline_names else job.suite


def _move_project(session: Session, old: str, new: str) -> None:
    for table in (Run, Alert, KnownCheckout):
        session.execute(update(table).filter_by(project=old).values(project=new))
    theirs = {row.commit: row for row in session.scalars(select(Commit).filter_by(project=new))}
    for row in session.scalars(select(Commit).filter_by(project=old)).all():
        if same := theirs.get(row.commit):
            # A dropped commit's points are not shown, so it stays dropped only if both agree.
            same.tagged, same.dropped = same.tagged or row.tagged, same.dropped and row.dropped
            session.delete(row)
    session.execute(update(Commit).filter_by(project=old).values(project=new))
    if registered := session.get(RegisteredProject, old):
        # Other rows refer to the name, and would be deleted with it, so the new row comes first.
        columns = {column.name: getattr(registered, column.name) for column in RegisteredProject.__table__.columns}
        session.add(RegisteredProject(**columns | {"name": new}))
        session.flush()
        for owned in (Night, Post, PullRequest, QueueEntry):
            session.execute(update(owned).filter_by(project=old).values(project=new))
        session.delete(registered)
