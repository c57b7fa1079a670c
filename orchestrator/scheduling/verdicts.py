"""Judges each run whose builds and jobs have all ended, and adds its results to the trends."""

import logging

from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from sqlalchemy.orm import Session

from orchestrator.alerts.nightly_failures import examine_night
from orchestrator.alerts.record_run import Entry, enters_history, entries_of, record_run
from orchestrator.analysis.verdict import TO_SETTLE, judge_run
from orchestrator.api_models.runs import NIGHTLY, UNFINISHED
from orchestrator.scheduling.internal_errors import our_fault
from orchestrator.scheduling.job_summaries import summarise_jobs
from orchestrator.store.database import Database
from orchestrator.store.run_views import WHOLE_RUN, view_run
from orchestrator.store.tables import Build, Job, Run, now

_BATCH = 10
_NOT_ENTERED = "a run could not be entered in the trends"
# As NOT EXISTS, this would be planned as a pass over the whole queue instead of one index lookup for each run.
_UNFINISHED_WORK = [
    select(work.id).where(work.run_id == Run.id, work.status.in_(UNFINISHED)).limit(1).scalar_subquery()
    for work in (Job, Build)
]
_ENDED = select(Run.id).where(Run.status == "running", func.coalesce(*_UNFINISHED_WORK).is_(None)).order_by(Run.id)

log = logging.getLogger(__name__)


def judge_ended_runs(database: Database) -> bool:
    """Returns whether any run had ended."""
    with database.reading() as session:
        ended = session.scalars(_ENDED).all()
    for start in range(0, len(ended), _BATCH):
        batch = Run.id.in_(ended[start : start + _BATCH])
        # Ended work cannot change, so the slow part runs without the write lock.
        with database.reading() as session:
            runs = session.scalars(select(Run).where(batch).options(*WHOLE_RUN)).all()
            for run in runs:
                _judge(session, run)
            entries = {run.id: _entries(run) for run in runs if enters_history(run)}
        with database.writing() as session:
            not_cancelled = set(session.scalars(select(Run.id).where(batch, Run.status == "running")))
            session.add_all(judged := [run for run in runs if run.id in not_cancelled])
            for run in filter(enters_history, judged):
                _remember(session, run, entries[run.id])
        for run in judged:
            log.info("run ended", extra={"run": run.id, "status": run.status, "reason": run.reason})
    return bool(ended)


def _entries(run: Run) -> list[Entry]:
    try:
        return entries_of(run)
    except SQLAlchemyError:
        raise
    except Exception:  # the verdict stands even if the trends miss this run
        log.exception(_NOT_ENTERED, extra={"run": run.id})
        return []


def _remember(session: Session, run: Run, entries: list[Entry]) -> None:
    """Add a run to the trends. This shares the verdict's transaction, so no run is added twice or missed."""
    try:
        with session.begin_nested():
            trends = record_run(session, run, entries)
            if run.trigger == NIGHTLY:
                examine_night(session, run, trends)
    except OperationalError:
        raise
    except Exception:  # the verdict stands even if the trends miss this run
        log.exception(_NOT_ENTERED, extra={"run": run.id})


def _judge(session: Session, run: Run) -> None:
    try:
        summarise_jobs(session, run)
        judged = judge_run(view_run(run), run.absences, run.away_phones)
        run.status, run.gaps = judged.status, [*run.gaps, *(gap.model_dump() for gap in judged.gaps)]
        run.reason = judged.reason.replace("\0", r"\x00")  # a check can quote a NUL, which PostgreSQL cannot store
    except SQLAlchemyError:
        raise
    except Exception as error:  # one run must not hold up all the others
        log.exception("judging failed", extra={"run": run.id})
        advice = f"report it, and try `phonerack rerun {run.id}`"
        run.status, run.reason = "inconclusive", f"{our_fault(error)}. {TO_SETTLE} {advice}"
    run.failing, run.finished_at = False, now()
