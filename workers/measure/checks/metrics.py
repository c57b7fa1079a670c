"""Checks numbers: comparisons, bounds on metrics, and temperature."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from workers.common.text import number, plural, roughly
from workers.measure.launch.launcher import Observation
from workers.measure.metric_policy import MetricPolicy
from workers.measure.stats.rules import FEWEST_TOSSES, StoppingRule, drops_to_zero, max_pairs_for, most_launches
from workers.protocol import Check, CheckCode, CheckStatus, EnergyNote, MetricComparison, Role
from workers.protocol.expectations import MOST_MAX_PAIRS, MOST_TIMES_LONGER, CheckName, Measure, holds
from workers.runtimes.metrics import ENERGY_METRICS, POSITIVE, TEMPERATURE

LET_IT_COOL = "let the phone cool and run again, or raise measure.gate.wait_s"
_REPORT_IT = "make the program report it, or remove it from the suite's `expect`"
_WIDEST_BOUND = 0.49
_SPARE = 2  # the advice allows this many times what is expected, since half of all runs need more


@dataclass(frozen=True)
class Compared:
    """One metric's comparison, with the head's figure.

    If it is undecided, `needed` is the further launches that it should take. If the budget cut it short, `lacking_s` is
    the further time that the whole job should take. That is 0 while the cell is still being measured.
    """

    found: MetricComparison
    title: str
    rule: StoppingRule
    head: float
    needed: float
    lacking_s: float | None

    def worse_by(self, change: float) -> float:
        return -change if self.rule.higher_is_better else change


def unknown_metric(
    code: CheckCode,
    metric: str | None,
    message: str,
    advice: str | None,
    side: Role | None = None,
    name: CheckName = "metric",
) -> Check:
    """Builds an `unknown` check, for a metric that lacks evidence."""
    return Check(name=name, status="unknown", code=code, metric=metric, side=side, message=message, advice=advice)


def check_comparison(compared: Compared, policy: MetricPolicy) -> Iterator[Check]:
    found, rule = compared.found, compared.rule
    name: CheckName = "metric" if rule.deterministic else "speed"
    check = partial(Check, name=name, metric=found.metric, side=found.role)
    size = "" if found.change is None else f" {abs(found.change):.1%}"
    changed = f"{found.metric} is{size} {found.verdict} than {compared.title}"
    if limit := policy.limit(found.metric):
        changed += f" (limit {limit})"
    elif found.decides and found.verdict == "worse" and policy.has_default_limit(found.metric):
        changed += f" (default limit {rule.tolerance:.0%})"
    if not found.decides:
        if rule.deterministic and found.verdict == "worse":
            yield check(status="notice", code="worse", message=changed)
    elif found.verdict == "inconclusive":
        yield _undecided(name, compared, policy)
    elif found.verdict == "same":
        yield check(status="passed", code="same", message=f"{found.metric} is no worse than {compared.title}")
    elif found.verdict == "better":
        yield check(status="passed", code="better", message=changed)
    else:
        advice = None
        if policy.has_default_limit(found.metric):
            advice = f"if that is meant, set expect.limit.{found.metric}, or list it under measure.informing"
        yield check(status="failed", code="worse", message=changed, advice=advice, severity=_times_worse(compared))


def _times_worse(compared: Compared) -> float:
    """The severity of a regression. Half the speed and twice the time both give 1."""
    change = compared.found.change
    if change is None:  # it rose from zero
        return 1
    return 1 / max(1 + change, 1e-9) - 1 if compared.rule.higher_is_better else change


def _undecided(name: CheckName, compared: Compared, policy: MetricPolicy) -> Check:
    """Builds the check for an inconclusive comparison, with advice on how to get a verdict."""
    found, bound, title = compared.found, compared.rule.bound, compared.title
    metric, launches = found.metric, plural(found.launches, "launch")
    if not compared.rule.higher_is_better and drops_to_zero(found.base, compared.head):
        message = (
            f"{metric} fell from {number(found.base)} on {title} to {number(compared.head)}, as if no work was done"
        )
        advice = (
            f'if zero is right, add `{metric}: "== 0"` to the suite\'s `expect`, or list it under measure.informing'
        )
        return unknown_metric("zero", metric, message, advice, found.role, name)
    if (lacking_s := compared.lacking_s) == 0:
        message = f"{metric} against {title} was not yet decided after {launches}"
        return unknown_metric("too_few_pairs", metric, message, None, found.role, name)
    ways = [] if lacking_s is None else [_more_time(policy.settings, lacking_s)]
    longer = {"times_longer": _times_longer(compared, policy.settings)}
    if found.interval is None or found.change is None or found.launches < FEWEST_TOSSES:
        why = f"ran out of time after {launches}" if ways else f"had only {launches}"
        code: CheckCode = "out_of_time" if ways else "too_few_pairs"
        message = f"{metric} against {title} {why}"
        return unknown_metric(code, metric, message, "".join(ways) or None, found.role, name).model_copy(update=longer)
    worst = max(map(compared.worse_by, found.interval))
    why = f"ran out of time after {launches}" if ways else f"was too noisy to judge in {launches}"
    message = f"{metric} against {title} {why}: it may be {worst:.1%} worse, and a pass must rule out {100 * bound:g}%"
    code = "out_of_time" if ways else "too_noisy"
    if not ways and (wanted := max_pairs_for(found.launches + _SPARE * compared.needed)) <= MOST_MAX_PAIRS:
        usual = max_pairs_for(most_launches(policy.settings.max_pairs))
        ways.append(f"raise measure.max_pairs to {min(max(wanted, 2 * usual), MOST_MAX_PAIRS)}")
    elif not ways:
        ways.append("make each launch longer or the phone quieter, which `phonerack noise` measures")
    if worst < _WIDEST_BOUND:
        has_limit = policy.limit(metric) or policy.has_default_limit(metric)
        key = (
            f"expect.limit.{metric if metric in policy.cell.expect.limit else policy.group(metric) or metric}"
            if has_limit
            else "measure.max_slowdown"
        )
        ways.append(f"accept the doubt with `{key}: {math.ceil(100 * worst)}%`")
    check = unknown_metric(code, metric, message, ", or ".join(ways), found.role, name)
    return check.model_copy(update={"severity": worst, **longer})


def _times_longer(compared: Compared, settings: Measure) -> int | None:
    """The multiple of its time and launches that should settle a comparison, if the limits on those allow one."""
    if compared.lacking_s is not None:
        times = 1 + _SPARE * compared.lacking_s / settings.budget_s
    elif (wanted := max_pairs_for(compared.found.launches + _SPARE * compared.needed)) <= MOST_MAX_PAIRS:
        times = wanted / max_pairs_for(most_launches(settings.max_pairs))
    else:
        return None
    return min(max(2, math.ceil(times)), MOST_TIMES_LONGER)


def _more_time(settings: Measure, lacking_s: float) -> str:
    more = roughly(timedelta(seconds=lacking_s))
    enough = math.ceil(settings.budget_s + _SPARE * lacking_s)
    return f"give it {more} more: raise measure.budget_s to {enough}, which leaves time to spare"


def check_positive(policy: MetricPolicy, values: Mapping[str, Sequence[float]]) -> Iterator[Check]:
    """Flags times and rates of zero in the head's samples. They measure nothing, even if the base's are zero too."""
    for metric in sorted(POSITIVE & values.keys()):
        if (zeros := sum(value <= 0 for value in values[metric])) and policy.decides(metric, "base"):
            if policy.zero_is_real(metric):
                continue
            message = f"{metric} was {number(min(values[metric]))} in {zeros} of {len(values[metric])} samples"
            advice = "give the program enough work to time, or list the metric under measure.informing"
            yield unknown_metric("zero", metric, f"{message}, which no real work gives", advice)


def check_bounds(
    bounds: Mapping[str, str], levels: Mapping[str, float], excuses: Mapping[str, tuple[str, str]]
) -> Iterator[Check]:
    """Checks each metric against its bound in the config.

    `excuses` has the reason and advice for each metric that was measured on a hot, busy or slowed phone. Missing such a
    metric's bound is `unknown`, not `failed`.
    """
    for metric, bound in bounds.items():
        if metric not in levels:
            yield unknown_metric("no_evidence", metric, f"{metric} was not reported; expected {bound}", _REPORT_IT)
            continue
        message = f"{metric} is {number(levels[metric])}; expected {bound}"
        if not (met := holds(bound, levels[metric])) and metric in excuses:
            why, advice = excuses[metric]
            yield unknown_metric("unsteady_phone", metric, f"{message}, but {why}", advice)
        else:
            yield Check(
                name="metric", status="passed" if met else "failed", code="bound", metric=metric, message=message
            )


def explain_missing_energy(check: Check, energy: EnergyNote | None) -> Check:
    """Adds the reason to a check that lacks a figure of energy."""
    if check.metric not in ENERGY_METRICS or check.status != "unknown" or not (energy and energy.reason):
        return check
    advice = (
        "`phonerack doctor --phone` says whether a phone can measure energy; leave out those that cannot with the"
        " suite's `phones`, or remove the metric from `expect`"
    )
    return check.model_copy(update={"message": f"{check.metric} was not measured: {energy.reason}", "advice": advice})


def check_temperature(bound: str | None, observations: Sequence[Observation]) -> Iterator[Check]:
    """Checks the head's peak temperature against a bound.

    `observations` are the launches of all sides, in order. The code is blamed only for heat that follows a cool start.
    """
    if bound is None:
        return
    peaks, was_cool = [], False
    for seen in observations:
        start, hottest = seen.launch.trace[0], seen.launch.hottest
        within = start.temperature_c is None or holds(bound, start.temperature_c)
        was_cool = was_cool or (within and not seen.too_warm)
        if seen.launch.side == "head" and hottest.temperature_c is not None:
            peaks.append((was_cool and not holds(bound, hottest.temperature_c), hottest.temperature_c, hottest))
    if not peaks:
        message = f"the phone has no usable temperature sensor; expected {bound}"
        advice = "leave this phone out with the suite's `phones`, or remove expect.temperature_c"
        yield unknown_metric("no_evidence", TEMPERATURE, message, advice, name="temperature")
        return
    is_the_codes, peak, reading = max(peaks, key=lambda row: row[:2])
    message = f"temperature peaked at {peak:.1f} °C ({reading.temperature_source}); expected {bound}"
    if is_the_codes or holds(bound, peak):
        status: CheckStatus = "failed" if is_the_codes else "passed"
        yield Check(name="temperature", status=status, code="bound", metric=TEMPERATURE, message=message)
    else:
        message += ", but the phone was already hot"
        yield unknown_metric("hot", TEMPERATURE, message, LET_IT_COOL, name="temperature")
