"""Renders a run as JUnit XML, which has a failure or error exactly when the run did not pass.

Each job is a `testsuite` and each case a `testcase`, named by its own build and parameters; long values become a hash.
The suite `phonerack` holds the verdict, the builds and what was not tested.

- `failure`: a failed check, a head that does not build, and the verdict of a failed run.
- `error`: lab trouble, missing evidence, a base that does not build, and the verdict of a run that has none.
- `skipped`: skipped cases, known failures, and what was not tested.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from orchestrator.analysis.pytest_cases import is_test
from orchestrator.api_models.runs import UNFINISHED, BuildView, CaseView, JobView, RunView
from orchestrator.reports.run import rows
from orchestrator.reports.run.serials import without_serials
from workers.common.blobs import hash_json
from workers.common.text import number, printable, shorten, spell
from workers.runtimes.built_in.pytest_suite import DURATION

_FAILURE, _ERROR, _SKIPPED = "failure", "error", "skipped"
_CASES = {"failed": _FAILURE, "inconclusive": _ERROR, "skipped": _SKIPPED}
_SHORT_VALUE = re.compile(r"[\w.,+:/-]{1,30}")
_LONGEST_MESSAGE, _LONGEST_TEXT = 1000, 20_000


@dataclass(frozen=True)
class _Test:
    """One JUnit test case. An `outcome` of None means that it passed."""

    name: str
    outcome: str | None = None
    message: str | None = None
    detail: str = ""
    figures: str = ""
    seconds: float = 0
    longest_message: int = _LONGEST_MESSAGE


def render_junit(run: RunView) -> str:
    run = without_serials(run)
    root = Element("testsuites", name=_legal(f"{run.project}, run {run.id}"))
    suites = [
        ("phonerack", list(_of_the_run(run))),
        *((f"{job.suite} on {job.phone_label}", list(_of_a_job(job))) for job in run.jobs),
    ]
    for name, (_, tests) in zip(_unique([name for name, _ in suites]), suites, strict=True):
        suite = SubElement(root, "testsuite", name=name, timestamp=f"{run.started_at.astimezone(UTC):%FT%T}")
        for own_name, test in zip(_unique([test.name for test in tests]), tests, strict=True):
            _add(SubElement(suite, "testcase", classname=name, name=own_name), test, run)
        _count(suite)
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _legal(text: str) -> str:
    return printable(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def _unique(names: Sequence[str]) -> Iterator[str]:
    """Numbers duplicate names, which redaction can create. JUnit readers would merge tests that share a name."""
    seen: Counter[str] = Counter()
    for name in map(_legal, names):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}"


def _add(element: Element, test: _Test, run: RunView) -> None:
    element.set("time", f"{test.seconds:.3f}")
    if test.outcome:
        # A run can pass without one of its phones.
        result = SubElement(element, _SKIPPED if run.status == "passed" else test.outcome)
        result.set("message", _legal(shorten(test.message or test.outcome, test.longest_message)))
        # GitLab shows only the text.
        result.text = _legal(shorten(test.detail or test.message or "", _LONGEST_TEXT))
    if test.figures:
        SubElement(element, "system-out").text = _legal(shorten(test.figures, _LONGEST_TEXT))


def _count(element: Element) -> None:
    for key, tag in {"tests": "testcase", "failures": _FAILURE, "errors": _ERROR, "skipped": _SKIPPED}.items():
        element.set(key, str(sum(1 for _ in element.iter(tag))))
    element.set("time", f"{sum(float(case.attrib['time']) for case in element.iter('testcase')):.3f}")


def _of_the_run(run: RunView) -> Iterator[_Test]:
    """Yields the run-level tests: the verdict, missing evidence, builds and what was not tested.

    The verdict is a test of its own, because a run may not pass even though every case did.
    """
    outcome = {"passed": None, "failed": _FAILURE}.get(run.status, _ERROR)
    figures = "\n".join([rows.summary(run), *run.warnings])
    # An inconclusive run's message ends with advice on how to get a verdict, so it may be longer.
    yield _Test("verdict", outcome, rows.decision(run), figures=figures, longest_message=_LONGEST_TEXT)
    yield from (_Test("missing evidence", _ERROR, gap.message, f"{gap.message}\n{gap.advice}") for gap in run.gaps)
    yield from map(_of_a_build, run.builds)
    if run.not_tested:
        yield _Test("not tested", _SKIPPED, "; ".join(run.not_tested), "\n".join(run.not_tested))


def _of_a_build(build: BuildView) -> _Test:
    outcomes = {"built": None, "failed": _FAILURE if build.side == "head" else _ERROR, "error": _ERROR}
    reason = build.reason or build.status
    name = f"build {build.name} ({build.side}, {build.target})"
    return _Test(name, outcomes.get(build.status, _SKIPPED), reason.partition("\n")[0], reason)


def _of_a_job(job: JobView) -> Iterator[_Test]:
    # The cases of one cell share their launches, and so their time.
    sharing = Counter(case.launches[0].started_at for case in job.cases if case.launches)
    for case in job.cases:
        seconds = sum(launch.duration_s / sharing[case.launches[0].started_at] for launch in case.launches)
        if not rows.has_own_launches(case):
            seconds = case.metrics[DURATION].value if DURATION in case.metrics else 0
        message = f"known failure: {case.known_failure}" if case.known_failure and case.status == "skipped" else None
        outcome, figures = _CASES.get(case.status), "\n".join(_figures(job, case))
        yield _Test(_name(case), outcome, message or case.reason, _evidence(case), figures, seconds)
    if job.status in UNFINISHED or (job.reason and job.status != "skipped"):
        yield _Test("the rest of the job", _ERROR, job.reason or job.status)
    elif not job.cases:
        yield _Test("the rest of the job", _SKIPPED, job.reason or job.status)


def _name(case: CaseView) -> str:
    """Builds a stable test name from the case's own settings. Its label would change with the other cases."""
    short = {key: spell(value) for key, value in sorted(case.params.items()) if _SHORT_VALUE.fullmatch(spell(value))}
    long = {key: value for key, value in sorted(case.params.items()) if key not in short}
    words = [case.name, f"build={case.build}", *(f"{key}={value}" for key, value in short.items())]
    return " ".join(words) + (f" ({hash_json(long)[:8]})" if long else "")


def _evidence(case: CaseView) -> str:
    grave = (check for check in case.checks if check.status not in ("passed", "notice"))
    lines = [line for check in grave for line in (f"{check.name}: {check.message}", check.detail, check.advice) if line]
    return "\n".join(lines)


def _figures(job: JobView, case: CaseView) -> Iterator[str]:
    yield f"{job.suite} {case.label}"
    for metric, measured in case.metrics.items():
        compared = [rows.Row(job, case, metric, measured, one) for one in case.comparisons if one.metric == metric]
        changes = (f"; against {row.against} {row.base}: {row.verdict} {row.change}".rstrip() for row in compared)
        yield f"{metric}: {number(measured.value)}{''.join(changes)}"
    yield from (f"notice: {check.message}" for check in case.checks if check.status == "notice")
    if is_test(case) and case.output:
        yield case.output
