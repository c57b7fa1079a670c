"""Records a cell's cases, with the suite's known failures applied."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from orchestrator.analysis.known import apply_known_failures
from orchestrator.config.schema import KnownFailure
from orchestrator.planning.plan import matches
from orchestrator.store.cases import record_cell
from orchestrator.store.phones import as_candidate
from orchestrator.store.tables import Job
from workers.protocol import CaseResult, Cell, Launch


def record_cases(
    session: Session, job: Job, cell: Cell, launches: Sequence[Launch], cases: Sequence[CaseResult]
) -> None:
    entries = map(KnownFailure.model_validate, job.run.submission["suites"][job.suite]["known_failures"])
    known = [entry for entry in entries if matches(entry.phones, as_candidate(job.phone))]
    checked = job.run.trigger != "noise"
    record_cell(
        session, job, cell, launches, [apply_known_failures(known, cell.build, case, checked=checked) for case in cases]
    )
    # Its cells are set beside each other, so the rest must come from this phone too.
    job.pool = job.phone_id
