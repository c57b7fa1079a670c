"""One cell from start to end: flash, launch, judge, and rule out damaged files before blaming the code."""

from collections.abc import Mapping

from workers.device.flashing import Flasher, NoSpace
from workers.expectations import Direction
from workers.measure.judging import Evidence, decides, judge_cell
from workers.measure.launcher import Bench, Launcher, SideFailed
from workers.measure.paired import Comparison, compare
from workers.protocol import CaseResult, Cell, File, Launch, Side, Tree
from workers.runtimes.metrics import DIRECTIONS

_SEPARATOR = "\0"


def measure_cell(bench: Bench, flasher: Flasher, cell: Cell) -> tuple[list[Launch], list[CaseResult]]:
    trees = dict(bench.order.trees[cell.build])
    base_missing = bench.order.has_base and "base" not in trees
    identical = trees.get("base") == trees["head"] and cell.models.get("base") == cell.models.get("head")
    if identical:
        del trees["base"]
    models: dict[str, File] = {side: model for side, model in cell.models.items() if side in trees}
    for _ in range(2):
        try:
            flasher.flash(list(trees.values()), models)
        except NoSpace as error:
            return [], cell.unmeasured("skipped", str(error))
        evidence = _gather(bench, cell, trees)
        evidence.base_missing, evidence.identical = base_missing, identical
        cases = judge_cell(cell, evidence)
        trouble = evidence.failures or any(case.status == "failed" for case in cases)
        if not trouble or not flasher.discard_damaged(list(trees.values()), models):
            return [seen.launch for seen in evidence.observations], cases
    reason = "its files changed on the phone twice: the program overwrites them, or the storage is failing"
    return [], cell.unmeasured("inconclusive", reason)


def _gather(bench: Bench, cell: Cell, trees: Mapping[Side, Tree]) -> Evidence:
    launcher = Launcher(bench, cell, trees)
    evidence = Evidence(launcher.observations, launcher.hiccups)
    settings = bench.order.measure

    def launch_until(side: Side, successes: int) -> None:
        try:
            while side not in evidence.failures and launcher.successes(side) < successes:
                launcher.run(side)
        except SideFailed as failed:
            evidence.failures[side] = failed

    if "base" in trees:
        try:
            evidence.comparisons = _compare(bench, cell, launcher)
            return evidence
        except SideFailed as failed:
            evidence.failures[failed.side] = failed
    if "head" in evidence.failures:
        # The head is to blame only if the base still works on this phone, now.
        launch_until("base", launcher.successes("base") + 1)
    launch_until("head", settings.warmup + settings.launches)
    return evidence


def _compare(bench: Bench, cell: Cell, launcher: Launcher) -> dict[tuple[str, str], Comparison]:
    declared = {(plan.name, name): better for plan in cell.cases for name, better in plan.metrics.items()}
    # Which rows exist is known only once a launch has printed them, so these two fill as it goes.
    direction: dict[str, Direction] = {}
    informing: set[str] = set()

    def measure(side: Side) -> dict[str, float]:
        values = {}
        for case, metrics in launcher.run(side).metrics.items():
            for metric, value in metrics.items():
                if better := declared.get((case, metric)) or DIRECTIONS.get(metric):
                    key = f"{case}{_SEPARATOR}{metric}"
                    values[key], direction[key] = value, better
                    if not decides(cell, case, metric):
                        informing.add(key)
        return values

    settings = bench.order.measure
    found = compare(
        measure,
        family_size=bench.order.family_size,
        direction=direction,
        tolerance=settings.tolerance_fraction,
        max_pairs=settings.max_pairs,
        warmup=settings.warmup,
        informing=informing,
    )
    return {key.partition(_SEPARATOR)[::2]: comparison for key, comparison in found.items()}
