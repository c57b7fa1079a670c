"""Checks numbers: comparisons, bounds on metrics, and temperature."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from workers.expectations import CheckName, holds
from workers.measure.trial import FIRST_LOOK
from workers.protocol import Check, MetricComparison, Sensors
from workers.text import number, plural


def check_comparison(
    found: MetricComparison,
    title: str,
    *,
    limit: str | None,
    deterministic: bool,
    higher_is_better: bool,
    out_of_time: bool,
) -> Iterator[Check]:
    name: CheckName = "metric" if deterministic else "speed"
    size = "" if found.change is None else f" {abs(found.change):.1%}"
    changed = f"{found.metric} is{size} {found.verdict} than {title}" + (f" (limit {limit})" if limit else "")
    if not found.decides:
        if deterministic and found.verdict == "worse":
            yield Check(name=name, status="notice", message=changed)
    elif found.verdict == "inconclusive":
        why = "was too noisy to judge"
        if out_of_time or found.pairs < FIRST_LOOK:
            why = f"{'ran out of time after' if out_of_time else 'had only'} {plural(found.pairs, 'pair')}"
        low, high = found.interval or (0, 0)
        suspected = out_of_time and (high < 0 if higher_is_better else low > 0)
        # Noise alone does not stop a pass. Too few pairs to see anything, or a slowdown left unconfirmed, does.
        lacking = limit is not None or suspected or found.pairs < FIRST_LOOK
        yield Check(
            name=name, status="unknown" if lacking else "notice", message=f"{found.metric} against {title} {why}"
        )
    elif found.verdict == "same":
        yield Check(name=name, status="passed", message=f"{found.metric} is no worse than {title}")
    else:
        yield Check(name=name, status="failed" if found.verdict == "worse" else "passed", message=changed)


def check_bounds(bounds: Mapping[str, str], levels: Mapping[str, float], excused: Collection[str]) -> Iterator[Check]:
    """`excused` metrics were measured on a phone that was throttling before each launch began."""
    for metric, bound in bounds.items():
        if metric in levels:
            message = f"{metric} is {number(levels[metric])}; expected {bound}"
            if holds(bound, levels[metric]):
                yield Check(name="metric", status="passed", message=message)
            elif metric in excused:
                yield Check(name="metric", status="unknown", message=f"{message}, but the phone was already throttling")
            else:
                yield Check(name="metric", status="failed", message=message)
        else:
            yield Check(name="metric", status="unknown", message=f"{metric} was not reported; expected {bound}")


def check_temperature(bound: str | None, readings: Sequence[Sensors]) -> Iterator[Check]:
    if bound is None:
        return
    known = [(seen.temperature_c, seen.temperature_source) for seen in readings if seen.temperature_c is not None]
    if not known:
        message = f"the phone has no usable temperature sensor; expected {bound}"
        yield Check(name="temperature", status="unknown", message=message)
        return
    peak, source = max(known, key=lambda reading: reading[0])
    message = f"temperature peaked at {peak:.1f} °C ({source}); expected {bound}"
    yield Check(name="temperature", status="passed" if holds(bound, peak) else "failed", message=message)
