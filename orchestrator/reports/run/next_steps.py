"""Chooses the commands that a run's report ends with."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.api_models.runs import BISECT, NIGHTLY, PULL_REQUEST, CaseView, JobView, RunView
from orchestrator.reports.run import rows, summary
from workers.protocol import Check

Place = tuple[JobView, CaseView, Check]
_MOST_STEPS = 2
# These checks fail because a program did, and its log says why.
_IN_THE_LOG = ("launch", "test", "log")
# With these, the base may be just as bad, so no commit need be to blame.
_ABSOLUTE = ("bound", "pattern", "backend", "weights_stayed", "driver_not_loaded", "sense", "empty")
_OUTSIDE = re.compile(r"(^|=)([/~]|\.\./)")


@dataclass(frozen=True)
class Step:
    """A command, and what it is for. The purpose follows "Next," or "Or,"."""

    purpose: str
    command: str


def next_steps(run: RunView) -> list[tuple[str, str]]:
    """Returns the commands to type next, the likeliest first, each after the words that lead to it."""
    steps = {"failed": _after_a_failure, "passed": _after_a_pass}.get(run.status, _without_a_verdict)(run)
    chosen = list(dict.fromkeys(steps))[:_MOST_STEPS]
    return [(f"{'Or' if at else 'Next'}, {step.purpose}:", step.command) for at, step in enumerate(chosen)]


def without_own_paths(run: RunView) -> RunView:
    """Returns the run for other readers. Its commands name no file outside the folder in which it was started."""
    typed = run.invocation
    if typed.config and _OUTSIDE.search(typed.config):
        typed = typed.model_copy(update={"has_config": False, "config": None})
    if any(map(_OUTSIDE.search, typed.again)) or not typed.has_config:
        typed = typed.model_copy(update={"again": []})
    return run.model_copy(update={"invocation": typed})


def command_line(run: RunView, *words: object) -> str:
    """Spells a command that reaches the place where the run is stored."""
    return "PHONERACK_URL= " * run.invocation.beside_farm + shlex.join(["phonerack", *map(str, words)])


def _launching(run: RunView, *words: object, with_config: bool = True) -> str:
    """Spells a command that launches on the run's kind of phones."""
    typed = run.invocation
    config = ["--config", typed.config] if typed.config and with_config else []
    if typed.virtual:  # virtual phones never go to a farm
        return shlex.join(["phonerack", *map(str, words), *config, "--virtual", str(typed.virtual)])
    return command_line(run, *words, *config)


def _checks(run: RunView, *statuses: str) -> list[Place]:
    """Returns the checks with these statuses, those of the worst case first."""
    cases = [(job, case) for job in run.jobs for case in job.cases if any(c.status in statuses for c in case.checks)]
    ranked = sorted(cases, key=lambda place: rows.gravity(*place))
    return [(job, case, check) for job, case in ranked for check in case.checks if check.status in statuses]


def _logs(run: RunView) -> Step:
    return Step("to read the logs", command_line(run, "logs", run.id))


def _bisect(run: RunView, job: JobView, side: str | None) -> Iterator[Step]:
    good = job.baseline if side == "baseline" or not run.base else run.base
    typed = run.invocation
    # A bisection would build a fork's code as if it were trusted.
    if side == "reference" or run.trigger == BISECT or not (run.trusted and typed.has_config):
        return
    if not (good and good.commit and run.head.commit) or good.commit == run.head.commit:
        return
    if typed.ancestors is None or good.commit in typed.ancestors:
        words = ["--suite", job.suite] * (len(run.suites) > 1)
        words += ["--phone", job.phone] * (len({one.phone for one in run.jobs}) > 1)
        where = "" if typed.again else ", in a checkout that has both"
        line = _launching(run, "bisect", good.commit[:12], run.head.commit[:12], *words)
        yield Step(f"to find the commit that did it{where}", line)


def _accept(run: RunView, places: list[Place]) -> Iterator[Step]:
    suites = dict.fromkeys(
        job.suite
        for job, case, check in places
        if check.name in ("output", "file") and check.code in ("differs", "similarity") and check.side != "reference"
        if "head" in case.produced and not case.failure
    )
    if suites and run.trusted and run.trigger != BISECT:
        only = [word for suite in suites for word in ("--suite", suite)] * (len(run.suites) > 1)
        yield Step("if the new output is right", command_line(run, "accept", run.id, *only, "--reason", "it is right"))


def _after_a_failure(run: RunView) -> Iterator[Step]:
    failed = _checks(run, "failed")
    if not failed or any(build.status == "failed" for build in run.builds):
        yield _logs(run)
        return
    if any(check.name in _IN_THE_LOG for _, _, check in failed):
        yield _logs(run)
    if changed := [(job, check) for job, _, check in failed if check.code not in _ABSOLUTE]:
        searches = (_bisect(run, job, check.side) for job, check in changed)
        yield from next(filter(None, map(list, searches)), [])
    yield from (accepted := list(_accept(run, failed)))
    if run.trigger == NIGHTLY and not accepted and any(check.code == "worse" for _, _, check in failed):
        yield Step("if the change is meant", command_line(run, "accept", run.id, "--reason", "it is meant"))
    yield _logs(run)


def _after_a_pass(run: RunView) -> Iterator[Step]:
    yield from _accept(run, _checks(run, "notice"))
    if sweeps := [sweep for job in run.jobs for sweep in job.sweeps]:
        first = sweeps[0]
        cases = {case.name for job in run.jobs for case in job.cases if first.metric in case.metrics}
        figure = f"{first.metric}@{first.case}" if len(cases) > 1 else first.metric
        yield Step("to choose among its cells", command_line(run, "pick", run.id, "--best", figure))
    has_figures = any(one.better for job in run.jobs for case in job.cases for one in case.metrics.values())
    can_be_a_baseline = run.trigger == "cli" and run.trusted and run.invocation.has_config and has_figures
    if can_be_a_baseline and not summary.has_other_side(run):
        pin = command_line(run, "baseline", run.id, "--reason", "known good")
        yield Step("to compare later runs with this one", pin)


def _without_a_verdict(run: RunView) -> Iterator[Step]:
    if run.status == "running":
        yield Step("once it has ended", command_line(run, "report", run.id))
        return
    unknown = _checks(run, "unknown")
    longer = [check.times_longer or 0 for _, _, check in unknown]
    has_broken = any(
        check.name in _IN_THE_LOG or check.code in ("other_side_failed", "both_sides_fail") for _, _, check in unknown
    )
    if has_broken or any(build.status in ("failed", "error") for build in run.builds):
        yield _logs(run)
    yield from _accept(run, unknown) if run.status == "inconclusive" else ()
    purpose = "to run it again" if run.status == "cancelled" else "once that is settled"
    if run.trigger == PULL_REQUEST or not run.trusted:
        yield Step(f"{purpose}, comment on the pull request", "/phonerack rerun")
    elif longer and all(longer) and not run.gaps:
        line = _launching(run, "rerun", run.id, "--longer", max(longer), with_config=False)
        yield Step("to give it more time", line)
    elif run.invocation.again and run.invocation.has_config:  # unlike `rerun`, it reads a mended config
        yield Step(purpose, _launching(run, *run.invocation.again))
    else:
        yield Step(purpose, _launching(run, "rerun", run.id, with_config=False))
