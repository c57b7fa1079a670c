"""Judges and records a cell's cases, with the suite's known failures applied."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.analysis.verdict import judge_case
from orchestrator.planning.plan import matches
from orchestrator.scheduling.first_failure import note_failure
from orchestrator.store.cases import forget_cell, record_cell
from orchestrator.store.phones import as_candidate
from orchestrator.store.run_views import labels_of
from orchestrator.store.tables import Attempt, Job
from workers.common.text import plural
from workers.protocol import BASELINE_RUN, RUN, CaseResult, Cell, Check, LaunchRecord, PhoneLoss


def record_cases(
    session: Session,
    job: Job,
    cell: Cell,
    launches: Sequence[LaunchRecord],
    cases: Sequence[CaseResult],
    early: bool = False,
) -> None:
    """Records a cell, in place of any earlier result. An `early` result is kept only if it fails."""
    known = [entry for entry in job.request.known_failures if matches(entry.phones, as_candidate(job.phone))]
    reboot = _reboot_under_the_head(session, job, cell) if launches else None
    judged = []
    for case in cases:
        checks = [_with_run_numbers(check, job) for check in (*case.checks, reboot) if check]
        case = case.model_copy(update={"checks": checks})
        judged.append(judge_case(case, known, cell.build, checked=job.run.trigger != "noise"))
    failed = next((case for case in judged if case.status == "failed"), None)
    if cell.index in job.cells_done:
        if not failed:  # a failure that was announced stands
            return
        forget_cell(session, job, cell.index)
    elif early and not failed:
        return
    record_cell(session, job, cell, launches, judged)
    if failed and not job.run.failing:
        note_failure(job.run, f"{failed.reason} [{job.suite}{_label(job, cell, failed)} on {job.phone.alias}]")
    # A job's cells are compared with each other, so the remaining ones must run on this phone too.
    job.pool = job.phone_id


def _label(job: Job, cell: Cell, case: CaseResult) -> str:
    """What tells the case from the suite's others, in brackets, if anything does."""
    others = [(one.name, own.build, one.params) for own in job.request.cells for one in own.cases]
    label = labels_of([(case.name, cell.build, case.params), *others])[0]
    label = label.removeprefix(case.name).strip() if {name for name, _, _ in others} == {case.name} else label
    return label and f" ({label})"


def _with_run_numbers(check: Check, job: Job) -> Check:
    if not check.advice:
        return check
    advice = check.advice.replace(RUN, str(job.run_id)).replace(BASELINE_RUN, str(job.baseline_run_id))
    return check.model_copy(update={"advice": advice})


def _reboot_under_the_head(session: Session, job: Job, cell: Cell) -> Check | None:
    """Return an inconclusive check if the head rebooted the phone in an earlier attempt at this cell.

    A successful retry does not excuse such a crash, unless the phone rebooted as often under the other sides.
    """
    if not job.lab_faults:
        return None
    stored = session.scalars(select(Attempt.loss).where(Attempt.job_id == job.id, Attempt.loss.is_not(None)))
    reboots = [loss for loss in map(PhoneLoss.model_validate, stored) if loss.rebooted]
    ours = sum(loss.under_head and loss.cell == cell.index for loss in reboots)
    if ours <= sum(not loss.under_head for loss in reboots):
        return None
    message = f"the phone rebooted or hung in {plural(ours, 'launch')} of the head, though it outlived the last try"
    advice = f"run `phonerack rerun {RUN}`; if it recurs, `adb bugreport` has the phone's last kernel log"
    return Check(name="launch", status="unknown", code="rebooted", message=message, advice=advice)
