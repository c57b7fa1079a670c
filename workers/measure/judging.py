"""Turns what a cell's launches showed into a result for each of its cases."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from workers.measure.launcher import Observation, SideFailed
from workers.measure.offload_checks import check_offload, least_offloaded
from workers.measure.output_checks import check_output
from workers.measure.paired import Comparison
from workers.measure.value_checks import check_bounds, check_speed, check_temperature
from workers.protocol import CasePlan, CaseResult, CaseStatus, Cell, Check, MetricComparison, Sample, Side
from workers.runtimes import Reading
from workers.runtimes.metrics import INFORMING, TEMPERATURE
from workers.text import shorten

NOTHING_DIFFERED = "nothing differed: both sides have the same files"
_SIDES: tuple[Side, ...] = ("base", "head")
_STORED_TEXT = 20_000


@dataclass
class Evidence:
    """`comparisons` is by case name and metric."""

    observations: Sequence[Observation]
    hiccups: Sequence[SideFailed]
    comparisons: Mapping[tuple[str, str], Comparison] = field(default_factory=dict)
    failures: dict[Side, SideFailed] = field(default_factory=dict)
    base_missing: bool = False
    identical: bool = False

    def readings(self, side: Side) -> list[Reading]:
        return [seen.reading for seen in self.observations if seen.reading and seen.launch.side == side]


def decides(cell: Cell, case: str, metric: str) -> bool:
    return metric not in INFORMING or any(plan.name == case and metric in plan.metrics for plan in cell.cases)


def judge_cell(cell: Cell, evidence: Evidence) -> list[CaseResult]:
    plans = {plan.name: plan for plan in cell.cases}
    for reading in evidence.readings("head") + evidence.readings("base"):
        for name in reading.metrics:  # rows that only the output could tell of
            plans.setdefault(name, CasePlan(name=name, params=cell.cases[0].params, metrics={}))
    shared = list(_cell_checks(cell, evidence))
    return [_judge_case(cell, plan, evidence, shared) for plan in plans.values()]


def _cell_checks(cell: Cell, evidence: Evidence) -> Iterator[Check]:
    head_failed, base_failed = evidence.failures.get("head"), evidence.failures.get("base")
    if head_failed and base_failed:
        message = f"both sides fail: the head {head_failed}, and the base {base_failed}"
        yield Check(name="base", status="unknown", message=message, detail=head_failed.detail)
    elif head_failed:
        yield Check(name="launch", status="failed", message=f"the program {head_failed}", detail=head_failed.detail)
    elif base_failed:
        message = f"the base is unusable: it {base_failed}"
        yield Check(name="base", status="unknown", message=message, detail=base_failed.detail)
    elif evidence.base_missing:
        yield Check(name="base", status="unknown", message="the base is unusable: it was not built")
    for hiccup in evidence.hiccups:
        message = f"one launch of the {hiccup.side} {hiccup}; the next one worked"
        yield Check(name="launch", status="notice", message=message, detail=hiccup.detail)
    if head_failed:
        return
    head, base = evidence.readings("head"), [] if base_failed else evidence.readings("base")
    sensors = [seen.launch.sensors for seen in evidence.observations if _counts(seen, "head")]
    yield from check_output(cell.expect.output, head, base)
    yield from check_offload(cell.expect, head, base)
    yield from check_temperature(cell.expect.temperature_c, sensors)


def _counts(seen: Observation, side: Side) -> bool:
    return seen.reading is not None and seen.launch.side == side and not seen.launch.warmup


def _samples(case: str, observations: Sequence[Observation]) -> Iterator[Sample]:
    for index, seen in enumerate(observations):
        if seen.reading and not seen.launch.warmup:
            values = {**seen.reading.metrics.get(case, {}), TEMPERATURE: seen.launch.sensors.temperature_c}
            for metric, value in values.items():
                if value is not None:
                    yield Sample(launch=index, metric=metric, value=value)


def _judge_case(cell: Cell, plan: CasePlan, evidence: Evidence, shared: list[Check]) -> CaseResult:
    samples = list(_samples(plan.name, evidence.observations))
    values: dict[Side, dict[str, list[float]]] = {"base": {}, "head": {}}
    for sample in samples:
        values[evidence.observations[sample.launch].launch.side].setdefault(sample.metric, []).append(sample.value)
    comparisons = [
        MetricComparison(
            metric=metric,
            base=statistics.median(values["base"][metric]),
            decides=decides(cell, case, metric),
            **vars(found),
        )
        for (case, metric), found in evidence.comparisons.items()
        if case == plan.name and found.pairs
    ]
    checks = [*check_speed(comparisons), *shared]
    if "head" not in evidence.failures:
        checks += _metric_checks(cell, plan, evidence, values)
    status, reason = _conclude(checks)
    if not checks and not set(values["head"]) - {TEMPERATURE}:
        checks = [Check(name="launch", status="notice", message="only the exit status was checked")]
    worst = {side: least_offloaded(evidence.readings(side)) for side in _SIDES}
    texts = {side: readings[-1].text for side in _SIDES if (readings := evidence.readings(side))}
    return CaseResult(
        name=plan.name,
        params=plan.params,
        status=status,
        reason=reason or (NOTHING_DIFFERED if evidence.identical else None),
        failure=evidence.failures["head"].failure if "head" in evidence.failures else None,
        checks=checks,
        samples=samples,
        comparisons=comparisons,
        offload={
            side: [entry.model_copy(update={"model": cell.options.get("model")}) for entry in reading.offload]
            for side, reading in worst.items()
            if reading
        },
        output={side: shorten(text, _STORED_TEXT) for side, text in texts.items() if text is not None},
    )


def _metric_checks(
    cell: Cell, plan: CasePlan, evidence: Evidence, values: Mapping[Side, Mapping[str, list[float]]]
) -> Iterator[Check]:
    # A bound on decoding is for the cases that decode. If none does, it lacks evidence in all of them.
    anywhere = {name for reading in evidence.readings("head") for row in reading.metrics.values() for name in row}
    bounds = cell.expect.metric_bounds
    mine = {name: bound for name, bound in bounds.items() if name in values["head"] or name not in anywhere}
    yield from check_bounds(mine, values["head"])
    for metric in values["base"]:
        if metric not in values["head"] and metric != TEMPERATURE and decides(cell, plan.name, metric):
            yield Check(name="metric", status="unknown", message=f"the base reports {metric} and the head does not")


def _conclude(checks: Sequence[Check]) -> tuple[CaseStatus, str | None]:
    if failed := [check.message for check in checks if check.status == "failed"]:
        return "failed", "; ".join(failed)
    if unknown := [check.message for check in checks if check.status == "unknown"]:
        return "inconclusive", "; ".join(unknown)
    return "passed", None
