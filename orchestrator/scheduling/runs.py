"""A run's life: planned into rows, released job by job as builds end, then judged or cancelled."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.analysis.verdict import job_status, judge
from orchestrator.planning.plan import plan_run
from orchestrator.planning.submission import Submission
from orchestrator.results import UNFINISHED
from orchestrator.scheduling.summaries import summarise_job
from orchestrator.store.cases import record_unmeasured
from orchestrator.store.phones import as_candidate
from orchestrator.store.tables import Baseline, Build, Job, Phone, Run, Worker, now
from orchestrator.store.views import view_run
from workers.build.tools import missing_tools
from workers.device.survey import READY
from workers.errors import UsageError
from workers.protocol import Cell, Recipe, Sighting, Tree


def create_run(session: Session, submission: Submission, alive_since: datetime) -> Run:
    workers = {worker.name: worker for worker in session.scalars(select(Worker).where(Worker.seen_at >= alive_since))}
    phones = session.scalars(select(Phone).order_by(Phone.alias))
    baselines = _baselines(session, submission)
    plan = plan_run(
        submission,
        [as_candidate(phone, phone.state == READY and phone.worker in workers) for phone in phones],
        [Sighting.model_validate(seen) for worker in workers.values() for seen in worker.unusable],
        baselines,
    )
    stored = submission.model_dump(mode="json")
    run = Run(
        project=submission.project,
        trigger="noise" if submission.noise_pairs else "cli",
        owner=submission.owner,
        head=stored["head"],
        base=stored["base"],
        submission=stored,
        family_size=plan.family_size,
        absences=plan.absences,
    )
    session.add(run)
    for name, target in plan.builds:
        request = submission.builds[name]
        # The head goes first: if it does not build, the base need not.
        for side, source in sorted(request.sides.items(), reverse=True):
            revision = submission.revision(side)
            build = Build(name=name, side=side, target=target, revision=revision.commit or revision.name)
            if isinstance(source, Tree):
                build.status, build.tree, build.cached = "built", source.model_dump(), side in request.cached
            else:
                build.status, build.recipe = "queued", source.model_dump()
            run.builds.append(build)
    for planned in plan.jobs:
        facts = planned.phone.facts
        job = Job(
            suite=planned.suite,
            phone_id=facts.id,
            phone_facts=facts.model_dump(mode="json"),
            target=facts.target,
            build_names=planned.builds,
            baseline_run_id=baselines.get(planned.suite),
            status="waiting",
        )
        run.jobs.append(job)
        for cell in submission.suites[planned.suite].cells:
            if cell.index in planned.unfit:
                record_unmeasured(session, job, cell.on(facts.soc), "skipped", planned.unfit[cell.index])
    _stop_if_a_tool_is_missing(run, list(workers.values()))
    session.flush()
    return run


def _stop_if_a_tool_is_missing(run: Run, workers: Sequence[Worker]) -> None:
    """At once, and not after the builds that come before it."""
    queued = [build for build in run.builds if build.status == "queued"]
    for build in queued:
        recipe = Recipe.model_validate(build.recipe)
        lacking = min((missing_tools(recipe, build.target, worker.tools) for worker in workers), key=len, default=[])
        if lacking and build.side == "head":
            build.status, build.reason = "error", "; ".join(lacking)
    if any(build.status == "error" for build in queued):
        for work in [*queued, *run.jobs]:
            if work.status in UNFINISHED:
                work.status, work.reason = "skipped", "a tool is missing, so nothing was started"


def _baselines(session: Session, submission: Submission) -> dict[str, int]:
    """The pinned run that each suite is to be compared with."""
    if not (submission.base is None if submission.baseline is None else submission.baseline):
        return {}
    pinned = session.scalars(select(Baseline).filter_by(project=submission.project))
    found = {baseline.suite: baseline.run_id for baseline in pinned if baseline.suite in submission.suites}
    if submission.baseline and not found:
        raise UsageError("no baseline is pinned for these suites; pin one with `phonerack baseline RUN`")
    return found


def builds_of(job: Job) -> list[Build]:
    return [build for build in job.run.builds if build.name in job.build_names and build.target == job.target]


def cells_left(job: Job) -> list[Cell]:
    done = {case.cell for case in job.cases}
    cells = job.run.submission["suites"][job.suite]["cells"]
    return [Cell.model_validate(cell).on(job.phone_facts["soc"]) for cell in cells if cell["index"] not in done]


def conclude_job(job: Job, cut_short: str | None = None) -> None:
    """`cut_short` is why the lab could not finish it. What was measured until then still counts."""
    statuses = ["passed" if case.known_failure and case.status == "skipped" else case.status for case in job.cases]
    job.status = job_status([*statuses, *(["inconclusive"] if cut_short else [])])
    job.reason = cut_short or (job.cases[0].reason if job.status == "skipped" else None)


def advance_runs(session: Session) -> None:
    for run in session.scalars(select(Run).filter_by(status="running")).all():
        _skip_pointless_bases(run)
        for job in run.jobs:
            if job.status == "waiting" and not any(build.status in UNFINISHED for build in builds_of(job)):
                _release(session, job)
        if not any(work.status in UNFINISHED for work in [*run.builds, *run.jobs]):
            session.flush()
            for job in run.jobs:
                summarise_job(session, job)
            run.status, run.reason = judge(view_run(run), run.absences)
            run.finished_at = now()


def _skip_pointless_bases(run: Run) -> None:
    broken = {(b.name, b.target) for b in run.builds if b.side == "head" and b.status in ("failed", "error")}
    for build in run.builds:
        if build.status == "queued" and (build.name, build.target) in broken:
            build.status, build.reason = "skipped", "the head was not built"


def _release(session: Session, job: Job) -> None:
    unbuilt = {build.name for build in builds_of(job) if build.side == "head" and build.status != "built"}
    cells = cells_left(job)
    for cell in cells:
        if cell.build in unbuilt:
            record_unmeasured(session, job, cell, "skipped", f"the head of {cell.build} was not built")
    if any(cell.build not in unbuilt for cell in cells):
        job.status = "queued"
    else:
        conclude_job(job)


def cancel_run(run: Run, reason: str) -> None:
    """Leases stay until their workers have stopped what runs on the phones."""
    if run.status != "running":
        return
    run.status, run.reason, run.finished_at = "cancelled", reason, now()
    for work in [*run.builds, *run.jobs]:
        if work.status in UNFINISHED:
            work.status, work.reason = "cancelled", "cancelled"
