"""Names the best cell of a sweep, and says when that has moved."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from orchestrator.analysis.sweep_rejections import Rejections
from orchestrator.api_models.runs import CaseView, JobView, Sweep
from workers.runtimes.metrics import only_informs

Scores = Mapping[str, Sequence[float]]  # by cell; higher is better


def find_sweeps(job: JobView, earlier: Sequence[Sweep], tolerance: float, rejections: Rejections) -> list[Sweep]:
    """Finds the best cell for each case and metric that a job measured in several cells.

    `earlier` has the sweeps from the last run of this suite on this phone. A base in the same run takes its place.
    """
    groups: dict[tuple[str, str], dict[str, CaseView]] = {}
    cells, is_out = Counter(case.name for case in job.cases if case.launches), rejections.among(job)
    # A cell that is fast but wrong is not the best.
    for case in (case for case in job.cases if cells[case.name] > 1 and not is_out(case)):
        for metric, measured in case.metrics.items():
            if measured.better and not only_informs(metric):
                groups.setdefault((case.name, metric), {})[case.label.removeprefix(case.name).strip()] = case
    return [_sweep(name, metric, own, earlier, tolerance) for (name, metric), own in groups.items()]


def _sweep(name: str, metric: str, cells: Mapping[str, CaseView], earlier: Sequence[Sweep], tolerance: float) -> Sweep:
    sign = 1 if next(iter(cells.values())).metrics[metric].better == "higher" else -1
    best, *close = _leaders(
        {label: [sign * v for v in case.metrics[metric].steady] for label, case in cells.items()}, tolerance
    )
    on_base = {
        label: [sign * point.base for point in comparison.points]
        for label, case in cells.items()
        for comparison in case.comparisons
        if (comparison.role, comparison.metric) == ("base", metric) and comparison.points
    }
    before = next(([s.best, *s.close] for s in earlier if (s.case, s.metric) == (name, metric)), None)
    if len(on_base) == len(cells):
        before = _leaders(on_base, tolerance)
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


def _leaders(scores: Scores, tolerance: float) -> list[str]:
    """The best cell, then those that its samples do not clearly beat."""
    best, *others = sorted(scores, key=lambda label: -statistics.median(scores[label]))

    def beaten(label: str) -> bool:
        ours, theirs = scores[best], scores[label]
        gap = statistics.median(ours) - statistics.median(theirs)
        wins = sum(a > b for a in ours for b in theirs) / (len(ours) * len(theirs))
        return gap > tolerance * abs(statistics.median(ours)) and wins >= 0.9

    return [best, *(label for label in others if not beaten(label))]
