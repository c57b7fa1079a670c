"""Decides the status of a case, a job and a run. No other module does: workers only report checks."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.analysis.findings import Finding, finding_of_gap, findings
from orchestrator.analysis.known_failures import apply_known_failures
from orchestrator.analysis.pytest_cases import is_test
from orchestrator.analysis.unmeasured import is_cut_short, not_tested, unmeasured
from orchestrator.api_models.runs import CaseStatus, CaseView, Gap, JobStatus, JobView, RunStatus, RunView
from orchestrator.config.schema import KnownFailure
from workers.common.text import plural
from workers.protocol import CaseResult, Check, CheckStatus

TO_SETTLE = "To settle it:"
# The first of these that any check has gives its case's status.
_CASE_STATUS: dict[CheckStatus, CaseStatus] = {"failed": "failed", "unknown": "inconclusive", "known": "skipped"}


class JudgedCase(CaseResult):
    """A worker's result for one case, with the status that it leads to."""

    status: CaseStatus
    reason: str | None
    known_failure: str | None


@dataclass(frozen=True)
class Judgement:
    """A run's verdict. `gaps` are those found while judging, in addition to the run's own."""

    status: RunStatus
    reason: str
    gaps: Sequence[Gap] = ()


def judge_case(
    case: CaseResult, known: Sequence[KnownFailure] = (), build: str = "", *, checked: bool = True
) -> JudgedCase:
    """Decides a case's status from its checks.

    `known` are the known failures for this phone. `checked` is false for a run that only measures noise.
    """
    # A launch that failed once, harmlessly, is no failure of the case.
    failure = None if _status_of(case.checks)[0] == "passed" else case.failure
    checks, known_failure = apply_known_failures(known, build, case, has_failed=bool(failure), checked=checked)
    known_failure = known_failure or next((one.message for one in checks if one.code == "expected_failure"), None)
    status, reason = _status_of(checks)
    if case.not_measured:
        status, reason = "skipped" if case.not_measured.skipped else "inconclusive", case.not_measured.reason
    elif case.same_files and not reason:
        reason = "nothing differed: both sides have the same files"
    found: dict[str, Any] = dict(case) | {"checks": checks, "failure": failure}
    return JudgedCase.model_construct(**found, status=status, reason=reason, known_failure=known_failure)


def _status_of(checks: Sequence[Check]) -> tuple[CaseStatus, str | None]:
    for wanted, status in _CASE_STATUS.items():
        if messages := [check.message for check in checks if check.status == wanted]:
            return status, "; ".join(messages)
    return "passed", None


def judge_job(so_far: str, cases: Sequence[JudgedCase] = (), *, cut_short: bool = False) -> JobStatus:
    """Returns a job's status, from its status `so_far` and its new cases. A known failure counts as a pass."""
    statuses = {"passed" if case.known_failure and case.status == "skipped" else case.status for case in cases}
    ranked: tuple[JobStatus, ...] = ("failed", "inconclusive", "passed")
    return next((one for one in ranked if one in {so_far, *statuses, cut_short and "inconclusive"}), "skipped")


def judge_run(run: RunView, absences: Sequence[str], away: Collection[str]) -> Judgement:
    """Decides a run's verdict. It passes only if every comparison and check that was asked for was shown to hold.

    `absences` describe what was missing when the run was planned, and `away` names the phones among that.
    """
    found, gaps = findings(run), []
    if failed := [finding for finding in found if finding.status == "failed"]:
        return Judgement("failed", _headline(failed))
    # A build that is missing explains whatever did not run.
    if not any(finding.check == "build" for finding in found):
        gaps = unmeasured(run, away)
    if run.strict and not gaps and not any(finding.status == "unknown" for finding in found):
        advice = "remove that cause, or run without --strict"
        gaps = [Gap(message=f"with --strict, {doubt}", advice=advice) for doubt in _doubts(run, found, absences)[:1]]
    if unknown := [finding for finding in found if finding.status == "unknown"] + list(map(finding_of_gap, gaps)):
        return Judgement("inconclusive", f"{_headline(unknown)}. {TO_SETTLE} {unknown[0].advice}", gaps)
    return Judgement("passed", _how_it_passed(run, found, absences))


