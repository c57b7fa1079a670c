"""The standard metrics, and how their samples are summarised. A metric's name includes its unit."""

import statistics
from collections.abc import Iterable, Sequence

from workers.logs.records import COUNTER, counter_metric
from workers.protocol.expectations import Direction
from workers.protocol.quality import QUALITY_METRICS

MEMORY, TESTS_PASSED = "peak_memory_mb", "tests_passed"
LOAD, FIRST_LOAD = "load_ms", "first_load_ms"
ENERGY_PER_TOKEN, POWER = "energy_mj_per_token", "power_w"
ENERGY_METRICS = (ENERGY_PER_TOKEN, POWER)
# A case's energy per token uses the first of these that it has.
TOKEN_RATES = ("decode_tps", "prefill_tps")
DIRECTIONS: dict[str, Direction] = {
    "prefill_tps": "higher",
    "decode_tps": "higher",
    "ttft_ms": "lower",
    "latency_ms": "lower",
    "load_ms": "lower",
    "perplexity": "lower",
    MEMORY: "lower",
    TESTS_PASSED: "higher",
    ENERGY_PER_TOKEN: "lower",
    POWER: "lower",
    **QUALITY_METRICS,
}
# These are not speeds, so no sweep is ranked by them.
SECONDARY = frozenset({"load_ms", "perplexity", MEMORY, TESTS_PASSED, *QUALITY_METRICS})
# Default tolerances: a relative change, and an absolute change (in the metric's unit) that is too small to matter.
DEFAULT_LIMITS = {"perplexity": (0.02, 0), "load_ms": (0.25, 50), MEMORY: (0.10, 32)}
# Real work cannot give zero for these.
POSITIVE = frozenset({"prefill_tps", "decode_tps", "ttft_ms", "latency_ms", "perplexity"})
DETERMINISTIC = frozenset({"perplexity", TESTS_PASSED, *QUALITY_METRICS})

# These are not compared, but `expect` can bound them.
TEMPERATURE = "temperature_c"
ERROR_RATE = "error_rate"
SUSTAINED_RATIO, TIME_TO_THROTTLE = "sustained_ratio", "time_to_throttle_s"
UNCOMPARED = frozenset({TEMPERATURE, ERROR_RATE, SUSTAINED_RATIO, TIME_TO_THROTTLE, FIRST_LOAD, "tests_unsupported"})
# These measure how far the head's predictions are from the other side's. Only the head reports them.
RELATIVE = frozenset({"kl_divergence", "same_top_percent"})
BOUNDABLE = frozenset({*DIRECTIONS, *RELATIVE, SUSTAINED_RATIO, FIRST_LOAD, "tests_unsupported"})


def counter_metrics(events: Iterable[str]) -> list[str]:
    return [counter_metric(event) for event in events]


def group_of(metric: str, groups: Iterable[str]) -> str | None:
    """The group of a metric that a pattern named, as `op_ms` is that of `op_ms.softmax`."""
    return max((group for group in groups if metric.startswith(f"{group}.")), key=len, default=None)


def direction_of(metric: str) -> Direction | None:
    return "lower" if metric.startswith(COUNTER) else DIRECTIONS.get(metric)


def only_informs(metric: str) -> bool:
    """Whether a metric is secondary or a simpleperf counter, and so not a speed."""
    return metric in SECONDARY or metric.startswith(COUNTER)


def mostly_throttled(flags: Sequence[bool]) -> bool:
    """Whether under a third of the samples were unthrottled, which is too few to be representative."""
    return 3 * sum(flags) > 2 * len(flags)


def steady_values(samples: Sequence[tuple[float, bool]]) -> list[float]:
    """The values of the unthrottled samples, or of all samples if too few were unthrottled."""
    keep_all = mostly_throttled([throttled for _, throttled in samples])
    return [value for value, throttled in samples if keep_all or not throttled]


def prefer_rested(metric: str, samples: Sequence[tuple[float, bool, bool]]) -> list[tuple[float, bool]]:
    """Keeps the samples of launches that waited to cool, if any did. The others serve only a comparison.

    Each sample is a value, whether it was throttled, and whether it was rested. The result leaves out the last.
    """
    keep_all = metric in UNCOMPARED or not any(rested for _, _, rested in samples)
    return [(value, throttled) for value, throttled, rested in samples if keep_all or rested]


def level(metric: str, samples: Sequence[tuple[float, bool]]) -> float:
    """Summarise a metric's samples, given as (value, throttled) pairs, in one number."""
    values = [value for value, _ in samples]
    if metric == TEMPERATURE:
        return max(values)
    if metric == ERROR_RATE:
        return statistics.fmean(values)
    return statistics.median(steady_values(samples))
