"""Turns a nightly run's failures into symptoms, and ends the symptoms that pass again."""

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from orchestrator.alerts.grouping import describe, file_symptom, new_symptom, review, span_of
from orchestrator.alerts.record_run import context_of, position_of
from orchestrator.analysis.change_causes import NO_NEW_COMMIT, find_cause
from orchestrator.analysis.commit_order import Span
from orchestrator.analysis.pytest_cases import case_of
from orchestrator.api_models.history import Suspect
from orchestrator.api_models.runs import NIGHTLY
from orchestrator.store.commits import dropped_commits
from orchestrator.store.history_tables import Alert, Symptom, Trend
from orchestrator.store.run_views import labels_of
from orchestrator.store.tables import Job, Run, StoredCase, StoredComparison
from workers.common.text import printable, shorten

_NIGHTS_BACK = 6
_OF_THE_PHONE = ("os", "driver")


def examine_night(session: Session, run: Run, trends: dict[tuple[int, str], Trend]) -> None:
    dropped = dropped_commits(session, run.project)
    if run.head["commit"] in dropped:  # force-pushed away during the run
        return
    for job in run.jobs:
        standing = select(Symptom).join(Alert).where(Alert.project == run.project, Alert.status != "accepted")
        standing = standing.where(Symptom.phone_id == job.phone_id, Symptom.suite == job.suite, ~Symptom.recovered)
        symptoms = session.scalars(standing.where(Symptom.nightly)).all()
        for symptom in symptoms:
            if _has_recovered(job, symptom):
                symptom.recovered = True
                review(session, symptom.alert)
        known = [one.suspect for one in symptoms if not one.recovered]
        labels = labels_of([(case.name, case.build, case.params) for case in job.cases])
        failures = [
            (case, label, suspect, evidence)
            for case, label in zip(job.cases, labels, strict=True)
            for suspect, evidence in _failures(job, case)
            if suspect.model_dump(mode="json") not in known
        ]
        earlier = _earlier_nights(session, job) if failures else []
        earlier = [night for night in earlier if night.run.head["commit"] not in dropped]
        for case, label, suspect, evidence in failures:
            trend = trends.get((case.id, suspect.metric or ""))
            kind = "slowdown" if suspect.metric else "failure"
            symptom = new_symptom(kind, suspect, label, trend.series_id if trend else None, nightly=True)
            _file(session, job, symptom, evidence, earlier, dropped)


def _build_failure(job: Job, case: StoredCase) -> str | None:
    own = (case.build, job.target, "head", "failed")
    broken = (build for build in job.run.builds if (build.name, build.target, build.side, build.status) == own)
    return next((f"{build.name} does not build" for build in broken), None)


def _failures(job: Job, case: StoredCase) -> list[tuple[Suspect, StoredComparison | str]]:
    where = {
        "suite": job.suite,
        "build": case.build,
        "case": case.name,
        "params": case.params,
        "phone_id": job.phone_id,
    }
    if message := _build_failure(job, case):
        return [(Suspect(**where, check="build"), message)]
    if case.status != "failed":
        return []
    worse = {one.metric: one for one in case.comparisons if one.decides and one.verdict == "worse"}
    failed = {
        check["name"]: check["message"]
        for check in reversed(case.checks)
        if check["status"] == "failed" and check["code"] != "worse"
    }
    return [
        *((Suspect(**where, metric=name, better=case.better.get(name)), one) for name, one in worse.items()),
        *((Suspect(**where, check=name), message) for name, message in failed.items()),
    ]


def _holds(job: Job, suspect: Suspect) -> bool:
    """Whether the job has evidence that the suspect's check or metric was fine."""
    case = case_of(job.cases, suspect)
    if case is None or case.status not in ("passed", "failed"):
        return False
    if suspect.check == "build":
        return True
    if suspect.check:
        doubted = any(one["name"] == suspect.check and one["status"] in ("failed", "unknown") for one in case.checks)
        return not doubted and not case.failure
    verdicts = [one.verdict for one in case.comparisons if one.decides and one.metric == suspect.metric]
    return set(verdicts) <= {"same", "better"} and (bool(verdicts) or case.status == "passed")


def _has_recovered(job: Job, symptom: Symptom) -> bool:
    suspect, bad = Suspect.model_validate(symptom.suspect), span_of(symptom).bad
    # Matching a baseline that was already slow is not a recovery.
    against_good = not suspect.metric or bool(job.baseline and position_of(job.baseline).precedes(bad))
    return against_good and _holds(job, suspect)


def _earlier_nights(session: Session, job: Job) -> list[Job]:
    """Returns recent nightly jobs of this suite and phone, and the baseline's job, oldest first."""
    nights = (
        select(Job).join(Job.run).where(Run.project == job.run.project, Run.trigger == NIGHTLY, Run.id < job.run_id)
    )
    own = nights.where(Job.suite == job.suite, Job.phone_id == job.phone_id).options(selectinload(Job.cases))
    found = list(
        session.scalars(own.where(Job.status.in_(("passed", "failed"))).order_by(Job.id.desc()).limit(_NIGHTS_BACK))
    )
    references = [
        one
        for one in (job.baseline.jobs if job.baseline else [])
        if (one.suite, one.phone_id) == (job.suite, job.phone_id)
    ]
    return sorted({*found, *references}, key=lambda one: one.id)


def _file(
    session: Session,
    job: Job,
    symptom: Symptom,
    evidence: StoredComparison | str,
    earlier: list[Job],
    dropped: set[str],
) -> None:
    """Works out a new symptom's commit range and cause, and adds the symptom to an alert."""
    suspect = Suspect.model_validate(symptom.suspect)
    nights = [(night, case) for night in (*earlier, job) if (case := case_of(night.cases, suspect))]
    well = [
        index
        for index, (night, _) in enumerate(nights[:-1])
        if night.run_id == job.baseline_run_id or _holds(night, suspect)
    ]
    good = nights[well[-1]][0].run if well else job.baseline
    span = Span(
        good=position_of(good) if good and good.head["commit"] not in dropped else None, bad=position_of(job.run)
    )
    # Both sides of a pair ran on tonight's OS and driver, so those cannot be the cause.
    unshared = _OF_THE_PHONE if suspect.metric or suspect.check == "build" else ()
    contexts = [{key: value for key, value in context_of(*one).items() if key not in unshared} for one in nights]
    cause = find_cause(contexts, well[-1], len(nights) - 1) if well and suspect.check != "build" else None
    if isinstance(evidence, str):
        symptom.message = shorten(printable(evidence), 500)
        describe(symptom, span, job.run_id, None, None)
    else:
        after = None if evidence.change is None else evidence.base * (1 + evidence.change)
        symptom.message = f"{evidence.metric} is worse"
        describe(symptom, span, job.run_id, evidence.base, after)
    unmoved = span.bad.commit and not span.has_commits
    file_symptom(session, job.run.project, symptom, cause or (NO_NEW_COMMIT if unmoved else None))
