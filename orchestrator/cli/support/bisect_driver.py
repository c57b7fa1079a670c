"""Drives `phonerack bisect`: starts each run of the search in turn, and prints its progress and result."""

import re
import shlex
import time
from datetime import timedelta
from typing import get_args

from orchestrator.api_models.history import AlertView, Bisection, Suspect
from orchestrator.api_models.runs import Revision, RunView
from orchestrator.bisection import search
from orchestrator.bisection.outcomes import BUILD, read_run, unusable
from orchestrator.bisection.requests import cells_to_run, cells_wanted, line_of_commits, step_request
from orchestrator.bisection.state import BisectRun, BisectState, BisectStep, CommitStatuses
from orchestrator.bisection.suspects import SymptomFilter, worst_suspect
from orchestrator.cli.support import interrupts
from orchestrator.cli.support.connection import project_name
from orchestrator.cli.support.invocation import config_flag
from orchestrator.cli.support.output import print_json, tell, write
from orchestrator.cli.support.session import Session, open_session
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.submit.prepare import RunRequest, SubmissionBuilder
from orchestrator.submit.revisions import find_source
from workers.common.errors import LabError, UsageError
from workers.common.text import plural, printable, some, suggest
from workers.protocol.expectations import CheckName

_MOST_LISTED, _MOST_FILES = 20, 8


class BisectResult(Bisection):
    """A bisection's result, with the extra details that `phonerack bisect` prints.

    `subjects` maps commits to their subject lines, for the first few culprits and the last one. `author` and `files`
    are those of a single culprit.
    """

    good: str
    bad: str
    suspect: Suspect | None
    where: str | None
    subjects: dict[str, str]
    advice: str | None
    author: str | None = None
    files: list[str] = []


def wanted_by(case: str | None, metric: str | None, check: str | None) -> SymptomFilter:
    """Builds a symptom filter from the `--case`, `--metric` and `--check` options."""
    if check and check not in (checks := (BUILD, *get_args(CheckName))):
        raise UsageError(f"no check is called '{check}'; {suggest(check, checks)}")
    name, *rest = re.split(r"(?:^|\s+)(\w+)=", (case or "").strip())
    return SymptomFilter(name or None, dict(zip(rest[::2], rest[1::2], strict=True)), metric, check)


