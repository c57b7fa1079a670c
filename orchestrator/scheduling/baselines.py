"""Chooses the run that each job is compared with, and reports the pinned baselines that match nothing."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.api_models.runs import NIGHTLY, Gap
from orchestrator.planning.renames import look_alike
from orchestrator.planning.submission import Submission
from orchestrator.store.baselines import files_of
from orchestrator.store.tables import Baseline, Job, Json, Run
from workers.common.blobs import BlobStore
from workers.common.errors import UsageError
from workers.protocol import RUN


class Reference(NamedTuple):
    """A run to compare with, and the names that the suite had in it."""

    run_id: int
    names: Json | None = None  # OldNames


@dataclass
class Baselines:
    """The baselines found for a submission, and the problems with them.

    `pinned` is keyed by suite. `lacking` are the suites that the `gaps` may have left with nothing to compare with.
    """

    pinned: dict[str, Reference] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    lacking: set[str] = field(default_factory=set)


def find_baselines(
    session: Session,
    blobs: BlobStore,
    submission: Submission,
    trigger: str,
    references: Mapping[tuple[str, str], Reference],
) -> Baselines:
    found = Baselines()
    if not (submission.base is None if submission.baseline is None else submission.baseline):
        return found
    pins = session.scalars(select(Baseline).order_by(Baseline.project, Baseline.suite)).all()
    own = [pin for pin in pins if pin.project == submission.project]
    referenced = {suite for suite, _ in references}
    whole = {run.id: all(map(blobs.has, files_of(run))) for run in {pin.run for pin in own}}
    for pin in (pin for pin in own if pin.suite in submission.suites):
        if whole[pin.run_id]:
            found.pinned[pin.suite] = Reference(pin.run_id, pin.names)
        elif pin.suite not in referenced:
            found.gaps.append(_without_files(pin))
    uncompared = submission.suites.keys() - found.pinned.keys() - referenced
    if uncompared or not submission.unselected_suites:
        found.gaps += [_of_no_suite(pin, submission) for pin in own if _has_lost_its_suite(pin, submission)]
    if not own:
        found.gaps += [_of_another_name(pin, submission) for pin in pins if _is_ours(pin, submission)]
    if trigger == NIGHTLY and not found.gaps:
        found.gaps += (gap for suite in sorted(uncompared) for gap in _renamed_overnight(session, submission, suite))
    if submission.baseline and not found.pinned and not found.gaps:
        raise UsageError("no baseline is pinned for these suites; pin one with `phonerack baseline RUN`")
    found.lacking = uncompared if found.gaps else set()
    return found


def _has_lost_its_suite(pin: Baseline, submission: Submission) -> bool:
    """Whether the pin is for a suite that has vanished from this config.

    Other configs in the same folder share the project, so their pins are ignored.
    """
    if pin.suite in submission.suites or pin.suite in submission.unselected_suites:
        return False
    old = pin.run.submission
    before = old.suites[pin.old_suite]
    return (pin.names or {}).get("config", old.config_name) in (None, submission.config_name) or any(
        look_alike(before, suite) for suite in submission.suites.values()
    )


def _is_ours(pin: Baseline, submission: Submission) -> bool:
    """Whether another project's pin is, or may be, this project's from before a rename."""
    if not (here := submission.checkout):
        return False
    old = pin.run.submission
    if old.checkout and here.is_same_project(old.checkout):
        return old.config_name == submission.config_name
    if old.checkout and (here.is_named or here.is_other_repository(old.checkout)):
        return False
    return pin.suite in submission.suites and look_alike(old.suites[pin.old_suite], submission.suites[pin.suite])


def _carry(run_id: int) -> str:
    return f"carry it over with `phonerack baseline {run_id} --carry-to {RUN}`"


def _remove(pin: Baseline) -> str:
    return f"remove it with `phonerack baseline {pin.run_id} --unpin --suite {pin.suite}`"


def _of_no_suite(pin: Baseline, submission: Submission) -> Gap:
    message = f"run {pin.run_id} is pinned as the baseline of suite {pin.suite}, which the config no longer has"
    before = pin.run.submission.suites[pin.old_suite]
    added = submission.suites.keys() - pin.run.submission.suites.keys()
    alike = [name for name in added if look_alike(before, submission.suites[name])]
    merge = shlex.join(["phonerack", "suite", "merge", pin.suite, *alike])
    renamed = f"if it was renamed, `{merge}` keeps its trends too; or " if len(alike) == 1 else ""
    return Gap(message=message, advice=f"{renamed}{_carry(pin.run_id)}, or {_remove(pin)}")


def _of_another_name(pin: Baseline, submission: Submission) -> Gap:
    message = (
        f"run {pin.run_id} is pinned as the baseline of suite {pin.suite} in project '{pin.project}',"
        f" and this project is called '{submission.project}'"
    )
    is_named = submission.checkout and submission.checkout.is_named
    another = "" if is_named else "; if this is another project, give its config a `project` name"
    merge = shlex.join(["phonerack", "project", "merge", pin.project, submission.project])
    renamed = f"if it was renamed, `{merge}` keeps its trends too; or "
    return Gap(message=message, advice=f"{renamed}{_carry(pin.run_id)}, or {_remove(pin)}{another}")


def _without_files(pin: Baseline) -> Gap:
    message = f"the files of run {pin.run_id}, which is pinned as the baseline of suite {pin.suite}, are not stored"
    again = "run that revision with --no-baseline and pin the new run"
    return Gap(message=message, advice=f"restore the home's `blobs` folder, or {again}, or {_remove(pin)}")


def _renamed_overnight(session: Session, submission: Submission, suite: str) -> Iterator[Gap]:
    """Yield a gap if a suite without a nightly reference may have been renamed.

    The suite counts as new, unless another suite vanished in the nightly run in which it appeared.
    """
    nights = select(Run).where(Run.project == submission.project, Run.trigger == NIGHTLY, Run.jobs.any())
    before = session.scalar(nights.where(~Run.jobs.any(Job.suite == suite)).order_by(Run.id.desc()).limit(1))
    for job in before.jobs if before else ():
        reference = job.run_id if job.status == "passed" or job.accepted else job.baseline_run_id
        if reference and job.suite not in (*submission.suites, *submission.unselected_suites):
            message = f"suite {suite} has no earlier night, and suite {job.suite}, which had run {reference}, is gone"
            accept = f"if it is a new suite, `phonerack accept {RUN} --reason TEXT` makes this night its reference"
            yield Gap(message=message, advice=f"if it was renamed, {_carry(reference)}; {accept}")
            return
