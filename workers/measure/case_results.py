"""Turns the observations from a cell's launches into a result for each of its cases."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from workers.common.text import bounded, number, plural
from workers.measure import sustained
from workers.measure.checks import acceleration, conditions, crashes, perplexity
from workers.measure.checks.driver import check_driver
from workers.measure.checks.files import check_file
from workers.measure.checks.logs import worst_of
from workers.measure.checks.metrics import (
    Compared,
    check_bounds,
    check_comparison,
    check_positive,
    check_temperature,
    explain_missing_energy,
    unknown_metric,
)
from workers.measure.checks.offload import check_offload, least_offloaded
from workers.measure.checks.offload_changes import check_change
from workers.measure.checks.output import NOTHING_TO_COMPARE, STORED_TEXT, check_output
from workers.measure.checks.output_changes import OtherOutput, OutputRules
from workers.measure.context import JobContext
from workers.measure.launch.launcher import Observation
from workers.measure.metric_policy import MetricPolicy
from workers.measure.named_metrics import bounds_for_each, check_names, folded
from workers.measure.rounds import Round, is_within
from workers.measure.samples import levels_of, take_samples
from workers.measure.stats.rules import Comparison
from workers.measure.variant import Variant
from workers.protocol import CasePlan, CaseResult, Check, EnergyNote, MetricComparison, Produced, Role, Sustained
from workers.protocol.expectations import LEAST_MAX_PAIRS
from workers.protocol.offload import Acceleration, Offload
from workers.runtimes import Reading
from workers.runtimes.metrics import (
    ENERGY_METRICS,
    FIRST_LOAD,
    LOAD,
    MEMORY,
    POWER,
    RELATIVE,
    SUSTAINED_RATIO,
    TEMPERATURE,
)
from workers.runtimes.registry import is_cpu_backend

_DRIFT_WORTH_TELLING = 0.1


@dataclass
class CellEvidence:
    """The launches and comparisons collected for one cell, which the checks examine.

    `gaps` holds checks that report comparisons which could not be made, and notices about the set-up. `identical` lists
    the roles that were not launched because they have the same files as the head. `job_lacks_s` is the further time
    that would settle the job's comparisons. `no_meter` says why the phone cannot measure power.
    """

    head: Variant
    observations: Sequence[Observation]
    rounds: list[Round] = field(default_factory=list)
    gaps: list[Check] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    identical: list[Role] = field(default_factory=list)
    cores: str | None = None
    job_lacks_s: float = 0
    no_meter: str | None = None

    def launches(self, role: Role) -> list[Observation]:
        return [seen for seen in self.observations if seen.launch.side == role]

    def readings(self, role: Role) -> list[Reading]:
        return [seen.reading for seen in self.launches(role) if seen.reading]

    def produced(self, role: Role) -> list[Produced]:
        """The distinct outputs of one side's successful launches."""
        made = (Produced(text=seen.reading.text, files=seen.files) for seen in self.launches(role) if seen.reading)
        return list({(one.text, *one.files.values()): one for one in made}.values())

    def energy(self, has_figure: bool) -> EnergyNote | None:
        """The source of a case's power, or else why it has none."""
        notes = [seen.energy for seen in self.launches("head") if seen.energy]
        if has_figure:
            return next((EnergyNote(source=note.source) for note in notes if note.source), None)
        reasons = [note.reason for note in notes if note.reason]
        reason = statistics.mode(reasons) if reasons else self.no_meter
        return EnergyNote(reason=reason) if reason else None

    @property
    def roles(self) -> list[Role]:
        return list(dict.fromkeys(seen.launch.side for seen in self.observations))

    @property
    def needs_no_comparison(self) -> bool:
        """Whether no comparison is expected: the other side is identical, or this cell is the reference."""
        return not self.rounds and (bool(self.identical) or self.head.cell.reference == self.head.cell.index)


