"""Reports what each build and job of a run is doing or waiting for."""

from functools import cache

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from orchestrator.api_models.runs import Progress, ProgressLine
from orchestrator.scheduling.assign_jobs import why_waiting
from orchestrator.store.tables import Attempt, Job, Run


def view_progress(session: Session, run: Run) -> Progress:
    live = session.execute(select(Attempt.build_id, Attempt.job_id, Attempt.progress).filter_by(ended_at=None)).all()
    of_builds, of_jobs = {row.build_id: row.progress for row in live}, {row.job_id: row.progress for row in live}
    waiting = cache(lambda pool: why_waiting(session, pool))
    steps = [
        ProgressLine(
            name=f"build {build.name} ({build.side})",
            status="cached" if build.cached else build.status,
            detail=of_builds.get(build.id, ""),
        )
        for build in run.builds
    ] + [
        ProgressLine(
            name=f"{job.suite} on {job.phone.alias}",
            status=job.status,
            detail=waiting(job.pool) if job.status == "queued" else of_jobs.get(job.id, ""),
        )
        for job in session.scalars(select(Job).filter_by(run_id=run.id).options(joinedload(Job.phone)).order_by(Job.id))
    ]
    return Progress.model_validate({"status": run.status, "steps": steps})
