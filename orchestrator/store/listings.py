"""Queries for the web pages that list runs, launches and the queue. No result grows with the history."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from sqlalchemy import func, select
from sqlalchemy.orm import Session, defer

from orchestrator.api_models.runs import BISECT, UNFINISHED, RunSummary
from orchestrator.store.run_views import NotFound, labels_of
from orchestrator.store.tables import Attempt, Build, Job, Launch, Phone, Run, StoredCase
from workers.protocol import Params

_MOST_PROJECTS, _MOST_PARTNERS, _MOST_LABELS = 200, 200, 200


@dataclass(frozen=True)
class LaunchEntry:
    """One row in a run's list of launches. `params` are those that all cases of its cell share.

    `number` counts its side's launches in the cell, without warm-ups.
    """

    launch: Launch
    number: int
    suite: str
    phone: str
    virtual: bool
    params: Params


@dataclass(frozen=True)
class LaunchFilter:
    """Selects launches. `case` is a label. `failed` keeps all sides of the cells in which a case or a launch failed."""

    phone: str = ""
    suite: str = ""
    case: str = ""
    failed: bool = False


@dataclass(frozen=True)
class QueuedRun:
    """An unfinished run, with the number of its jobs in each status."""

    run: RunSummary
    priority: int
    jobs: Counter[str]


@dataclass(frozen=True)
class CurrentWork:
    """The job that a phone is running."""

    run_id: int
    suite: str
    progress: str


def _summary(run: Run) -> RunSummary:
    return RunSummary.model_validate(run, from_attributes=True)


def list_runs(session: Session, limit: int, before: int | None = None, **equal: str) -> list[RunSummary]:
    """List runs, newest first, filtered by the columns in `equal`. Empty values are ignored."""
    query = select(Run).filter_by(**{column: value for column, value in equal.items() if value})
    query = query.where(Run.id < before) if before else query
    return [_summary(run) for run in session.scalars(query.order_by(Run.id.desc()).limit(limit))]


def latest_runs(session: Session, limit: int) -> list[RunSummary]:
    """List the newest runs, without bisection probes, which would crowd out the rest and fail by design."""
    query = select(Run).where(Run.trigger != BISECT).order_by(Run.id.desc()).limit(limit)
    return [_summary(run) for run in session.scalars(query)]


def partner_of(session: Session, run: Run) -> int | None:
    """Choose an earlier run to compare this one with: a run of its base, its baseline, or the last that passed.

    The last that passed is the weakest choice, since it can be of a later commit with the same faults. A run that
    shares no suite with this one ranks below them all.
    """
    earlier = [one for one in list_runs(session, _MOST_PARTNERS, run.id, project=run.project) if one.trigger != BISECT]
    own = session.execute(select(Job.suite, Job.baseline_run_id).where(Job.run_id == run.id).distinct()).all()
    alike = select(Job.run_id).where(
        Job.run_id.in_([one.id for one in earlier]), Job.suite.in_({job.suite for job in own})
    )
    sharing, baselines = set(session.scalars(alike.distinct())), {job.baseline_run_id for job in own} - {None}
    base = run.base and run.base.get("commit")

    def is_base(one: RunSummary) -> bool:
        return bool(base) and one.head.commit == base and one.status in ("passed", "failed")

    def fitness(one: RunSummary) -> tuple[bool, ...]:
        return one.id in sharing, is_base(one), one.status == "passed", one.trigger == run.trigger

    best = max(earlier, key=fitness, default=None)
    if baselines and not (best and best.id in sharing and is_base(best)):
        return int(max(baselines))
    return best.id if best else None


def run_projects(session: Session) -> list[str]:
    """List the projects that have runs. Each takes one index lookup, which avoids a scan of all runs."""
    found: list[str] = []
    while len(found) < _MOST_PROJECTS:
        name = session.scalar(select(func.min(Run.project)).where(Run.project > (found[-1] if found else "")))
        if name is None:
            break
        found.append(name)
    return found


def _labelled_cells(session: Session, jobs: Collection[int]) -> Iterator[tuple[tuple[int, int], str, str]]:
    """Yields the job and cell, the label and the status of each case of these jobs."""
    one = StoredCase
    query = select(one.job_id, one.cell, one.status, one.name, one.build, one.params).where(one.job_id.in_(jobs))
    for _, group in groupby(session.execute(query.order_by(one.job_id, one.id)), lambda row: row.job_id):
        rows = list(group)
        for row, label in zip(rows, labels_of([(row.name, row.build, row.params) for row in rows]), strict=True):
            yield (row.job_id, row.cell), label, row.status


def run_choices(session: Session, run: int) -> tuple[list[str], list[str]]:
    """List a run's suites, and the first of its cases' labels."""
    jobs = session.execute(select(Job.id, Job.suite).where(Job.run_id == run)).all()
    labels = dict.fromkeys(label for _, label, _ in _labelled_cells(session, [job.id for job in jobs]))
    return sorted({job.suite for job in jobs}), list(labels)[:_MOST_LABELS]


def list_launches(
    session: Session, run: int, limit: int, before: int | None = None, wanted: LaunchFilter | None = None
) -> list[LaunchEntry]:
    """List a run's launches, newest first."""
    wanted = wanted or LaunchFilter()
    jobs = select(Job.id, Job.suite, Phone.alias, Job.phone_facts).join(Job.phone).where(Job.run_id == run)
    of_job = {
        job.id: job
        for job in session.execute(jobs)
        if wanted.phone in ("", job.alias) and wanted.suite in ("", job.suite)
    }
    # Read the ids first. With ORDER BY and LIMIT in one query, the query planner may scan all launches backwards.
    own = select(Launch.id, Launch.job_id, Launch.cell, Launch.side, Launch.warmup, Launch.failure)
    found = sorted(session.execute(own.where(Launch.job_id.in_(of_job))), key=lambda row: row.id)
    if wanted.case or wanted.failed:
        labelled = list(_labelled_cells(session, of_job))
        named = {cell for cell, label, _ in labelled if wanted.case in ("", label)}
        failed = {cell for cell, _, status in labelled if status == "failed"}
        failed |= {(row.job_id, row.cell) for row in found if row.failure}
        kept = named & failed if wanted.failed else named
        found = [row for row in found if (row.job_id, row.cell) in kept]
    counts, numbers = Counter[tuple[int, int, str]](), {}
    for row in found:
        counts[row.job_id, row.cell, row.side] += not row.warmup
        numbers[row.id] = counts[row.job_id, row.cell, row.side]
    shown = [one for one in reversed(numbers) if not before or one < before][:limit]
    rows = select(Launch).where(Launch.id.in_(shown)).options(defer(Launch.trace)).order_by(Launch.id.desc())
    launches = session.scalars(rows).all()
    cases = select(StoredCase.job_id, StoredCase.cell, StoredCase.params).where(
        StoredCase.job_id.in_({one.job_id for one in launches})
    )
    cells: dict[tuple[int, int], Params] = {}
    for job_id, cell, params in session.execute(cases):
        shared = cells.get((job_id, cell), params)  # keep only the parameters that the cell's cases share
        cells[job_id, cell] = {key: value for key, value in shared.items() if params.get(key) == value}
    return [
        LaunchEntry(one, numbers[one.id], job.suite, job.alias, virtual, cells.get((job.id, one.cell), {}))
        for one in launches
        for job in [of_job[one.job_id]]
        for virtual in [bool(job.phone_facts.get("virtual"))]
    ]


