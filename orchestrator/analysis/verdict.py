"""Whether a run passed, why, and what it left untested."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.analysis.coverage import is_cut_short, unmeasured
from orchestrator.results import Gap, JobStatus, JobView, RunStatus, RunView
from workers.protocol import CaseStatus, Check
from workers.text import plural, some

_ORDER = ("failed", "unknown", "notice", "known")
_MOST_NAMES = 4
TO_SETTLE = "To settle it:"
# Workers do not know a run's number, or its baseline's, so their advice has placeholders.
_RUN = re.compile(r"(`phonerack (?:accept|logs|rerun)|--carry-to) RUN")
_SEE_THE_LOGS = "read the logs with `phonerack logs RUN`, remove the cause, and run `phonerack rerun RUN`"
_MEND_THE_BUILD = "`phonerack doctor` checks the host's tools, and `phonerack logs RUN` has the build's log"


@dataclass(frozen=True)
class Judgement:
    """A run's verdict. `gaps` are what it was found to lack, beyond those that it had."""

    status: RunStatus
    reason: str
    gaps: Sequence[Gap] = ()


@dataclass
class Finding:
    """Something to tell the user, once, with all the phones and cases that show it."""

    check: str
    status: str
    message: str
    detail: str | None = None
    suite: str | None = None
    advice: str | None = None
    cases: list[str] = field(default_factory=list)
    phones: list[str] = field(default_factory=list)
    severity: float = 0

    @property
    def where(self) -> str:
        if self.suite is None:
            return ""
        cases = _some(self.cases)
        return f"{self.suite}{f' ({cases})' if cases else ''} on {_some(self.phones)}"

    def __str__(self) -> str:
        return f"{self.message} [{self.where}]" if self.where else self.message


def _some(names: Iterable[str]) -> str:
    return some([name for name in dict.fromkeys(names) if name], _MOST_NAMES)


def job_status(cases: Sequence[str]) -> JobStatus:
    ranked: tuple[CaseStatus, ...] = ("failed", "inconclusive", "passed")
    return next((status for status in ranked if status in cases), "skipped")


class _Collector:
    def __init__(self) -> None:
        self.found: dict[tuple[str | None, ...], Finding] = {}

    def add(self, job: JobView, label: str, check: str, status: str, message: str, of: Check | None = None) -> None:
        advice = of.advice.replace("baseline BASELINE", f"baseline {job.baseline_run}") if of and of.advice else None
        new = Finding(check, status, message, of.detail if of else None, job.suite, advice)
        finding = self.found.setdefault((job.suite, check, status, message), new)
        finding.severity = max(finding.severity, of.severity if of else 0)
        finding.cases.append(label)
        finding.phones.append(job.phone_label)


def _of_gap(gap: Gap) -> Finding:
    return Finding("run", "unknown", gap.message, advice=gap.advice)


def findings(run: RunView) -> list[Finding]:
    """Everything but passed checks, the most severe first. Each that lacks evidence says what settles it."""
    of_builds = list(map(_of_gap, run.gaps))
    for build in run.builds:
        if build.status in ("failed", "error"):
            cause, _, log_tail = (build.reason or "").partition("\n")
            blamed = build.status == "failed" and build.side == "head"
            verb = "does not build" if build.status == "failed" else "could not be built"
            message = f"the {build.side} {verb} ({build.name}, for {build.target}): {cause}"
            advice = None if blamed else _MEND_THE_BUILD
            of_builds.append(
                Finding("build", "failed" if blamed else "unknown", message, log_tail or None, None, advice)
            )
    collector = _Collector()
    for job in run.jobs:
        for case in job.cases:
            for check in case.checks:
                if check.status != "passed":
                    collector.add(job, job.short_label(case), check.name, check.status, check.message, check)
            if case.status == "inconclusive" and not case.checks:
                collector.add(job, job.short_label(case), "launch", "unknown", case.reason or "not measured")
        for sweep in job.sweeps:
            if sweep.moved_from:
                message = f"the best cell for {sweep.metric} moved from {sweep.moved_from} to {sweep.best}"
                collector.add(job, "", "sweep", "notice", message)
    found = [*of_builds, *collector.found.values()]
    for finding in found:
        advice = finding.advice or (_SEE_THE_LOGS if finding.status == "unknown" else None)
        finding.advice = advice and _RUN.sub(rf"\1 {run.id}", advice)
    places = {check: place for place, check in enumerate(dict.fromkeys(finding.check for finding in found))}
    return sorted(found, key=lambda one: (_ORDER.index(one.status), places[one.check], -one.severity))


def not_tested(run: RunView, absences: Sequence[str]) -> list[str]:
    """`absences` are the phones and suites that were missing when the run was planned."""
    collector = _Collector()
    for job in run.jobs:
        for case in job.cases:
            if case.status == "skipped" and not case.known_failure:
                collector.add(job, job.short_label(case), "", "", case.reason or "skipped")
        if is_cut_short(job):
            collector.add(job, "", "", "", job.reason or job.status)
    return [*absences, *(f"{found.where}: {found.message}" for found in collector.found.values())]


def missing_phones(run: RunView, away: Sequence[str]) -> list[str]:
    """Those that were `away` at the start, and those on which the lab then got nothing done."""
    worked = {job.phone for job in run.jobs if any(case.status != "skipped" for case in job.cases)}
    return sorted({*away, *(job.phone for job in run.jobs if job.status == "inconclusive")} - worked)


def judge(run: RunView, absences: Sequence[str], away: Collection[str]) -> Judgement:
    """A run passes only if everything that it was asked to compare or check was shown to hold.

    `absences` tell of what was missing when it was planned, and `away` names the phones among that.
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
    if unknown := [finding for finding in found if finding.status == "unknown"] + list(map(_of_gap, gaps)):
        return Judgement("inconclusive", f"{_headline(unknown)}. {TO_SETTLE} {unknown[0].advice}", gaps)
    return Judgement("passed", _how_it_passed(run, found, absences))


def _doubts(run: RunView, found: Sequence[Finding], absences: Sequence[str]) -> list[str]:
    """What a run may pass with, unless it is strict."""
    return [
        *absences,
        *(f"{job.phone_label}: {job.reason}" for job in run.jobs if is_cut_short(job)),
        *(one.message for one in found if one.status == "notice" and one.check in ("conditions", "base", "offload")),
    ]


def _how_it_passed(run: RunView, found: Sequence[Finding], absences: Sequence[str]) -> str:
    ran = [(job, case) for job in run.jobs for case in job.cases if case.status == "passed" or case.known_failure]
    parts = [f"{plural(len(ran), 'case')} on {plural(len({job.phone for job, _ in ran}), 'phone')}"]
    if run.base and not any(launch.side == "base" for _, case in ran for launch in case.launches):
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
        "base": "a comparison needs a look",
        "sweep": "a sweep's best cell moved",
    }
    noticed = {one.check for one in found if one.status == "notice"}
    parts += [words for check, words in news.items() if check in noticed]
    if not_tested(run, absences):  # suites that were not selected are not missed
        parts.append("some were not tested")
    return "; ".join(parts)


def _headline(grave: Sequence[Finding]) -> str:
    """One finding for each kind of check, so that many slow cases cannot hide a wrong output."""
    firsts = {finding.check: finding for finding in reversed(grave)}
    leading = [finding for finding in grave if firsts[finding.check] is finding]
    # A build that failed explains whatever follows from it.
    first, *others = leading[: 1 if leading[0].check == "build" else 3]
    return "; ".join([str(first), *(finding.message for finding in others)])
