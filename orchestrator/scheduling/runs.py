"""The lifecycle of a run: plan it, store it, queue its jobs as their builds end, or cancel it."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from sqlalchemy import Text, cast, func, select
from sqlalchemy.orm import Session

from orchestrator.alerts.record_run import enters_history
from orchestrator.analysis.verdict import judge_job
from orchestrator.api_models.farm import UNTRUSTED
from orchestrator.api_models.runs import UNFINISHED
from orchestrator.planning.plan import CandidatePhone, Host, Plan, PlannedJob, plan_run, typed_without_serials
from orchestrator.planning.submission import PRIORITIES, SEEDS, Submission
from orchestrator.scheduling.baselines import Baselines, Reference, find_baselines
from orchestrator.scheduling.current_names import with_current_names
from orchestrator.scheduling.dealing import deal
from orchestrator.scheduling.first_failure import note_failure
from orchestrator.scheduling.timing import Timing
from orchestrator.store.cases import record_unmeasured
from orchestrator.store.checkouts import remember_checkout
from orchestrator.store.database import DatabaseBusy
from orchestrator.store.phones import ABSENT, FORGOTTEN, pool_of, why_unavailable
from orchestrator.store.tables import Build, DeletedRun, Job, Phone, Run, Worker, now
from workers.build.tools import missing_tools
from workers.common.blobs import BlobStore
from workers.common.errors import LabError
from workers.protocol import HELD_PREFIX, RUN, Cell, DeviceStatus, PhoneFacts, Recipe, Tree

MOST_UNFINISHED_JOBS = 100_000
# Facts seldom change, and every submission reads those of every phone.
_parsed_facts = lru_cache(maxsize=4096)(PhoneFacts.model_validate_json)


class QueueFull(LabError):
    """A run was refused because the queue would hold too many unfinished jobs."""


@dataclass(frozen=True)
class Origin:
    """The attributes of a run that the coordinator sets and a submitter cannot.

    `references` is keyed by suite and phone id, and takes precedence over pinned baselines.
    """

    trigger: str
    submitter: str
    trusted: bool = True
    references: Mapping[tuple[str, str], Reference] = field(default_factory=dict)


@dataclass(frozen=True)
class Planned:
    """A submission with its plan and baselines, ready to be stored as a run or estimated."""

    submission: Submission
    origin: Origin
    plan: Plan
    baselines: Baselines
    workers: Sequence[Worker]


def plan_submission(
    session: Session, blobs: BlobStore, submission: Submission, origin: Origin, timing: Timing
) -> Planned:
    """Plan a submission against the current phones and baselines. This only reads, so it blocks no writer."""
    lately = Worker.seen_at >= now() - max(timing.lease, timing.absence)
    workers = session.scalars(select(Worker).where(lately, Worker.trusted == origin.trusted)).all()
    unusable = [DeviceStatus.model_validate(seen) for worker in workers for seen in worker.unusable]
    submission = with_current_names(session, submission)
    baselines = find_baselines(session, blobs, submission, origin.trigger, origin.references)
    compared = {*baselines.pinned, *(suite for suite, _ in origin.references)}
    known = candidates(session, timing, origin.trusted)
    plan = plan_run(submission, known, unusable, compared, origin.trusted)
    return Planned(typed_without_serials(submission, known, unusable), origin, plan, baselines, workers)


def create_run(session: Session, planned: Planned) -> Run:
    """Store a planned run. If a run already has the submission's key, return that run instead."""
    submission, origin, plan = planned.submission, planned.origin, planned.plan
    if submission.key and (earlier := session.scalar(select(Run).filter_by(key=submission.key))):
        return earlier
    unfinished = session.scalar(select(func.count()).select_from(Job).where(Job.status.in_(UNFINISHED))) or 0
    if unfinished + len(plan.jobs) > MOST_UNFINISHED_JOBS:
        raise QueueFull(f"the queue is full: it holds at most {MOST_UNFINISHED_JOBS:,} jobs")
    today = with_current_names(session, submission.model_copy(update={"checkout": None}))
    if (today.project, today.suites.keys()) != (submission.project, submission.suites.keys()):
        raise DatabaseBusy("the project or a suite was renamed while this run was planned; try again")
    stored = submission.model_dump(mode="json")
    run = Run(
        id=_number_past_deleted(session),
        project=submission.project,
        trigger=origin.trigger,
        trusted=origin.trusted,
        priority=PRIORITIES[submission.priority],
        owner=submission.owner,
        submitter=origin.submitter,
        key=submission.key,
        head=stored["head"],
        base=stored["base"],
        submission_json=stored,
        family_size=plan.family_size,
        absences=plan.absences,
        away_phones=plan.away_phones,
        builds=[build for name, target in plan.builds for build in _builds(submission, name, target)],
        jobs=[_job(session, job, planned) for job in plan.jobs],
    )
    run.submission = submission  # parsing the stored copy would double a large request's memory
    session.add(run)
    for job, its_plan in zip(run.jobs, plan.jobs, strict=True):
        for index, why in its_plan.unfit.items():
            record_unmeasured(session, job, cell_of(job, index), why, skipped=True)
    _stop_if_a_tool_is_missing(run, planned.workers)
    release_jobs(session, run)
    remember_checkout(session, run.project, submission.checkout)
    session.flush()
    run.gaps = [
        {"message": gap.message, "advice": gap.advice.replace(RUN, str(run.id))} for gap in planned.baselines.gaps
    ]
    return run


