"""Lists the commits of a bisection, and builds the request for each of its runs."""

from collections.abc import Sequence

from orchestrator.analysis.pytest_cases import is_of_tests
from orchestrator.api_models.history import MOST_COMMITS, Suspect
from orchestrator.bisection.outcomes import METRIC_OF_A_TEST
from orchestrator.bisection.state import BisectState, BisectStep
from orchestrator.bisection.suspects import SymptomFilter, cell_of
from orchestrator.config.project import Project
from orchestrator.planning.submission import Priority
from orchestrator.submit.prepare import RunRequest
from orchestrator.submit.revisions import GitSource
from workers.common.errors import UsageError
from workers.common.text import shorten, spell, suggest
from workers.runtimes.metrics import DETERMINISTIC, MEMORY


def line_of_commits(source: GitSource, good: str, bad: str) -> tuple[list[str], list[int]]:
    """Returns the commits from `good` to `bad`, and the indices of the merges among them.

    The path follows first parents as long as they lead to `good`.
    """
    git, ends = source.repository, []
    for name in (good, bad):
        if not (commit := git.commit_of(name)):
            raise UsageError(f"unknown revision '{name}' in {source.location}")
        ends.append(commit)
    first, last = ends
    if first == last:
        raise UsageError(f"'{good}' and '{bad}' are the same commit")
    rows = git.git("rev-list", "--parents", "--ancestry-path", f"{first}..{last}").splitlines()
    parents = {commit: own for commit, *own in map(str.split, rows)}
    if not parents:
        swapped = git.try_git("merge-base", "--is-ancestor", last, first) is not None
        advice = "give the older one first" if swapped else "`git merge-base` finds one that is"
        if not swapped and git.is_shallow():
            advice = "this clone is shallow, and `git fetch --unshallow` gets the commits between"
        raise UsageError(f"'{good}' is not an ancestor of '{bad}'; {advice}")
    line = [last]
    while line[-1] != first:
        line.append(next(one for one in parents[line[-1]] if one in parents or one == first))
    if len(line) - 1 > MOST_COMMITS:
        raise UsageError(f"there are {len(line) - 1:,} commits to search, and the limit is {MOST_COMMITS:,}")
    line.reverse()
    return line, [index for index, commit in enumerate(line) if len(parents.get(commit, ())) > 1]


def cells_to_run(project: Project, suspect: Suspect) -> Sequence[int]:
    """Returns the index of the suspect's cell, and of its reference cell if the check may compare with that."""
    if not (cell := cell_of(project.cells.get(suspect.suite, []), suspect)):
        settings = shorten(" ".join(f"{key}={spell(value)}" for key, value in suspect.params.items()), 200)
        case = f"{suspect.case} ({settings})" if settings else suspect.case
        raise UsageError(f"the config has no case {case} of build {suspect.build} in suite {suspect.suite}")
    needs_reference = suspect.check in ("output", "file", "metric", "speed", "quality") and cell.reference is not None
    return [cell.index, cell.reference or 0] if needs_reference else [cell.index]


def step_request(project: Project, state: BisectState, step: BisectStep, priority: Priority) -> RunRequest:
    suspect = state.suspect
    takes_time = suspect.metric and suspect.metric not in DETERMINISTIC | {MEMORY}
    return RunRequest(
        state.commits[step.head],
        None if step.base is None else state.commits[step.base],
        suites=[suspect.suite],
        cells={suspect.suite: cells_to_run(project, suspect)},
        phones=[suspect.phone_id],
        baseline=False,
        priority=priority,
        bisecting=True,
        narrowing=step.purpose != "confirm",
        # Only the culprit against its parent is worth a profile. A small change may be proven only by several runs.
        profile="always" if step.purpose == "verify" and takes_time else "never",
    )


def cells_wanted(project: Project, suite: str | None, wanted: SymptomFilter) -> dict[str, list[int]]:
    """Returns the indices of the cells to run in the first comparison, by suite.

    A case name that no cell declares filters nothing out, because some cases appear only in a launch's output.
    """
    if suite is not None and suite not in project.cells:
        raise UsageError(f"no suite is called '{suite}'; {suggest(suite, project.cells)}")
    plans = [
        (name, cell, plan)
        for name in ([suite] if suite else project.cells)
        for cell in project.cells[name]
        for plan in cell.cases
    ]
    if wanted.metric and not (plans := [one for one in plans if not is_of_tests(one[1])]):
        raise UsageError(METRIC_OF_A_TEST)
    is_declared = any(plan.name == wanted.case for _, _, plan in plans)
    found: dict[str, list[int]] = {}
    for name, cell, plan in plans:
        if wanted.covers(cell.build, plan.name if is_declared else None, plan.params):
            found.setdefault(name, []).extend(one for one in (cell.index, cell.reference) if one is not None)
    if not found:
        raise UsageError(f"no case has {' '.join(f'{key}={value}' for key, value in wanted.settings.items())}")
    return found
