"""What can be said only of a whole job: its sweeps' best cells, or the noise that it measured."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.analysis.noise import estimate_noise
from orchestrator.analysis.sweeps import find_sweeps
from orchestrator.results import Sweep
from orchestrator.store.tables import Job, Run
from orchestrator.store.views import view_job
from workers.expectations import Measure, fraction
from workers.runtimes.metrics import INFORMING


def summarise_job(session: Session, job: Job) -> None:
    view, measure = view_job(job), Measure.model_validate(job.run.submission["suites"][job.suite]["measure"])
    tolerance = fraction(measure.tolerance)
    if job.run.trigger != "noise":
        job.sweeps = [sweep.model_dump() for sweep in find_sweeps(view, _earlier_sweeps(session, job), tolerance)]
        return
    for row, case in zip(job.cases, view.cases, strict=True):
        row.noise = [
            estimate_noise(
                one.metric, one.points, better, tolerance, measure.max_pairs, job.run.family_size
            ).model_dump()
            for one in case.comparisons
            if one.metric not in INFORMING and (better := case.metrics[one.metric].better)
        ]


def _earlier_sweeps(session: Session, job: Job) -> list[Sweep]:
    latest = (
        select(Job.sweeps)
        .join(Job.run)
        .where(Run.project == job.run.project, Run.trigger == job.run.trigger, Run.id < job.run_id)
        .where(Run.status != "cancelled", Job.status.in_(("passed", "failed")))
        .where(Job.suite == job.suite, Job.phone_id == job.phone_id)
        .order_by(Job.id.desc())
        .limit(1)
    )
    return [Sweep.model_validate(sweep) for sweep in session.scalar(latest) or []]