def _number_past_deleted(session: Session) -> int | None:
    """Return a new run's number if the database's own choice would be a deleted run's, as SQLite's can be."""
    if session.get_bind().dialect.name != "sqlite" or not (deleted := session.scalar(select(func.max(DeletedRun.id)))):
        return None
    return max(deleted, session.scalar(select(func.max(Run.id))) or 0) + 1


def _baseline_of(job: PlannedJob, planned: Planned) -> Reference | None:
    own = filter(None, (planned.origin.references.get((job.suite, phone.facts.id)) for phone in job.phones))
    return max(own, key=lambda one: one.run_id, default=planned.baselines.pinned.get(job.suite))


def candidates(session: Session, timing: Timing, trusted: bool) -> list[CandidatePhone]:
    away: dict[str, str | None] = {}
    for phone in session.scalars(select(Phone).where(Phone.unavailable_since.is_not(None), Phone.state != FORGOTTEN)):
        if not (timing.unattended and now() - (phone.unavailable_since or now()) < timing.absence):
            # A local run does not report an unplugged phone as missing.
            away[phone.id] = why_unavailable(phone) if timing.unattended or phone.state != ABSENT else None
    hosts = {name: Host(name, plugins) for name, plugins in session.execute(select(Worker.name, Worker.plugins))}
    known = select(Phone.id, cast(Phone.facts, Text), Phone.alias, Phone.tags, Phone.adb_serial, Phone.worker)
    return [
        CandidatePhone(
            _parsed_facts(facts),
            alias,
            tags,
            adb_serial,
            phone_id not in away,
            away.get(phone_id),
            hosts.get(worker or ""),
        )
        for phone_id, facts, alias, tags, adb_serial, worker in session.execute(
            known.where(Phone.state != FORGOTTEN).order_by(Phone.alias)
        )
        if trusted != (UNTRUSTED in tags)
    ]


def _builds(submission: Submission, name: str, target: str) -> list[Build]:
    request, builds = submission.builds[name], []
    # The head goes first: if it does not build, the base need not.
    for side, source in sorted(request.sides.items(), reverse=True):
        revision = submission.revision(side)
        build = Build(name=name, side=side, target=target, revision=revision.commit or revision.name)
        if isinstance(source, Tree):
            build.status, build.tree, build.cached = "built", source.model_dump(), side in request.cached
        else:
            build.status, build.recipe = "queued", source.model_dump()
        builds.append(build)
    return builds


def _job(session: Session, planned: PlannedJob, run: Planned) -> Job:
    submission, baseline = run.submission, _baseline_of(planned, run)
    facts, pool = planned.phones[0].facts, pool_of(session, [phone.facts.id for phone in planned.phones])
    return Job(
        suite=planned.suite,
        pool=pool,
        lane=-PRIORITIES[submission.priority],
        phone_id=facts.id,
        phone_facts=facts.model_dump(mode="json"),
        target=facts.target,
        build_names=planned.builds,
        baseline_run_id=baseline and baseline.run_id,
        baseline_names=baseline and baseline.names,
        status="waiting",
        seed=secrets.randbelow(SEEDS) if submission.seed is None else submission.seed,
        cases=[],
        cells_done=[],
        # A nightly job that lacks its reference must not pass, or it would become the next reference.
        standing="inconclusive" if planned.suite in run.baselines.lacking else "skipped",
    )


