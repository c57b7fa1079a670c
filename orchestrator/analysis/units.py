"""Normalises the spelling of units, and reads the unit from a metric's name. No value is converted."""

import re
import unicodedata

_SPELLINGS = {
    "ns": "nsec nanosecond nanoseconds",
    "us": "μs usec μsec microsecond microseconds",
    "ms": "msec msecs millis millisecond milliseconds",
    "s": "sec secs second seconds",
    "t/s": "tps tok/s toks/s tk/s token/s tokens/s",
    "bytes": "b byte",
    "kb": "kilobytes",
    "mb": "megabytes",
    "gb": "gigabytes",
    "kib": "",
    "mib": "",
    "gib": "",
    "°c": "c degc celsius",
    "%": "percent pct",
}
_USUAL = {spelling: unit for unit, others in _SPELLINGS.items() for spelling in (unit, *others.split())}
# A name can end in these and mean something else, as `variant_b` and `ops_per_second` do.
_NO_ENDINGS = ("b", "c", "second")
_BITS = re.compile(r"(?<=[KMGT])b(?=/)")  # as in Mb/s, which is not MB/s
_EACH = ("iter", "iteration", "op", "run", "call", "inference")


def usual_spelling(unit: str) -> str:
    text = _BITS.sub("bit", unicodedata.normalize("NFKC", unit)).casefold()
    parts = [_USUAL.get(part, part) for part in map(str.strip, re.split(r"/| per ", text))]
    whole = "/".join(parts[:-1] if parts[1:] and parts[-1] in _EACH else parts)
    return _USUAL.get(whole, whole)


def unit_in_name(metric: str) -> str | None:
    if metric == "temperature_c":
        return "°c"
    *before, last = re.split(r"[\s_.-]+", metric.casefold().replace("(", " ").rstrip(")"))
    return _USUAL.get(last) if before and before[-1] != "per" and last not in _NO_ENDINGS else None


def contradicts_name(metric: str, unit: str) -> bool:
    """Whether `unit` conflicts with the metric's name. `tokens_s` may be in tokens/s, and `token_ms` in ms/token."""
    named, usual = unit_in_name(metric), usual_spelling(unit)
    if not named or named == usual:
        return False
    top, _, bottom = usual.partition("/")
    start = metric.casefold()
    return not bottom or not ((bottom == named and start.startswith(top[:3])) or (top == named and bottom[:3] in start))
