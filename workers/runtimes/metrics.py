"""The standard metrics. Each carries its unit in its name."""

import statistics
from collections.abc import Sequence

from workers.expectations import Direction

MEMORY = "peak_memory_mb"
DIRECTIONS: dict[str, Direction] = {
    "prefill_tps": "higher",
    "decode_tps": "higher",
    "ttft_ms": "lower",
    "latency_ms": "lower",
    "load_ms": "lower",
    "perplexity": "lower",
    MEMORY: "lower",
}
# Compared and shown, but they fail nothing unless a case declares them.
INFORMING = frozenset({"load_ms", "perplexity", MEMORY})
DETERMINISTIC = frozenset({"perplexity"})

# These are not compared, but `expect` can bound them.
TEMPERATURE = "temperature_c"
ERROR_RATE = "error_rate"
SUSTAINED_RATIO, TIME_TO_THROTTLE = "sustained_ratio", "time_to_throttle_s"
# The head reports these about its distance from the other side.
RELATIVE = frozenset({"kl_divergence", "same_top_percent"})
BOUNDABLE = frozenset({*DIRECTIONS, *RELATIVE, SUSTAINED_RATIO})

NUMBER = r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"


def level(metric: str, samples: Sequence[tuple[float, bool]]) -> float:
    """From values and whether each was throttled. Throttled ones count only if there is nothing else."""
    values = [value for value, _ in samples]
    if metric == TEMPERATURE:
        return max(values)
    if metric == ERROR_RATE:
        return statistics.fmean(values)
    return statistics.median([value for value, throttled in samples if not throttled] or values)
