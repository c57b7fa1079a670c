"""Checks numbers: speed against the base, bounds on metrics, and temperature."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from workers.expectations import holds
from workers.protocol import Check, MetricComparison, Sensors
from workers.text import number


def check_speed(comparisons: Sequence[MetricComparison]) -> Iterator[Check]:
    for found in comparisons:
        if not found.decides:
            continue
        size = "" if found.change is None else f" {abs(found.change):.1%}"
        if found.verdict == "inconclusive":
            yield Check(name="speed", status="notice", message=f"{found.metric} was too noisy to judge")
        elif found.verdict == "same":
            yield Check(name="speed", status="passed", message=f"{found.metric} is no worse than the base")
        else:
            message = f"{found.metric} is{size} {found.verdict} than the base"
            yield Check(name="speed", status="failed" if found.verdict == "worse" else "passed", message=message)


def check_bounds(bounds: Mapping[str, str], samples: Mapping[str, Sequence[float]]) -> Iterator[Check]:
    for metric, bound in bounds.items():
        if values := samples.get(metric):
            value = statistics.median(values)
            message = f"{metric} is {number(value)}; expected {bound}"
            yield Check(name="metric", status="passed" if holds(bound, value) else "failed", message=message)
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
