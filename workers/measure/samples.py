"""Extracts samples from a cell's launches, and summarises each metric's samples as one value."""

from collections import Counter
from collections.abc import Mapping, Sequence

from workers.measure.launch.launcher import Observation
from workers.measure.metric_policy import MetricPolicy
from workers.protocol import Phase, Role, SampleValue, Sustained
from workers.runtimes.metrics import (
    ERROR_RATE,
    FIRST_LOAD,
    LOAD,
    SUSTAINED_RATIO,
    TEMPERATURE,
    TIME_TO_THROTTLE,
    level,
    prefer_rested,
)


def _gives_a_load_time(seen: Observation, case: str) -> bool:
    is_sample = not seen.launch.warmup and seen.launch.phase != "sustained"
    return bool(is_sample and seen.reading and LOAD in seen.reading.metrics.get(case, {}))


def take_samples(
    policy: MetricPolicy, case: str, observations: Sequence[Observation], curves: Mapping[Role, Sustained]
) -> list[SampleValue]:
    anything_failed = any(seen.failure for seen in observations)
    last = {seen.launch.side: index for index, seen in enumerate(observations)}
    loads = Counter(seen.launch.side for seen in observations if _gives_a_load_time(seen, case))
    samples, in_phase = [], Counter[Phase]()
    for index, seen in enumerate(observations):
        made = seen.launch
        in_phase[made.phase] += 1
        values: dict[str, float | None] = {}
        # A sustained run's speeds are those of a hot phone, so they stay in its curve.
        if seen.reading and made.phase != "sustained":
            row = seen.reading.metrics.get(case, {})
            values |= {name: value for name, value in row.items() if not made.warmup or policy.is_deterministic(name)}
            values = {name: one for name, one in values.items() if policy.is_sampled(name, in_phase[made.phase])}
        if case in seen.first_load_ms and not policy.direction(case, FIRST_LOAD):  # a suite may have its own
            values[FIRST_LOAD] = seen.first_load_ms[case]
            if loads[made.side] > 1:  # a side's only launch has to stand for both
                values.pop(LOAD, None)
        values[TEMPERATURE] = made.hottest.temperature_c
        if anything_failed:
            values[ERROR_RATE] = float(seen.failure is not None)
        if index == last[made.side] and (curve := curves.get(made.side)):
            values |= {SUSTAINED_RATIO: curve.ratio, TIME_TO_THROTTLE: curve.time_to_throttle_s}
        samples += [
            SampleValue(launch=index, metric=name, value=value) for name, value in values.items() if value is not None
        ]
    return samples


def levels_of(role: Role, samples: Sequence[SampleValue], observations: Sequence[Observation]) -> dict[str, float]:
    """One side's summary value for each metric, which is usually the median."""
    by_metric: dict[str, list[tuple[float, bool, bool]]] = {}
    for sample in samples:
        if (made := observations[sample.launch].launch).side == role:
            by_metric.setdefault(sample.metric, []).append((sample.value, bool(made.throttled), made.rested))
    return {metric: level(metric, prefer_rested(metric, values)) for metric, values in by_metric.items()}