def no_builder(build: Build) -> str:
    return f"no {'worker' if build.run.trusted else 'untrusted worker'} takes builds"


def lacking_tools(build: Build, worker: Worker) -> list[str]:
    if build.target not in worker.toolchains or worker.trusted != build.run.trusted:
        return [no_builder(build)]
    return list(map(str, missing_tools(Recipe.model_validate(build.recipe), build.target, worker.tools)))


def _stop_if_a_tool_is_missing(run: Run, workers: Sequence[Worker]) -> None:
    """Stop the run at once if no worker has the tools for a head build, instead of after the earlier builds."""
    queued = [build for build in run.builds if build.status == "queued"]
    builders = [worker for worker in workers if worker.toolchains] or workers
    for build in queued:
        lacking = min((lacking_tools(build, worker) for worker in builders), key=len, default=[])
        if lacking and build.side == "head":
            build.status, build.reason = "error", "; ".join(lacking)
    if any(build.status == "error" for build in queued):
        for work in [*queued, *run.jobs]:
            if work.status in UNFINISHED:
                work.status, work.reason = "skipped", "a tool is missing, so nothing was started"


def builds_of(job: Job) -> list[Build]:
    return [build for build in job.run.builds if build.name in job.build_names and build.target == job.target]


def cell_of(job: Job, index: int) -> Cell:
    return job.request.cells[index].on(job.phone_facts["soc"])


def cells_left(job: Job) -> list[int]:
    done = set(job.cells_done)
    share = range(len(job.request.cells)) if job.cells is None else job.cells
    return [index for index in share if index not in done]


def file_sizes(job: Job) -> dict[str, int]:
    """The size of each file that the job needs, by the start of its hash."""
    files = [file for build in builds_of(job) if build.tree for file in Tree.model_validate(build.tree).files]
    files += [file for index in cells_left(job) for own in cell_of(job, index).files.values() for file in own.values()]
    return {file.sha256[:HELD_PREFIX]: file.size for file in files}


def conclude_job(job: Job, cut_short: str | None = None) -> None:
    """Give a job its final status.

    `cut_short` is why the farm could not finish the job. What was measured until then still counts.
    """
    job.status = judge_job(job.standing, cut_short=bool(cut_short))
    job.reason = cut_short
    if job.status == "skipped":
        job.reason = job.cases[0].reason if job.cases else "other phones took its cells"


def release_jobs(session: Session, run: Run) -> None:
    """Queue the jobs whose builds have all ended. Call this whenever one of the run's builds ends."""
    broken = {(b.name, b.target) for b in run.builds if b.side == "head" and b.status in ("failed", "error")}
    for build in run.builds:
        if build.status == "queued" and (build.name, build.target) in broken:
            build.status, build.reason = "skipped", "the head was not built"
    for build in run.builds:
        if (build.side, build.status) == ("head", "failed"):
            note_failure(run, f"the head does not build ({build.name}, for {build.target})")
    for job in list(run.jobs):
        if job.status == "waiting" and not any(build.status in UNFINISHED for build in builds_of(job)):
            _release(session, job)


def _release(session: Session, job: Job) -> None:
    unbuilt = {build.name for build in builds_of(job) if build.side == "head" and build.status != "built"}
    for cell in [cell_of(job, index) for index in cells_left(job)] if unbuilt else ():
        if cell.build in unbuilt:
            record_unmeasured(session, job, cell, f"the head of {cell.build} was not built", skipped=True)
    if left := cells_left(job):
        if job.pool != job.phone_id and (len(left) > 1 or enters_history(job.run)):
            deal(session, job, left, file_sizes(job))
        job.status, job.not_before = "queued", now()
    else:
        conclude_job(job)


def give_up(session: Session, work: Build | Job, reason: str) -> None:
    if isinstance(work, Job):
        conclude_job(work, reason)
    else:
        work.status, work.reason = "error", reason
        release_jobs(session, work.run)


def cancel_run(run: Run, reason: str) -> None:
    """Cancel a run and its unfinished work. Leases stay until the workers have stopped what runs on the phones."""
    if run.status != "running":
        return
    run.status, run.reason, run.failing, run.finished_at = "cancelled", reason, False, now()
    for work in [*run.builds, *run.jobs]:
        if work.status in UNFINISHED:
            work.status, work.reason = "cancelled", "cancelled"