class BisectDriver:
    """Runs a bisection from the command line, between two revisions or for an alert."""

    def __init__(self, project: Project, virtual: int | None, phone: str | None, budget: timedelta | None) -> None:
        self._project, self._virtual, self._phone = project, virtual, phone
        self._budget_s = None if budget is None else budget.total_seconds()
        self._settings = Settings.from_environment()
        if not (source := find_source(project, self._settings.mirrors)):
            raise UsageError(f"{project.folder} is not in a git repository, and the config names no 'repo'")
        self._source = source
        self._where: str | None = None

    def between(self, good: str, bad: str, suite: str | None, wanted: SymptomFilter) -> BisectResult:
        """Compares `bad` with `good`, and bisects the worst symptom that matches `wanted`."""
        commits, merges = line_of_commits(self._source, good, bad)
        cells = cells_wanted(self._project, suite, wanted)
        phones = [self._phone] if self._phone else []
        request = RunRequest(commits[-1], commits[0], list(cells), phones, cells=cells, bisecting=True, profile="never")
        builder = SubmissionBuilder(self._project, request, self._settings, self._source)
        if builder.leaves_out_changes:
            tell("warning: only commits are searched; `phonerack run --base HEAD` measures your uncommitted changes")
        with open_session(self._settings, self._virtual) as session:
            tell(f"{plural(len(commits) - 1, 'commit')} to search; comparing {bad} with {good}")
            started = time.monotonic()
            run = session.run_prepared(builder)
            if run.status == "cancelled" or not (suspect := worst_suspect(run, wanted)):
                return self._result(_without_a_suspect(run, wanted), commits, None)
            state = BisectState(suspect=suspect, commits=commits, merges=merges, budget_s=self._budget_s)
            self._record(state, state.step("confirm", state.last), run, started)
            return self._result(self._pursue(session, state), commits, suspect)

    def for_alert(self, number: int) -> BisectResult:
        """Bisects an alert's suspect, and records the result on the alert."""
        with open_session(self._settings, self._virtual) as session:
            alert = AlertView.model_validate_json(session.client.call("GET", f"/alerts/{number}"))
            if alert.project != (name := project_name(session.client, self._project)):
                raise UsageError(f"alert {number} is of project '{alert.project}', and this is '{name}'")
            if not (alert.good and alert.bad) or alert.good == alert.bad:
                why = alert.cause or "it has no good commit and bad one"
                raise UsageError(f"alert {number} has no commits to search: {why}")
            cells_to_run(self._project, alert.suspect)
            commits, merges = line_of_commits(self._source, alert.good, alert.bad)
            suspect = alert.suspect.model_copy(update={"phone_id": self._phone_for(session, alert)})
            state = BisectState(suspect=suspect, commits=commits, merges=merges, budget_s=self._budget_s)
            state.expected = alert.change
            tell(f"alert {number}: {alert.title}\n{plural(state.last, 'commit')} to search")
            found = self._pursue(session, state)
            try:
                if not interrupts.arrived():
                    session.client.call("POST", f"/alerts/{number}/bisection", found)
            except LabError as error:  # the result is still worth printing
                tell(f"warning: it could not be recorded on the alert: {error}")
        result = self._result(found, commits, suspect)
        if found.status == "absent" and alert.status == "open":
            result.advice = f"Alert {number} stays open until you dismiss it."
        return result

    def _phone_for(self, session: Session, alert: AlertView) -> str:
        phones, name = session.phones(), self._phone or alert.suspect.phone_id
        if named := [phone for phone in phones if phone.answers_to(name)]:
            return named[0].facts.id
        if self._phone:
            raise UsageError(f"no phone here is called '{name}'; {suggest(name, [phone.alias for phone in phones])}")
        raise UsageError(f"the phone of alert {alert.id} is not here; attach it, or name another with --phone")

    def _pursue(self, session: Session, state: BisectState) -> Bisection:
        """Runs the search's steps until it ends, is cancelled or meets an infrastructure error."""
        try:
            while isinstance(step := search.next_step(state), BisectStep):
                interrupts.resume()
                tell(_announcement(state, step))
                started, run = time.monotonic(), self._run(session, state, step)
                if run and run.status == "cancelled":
                    stopped = search.stop(state, f"run {run.id} was cancelled")
                    return stopped.model_copy(update={"runs": [*stopped.runs, run.id]})
                if run:
                    self._record(state, step, run, started)
        except interrupts.Interrupted:
            return search.stop(state, "it was cancelled")
        except LabError as error:
            return search.stop(state, str(error))
        return step

    def _run(self, session: Session, state: BisectState, step: BisectStep) -> RunView | None:
        request = step_request(self._project, state, step, "normal")
        try:
            return session.run(self._project, request, quiet=True)
        except UsageError as error:  # such as a file that this commit lacks
            if step.purpose == "confirm":
                raise
            search.record(state, BisectRun(step=step, reading=unusable("skipped", str(error))))
            tell(f"  skipped: {error}")
            return None

    def _record(self, state: BisectState, step: BisectStep, run: RunView, started: float) -> None:
        suspect, reading = state.suspect, read_run(run, state.suspect)
        search.record(state, BisectRun(step=step, reading=reading, run=run.id, spent_s=time.monotonic() - started))
        own = [job for job in run.jobs if (job.suite, job.device.id) == (suspect.suite, suspect.phone_id)]
        if own and not self._where:
            wanted = suspect.build, suspect.case, suspect.params
            labels = (case.label for case in own[0].cases if (case.build, case.name, case.params) == wanted)
            what = suspect.metric or ("the build" if suspect.check == BUILD else f"the {suspect.check} check")
            self._where = f"{what} of {suspect.suite} {next(labels, suspect.case)} on {own[0].phone_label}"
            tell(f"looking at {self._where}")
        tell(f"  run {run.id}: {reading.note}{_judgement(state, state.probes[-1])}")

    def _result(self, found: Bisection, commits: list[str], suspect: Suspect | None) -> BisectResult:
        listed = dict.fromkeys([*found.culprits[: _MOST_LISTED - 1], *found.culprits[-1:]])
        subjects = {one: (self._source.revision(one) or Revision(name=one)).subject or "" for one in listed}
        advice, git = None, self._source.repository
        tip = git.commit_of(f"{found.culprits[0]}^2") if found.status == "found" else None
        if tip and (fork := git.try_git("merge-base", f"{found.culprits[0]}^1", tip)) and fork != tip:
            flags = {"--config": config_flag(self._project), "--phone": self._phone, "--virtual": self._virtual}
            words = [str(word) for flag in flags.items() if flag[1] for word in flag]
            advice = f"To search its branch: {shlex.join(['phonerack', 'bisect', fork[:12], tip[:12], *words])}"
        own = {"good": commits[0], "bad": commits[-1], "where": self._where, "subjects": subjects, "advice": advice}
        result = BisectResult(**dict(found), **own, suspect=suspect)
        if found.status == "found":
            culprit = found.culprits[0]
            result.author = printable(git.git("log", "-1", "--no-show-signature", "--format=%aN", culprit))
            names = git.git("diff-tree", "-r", "-z", "--name-only", commits[commits.index(culprit) - 1], culprit)
            result.files = [printable(name) for name in names.split("\0") if name]
        return result


