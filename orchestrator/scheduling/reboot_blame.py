"""Decides whether the head or the phone itself is to blame when a phone reboots or hangs.

After a phone is lost during a launch of the head, each retry first launches the base as a control, several times as
often as the head took to lose the phone.

The outcomes:

- Three times running the phone rebooted, or had to be rebooted, under the head, and it outlived the base in between:
  failed, as `reboot`; the job's other cells are skipped.
- It was lost under the head three times, without that proof, as in a run with no base: inconclusive.
- Two phones did not come back from a launch of the head, and none has passed: inconclusive; the run gets no more
  phones.
- It was lost under the base too: inconclusive.
"""

import itertools

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.scheduling.record_cases import record_cases
from orchestrator.scheduling.runs import cell_of, cells_left, conclude_job
from orchestrator.store.cases import record_unmeasured
from orchestrator.store.tables import Attempt, Job, Phone, now
from workers.common.text import plural
from workers.protocol import Check, PhoneLoss

_REPEATS = 3
_CONTROL_FACTOR, _MOST_CONTROL = 4, 40
_MOST_PHONES_LOST = 2
_ADVICE = "Look at the phone's last kernel log, with `adb bugreport`, and at what the head asks of the GPU or the NPU."


def _losses(session: Session, job: Job) -> list[PhoneLoss]:
    """Return the job's latest consecutive phone losses under the head in one unfinished cell, newest first.

    Attempts that the infrastructure cut off without losing the phone are ignored.
    """
    if not job.lab_faults or not (left := cells_left(job)):
        return []
    stored = select(Attempt.loss).where(Attempt.job_id == job.id, Attempt.loss.is_not(None)).order_by(Attempt.id.desc())
    losses = [PhoneLoss.model_validate(loss) for loss in session.scalars(stored)]
    return list(
        itertools.takewhile(lambda one: one.under_head and losses[0].cell == one.cell and one.cell in left, losses)
    )


def suspect_cell(session: Session, job: Job) -> int | None:
    """The cell whose head was being launched when the job last lost its phone, if that is unexplained."""
    return next((loss.cell for loss in _losses(session, job)), None)


def _enough_control(loss: PhoneLoss) -> int:
    return _CONTROL_FACTOR * (loss.head_launches + 1)


def control_launches(session: Session, job: Job) -> int:
    """Return how many times the job's next attempt must launch the base before the head."""
    return min(_MOST_CONTROL, max(map(_enough_control, _losses(session, job)), default=0))


def settle(session: Session, job: Job, most_attempts: int) -> None:
    """Fail, end or retry a job that lost its phone under the head. Call this after the phone's repair."""
    losses = _losses(session, job)
    latest = losses[:_REPEATS]
    repeats = len(latest) == _REPEATS and all(loss.rebooted for loss in latest)
    if repeats and all(loss.base_launches >= _enough_control(loss) for loss in latest[:-1]):
        _fail_for_reboot(session, job, latest[0].cell, sum(loss.base_launches for loss in latest))
    elif (repeats and not any(loss.base_launches for loss in latest)) or job.lab_faults >= most_attempts:
        if len(losses) >= _REPEATS:  # other phones' passes must not make the run green
            reason = (
                f"the phone was lost during a launch of the head {len(losses)} times running: the head may reboot it"
            )
            advice = "" if job.run.base or job.baseline else "; a run with --base would tell"
            record_unmeasured(session, job, cell_of(job, losses[0].cell), reason + advice, skipped=False)
        conclude_job(job, f"{job.reason} (tried {job.lab_faults} times)")
    else:
        job.not_before = now()


def _fail_for_reboot(session: Session, job: Job, index: int, base_launches: int) -> None:
    guilty, others = cell_of(job, index), [cell_of(job, other) for other in cells_left(job) if other != index]
    message = (
        f"the head rebooted or hung the phone {_REPEATS} times running;"
        f" it outlived {plural(base_launches, 'launch')} of the base"
    )
    check = Check(name="launch", status="failed", code="rebooted", message=message, advice=_ADVICE, failure="reboot")
    record_cases(session, job, guilty, [], guilty.results(checks=[check], failure="reboot"))
    job.phone.strikes = 0
    if job.standing == "failed":
        for cell in others:
            record_unmeasured(session, job, cell, "the head reboots the phone", skipped=True)
    # A known failure excuses this cell, and says nothing of the next.
    if cells_left(job):
        job.lab_faults, job.not_before = 0, now()
    else:
        conclude_job(job)


def stop_after_lost_phones(session: Session, job: Job) -> None:
    """End the run's pending jobs if its head has left several phones quarantined and no job has passed.

    Call this for a job whose phone did not come back.
    """
    run = job.run
    last = (
        select(Phone.alias, Attempt.loss).join(Attempt, Attempt.id == Phone.lost_in).join(Job, Job.id == Attempt.job_id)
    )
    down = session.execute(last.where(Job.run_id == run.id, Phone.health == "quarantined", Attempt.loss.is_not(None)))
    lost = sorted(alias for alias, loss in down if PhoneLoss.model_validate(loss).under_head)
    if len(lost) >= _MOST_PHONES_LOST and not any(other.status == "passed" for other in run.jobs):
        reason = f"{' and '.join(lost)} did not come back from a launch of the head, so it was kept off other phones"
        for other in run.jobs:
            if other.status in ("waiting", "queued"):
                for index in cells_left(other)[:1]:
                    record_unmeasured(session, other, cell_of(other, index), reason, skipped=False)
                conclude_job(other, reason)
