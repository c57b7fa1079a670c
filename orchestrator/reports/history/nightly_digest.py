"""Builds the nightly digest: a plain-text summary of one nightly run on all phones."""

from collections.abc import Callable, Sequence
from datetime import datetime

from pydantic import BaseModel

from orchestrator.api_models.history import AlertView
from orchestrator.api_models.runs import JobView, RunView
from orchestrator.reports.history.alerts import blame
from orchestrator.reports.run import rows, summary
from orchestrator.reports.run.serials import without_serials
from workers.common.text import plural, printable, shorten

_MOST_LINES, _MOST_LINE = 200, 400
_MOST_CAUSE = 2000  # long, because an inconclusive run's cause ends with advice on how to get a verdict


class Digest(BaseModel):
    """The summary of one nightly run.

    `sections` maps each heading to its lines, the most important section first. `more` counts the lines that were left
    out of each section.
    """

    title: str
    intro: list[str]
    sections: dict[str, list[str]] = {}
    more: dict[str, int] = {}
    link: str | None = None

    def text(self, most: int, escape: Callable[[str], str] = str) -> str:
        """Renders the digest in at most `most` characters.

        All sections get the same line limit, so that a long one cannot push out another.
        """
        count = _MOST_LINES
        while len(text := escape(self._text(count))) > most - len(link := f"\n\n{self.link}" if self.link else ""):
            if not count:
                return shorten(text, most - len(link)) + link
            count = count * 2 // 3
        return text + link

    def _text(self, count: int) -> str:
        lines = [self.title, *self.intro]
        for heading, own in self.sections.items():
            more = self.more.get(heading, 0) + len(own[count:])
            lines += [
                "",
                f"{heading}:",
                *(f"  {line}" for line in own[:count]),
                *([f"  and {more} more"] if more else []),
            ]
        return "\n".join(lines)


def _line(text: str, width: int = _MOST_LINE) -> str:
    return shorten(" ".join(printable(text).split()), width)


def digest_of(
    project: str, night: datetime, missed: int, run: RunView | str, link: str | None, alerts: Sequence[AlertView] = ()
) -> Digest:
    """Builds the digest of one night. If no run started, `run` is the reason why."""
    name = f"{project}, night of {night:%F %H:%M %Z}"
    late = [f"It also makes up for {plural(missed, 'earlier slot')}, which did not run."] if missed else []
    if isinstance(run, str):
        return Digest(title=_line(f"Did not run: {name}"), intro=[_line(run), "No phone was tested.", *late])
    run = without_serials(run)
    cause = summary.cause(run)
    intro = [
        run.head.short + (f": {run.head.subject}" if run.head.subject else ""),
        f"Run {run.id}; {summary.phones(run)}.",
        *([f"Missing: {', '.join(run.missing_phones)}."] if run.missing_phones else []),
        *late,
        *([rows.VIRTUAL_NOTE] if any(job.device.virtual for job in run.jobs) else []),
    ]
    # A crash or a broken build leaves nothing that could be accepted.
    if any(case.status == "failed" and not case.failure for job in run.jobs for case in job.cases):
        intro.append(f"If this is intended: phonerack accept {run.id} --reason TEXT")
    standing = {"Open alerts": [f"{alert.id}: {alert.title}; {blame(alert)}" for alert in alerts]}
    sections = {heading: own for heading, own in (standing | _sections(run, cause)).items() if own}
    return Digest(
        title=_line(
            f"{run.status.capitalize()}: {name}"
            + (f", without {plural(len(run.missing_phones), 'phone')}" if run.missing_phones else "")
        ),
        intro=[_line(rows.full_stop(cause), _MOST_CAUSE), *map(_line, intro)],
        sections={heading: list(map(_line, own[:_MOST_LINES])) for heading, own in sections.items()},
        more={heading: len(own[_MOST_LINES:]) for heading, own in sections.items()},
        link=link,
    )


def _sections(run: RunView, cause: str) -> dict[str, list[str]]:
    by_phone: dict[str, list[JobView]] = {}
    for job in run.jobs:
        by_phone.setdefault(job.phone_label, []).append(job)
    return {
        "Changes": [
            f"{row.verdict}: {row.case_name} {row.metric} on {row.job.phone_label},"
            f" {row.base} to {row.head}, {row.change}"
            for row in rows.metric_rows(run)
            if row.changed and not row.informs
        ],
        "Findings": [
            f"{one.status}: {one}"
            for one in summary.findings_below(run, cause)
            if one.check != "speed" or one.status == "unknown"
        ],
        "Not tested": run.not_tested,
        "Also changed": rows.change_lines(run),
        "Phones": [f"{phone}: {_standing(jobs)}" for phone, jobs in by_phone.items()],
    }


def _standing(jobs: list[JobView]) -> str:
    """Describes the status of one phone's suites, and what each was compared with."""

    def against(job: JobView) -> str:
        return (
            f"against {job.baseline.short} of run {job.baseline_run}"
            if job.baseline
            else "with no earlier night to compare"
        )

    groups: dict[tuple[str, str], list[str]] = {}
    for job in jobs:
        groups.setdefault((job.status, against(job)), []).append(job.suite)
    return "; ".join(f"{', '.join(suites)} {status} {reference}" for (status, reference), suites in groups.items())
