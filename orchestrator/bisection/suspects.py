"""Chooses the symptom to search for, from a run of the bad commit against the good one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.api_models.history import Suspect
from orchestrator.api_models.runs import CaseView, JobView, RunView
from orchestrator.bisection.outcomes import BUILD, DISTORTING, against_base
from workers.common.text import spell
from workers.protocol import Cell, Params

# A wrong result outranks a slow one, and a slowdown outranks a bound that it may have caused to be missed.
_BROKEN, _SLOWER, _OUT_OF_BOUNDS, _LEANING, _STEADY = range(5)


@dataclass(frozen=True)
class SymptomFilter:
    """The case, parameters, metric or check that the user asked to bisect.

    `settings` holds parameter values as text, and may include `build`.
    """

    case: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    metric: str | None = None
    check: str | None = None

    def covers(self, build: str, name: str | None, params: Params) -> bool:
        own = {"build": build, **params}
        is_set = all(key in own and spell(own[key]) == value for key, value in self.settings.items())
        return is_set and (name is None or self.case in (None, name))


def cell_of(cells: Sequence[Cell], suspect: Suspect) -> Cell | None:
    own = [
        (cell, plan)
        for cell in cells
        for plan in cell.cases
        if (cell.build, plan.params) == (suspect.build, suspect.params)
    ]
    # A case that appears only in a launch's output has the parameters of its cell's first case.
    return next((cell for cell, plan in own if plan.name == suspect.case), own[0][0] if own else None)


def worst_suspect(run: RunView, wanted: SymptomFilter) -> Suspect | None:
    """Returns the run's most severe symptom among those that match the filter.

    If nothing failed, that is the metric that leans furthest towards worse, which more launches may still confirm.
    """
    found = [
        ranked
        for job in run.jobs
        for case in job.cases
        if wanted.covers(case.build, case.name, case.params)
        for ranked in _suspects(run, job, case, wanted)
    ]
    return min(found, key=lambda ranked: ranked[0])[1] if found else None


def _suspects(
    run: RunView, job: JobView, case: CaseView, wanted: SymptomFilter
) -> Iterator[tuple[tuple[int, float], Suspect]]:
    where = Suspect(suite=job.suite, build=case.build, case=case.name, params=case.params, phone_id=job.device.id)
    failed: list[str] = [check.name for check in case.checks if check.status == "failed"]
    unbuilt = case.build, job.device.target, "head", "failed"
    if any((build.name, build.target, build.side, build.status) == unbuilt for build in run.builds):
        failed = [BUILD]
    for name in failed if not wanted.metric else ():
        if wanted.check in (None, name):
            order = (BUILD, *DISTORTING)
            rank = (_BROKEN, order.index(name)) if name in order else (_OUT_OF_BOUNDS, 0)
            yield rank, where.model_copy(update={"check": name})
    for one in against_base(case) if not wanted.check else ():
        if one.metric == wanted.metric or (one.decides and not wanted.metric):
            better = case.metrics[one.metric].better
            gain = (one.change or 0) * (1 if better == "higher" else -1)
            kind = {"worse": _SLOWER, "inconclusive": _LEANING}.get(one.verdict, _STEADY)
            yield (kind, gain), where.model_copy(update={"metric": one.metric, "better": better})