def _without_a_suspect(run: RunView, wanted: SymptomFilter) -> Bisection:
    """Returns the result for a first comparison that showed no symptom, or raises if the filter names nothing."""
    cases = [case for job in run.jobs for case in job.cases if wanted.covers(case.build, case.name, case.params)]
    if run.status in ("cancelled", "inconclusive") or (run.status == "failed" and not any(c.metrics for c in cases)):
        return Bisection(status="unclear", finding=f"The two could not be compared: {run.reason}.", runs=[run.id])
    if wanted.case and not cases:
        names = {case.name for job in run.jobs for case in job.cases}
        raise UsageError(f"no case is called '{wanted.case}'; {suggest(wanted.case, names)}")
    if wanted.metric and any(case.comparisons for case in cases):
        names = {one.metric for case in cases for one in case.comparisons}
        raise UsageError(f"no metric called '{wanted.metric}' was compared; {suggest(wanted.metric, names)}")
    finding = f"The {wanted.check} check does not fail." if wanted.check else f"Nothing is worse: {run.reason}."
    return Bisection(status="absent", finding=finding, runs=[run.id])


def _announcement(state: BisectState, step: BisectStep) -> str:
    against = "" if step.base is None else f" against {state.name(step.base)}"
    if step.purpose != "search":
        return f"{step.purpose}ing {state.name(step.head)}{against}"
    statuses = CommitStatuses(state)
    if step.head == statuses.good:
        return f"making sure that {state.name(step.head)} is good"
    return f"{plural(statuses.bad - statuses.good, 'commit')} left; trying {state.name(step.head)}{against}"


def _judgement(state: BisectState, probe: BisectRun) -> str:
    """Returns the end of a probe's progress line, which says what the search made of the probe."""
    if probe.reading.outcome == "trouble":
        return "; that is an infrastructure problem"
    if probe.doubted:
        return "; that does not confirm the earlier result, so the search goes back"
    if probe.step.purpose != "search":
        return ""
    words = {"open": "not clear yet", "noisy": "unclear, so set aside", "partial": "part of the change"}
    standing = CommitStatuses(state).standings[probe.step.head]
    return f"; {words.get(standing, standing)}"


def print_result(result: BisectResult, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    lines = [f"{commit[:12]}  {subject}" for commit, subject in result.subjects.items()]
    if unlisted := len(result.culprits) - len(lines):
        lines.insert(-1, f"({unlisted:,} more)")
    lines += [f"  Author: {result.author}"] * bool(result.author)
    lines += [f"  Changed: {some(result.files, _MOST_FILES)}"] * bool(result.files)
    lines += [""] * bool(lines) + [result.finding]
    runs = ", ".join(map(str, result.runs))
    lines += filter(None, (result.where and f"Symptom: {result.where}", runs and f"Runs: {runs}", result.advice))
    write(printable("\n".join(lines)) + "\n")
