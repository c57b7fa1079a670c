"""Estimates the shortest and longest duration of launches and builds from earlier runs."""

import statistics
from itertools import groupby

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.store.tables import Attempt, Build, Job, Launch, Run, StoredCase
from workers.common.blobs import hash_json
from workers.protocol import Cell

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
