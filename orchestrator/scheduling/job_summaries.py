"""Computes the results that need a whole job: its sweeps' best cells, environment changes and noise."""

import statistics
from collections.abc import Iterator

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from orchestrator.alerts.record_run import supplied_libraries
from orchestrator.analysis.noise import estimate_noise
from orchestrator.analysis.sweep_rejections import Rejections
from orchestrator.analysis.sweeps import Timelines, find_sweeps
from orchestrator.api_models.runs import JobView, Sweep
from orchestrator.store.run_views import view_job
from orchestrator.store.tables import Job, Run
from workers.measure.metric_policy import MetricPolicy
from workers.measure.stats.rules import most_launches
from workers.protocol.expectations import fraction
from workers.runtimes.metrics import mostly_throttled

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
            sweeps = find_sweeps(view, _timelines(job, view), old_sweeps, tolerance, rejections)
            measured = len({launch.cell for launch in job.launches})
            among = measured if job.cells is not None and len(job.cells_done) < len(job.request.cells) else None
            job.sweeps = [sweep.model_copy(update={"among": among}).model_dump() for sweep in sweeps]
        job.changes = list(_changes(job, earlier)) if earlier else []
        return
    for row, case in zip(job.cases, view.cases if view else (), strict=True):
        policy, launch_s = MetricPolicy(job.request.cells[row.cell], measure), [one.duration_s for one in case.launches]
        affordable = measure.budget_s / len(job.request.cells) / max(statistics.fmean(launch_s or [0]), 1e-9)
        launches = min(most_launches(measure.max_pairs), affordable)
        row.noise = [
            estimate_noise(
                one.metric, one.points, policy.rule(case.name, one.metric), launches, job.run.family_size
            ).model_dump()
            for one in case.comparisons
            if case.is_speed(one.metric) and case.metrics[one.metric].better
        ]


def _timelines(job: Job, view: JobView) -> Timelines:
    places = {launch.id: place for place, launch in enumerate(sorted(job.launches, key=lambda one: one.started_at))}
    found: dict[tuple[str, str, str], list[tuple[int, float, bool]]] = {}
    for row, case in zip(job.cases, view.cases, strict=True):
        for one in row.samples:
            sample = places[one.launch_id], one.value, bool(one.launch.throttled)
            found.setdefault((case.label, one.series.metric, one.launch.side), []).append(sample)
    keeps_all = {key: mostly_throttled([hot for _, _, hot in own]) for key, own in found.items()}
    return {key: [(at, value) for at, value, hot in own if keeps_all[key] or not hot] for key, own in found.items()}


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
