"""Summarises a sustained run: its speed curve, how far the speed fell, and when throttling began.

The results:

- The curve: speed against time: `decode_tps`, or else the case's first metric.
- `sustained_ratio`: the median of the last quarter, over the best median of three launches in a row. A run that began
  on a hot, throttled phone has none.
- `time_to_throttle_s`: when the sensors first showed throttling, or the speed fell below 90% of its peak on the way to
  a ratio that low. Clocks that are trimmed from the first launch on count only once the phone is at 35 °C: some phones
  do that under any heavy load.

One curve for each side is no basis for a verdict, so they are only shown. The ratio needs at least six launches.
"""

import statistics
from collections.abc import Sequence

from workers.device.sensors import HOT_C
from workers.measure.launch.launcher import Observation
from workers.measure.metric_policy import MetricPolicy
from workers.protocol import LaunchRecord, Sustained

_WINDOW = 3
_FALLEN_BELOW = 0.9
_COOL_C = 35


def began_hot(launches: Sequence[Observation]) -> bool:
    """Whether heat had slowed the phone before a sustained run. The curve is then flat, and hides the slowdown."""
    first = launches[0]
    was_hot = first.too_warm or (first.launch.trace[0].temperature_c or 0) >= HOT_C
    return bool(was_hot and first.launch.throttled and not first.began_throttling)


def _stayed_cool(launch: LaunchRecord) -> bool:
    return all((one.temperature_c or _COOL_C) < _COOL_C and not one.thermal_status for one in launch.trace)


def summarise(policy: MetricPolicy, case: str, launches: Sequence[Observation]) -> Sustained | None:
    rows = [(seen.launch, seen.reading.metrics.get(case, {})) for seen in launches if seen.reading]
    timed = [name for _, row in rows[:1] for name in row if policy.direction(case, name) and policy.is_timed(name)]
    if not timed:
        return None
    metric, start = "decode_tps" if "decode_tps" in timed else timed[0], launches[0].launch.started_at
    measured = [(made, row[metric]) for made, row in rows if row.get(metric, 0) > 0]
    curve = [
        (round((made.started_at - start).total_seconds() + made.duration_s, 2), value, bool(made.throttled))
        for made, value in measured
    ]
    higher = policy.direction(case, metric) == "higher"
    speeds = [value if higher else 1 / value for _, value, _ in curve]
    # Some phones trim their clocks as soon as any heavy work starts. That is their ordinary speed, until they warm.
    is_trimmed = bool(curve and curve[0][2])
    onsets = [
        seconds
        for (seconds, _, throttled), (made, _) in zip(curve, measured, strict=True)
        if throttled and not (is_trimmed and _stayed_cool(made))
    ]
    ratio = None
    if len(speeds) >= 2 * _WINDOW and not began_hot(launches):
        # Medians of neighbours, so that neither one lucky launch nor one disturbed launch counts.
        smooth = [statistics.median(speeds[at : at + _WINDOW]) for at in range(len(speeds) - _WINDOW + 1)]
        peak = max(smooth)
        ratio = min(1.0, statistics.median(speeds[-max(_WINDOW, len(speeds) // 4) :]) / peak)
        if ratio < _FALLEN_BELOW:  # hardware can throttle without a sensor saying so
            fallen = (at for at in range(smooth.index(peak), len(smooth)) if smooth[at] < _FALLEN_BELOW * peak)
            onsets += [curve[at + _WINDOW // 2][0] for at in fallen]
    return Sustained(metric=metric, curve=curve, ratio=ratio, time_to_throttle_s=min(onsets, default=None))
