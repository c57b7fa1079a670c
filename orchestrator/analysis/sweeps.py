"""Names the best cell of a sweep, and says when that has moved."""

from collections import Counter
from collections.abc import Mapping, Sequence

from orchestrator.analysis.sweep_rejections import Rejections
from orchestrator.api_models.runs import CaseView, JobView, Sweep

# By case label, metric and side: each sample's place among the job's launches, and its value.
Timelines = Mapping[tuple[str, str, str], Sequence[tuple[int, float]]]


def find_sweeps(
    job: JobView, timelines: Timelines, earlier: Sequence[Sweep], tolerance: float, rejections: Rejections
) -> list[Sweep]:
    """Finds the best cell for each case and metric that a job measured in several cells.

    `earlier` has the sweeps from the last run of this suite on this phone. A base in the same run takes its place.
    """
    groups: dict[tuple[str, str], dict[str, CaseView]] = {}
    cells, is_out = Counter(case.name for case in job.cases if case.launches), rejections.among(job)
    # A cell that is fast but wrong is not the best.
    for case in (case for case in job.cases if cells[case.name] > 1 and not is_out(case)):
        for metric, measured in case.metrics.items():
            if measured.better and case.is_speed(metric):
                groups.setdefault((case.name, metric), {})[case.label.removeprefix(case.name).strip()] = case
    return [_sweep(name, metric, own, timelines, earlier, tolerance) for (name, metric), own in groups.items()]


def _sweep(
    name: str,
    metric: str,
    cells: Mapping[str, CaseView],
    timelines: Timelines,
    earlier: Sequence[Sweep],
    tolerance: float,
) -> Sweep:
    from workers.measure.stats.ranking import leaders  # numpy takes a tenth of a second to import

    higher = next(iter(cells.values())).metrics[metric].better == "higher"
    is_exact = all(case.metrics[metric].deterministic for case in cells.values())

    def leading(own: Mapping[str, Sequence[tuple[int, float]]]) -> list[str]:
        if not is_exact:
            return leaders(own, higher, tolerance)
        top = (max if higher else min)(samples[0][1] for samples in own.values())
        return [label for label, samples in own.items() if samples[0][1] == top]

    best, *close = leading({label: timelines[case.label, metric, "head"] for label, case in cells.items()})
    on_base = {label: own for label, case in cells.items() if (own := timelines.get((case.label, metric, "base")))}
    before = next(([s.best, *s.close] for s in earlier if (s.case, s.metric) == (name, metric)), None)
    if len(on_base) == len(cells):
        before = leading(on_base)
    # Tied cells swap places by chance, so the best cell has moved only if the order is clear both times.
    moved = before is not None and before[0] in cells and before[0] not in (best, *close) and best not in before
    value = cells[best].metrics[metric].value
    return Sweep(
        case=name,
        metric=metric,
        best=best,
        value=value,
        close=close,
        moved_from=before[0] if before and moved else None,
    )
