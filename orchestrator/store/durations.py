"""Looks up what earlier runs tell of a new one: the time of its launches, jobs and builds, and its noise."""

import statistics
from itertools import groupby

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.store.tables import Attempt, Build, Job, Launch, Run, StoredCase, StoredComparison
from workers.common.blobs import hash_json
from workers.protocol import Cell
from workers.runtimes.built_in.pytest_suite import PYTEST

Seconds = tuple[float, float]

_RECENT = 5


class LaunchTimes:
    """The launch durations in the recent jobs of one suite on one phone."""

    def __init__(self, session: Session, project: str, suite: str, phone_id: str) -> None:
        jobs = select(Job.id).filter_by(suite=suite, phone_id=phone_id).join(Job.run).where(Run.project == project)
        recent = session.scalars(jobs.where(Job.launches.any()).order_by(Job.id.desc()).limit(_RECENT)).all()
        launches = session.execute(
            select(Launch.job_id, Launch.cell, Launch.started_at, Launch.duration_s)
            .where(Launch.job_id.in_(recent), Launch.failure.is_(None), Launch.phase != "sustained")
            .order_by(Launch.job_id, Launch.cell, Launch.started_at)
        )
        by_cell: dict[tuple[int, int], Seconds] = {}
        for cell, group in groupby(launches, key=lambda row: (row.job_id, row.cell)):
            rows = list(group)
            durations = [row.duration_s for row in rows]
            # The gaps between launches include the waits for the phone to cool.
            paused = (rows[-1].started_at - rows[0].started_at).total_seconds() - sum(durations[:-1])
            by_cell[cell] = statistics.median(durations), max(durations) + max(0, paused) / max(1, len(rows) - 1)
        self._by_case: dict[str, list[Seconds]] = {}
        for case in session.execute(
            select(StoredCase.job_id, StoredCase.cell, StoredCase.build, StoredCase.name, StoredCase.params).where(
                StoredCase.job_id.in_(recent)
            )
        ):
            if seconds := by_cell.get((case.job_id, case.cell)):
                self._by_case.setdefault(hash_json([case.build, case.name, case.params]), []).append(seconds)
                if "::" in case.name:  # a test stands for its whole cell
                    self._by_case.setdefault(hash_json([case.build, PYTEST, case.params]), []).append(seconds)

    def of(self, cell: Cell) -> Seconds | None:
        """Return the range of seconds for one launch of `cell`.

        Returns None unless all of its cases were measured before, since each case adds to a launch's time.
        """
        found = [self._by_case.get(hash_json([cell.build, case.name, case.params]), []) for case in cell.cases]
        if not all(found):
            return None
        return min(low for own in found for low, _ in own), max(high for own in found for _, high in own)


def build_time(session: Session, project: str, name: str, target: str) -> Seconds | None:
    made = select(Attempt).join(Build).filter_by(name=name, target=target, status="built").join(Run)
    latest = made.where(Run.project == project, Attempt.outcome == "done").order_by(Attempt.id.desc()).limit(_RECENT)
    seconds = [(one.ended_at - one.created_at).total_seconds() for one in session.scalars(latest) if one.ended_at]
    return (min(seconds), max(seconds)) if seconds else None


def job_time(session: Session, project: str, suite: str) -> float | None:
    """The usual seconds for each cell in the suite's last jobs."""
    ended = select(Job.spent_s, Job.cells_done).join(Job.run).where(Run.project == project, Job.suite == suite)
    latest = ended.where(Job.status.in_(("passed", "failed")), Job.spent_s > 0).order_by(Job.id.desc()).limit(_RECENT)
    seconds = [spent_s / len(cells) for spent_s, cells in session.execute(latest) if cells]
    return statistics.median(seconds) if seconds else None


def usual_noise(session: Session, project: str, suite: str, phone_id: str) -> dict[str, float]:
    """Each metric's spread from launch to launch, in the suite's last jobs on this phone."""
    jobs = select(Job.id).filter_by(suite=suite, phone_id=phone_id).join(Job.run).where(Run.project == project)
    recent = session.scalars(jobs.order_by(Job.id.desc()).limit(_RECENT)).all()
    compared = select(StoredComparison.metric, StoredComparison.noise).join(StoredCase)
    by_metric: dict[str, list[float]] = {}
    for metric, noise in session.execute(compared.where(StoredCase.job_id.in_(recent))):
        if noise:
            by_metric.setdefault(metric, []).append(noise)
    return {metric: statistics.median(found) for metric, found in by_metric.items()}
