"""The standard metrics. Each carries its unit in its name."""

from workers.expectations import Direction

DIRECTIONS: dict[str, Direction] = {
    "prefill_tps": "higher",
    "decode_tps": "higher",
    "ttft_ms": "lower",
    "latency_ms": "lower",
    "load_ms": "lower",
    "perplexity": "lower",
    "peak_memory_mb": "lower",
}
# Compared and shown, but they fail nothing unless a case declares them.
INFORMING = frozenset({"load_ms", "perplexity", "peak_memory_mb"})
TEMPERATURE = "temperature_c"

NUMBER = r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
