"""Finds what a run was asked to measure and did not."""

from collections.abc import Collection, Iterator, Sequence

from orchestrator.analysis.findings import FindingCollector
from orchestrator.analysis.pytest_cases import is_test
from orchestrator.api_models.runs import CaseView, Gap, JobView, RunView
from workers.common.blobs import hash_json
from workers.common.text import plural, some

_MOST_NAMES = 4
_CHECK_PHONES = "`phonerack devices` and `phonerack doctor` show what is wrong with the phones"


def is_cut_short(job: JobView) -> bool:
    # A job that ran to its end has no reason of its own: only its cases do.
    return job.reason is not None and job.status != "skipped"


def _was_tried(case: CaseView) -> bool:
    return case.status != "skipped" or bool(case.known_failure)


def unmeasured(run: RunView, away: Collection[str]) -> list[Gap]:
    """Returns the gaps in what a run measured.

    `away` are the phones that were missing before the run began. Their unfinished jobs are not gaps.
    """
    if lost := list(_unfinished_jobs(run, away)):
        return lost
    tried = {job.suite for job in run.jobs if any(map(_was_tried, job.cases))}
    why = next(iter(run.not_tested), "there was no case")
    advice = f"attach a phone that can run it, or choose other suites with --suite; {_CHECK_PHONES}"
    if not tried:
        connect = f"connect a phone with USB debugging on, or use `--virtual 1`; {_CHECK_PHONES}"
        return [Gap(message=f"nothing ran: {why}", advice=advice if run.jobs or run.missing_phones else connect)]
    if untried := [suite for suite in run.suites if suite not in tried]:
        reasons = (f": {job.reason}" for job in run.jobs if job.suite == untried[0] and job.reason)
        return [
            Gap(message=f"suite {some(untried, _MOST_NAMES)} finished on no phone{next(reasons, '')}", advice=advice)
        ]
    return list(_cases_on_no_phone(run))


def _unfinished_jobs(run: RunView, away: Collection[str]) -> Iterator[Gap]:
    by_reason: dict[str, list[JobView]] = {}
    for job in run.jobs:
        if is_cut_short(job) and job.phone not in away:
            by_reason.setdefault(str(job.reason), []).append(job)
    for reason, jobs in by_reason.items():
        suites = some(list(dict.fromkeys(job.suite for job in jobs)), _MOST_NAMES)
        phones = some(list(dict.fromkeys(job.phone_label for job in jobs)), _MOST_NAMES)
        advice = f"remove that cause and run `phonerack rerun {run.id}`; {_CHECK_PHONES}"
        yield Gap(message=f"suite {suites} did not finish on {phones}: {reason}", advice=advice)


def _cell_key(job: JobView, case: CaseView) -> str:
    return hash_json([job.suite, case.build, case.params])


def _cases_on_no_phone(run: RunView) -> Iterator[Gap]:
    tried: set[str] = set()
    skipped: dict[str, tuple[JobView, CaseView]] = {}
    for job in run.jobs:
        for case in job.cases:
            key = hash_json([job.suite, case.build, case.name, case.params])
            if _was_tried(case):
                tried.update([key, _cell_key(job, case)] if is_test(case) else [key])
            else:
                skipped.setdefault(key, (job, case))
    by_build: dict[tuple[str, str], list[tuple[JobView, CaseView]]] = {}
    for key, (job, case) in skipped.items():
        # Tests skip themselves as a matter of course, so it is enough that some test of the cell ran.
        if key not in tried and _cell_key(job, case) not in tried:
            by_build.setdefault((job.suite, case.build), []).append((job, case))
    for (suite, build), cases in by_build.items():
        job, first = cases[0]
        labels = some([case.label for _, case in cases], _MOST_NAMES)
        yield Gap(
            message=f"{plural(len(cases), 'case')} of build {build} ran on no phone ({labels});"
            f" on {job.phone_label}: {first.reason or 'skipped'}",
            advice=f"attach a phone that can run it, or take it out of `build` or `matrix` in suite {suite}",
        )


def not_tested(run: RunView, absences: Sequence[str]) -> list[str]:
    """Lists what was skipped or cut short, after `absences`: the phones and suites missing at planning time."""
    collector = FindingCollector()
    for job in run.jobs:
        for case in job.cases:
            if case.status == "skipped" and not case.known_failure:
                collector.add(job, job.short_label(case), "", "", case.reason or "skipped")
        if is_cut_short(job):
            collector.add(job, "", "", "", job.reason or job.status)
    return [*absences, *(f"{found.where}: {found.message}" for found in collector.found.values())]


def missing_phones(run: RunView, away: Sequence[str]) -> list[str]:
    """Returns the phones that did no work, because they were `away` at the start or their job was inconclusive."""
    worked = {job.phone for job in run.jobs if any(case.status != "skipped" for case in job.cases)}
    return sorted({*away, *(job.phone for job in run.jobs if job.status == "inconclusive")} - worked)