def commits_of(session: Session, runs: Iterable[int | None]) -> dict[str, tuple[int, str]]:
    """For each commit that these runs tested, a run of it and its subject. A run with it as the head is preferred."""
    rows = session.execute(select(Run.id, Run.head, Run.base).where(Run.id.in_(set(filter(None, runs))))).all()
    sides = [*((row.id, row.base) for row in rows if row.base), *((row.id, row.head) for row in rows)]
    return {one["commit"]: (run, one.get("subject") or "") for run, one in sides if one.get("commit")}


def run_phones(session: Session, run: int) -> list[str]:
    return sorted(set(session.scalars(select(Phone.alias).join(Job).where(Job.run_id == run))))


def find_launch(session: Session, run: int, number: int) -> tuple[Launch, Job]:
    launch = session.get(Launch, number)
    if not launch or (job := session.get_one(Job, launch.job_id)).run_id != run:
        raise NotFound(f"run {run} has no launch {number}")
    return launch, job


def find_build(session: Session, run: int, number: int) -> Build:
    build = session.get(Build, number)
    if not build or build.run_id != run:
        raise NotFound(f"run {run} has no build {number}")
    return build


def view_queue(session: Session, limit: int) -> tuple[list[QueuedRun], int]:
    """Return the first `limit` unfinished runs, by priority and age, and the number of all unfinished runs."""
    unfinished = Run.status == "running"
    runs = session.scalars(select(Run).where(unfinished).order_by(Run.priority.desc(), Run.id).limit(limit)).all()
    queue = {run.id: QueuedRun(_summary(run), run.priority, Counter()) for run in runs}
    counting = select(Job.run_id, Job.status, func.count()).where(Job.run_id.in_(queue))
    for run_id, status, count in session.execute(counting.group_by(Job.run_id, Job.status)):
        queue[run_id].jobs[status if status in UNFINISHED else "ended"] += count
    return list(queue.values()), session.scalar(select(func.count()).where(unfinished)) or 0


def current_work(session: Session) -> dict[str | None, CurrentWork]:
    """The job that each phone has, by the phone's id."""
    live = select(Attempt.phone_id, Job.run_id, Job.suite, Attempt.progress).join(Attempt.job)
    rows = session.execute(live.where(Attempt.ended_at.is_(None)))
    return {row.phone_id: CurrentWork(row.run_id, row.suite, row.progress) for row in rows}
