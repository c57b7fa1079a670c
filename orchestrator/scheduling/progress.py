"""Reports what each build and job of a run is doing or waiting for, and when the run should end."""

from datetime import timedelta
from functools import cache

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, joinedload

from orchestrator.api_models.runs import UNFINISHED, Progress, ProgressLine
from orchestrator.scheduling.assign_builds import why_queued
from orchestrator.scheduling.assign_jobs import why_waiting
from orchestrator.scheduling.runs import cells_left
from orchestrator.scheduling.timing import Timing
from orchestrator.store.durations import build_time, job_time
from orchestrator.store.tables import Attempt, Job, PoolMember, Run, now
from workers.common.text import plural, roughly

# Of a longer queue, only this many jobs are timed, and the rest are taken to be like them.
_MOST_TIMED = 10


def view_progress(session: Session, run: Run, timing: Timing) -> Progress:
    live = session.execute(select(Attempt.build_id, Attempt.job_id, Attempt.progress).filter_by(ended_at=None)).all()
    of_builds, of_jobs = {row.build_id: row.progress for row in live}, {row.job_id: row.progress for row in live}
    waiting, times = cache(lambda pool: why_waiting(session, pool)), _Times(session)
    steps = [
        ProgressLine(
            name=f"build {build.name} ({build.side})",
            status="cached" if build.cached else build.status,
            detail=why_queued(session, build, timing) if build.status == "queued" else of_builds.get(build.id, ""),
        )
        for build in run.builds
    ]
    ends_s: list[float | None] = []
    for job in session.scalars(select(Job).filter_by(run_id=run.id).options(joinedload(Job.phone)).order_by(Job.id)):
        parts = [of_jobs.get(job.id, "")]
        if job.status == "queued":
            ahead = times.ahead_of(job)
            parts = [waiting(job.pool), f"{plural(ahead, 'job')} ahead" if ahead else ""]
        elif job.status == "waiting":
            parts = ["waiting for its build"]
        if job.status in UNFINISHED:
            ends_s.append(times.until_end(job))
            parts.append(_in_words(ends_s[-1]))
        detail = "; ".join(filter(None, parts))
        steps.append(ProgressLine(name=f"{job.suite} on {job.phone.alias}", status=job.status, detail=detail))
    known = [seconds for seconds in ends_s if seconds is not None]
    left_s = max(known) if known and len(known) == len(ends_s) else None
    failure = run.reason if run.failing else None
    return Progress.model_validate({"status": run.status, "steps": steps, "failure": failure, "left_s": left_s})


def _in_words(seconds: float | None) -> str:
    return "" if seconds is None else f"should end in {roughly(timedelta(seconds=seconds))}"


class _Times:
    """Estimates seconds from workers' own estimates and from earlier jobs. They are None where nothing is known."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._cell_s = cache(self._time_of_a_cell)
        self._free_in = cache(self._until_free)
        self.ahead_of = cache(self._count_ahead)

    def _time_of_a_cell(self, project: str, suite: str) -> float | None:
        if earlier := job_time(self._session, project, suite):
            return earlier
        running = select(Attempt).join(Job).join(Job.run).where(Run.project == project, Job.suite == suite)
        attempt = self._session.scalar(
            running.where(Attempt.ended_at.is_(None), Attempt.expected_end.is_not(None)).limit(1)
        )
        if attempt and attempt.job and attempt.expected_end:
            cells = attempt.job.cells or attempt.job.request.cells
            return (attempt.expected_end - attempt.created_at).total_seconds() / len(cells)
        return None

    def _of(self, job: Job) -> float | None:
        cell_s = self._cell_s(job.run.project, job.suite)
        return cell_s and min(cell_s * len(cells_left(job)), job.request.measure.budget_s)

    def _left_of(self, attempt: Attempt) -> float | None:
        if attempt.expected_end:
            return max(0, (attempt.expected_end - now()).total_seconds())
        return self._of(attempt.job) if attempt.job else None

    def _until_free(self, pool: str) -> tuple[float | None, int]:
        """The time until a phone of the pool is free, and the number of its phones."""
        phones = self._session.scalars(select(PoolMember.phone_id).filter_by(pool=pool)).all()
        live = self._session.scalars(select(Attempt).filter_by(ended_at=None).where(Attempt.phone_id.in_(phones))).all()
        if len(live) < len(phones):
            return 0, len(phones)
        known = (seconds for attempt in live[:_MOST_TIMED] if (seconds := self._left_of(attempt)) is not None)
        return min(known, default=None), len(phones)

    def _queue(self, job: Job) -> ColumnElement[bool]:
        """Selects the queued jobs that the job's phone would take first."""
        pools = select(PoolMember.pool).filter_by(phone_id=job.phone_id)
        is_before = (Job.lane < job.lane) | ((Job.lane == job.lane) & (Job.id < job.id))
        return (Job.status == "queued") & Job.pool.in_(pools) & is_before

    def _count_ahead(self, job: Job) -> int:
        return self._session.scalar(select(func.count()).where(self._queue(job))) or 0

    def until_end(self, job: Job) -> float | None:
        if job.status == "running":
            attempt = self._session.scalar(select(Attempt).filter_by(job_id=job.id, ended_at=None))
            return self._left_of(attempt) if attempt else None
        (free_s, phones), own_s = self._free_in(job.pool), self._of(job)
        if free_s is None or own_s is None or (job.pool == job.phone_id and job.phone.unavailable_since):
            return None
        ahead = self._session.scalars(select(Job).where(self._queue(job)).limit(_MOST_TIMED)).all()
        queue_s = sum(self._of(other) or own_s for other in ahead) * self.ahead_of(job) / len(ahead) if ahead else 0
        unbuilt = (build for build in job.run.builds if build.status in UNFINISHED and build.name in job.build_names)
        spans = [build_time(self._session, job.run.project, build.name, build.target) for build in unbuilt]
        if None in spans:
            return None
        return max(free_s + queue_s / phones, sum(span[1] for span in spans if span)) + own_s
