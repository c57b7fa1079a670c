"""Computes the results that need a whole job: its sweeps' best cells, environment changes and noise."""

from collections.abc import Iterator

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from orchestrator.alerts.record_run import supplied_libraries
from orchestrator.analysis.noise import estimate_noise
from orchestrator.analysis.sweep_rejections import Rejections
from orchestrator.analysis.sweeps import find_sweeps
from orchestrator.api_models.runs import JobView, Sweep
from orchestrator.store.run_views import view_job
from orchestrator.store.tables import Job, Run
from workers.protocol.expectations import fraction
from workers.runtimes.metrics import only_informs

_PREVIOUS = (
    select(Job)
    .join(Job.run)
    .where(Run.project == bindparam("project"), Run.trigger == bindparam("trigger"), Run.id < bindparam("run"))
    .where(Run.status != "cancelled", Job.status.in_(("passed", "failed")))
    .where(Run.trusted, Job.suite == bindparam("suite"), Job.phone_id == bindparam("phone"))
    .order_by(Job.id.desc())
    .limit(1)
)


def summarise_jobs(session: Session, run: Run) -> None:
    has_sweeps = any(len(job.cases) > 1 for job in run.jobs)
    views = [view_job(job) for job in run.jobs] if has_sweeps or run.trigger == "noise" else []
    rejections = Rejections(views)
    for index, job in enumerate(run.jobs):
        _summarise(session, job, views[index] if views else None, rejections)


def _summarise(session: Session, job: Job, view: JobView | None, rejections: Rejections) -> None:
    measure = job.request.measure
    tolerance = fraction(measure.tolerance)
    if job.run.trigger != "noise":
        earlier = _previous(session, job)
        old_sweeps = [Sweep.model_validate(sweep) for sweep in (earlier.sweeps if earlier else [])]
        if view and len(job.cases) > 1:
            job.sweeps = [sweep.model_dump() for sweep in find_sweeps(view, old_sweeps, tolerance, rejections)]
        job.changes = list(_changes(job, earlier)) if earlier else []
        return
    for row, case in zip(job.cases, view.cases if view else (), strict=True):
        row.noise = [
            estimate_noise(
                one.metric, one.points, better, tolerance, measure.max_pairs, job.run.family_size
            ).model_dump()
            for one in case.comparisons
            if not only_informs(one.metric) and (better := case.metrics[one.metric].better)
        ]


def _previous(session: Session, job: Job) -> Job | None:
    alike = {"project": job.run.project, "trigger": job.run.trigger, "suite": job.suite, "phone": job.phone_id}
    return session.scalar(_PREVIOUS, alike | {"run": job.run_id})


def _changes(job: Job, earlier: Job) -> Iterator[str]:
    """Describe the changes in OS build, GPU driver and supplied libraries since an earlier job.

    Both sides of a run share the phone and the added files, so only an earlier run can reveal such a change.
    """
    since = f"since run {earlier.run_id}"
    for key, name in (("os_build", "the OS build"), ("gpu_driver", "the GPU driver")):
        now, before = job.phone_facts.get(key), earlier.phone_facts.get(key)
        if now and before and now != before:
            yield f"{name} changed {since}, from {before} to {now}"
    old = supplied_libraries(earlier) if (libraries := supplied_libraries(job)) else {}
    for (build, path), sha256 in libraries.items():
        if old.get((build, path), sha256) != sha256:
            yield f"{path} of {build} changed {since}, from {old[build, path][:12]} to {sha256[:12]}"
