"""Stores what later runs are checked against: pinned baselines, accepted output and nightly references."""

from collections.abc import Callable, Sequence

from sqlalchemy import Subquery, bindparam, exists, func, select
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import PinView
from orchestrator.api_models.runs import NIGHTLY, Revision
from orchestrator.planning.renames import OldNames, match_names
from orchestrator.store.commits import head_was_dropped
from orchestrator.store.tables import Accepted, Baseline, Build, Job, Run, Sample, StoredCase, now
from orchestrator.store.trend_lookup import touch_suite
from workers.common.blobs import hash_json
from workers.common.errors import UsageError
from workers.common.text import suggest
from workers.measure.checks.output_changes import NUMBER
from workers.protocol import Cell, Params, Produced

_ANY_ACCEPTED = (
    select(Accepted.id)
    .join(StoredCase)
    .join(Job)
    .join(Job.run)
    .where(Run.project.in_(bindparam("projects", expanding=True)))
    .limit(1)
)
_ACCEPTED = select(Accepted).where(Accepted.key.in_(bindparam("keys", expanding=True))).order_by(Accepted.id)


def _jobs(run: Run, suites: list[str]) -> list[Job]:
    """Return the jobs of `suites` (all, if empty). Raises unless the run is trusted and ran to its end."""
    if run.status in ("running", "cancelled"):
        raise UsageError(f"run {run.id} is {run.status}; choose one that reached its end")
    if not run.trusted:
        raise UsageError(f"run {run.id} is a fork's, so no other run may be checked against it")
    for suite in suites:
        if suite not in run.submission.suites:
            raise UsageError(f"run {run.id} has no suite '{suite}'; {suggest(suite, run.submission.suites)}")
    return [job for job in run.jobs if job.suite in (suites or [job.suite])]


def files_of(run: Run) -> set[str]:
    """Return the hashes of the blobs needed to launch the run's head again."""
    built = [file for build in run.builds if build.side == "head" and build.tree for file in build.tree["files"]]
    models = [file for job in run.jobs for case in job.cases for file in case.files.get("head", {}).values()]
    return {file["sha256"] for file in (*built, *models)}


def _has_measured(job: Job) -> bool:
    return any(case.better and not case.failure for case in job.cases)


def can_pin(run: Run, suite: str) -> bool:
    return any(job.suite == suite and _has_measured(job) for job in run.jobs)


def pin(session: Session, run: Run, suites: list[str], reason: str) -> None:
    """Make `run` the baseline of each of `suites` (all, if empty) in which it measured something."""
    measured = [job.suite for job in _jobs(run, suites) if _has_measured(job)]
    if not measured:
        raise UsageError(f"run {run.id} measured nothing that could be a baseline")
    for suite in dict.fromkeys(measured):
        _set_pin(session, run.project, suite, run, reason, None)


def _set_pin(session: Session, project: str, suite: str, run: Run, reason: str, names: OldNames | None) -> None:
    stored = names and names.model_dump()
    session.merge(Baseline(project=project, suite=suite, run_id=run.id, reason=reason, pinned_at=now(), names=stored))
    touch_suite(session, project, suite)


def carry(session: Session, run: Run, target: Run, suites: list[str], reason: str | None) -> None:
    """Carry a baseline over a rename: pin `run` under the project, suite, build and model names of `target`."""
    if not target.trusted:
        raise UsageError(f"run {target.id} is a fork's, so no baseline may be carried over to it")
    pins = session.scalars(select(Baseline).filter_by(run_id=run.id)).all()
    measured = list(dict.fromkeys(job.suite for job in _jobs(run, []) if _has_measured(job)))
    old, new = run.submission, target.submission
    others = select(Baseline.suite).where(Baseline.project == target.project, Baseline.run_id != run.id)
    taken = set(session.scalars(others))
    carried = [name for name in measured if not pins or any(pin.old_suite == name for pin in pins)]
    matched = {
        name: names for name, names in match_names(old, new, carried, taken, suites).items() if name not in taken
    }
    if not pins and run.project == target.project:  # a nightly reference: only renamed suites need a pin
        matched = {
            name: names for name, names in matched.items() if names.suite != name or names.builds or names.models
        }
    if not matched:
        raise UsageError(f"no suite of run {target.id} can take over a baseline from run {run.id}; pin a new run")
    for name, names in matched.items():
        earlier = [pin for pin in pins if pin.old_suite == names.suite]
        why = reason or next((pin.reason for pin in earlier), f"carried over to run {target.id}")
        for pin in (pin for pin in earlier if pin.project == target.project and pin.suite != name):
            session.delete(pin)
            touch_suite(session, pin.project, pin.suite)
        _set_pin(session, target.project, name, run, why, names)


def was_carried(session: Session, job: Job) -> bool:
    """Whether the job's baseline has been carried over to other names since the job was created."""
    pin = session.get(Baseline, (job.run.project, job.suite))
    return bool(pin and pin.run_id == job.baseline_run_id and pin.names != job.baseline_names)


def unpin(session: Session, run: Run, suites: list[str]) -> None:
    pinned = [
        one
        for one in session.scalars(select(Baseline).filter_by(run_id=run.id))
        if one.suite in (suites or [one.suite])
    ]
    if not pinned:
        raise UsageError(f"run {run.id} is not pinned")
    for baseline in pinned:
        session.delete(baseline)
        touch_suite(session, run.project, baseline.suite)


