"""Marks a run at its first failure, and stops it there if it was asked to fail fast."""

from orchestrator.api_models.runs import UNFINISHED
from orchestrator.store.tables import Job, Run
from workers.common.text import printable, shorten


def note_failure(run: Run, reason: str) -> None:
    if run.status != "running" or run.failing:
        return
    run.failing, run.reason = True, shorten(printable(reason), 500)
    for work in [*run.builds, *run.jobs] if run.submission.fail_fast else ():
        if work.status not in UNFINISHED:
            continue
        work.status, work.reason = "cancelled", "stopped at the run's first failure"
        if isinstance(work, Job) and work.standing == "failed":
            work.status = "failed"
            work.reason = work.reason if len(work.cells_done) < len(work.cells or work.request.cells) else None
