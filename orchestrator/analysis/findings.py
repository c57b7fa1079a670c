"""Lists a run's findings: each failed, unknown or noteworthy check once, with all the places that show it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from orchestrator.api_models.runs import Gap, JobView, RunView
from workers.common.text import some
from workers.protocol import Check

_ORDER = ("failed", "unknown", "notice", "known")
_MOST_NAMES = 4
# A program that does not work is worse than any figure.
_BROKEN = ("launch_failed", "rebooted", "test_failed", "empty", "sense")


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
    code: str | None = None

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


class FindingCollector:
    """Merges checks with the same suite, name, status and message into one finding."""

    def __init__(self) -> None:
        self.found: dict[tuple[str | None, ...], Finding] = {}

    def add(self, job: JobView, label: str, check: str, status: str, message: str, of: Check | None = None) -> None:
        new = Finding(check, status, message, of.detail if of else None, job.suite, of.advice if of else None)
        new.code = of.code if of else None
        finding = self.found.setdefault((job.suite, check, status, message), new)
        finding.severity = max(finding.severity, of.severity if of else 0)
        finding.cases.append(label)
        finding.phones.append(job.phone_label)


def finding_of_gap(gap: Gap) -> Finding:
    return Finding("run", "unknown", gap.message, advice=gap.advice)


def findings(run: RunView) -> list[Finding]:
    """Returns a run's findings, the most severe first. Each unknown one has advice on how to settle it."""
    of_builds = list(map(finding_of_gap, run.gaps))
    for build in run.builds:
        if build.status in ("failed", "error"):
            cause, _, log_tail = (build.reason or "").partition("\n")
            blamed = build.status == "failed" and build.side == "head"
            verb = "does not build" if build.status == "failed" else "could not be built"
            message = f"the {build.side} {verb} ({build.name}, for {build.target}): {cause}"
            fix = f"`phonerack doctor` checks the host's tools, and `phonerack logs {run.id}` has the build's log"
            advice = None if blamed else fix
            of_builds.append(
                Finding("build", "failed" if blamed else "unknown", message, log_tail or None, None, advice)
            )
    collector = FindingCollector()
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
    usual = f"read the logs with `phonerack logs {run.id}`, remove the cause, and run `phonerack rerun {run.id}`"
    for finding in found:
        finding.advice = finding.advice or (usual if finding.status == "unknown" else None)
    places = {check: place for place, check in enumerate(dict.fromkeys(finding.check for finding in found))}

    def weight(one: Finding) -> tuple[bool, bool, float]:
        is_failed = one.status == "failed"
        is_figure = is_failed and one.check in ("speed", "metric")
        return one.check == "build" and is_failed, is_failed and one.code in _BROKEN, one.severity * is_figure

    found.sort(key=lambda one: (places[one.check], -one.severity))
    found.sort(key=weight, reverse=True)
    return sorted(found, key=lambda one: _ORDER.index(one.status))
