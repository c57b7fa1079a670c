"""Keeps a fault of ours that one run meets from holding up all the others."""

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
    def __init__(self, run_id: int, error: Exception) -> None:
        super().__init__(our_fault(error))
        self.run_id = run_id


def our_fault(error: Exception) -> str:
    summary = printable(str(error).partition("\n")[0])
    return f"a fault in Phonerack: {type(error).__name__}: {shorten(summary, 200)}"


@contextmanager
def on_behalf_of(work: Build | Job) -> Iterator[None]:
    """The database's errors pass as they are, since a flush writes the rows of other runs too."""
    try:
        yield
    except SQLAlchemyError:
        raise
    except Exception as error:
        raise RunFault(work.run_id, error) from error


def abandon(session: Session, fault: RunFault) -> None:
    """The run is then judged on what it has measured."""
    log.error("a run could not be scheduled", extra={"run": fault.run_id}, exc_info=fault.__cause__)
    run = session.get_one(Run, fault.run_id)
    for build in run.builds:
        if build.status in UNFINISHED:
            build.status, build.reason = "error", str(fault)
    for job in run.jobs:
        if job.status in UNFINISHED:
            conclude_job(job, str(fault))
