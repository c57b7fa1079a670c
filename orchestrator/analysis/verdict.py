"""Whether a run passed, why, and what it left untested."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.results import CaseView, JobStatus, JobView, RunStatus, RunView
from workers.protocol import CaseStatus, Check
from workers.text import plural, some

_ORDER = ("failed", "unknown", "notice", "known")
_MOST_NAMES = 4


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
        new = Finding(check, status, message, of.detail if of else None, job.suite, of.advice if of else None)
        finding = self.found.setdefault((job.suite, check, status, message), new)
        finding.cases.append(label)
        finding.phones.append(job.phone_label)


def findings(run: RunView) -> list[Finding]:
    """Everything but passed checks, the gravest first."""
    of_builds = [Finding("base", "unknown", gap.message, advice=gap.advice) for gap in run.gaps]
    for build in run.builds:
        if build.status in ("failed", "error"):
            cause, _, log_tail = (build.reason or "").partition("\n")
            blamed = build.status == "failed" and build.side == "head"
            verb = "does not build" if build.status == "failed" else "could not be built"
            message = f"the {build.side} {verb} ({build.name}, for {build.target}): {cause}"
            of_builds.append(Finding("build", "failed" if blamed else "unknown", message, log_tail or None))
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
    checks = [finding.check for finding in found]
    return sorted(found, key=lambda finding: (_ORDER.index(finding.status), checks.index(finding.check)))


def not_tested(run: RunView, absences: Sequence[str]) -> list[str]:
    """`absences` are the phones and suites that were missing when the run was planned."""
    collector = _Collector()
    for job in run.jobs:
        for case in job.cases:
            if case.status == "skipped" and not case.known_failure:
                collector.add(job, job.short_label(case), "", "", case.reason or "skipped")
        if _cut_short(job):
            collector.add(job, "", "", "", job.reason or job.status)
    return [*absences, *(f"{found.where}: {found.message}" for found in collector.found.values())]


def missing_phones(run: RunView, away: Sequence[str]) -> list[str]:
    """Those that were `away` at the start, and those on which the lab then got nothing done."""
    worked = {job.phone for job in run.jobs if any(case.status != "skipped" for case in job.cases)}
    return sorted({*away, *(job.phone for job in run.jobs if job.status == "inconclusive")} - worked)


def _cut_short(job: JobView) -> bool:
    # A job that ran to its end leaves reasons to its cases.
    return job.reason is not None and job.status != "skipped"


def judge(run: RunView, absences: Sequence[str]) -> tuple[RunStatus, str]:
    found = findings(run)
    statuses: tuple[tuple[str, RunStatus], ...] = (("failed", "failed"), ("unknown", "inconclusive"))
    for wanted, status in statuses:
        if grave := [finding for finding in found if finding.status == wanted]:
            return status, _headline(grave)
    ran = [(job, case) for job in run.jobs for case in job.cases if case.status == "passed" or case.known_failure]
    if not ran:
        return "inconclusive", f"nothing ran: {next(iter(run.not_tested), 'there was no case')}"
    finished = {job.suite for job in run.jobs if job.status == "passed"}
    if unfinished := [suite for suite in run.suites if suite not in finished]:
        why = next((f": {job.reason}" for job in run.jobs if job.suite == unfinished[0] and job.reason), "")
        return "inconclusive", f"suite {_some(unfinished)} finished on no phone{why}"
    if run.strict and (doubts := _doubts(run, found, absences)):
        return "inconclusive", f"with --strict, {doubts[0]}"
    return "passed", _how_it_passed(run, ran, found)


def _doubts(run: RunView, found: Sequence[Finding], absences: Sequence[str]) -> list[str]:
    """What a run may pass with, unless it is strict."""
    cases = [(job.suite, case) for job in run.jobs for case in job.cases]
    measured = {(suite, case.label) for suite, case in cases if case.launches}
    return [
        *absences,
        *(f"{job.phone_label}: {job.reason}" for job in run.jobs if _cut_short(job)),
        *(f"{suite} {case.label} ran on no phone" for suite, case in cases if (suite, case.label) not in measured),
        *(
            one.message
            for one in found
            if one.status == "notice" and one.check in ("speed", "conditions", "base", "offload")
        ),
    ]


def _how_it_passed(run: RunView, ran: Sequence[tuple[JobView, CaseView]], found: Sequence[Finding]) -> str:
    parts = [f"{plural(len(ran), 'case')} on {plural(len({job.phone for job, _ in ran}), 'phone')}"]
    if run.base and not any(launch.side == "base" for _, case in ran for launch in case.launches):
        parts.append("nothing differed from the base")
    verdicts = [one.verdict for _, case in ran for one in case.comparisons if one.decides]
    if better := verdicts.count("better"):
        parts.append(f"{plural(better, 'metric')} better")
    if noisy := verdicts.count("inconclusive"):
        parts.append(f"{plural(noisy, 'metric')} too noisy to judge")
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
    if run.not_tested:
        parts.append("some were not tested")
    return "; ".join(parts)


def _headline(grave: Sequence[Finding]) -> str:
    """One finding for each kind of check, so that many slow cases cannot hide a wrong output."""
    firsts = {finding.check: finding for finding in reversed(grave)}
    leading = [finding for finding in grave if firsts[finding.check] is finding]
    # A build that failed explains whatever follows from it.
    first, *others = leading[: 1 if leading[0].check == "build" else 3]
    return "; ".join([str(first), *(finding.message for finding in others)])