def view_pins(session: Session) -> list[PinView]:
    return [
        PinView(
            project=one.project,
            suite=one.suite,
            run=one.run_id,
            revision=Revision.model_validate(one.run.head).short,
            reason=one.reason,
            commit=one.run.head.get("commit"),
        )
        for one in session.scalars(select(Baseline).order_by(Baseline.project, Baseline.suite))
    ]


def output_key(job: Job, project: str, suite: str, build: str, name: str, params: Params) -> str:
    """Return the key under which a case's accepted output is stored.

    The key includes the phone, because phones round differently. If the suite runs on any one phone of a model, it
    includes the model and SoC instead.
    """
    by_model = job.request.phones.one_per and job.phone_facts["model"]
    phone = [job.phone_facts["model"], job.phone_facts["soc"]] if by_model else job.phone_id
    return hash_json([project, suite, phone, build, name, params])


def accept(
    session: Session, run: Run, suites: list[str], reason: str, is_stored: Callable[[str], bool]
) -> tuple[int, int]:
    """Accept a run's results as correct.

    Returns the number of cases whose output was recorded, and the number of nightly jobs that count as passed.
    """
    jobs = _jobs(run, suites)
    count, references = sum(accept_job(session, job, reason, is_stored) for job in jobs), sum(map(_is_a_night, jobs))
    if not count and not references:
        raise UsageError(f"run {run.id} has no output to accept")
    return count, references


def _is_a_night(job: Job) -> bool:
    return job.run.trigger == NIGHTLY and _has_measured(job)


def accept_job(session: Session, job: Job, reason: str, is_stored: Callable[[str], bool]) -> int:
    """Accept one job's results as correct. Returns the number of cases whose output was recorded."""
    if _is_a_night(job):
        job.accepted = reason
    count = 0
    for case in job.cases:
        produced = Produced.model_validate(case.produced.get("head", {}))
        if (produced.text or produced.files) and not case.failure:
            if lost := [path for path, sha256 in produced.files.items() if not is_stored(sha256)]:
                raise UsageError(f"{lost[0]} of run {job.run_id} is no longer stored; run that revision again")
            key = output_key(job, job.run.project, job.suite, case.build, case.name, case.params)
            session.add(Accepted(key=key, case_id=case.id, produced=produced.model_dump(), reason=reason))
            count += 1
    return count


def nightly_references() -> Subquery:
    """Select, for each project, suite and phone, the newest nightly run whose job passed or was accepted."""
    # A job with a missing build can still pass on its other builds. It is no reference, because the next nightly
    # run would have nothing to compare that build with.
    lacked_a_build = exists().where(
        StoredCase.job_id == Job.id,
        (Build.run_id == Job.run_id) & (Build.name == StoredCase.build) & (Build.target == Job.target),
        (Build.side == "head") & (Build.status != "built"),
    )
    return (
        select(Run.project, Job.suite, Job.phone_id, func.max(Run.id).label("run_id"))
        .join(Job.run)
        .where(Run.trigger == NIGHTLY, ((Job.status == "passed") & ~lacked_a_build) | Job.accepted.is_not(None))
        .where(~head_was_dropped())
        .group_by(Run.project, Job.suite, Job.phone_id)
        .subquery()
    )


def _with_accepted_output(session: Session, job: Job) -> list[Job]:
    """Find jobs with accepted output that may be this job before a rename: the latest for each set of names."""
    submission, projects = job.run.submission, {job.run.project, (job.baseline or job.run).project}
    others = {*submission.suites, *submission.unselected_suites} - {job.suite}
    accepted = select(StoredCase.job_id).join(Accepted, Accepted.case_id == StoredCase.id)
    query = select(Job).join(Job.run).where(Job.id.in_(accepted), Run.project.in_(projects), Job.suite.not_in(others))
    by_names = {(one.run.project, one.suite, *one.build_names): one for one in session.scalars(query.order_by(Job.id))}
    by_names.pop((job.run.project, job.suite, *job.build_names), None)
    return sorted(by_names.values(), key=lambda one: -one.id)


def accepted_outputs(session: Session, job: Job, cells: Sequence[Cell]) -> dict[int, Produced]:
    """Return each cell's latest accepted output, by cell index. It survives a rename of the suite or build."""
    if not session.scalar(_ANY_ACCEPTED, {"projects": [job.run.project, (job.baseline or job.run).project]}):
        return {}
    found: dict[int, Accepted] = {}
    for earlier in [job, *_with_accepted_output(session, job)]:
        gone = [build for build in earlier.build_names if build not in job.build_names]
        keys = {}
        for cell in (cell for cell in cells if cell.index not in found):
            build = gone[0] if len(gone) == 1 and cell.build not in earlier.build_names else cell.build
            first = cell.cases[0]
            keys[output_key(job, earlier.run.project, earlier.suite, build, first.name, first.params)] = cell.index
        found |= {keys[row.key]: row for row in session.scalars(_ACCEPTED, {"keys": list(keys)})}
    return {
        index: Produced.model_validate(row.produced | {"reason": row.reason, "measured": _measured(session, row)})
        for index, row in found.items()
    }


def _measured(session: Session, accepted: Accepted) -> list[float]:
    """Return the numbers in the accepted text that are also samples of its cell."""
    case = session.get_one(StoredCase, accepted.case_id)
    of_cell = (
        select(Sample.value).join(StoredCase).where(StoredCase.job_id == case.job_id, StoredCase.cell == case.cell)
    )
    printed = set(map(float, NUMBER.findall(accepted.produced.get("text") or "")))
    return sorted(printed.intersection(map(abs, session.scalars(of_cell.distinct()))))
