"""Confines an internal error to the run that triggered it, so that other runs continue."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from orchestrator.api_models.runs import UNFINISHED
from orchestrator.scheduling.runs import conclude_job
from orchestrator.store.tables import Build, Job, Run
from workers.common.text import printable, shorten

log = logging.getLogger(__name__)


class RunFault(Exception):
    """An unexpected exception that was raised while scheduling one run."""

    def __init__(self, run_id: int, error: Exception) -> None:
        super().__init__(our_fault(error))
        self.run_id = run_id


def our_fault(error: Exception) -> str:
    """Describe an unexpected exception in one line for the user."""
    summary = printable(str(error).partition("\n")[0])
    return f"a fault in Phonerack: {type(error).__name__}: {shorten(summary, 200)}"


@contextmanager
def on_behalf_of(work: Build | Job) -> Iterator[None]:
    """Turn an unexpected exception into a `RunFault` for the run that `work` belongs to.

    Database errors pass through unchanged, since a flush writes the rows of other runs too.
    """
    try:
        yield
    except SQLAlchemyError:
        raise
    except Exception as error:
        raise RunFault(work.run_id, error) from error


def abandon(session: Session, fault: RunFault) -> None:
    """End the unfinished builds and jobs of the faulty run. The run is then judged on what it has measured."""
    log.error("a run could not be scheduled", extra={"run": fault.run_id}, exc_info=fault.__cause__)
    run = session.get_one(Run, fault.run_id)
    for build in run.builds:
        if build.status in UNFINISHED:
            build.status, build.reason = "error", str(fault)
    for job in run.jobs:
        if job.status in UNFINISHED:
            conclude_job(job, str(fault))