def _doubts(run: RunView, found: Sequence[Finding], absences: Sequence[str]) -> list[str]:
    """Lists the problems that keep only a strict run from passing."""
    return [
        *absences,
        *(f"{job.phone_label}: {job.reason}" for job in run.jobs if is_cut_short(job)),
        *(one.message for one in found if one.status == "notice" and one.check in ("conditions", "base", "offload")),
    ]


def _how_it_passed(run: RunView, found: Sequence[Finding], absences: Sequence[str]) -> str:
    ran = [(job, case) for job in run.jobs for case in job.cases if case.status == "passed" or case.known_failure]
    parts = [f"{plural(len(ran), 'case')} on {plural(len({job.phone for job, _ in ran}), 'phone')}"]
    parts += _what_was_proved(ran)
    changes = [one for _, case in ran if case.status == "passed" and case.quality for one in case.quality.changes]
    if deciding := [one for one in changes if one.decides]:
        flipped = sum(one.lost + one.gained for one in deciding)
        parts.append(f"quality held, with {plural(flipped, 'flipped answer')}" if flipped else "no answer flipped")
    # A base that lacks a suite's tests is not launched either. If it has the same files, each test has a reason.
    has_new_tests = any(is_test(case) and not case.reason for _, case in ran)
    if run.base and not has_new_tests and not any(one.side == "base" for _, case in ran for one in case.launches):
        parts.append("nothing differed from the base")
    verdicts = [one.verdict for _, case in ran for one in case.comparisons if one.decides]
    if better := verdicts.count("better"):
        parts.append(f"{plural(better, 'metric')} better")
    if known := sum(bool(case.known_failure) for _, case in ran):
        parts.append(plural(known, "known failure"))
    news = {
        "output": "the output changed",
        "launch": "a launch failed",
        "offload": "where some work ran needs a look",
        "throttling": "the head makes a phone throttle",
        "known": "a known failure now passes",
        "quality": "a score needs a look",
        "base": "a comparison needs a look",
        "sweep": "a sweep's best cell moved",
    }
    noticed = {one.check for one in found if one.status == "notice"}
    parts += [words for check, words in news.items() if check in noticed]
    if not_tested(run, absences):  # suites that were not selected are not missed
        parts.append("some were not tested")
    if run.invocation.unchecked:
        parts.append(f"not checked: {', '.join(run.invocation.unchecked)}")
    return "; ".join(parts)


def _what_was_proved(ran: Sequence[tuple[JobView, CaseView]]) -> list[str]:
    """States the largest slowdown that any interval of a deciding speed still allows, rounded up."""
    worst = [found for _, case in ran if case.status == "passed" and (found := list(_slowdowns_allowed(case)))]
    if not worst:
        return []
    percent = max(0.1, math.ceil(round(1000 * max(map(max, worst)), 6)) / 10)
    return [f"no slowdown over {percent:g}%" + (f" in any of {len(worst)} cases" if len(worst) > 1 else "")]


def _slowdowns_allowed(case: CaseView) -> Iterator[float]:
    timed = {(check.metric, check.side) for check in case.checks if check.name == "speed"}
    for one in case.comparisons:
        if one.interval and (one.metric, one.role) in timed and case.is_speed(one.metric):
            yield -one.interval[0] if case.metrics[one.metric].better == "higher" else one.interval[1]


def _headline(grave: Sequence[Finding]) -> str:
    """Summarises findings, one for each kind of check, so that many slow cases cannot hide a wrong output."""
    firsts = {finding.check: finding for finding in reversed(grave)}
    leading = [finding for finding in grave if firsts[finding.check] is finding]
    # A build that failed explains whatever follows from it.
    first, *others = leading[: 1 if leading[0].check == "build" else 3]
    return "; ".join([str(first), *(finding.message for finding in others)])