class CaseChecker:
    """Runs all checks on a cell's evidence, and builds a `CaseResult` for each case."""

    def __init__(self, context: JobContext, policy: MetricPolicy, evidence: CellEvidence) -> None:
        self._context = context
        self._policy = policy
        self._evidence = evidence
        self._cell = policy.cell
        self._noise = context.order.noise_pairs is not None

    def cases(self) -> list[CaseResult]:
        evidence, plans = self._evidence, {plan.name: plan for plan in self._cell.cases}
        for reading in evidence.readings("head") + evidence.readings("base") + evidence.readings("baseline"):
            for name in reading.metrics:  # some cases are known only from the output
                plans.setdefault(name, CasePlan(name=name, params=self._cell.cases[0].params, metrics={}))
        shared = [*evidence.gaps, *self._launch_checks()]
        if evidence.readings("head") and not self._noise:
            shared += self._result_checks()
        return [self._case(plan, shared) for plan in plans.values()]

    def _launch_checks(self) -> Iterator[Check]:
        evidence = self._evidence
        for round_ in evidence.rounds:
            family = self._context.order.family_size
            yield from crashes.check_errors(round_.head_launches, round_.other_launches, round_.other, family)
            yield from conditions.check_who_throttles(round_)
        yield from crashes.check_unpaired_errors(
            [seen for seen in evidence.launches("head") if seen.launch.phase not in ("base", "baseline")],
            evidence.launches("base") + evidence.launches("baseline"),
            same_as_base="base" in evidence.identical,
        )
        for variant in (evidence.head, *(round_.other for round_ in evidence.rounds)):
            yield from check_driver(variant, evidence.launches(variant.role))
        yield from conditions.check_heat(evidence.observations)
        for refused in self._context.conditions.refused:
            yield conditions.condition_notice("setting_refused", f"the phone could not be set to {refused}")

    def _result_checks(self) -> Iterator[Check]:
        evidence, expect = self._evidence, self._cell.expect
        head, produced = evidence.readings("head"), evidence.produced("head")
        rules = OutputRules.of(self._cell, self._context.order.runtime, head)
        others = [
            OtherOutput(
                variant.role,
                variant.name,
                variant.title,
                evidence.produced(variant.role),
                rules.texts(evidence.readings(variant.role)),
            )
            for variant in (round_.other for round_ in evidence.rounds)
        ]
        yield from check_output(
            rules,
            rules.texts(head),
            others,
            self._cell.accepted,
            is_language=any(reading.generated for reading in head),
            needs_no_comparison=evidence.needs_no_comparison,
            same_as_base="base" in evidence.identical,
        )
        for file in expect.files or ():
            yield from check_file(
                file,
                produced,
                others,
                self._cell.accepted,
                tree=evidence.head.tree,
                blobs=self._context.blobs,
                needs_no_comparison=evidence.needs_no_comparison,
            )
        worst = least_offloaded(head)
        yield from check_offload(expect, self._context.asked_by(evidence.head), head)
        for other in (round_.other for round_ in evidence.rounds if round_.other.role != "reference"):
            if before := least_offloaded(evidence.readings(other.role)):
                for check in check_change(worst, before, other.title):
                    yield check.model_copy(update={"side": other.role})
        yield from worst_of([seen.checks for seen in evidence.launches("head") if seen.reading])
        yield from check_temperature(expect.temperature_c, evidence.observations)

    @cached_property
    def _head_rows(self) -> set[str]:
        return {name for reading in self._evidence.readings("head") for name in reading.metrics}

    @cached_property
    def _head_metrics(self) -> set[str]:
        rows = (row for reading in self._evidence.readings("head") for row in reading.metrics.values())
        names = {name for row in rows for name in row}
        return names | {FIRST_LOAD} if LOAD in names else names

    @cached_property
    def _compared(self) -> dict[str, list[tuple[Round, str, Comparison]]]:
        """Each case's comparisons, with their rounds and metrics."""
        by_case: dict[str, list[tuple[Round, str, Comparison]]] = {}
        for round_ in self._evidence.rounds:
            for (case, metric), found in round_.comparisons.items():
                by_case.setdefault(case, []).append((round_, metric, found))
        return by_case

    def _case(self, plan: CasePlan, shared: list[Check]) -> CaseResult:
        evidence, policy = self._evidence, self._policy
        curves: dict[Role, Sustained] = {}
        for role in evidence.roles:
            launches = [seen for seen in evidence.launches(role) if seen.launch.phase == "sustained"]
            if curve := sustained.summarise(policy, plan.name, launches):
                curves[role] = curve
        samples = take_samples(policy, plan.name, evidence.observations, curves)
        levels = {role: levels_of(role, samples, evidence.observations) for role in evidence.roles}
        comparisons, checks = self._comparisons(plan, levels)
        checks += shared
        if evidence.readings("head") and not self._noise:
            checks += self._metric_checks(plan, levels, comparisons)
            values: dict[str, list[float]] = {}
            for sample in samples:
                if evidence.observations[sample.launch].launch.side == "head":
                    values.setdefault(sample.metric, []).append(sample.value)
            checks += check_positive(policy, values)
            losses = perplexity.losses_of(evidence.launches("head"))
            checks += perplexity.check_margin(levels["head"].get(perplexity.PERPLEXITY), losses)
        elif self._noise:
            checks += self._noise_checks(comparisons)
        energy = evidence.energy(POWER in levels["head"])
        checks = folded(policy, [explain_missing_energy(check, energy) for check in checks])
        has_rows = not self._head_rows <= {plan.name}
        if (
            not checks
            and not has_rows
            and not set(levels["head"]) - {TEMPERATURE, MEMORY, *(ENERGY_METRICS if energy else ())}
        ):
            message = "only the exit status was checked"
            checks = [Check(name="metric", status="notice", code="exit_status_only", message=message)]
        kinds = [failure.kind for failure in crashes.failures(evidence.launches("head"))]
        kinds += [check.failure for check in checks if check.failure and check.status == "failed"]
        return CaseResult(
            name=plan.name,
            params=plan.params,
            same_files=bool(evidence.identical) and not evidence.rounds,
            failure=kinds[0] if kinds else None,
            checks=checks,
            samples=samples,
            comparisons=comparisons,
            better={name: way for name in levels["head"] if (way := policy.direction(plan.name, name))},
            offload={
                role: self._with_model_names(worst.offload)
                for role in evidence.roles
                if (worst := least_offloaded(evidence.readings(role)))
            },
            produced={
                role: made[-1].model_copy(update={"text": made[-1].text and bounded(made[-1].text, STORED_TEXT)})
                for role in evidence.roles
                if (made := evidence.produced(role))
            },
            sustained=curves,
            conditions=evidence.conditions,
            cores=evidence.cores,
            drivers=[one for r in evidence.rounds for one in conditions.changed_drivers(r)],
            differences={r.other.name: conditions.differences(evidence.head, r) for r in evidence.rounds},
            models=self._context.contents.model_facts(evidence.head.files),
            libraries=[
                one
                for r in evidence.rounds
                for one in conditions.changed_libraries(self._context, evidence.head, r.other)
            ],
            acceleration=self._acceleration(kinds, comparisons),
            energy=energy,
        )

    def _with_model_names(self, entries: Sequence[Offload]) -> list[Offload]:
        """Labels offload entries with the config's model name, unless the log names several model files."""
        name = self._cell.options.get("model")
        if name is None or len({entry.model for entry in entries} - {None}) > 1:
            return list(entries)
        return [entry.model_copy(update={"model": name}) for entry in entries]

    def _acceleration(self, failures: Sequence[str], comparisons: Sequence[MetricComparison]) -> Acceleration | None:
        evidence, readings = self._evidence, self._evidence.readings("head")
        references = [round_.other for round_ in evidence.rounds if round_.other.role == "reference"]
        theirs = least_offloaded(evidence.readings("reference"))
        on_cpu = bool(theirs and theirs.cpu_only) or any(
            is_cpu_backend(self._context.asked_by(variant)) for variant in references
        )
        speeds = [
            one for one in comparisons if on_cpu and one.role == "reference" and self._policy.is_timed(one.metric)
        ]
        backend = self._cell.expect.backend or self._context.asked_by(evidence.head)
        return acceleration.answers(backend, None if readings else failures[0], least_offloaded(readings), speeds)

    def _comparisons(
        self, plan: CasePlan, levels: Mapping[Role, Mapping[str, float]]
    ) -> tuple[list[MetricComparison], list[Check]]:
        comparisons: list[MetricComparison] = []
        checks: list[Check] = []
        policy, head = self._policy, levels["head"]
        for round_, metric, found in self._compared.get(plan.name, ()):
            other, theirs = round_.other, levels[round_.other.role]
            has_worked = bool(self._evidence.readings(other.role))
            decides = not self._noise and policy.decides(metric, other.role)
            is_lacking = decides and metric in head and has_worked and metric not in theirs
            if is_lacking and self._reported(other.role, plan.name, metric) and not policy.is_incidental(metric):
                message = f"{other.title} reported {metric} only in a warm-up, so it was not compared"
                advice = "raise measure.budget_s, or run again"
                checks.append(unknown_metric("too_few_pairs", metric, message, advice, other.role, "speed"))
            elif is_lacking and metric in plan.metrics:
                message = f"the head reports {metric} and {other.title} does not, so it was not compared"
                advice = f"if the metric is new, list it under measure.informing until {other.title} has it"
                checks.append(unknown_metric("not_compared", metric, message, advice, other.role))
            if metric not in head or metric not in theirs:
                continue  # a metric that the head lost is reported by _lost_metrics
            rule = policy.rule(plan.name, metric)
            if found.verdict == "inconclusive" and policy.first_look_may_do(metric):
                found = replace(found, verdict="same") if is_within(rule, [theirs[metric]], [head[metric]]) else found
            if not found.pairs:
                if decides and found.verdict == "inconclusive":
                    message = f"{metric} was never measured for both the head and {other.title} alike"
                    checks.append(unknown_metric("too_few_pairs", metric, message, None, other.role, "speed"))
                continue
            comparison = MetricComparison(
                role=other.role, against=other.name, metric=metric, base=theirs[metric], decides=decides, **vars(found)
            )
            our_losses, their_losses = map(perplexity.losses_of, (round_.head_launches, round_.other_launches))
            if metric == perplexity.PERPLEXITY and our_losses and their_losses:
                comparison = perplexity.with_uncertainty(comparison, rule, our_losses, their_losses)
                if decides and comparison.verdict == "inconclusive" != found.verdict:
                    comparisons.append(comparison)
                    checks.append(perplexity.too_little_text(comparison, rule, other.title, our_losses))
                    continue
            comparisons.append(comparison)
            key = plan.name, metric
            lacking_s = self._evidence.job_lacks_s if key in round_.out_of_time else None
            compared = Compared(comparison, other.title, rule, head[metric], round_.needed.get(key, 0), lacking_s)
            checks += check_comparison(compared, policy)
        return comparisons, checks

    def _noise_checks(self, comparisons: Sequence[MetricComparison]) -> Iterator[Check]:
        timed = [one for one in comparisons if self._policy.is_timed(one.metric)]
        if timed and (pairs := min(one.pairs for one in timed)) < LEAST_MAX_PAIRS:
            message = f"{plural(pairs, 'pair')} cannot tell the noise: launches failed, or budget_s ran out"
            yield unknown_metric("too_few_pairs", None, message, "raise measure.budget_s or --pairs", name="speed")

    def _reported(self, role: Role, case: str, metric: str) -> float:
        """The share of a side's successful launches that reported the metric."""
        readings = self._evidence.readings(role)
        return statistics.fmean(metric in reading.metrics.get(case, {}) for reading in readings) if readings else 0

    def _is_a_time(self, plan: CasePlan, metric: str) -> bool:
        """Whether a slow phone would change the metric."""
        compared = self._policy.direction(plan.name, metric) and not self._policy.is_deterministic(metric)
        return metric in (SUSTAINED_RATIO, FIRST_LOAD) or bool(compared and metric != MEMORY)

    def _lost_metrics(
        self, plan: CasePlan, other: Variant, levels: Mapping[Role, Mapping[str, float]]
    ) -> Iterator[Check]:
        policy = self._policy
        for metric in levels.get(other.role, {}):
            if (
                policy.direction(plan.name, metric)
                and policy.decides(metric, other.role)
                and not (policy.is_optional(metric) or policy.group(metric))
            ):
                ours, theirs = (self._reported(role, plan.name, metric) for role in ("head", other.role))
                if ours < theirs / 2 or metric not in levels["head"]:
                    message = f"{other.title} reports {metric} and the head {'seldom does' if ours else 'does not'}"
                    advice = "if that is meant, list it under the suite's known_failures with `checks: metric`"
                    yield unknown_metric("metric_lost", metric, message, advice, other.role)

    def _metric_checks(
        self, plan: CasePlan, levels: Mapping[Role, Mapping[str, float]], comparisons: Sequence[MetricComparison]
    ) -> Iterator[Check]:
        evidence, expect, head = self._evidence, self._cell.expect, levels["head"]
        anywhere = self._head_metrics

        def applies(metric: str) -> bool:
            # A bound on decoding is for the cases that decode. If none does, it lacks evidence in all of them.
            return metric in head or not (metric in anywhere or (metric in RELATIVE and evidence.needs_no_comparison))

        measured = [seen for seen in evidence.launches("head") if seen.reading and seen.launch.phase != "sustained"]
        unfit = conditions.unfit_phone([seen for seen in measured if seen.launch.rested])
        excuses = {name: (unfit, conditions.UNFIT_ADVICE) for name in head if unfit and self._is_a_time(plan, name)}
        yield from check_bounds(
            {name: bound for name, bound in bounds_for_each(self._policy, head).items() if applies(name)}, head, excuses
        )
        compared = {name for one in comparisons for name in (one.metric, self._policy.group(one.metric))}
        for metric in expect.limit:
            if applies(metric) and metric not in compared and not evidence.needs_no_comparison:
                why = "was not reported by both sides" if evidence.rounds else NOTHING_TO_COMPARE
                advice = "remove it from expect.limit" if evidence.rounds else "give `--base REV`, or pin a baseline"
                yield unknown_metric("not_compared", metric, f"{metric} has a limit but {why}", advice)
        for other in (round_.other for round_ in evidence.rounds if round_.other.role != "reference"):
            yield from self._lost_metrics(plan, other, levels)
        for other in (round_.other for round_ in evidence.rounds if plan.groups):
            printed = [evidence.readings(role) for role in ("head", other.role)]
            ours, theirs = ({name for one in own for name in one.metrics.get(plan.name, {})} for own in printed)
            yield from check_names(self._policy, ours, other, theirs) if printed[1] else ()
        for metric, pinned in self._cell.pinned.get(plan.name, {}).items():
            now = levels.get("baseline", {}).get(metric)
            if now and pinned and metric in plan.metrics and abs(now / pinned - 1) > _DRIFT_WORTH_TELLING:
                message = f"the baseline's own {metric} was {number(pinned)} in its own run and is {number(now)} now"
                about: dict[str, Any] = {"code": "baseline_drifted", "metric": metric, "side": "baseline"}
                yield Check(name="base", status="notice", message=f"{message}: the phone has changed", **about)
