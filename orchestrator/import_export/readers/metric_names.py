"""Reads a metric's name, unit and direction from the words of a column's title or of a tool's unit."""

import re
import unicodedata
from functools import lru_cache

from orchestrator.analysis.units import usual_spelling

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0}
_SIZES = ("bytes", "kb", "mb", "gb", "kib", "mib", "gib")
_ENERGIES = ("j", "mj", "uj", "w", "mw", "wh", "mwh", "mah", "ma")
_RATES = ("fps", "qps", "ips", "gflops", "tflops", "tops")
_PLAIN = {*SECONDS, *_SIZES, *_ENERGIES, *_RATES, "%", "°c"}
_WRITTEN = {"kb": "KB", "mb": "MB", "gb": "GB", "kib": "KiB", "mib": "MiB", "gib": "GiB", "°c": "°C"}
_WRITTEN |= {"j": "J", "mj": "mJ", "w": "W", "mw": "mW", "wh": "Wh", "mwh": "mWh", "mah": "mAh", "ma": "mA"}
_IN_A_NAME = {"t/s": "tps", "%": "percent", "°c": "c"}
_BRACKETS = re.compile(r"[(\[]([^)\]]*)[)\]]")
_RATE_WORDS = re.compile(r"(?<![a-z])(tok|toks|tokens?|t|ops|it|iters?|img|images)[ _](?:per[ _])?(s|sec|second)$")
_LOWER = re.compile(
    r"\b(latency|ttft|tbt|tpot|itl|time|duration|elapsed|ppl|perplexity|loss|wer|cer|kld?|rtf|mem|memory|rss|pss"
    r"|energy|power)\b"
)
_HIGHER = re.compile(r"\b(speed|throughput|accuracy|acc|top ?[15]|f1|bleu|recall)\b")
# With one of these words, more time or memory may be the better, and a higher rate the worse.
_REVERSING = re.compile(
    r"\b(life|until|throttl\w*|uptime|free|avail\w*|saved?|savings?|left|errors?|drop\w*|miss\w*|drain|efficiency)\b"
)


def words_of(title: str) -> str:
    """A title in lower case, with a space between its words, camelCase's too."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", title))
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


@lru_cache(1024)
def known_unit(text: str) -> str:
    """The usual spelling of a unit of time, size, energy or speed, or else an empty string."""
    unit = usual_spelling(text)
    top, _, bottom = unit.partition("/")
    is_ratio = top.isalpha() and bottom.isalpha() and (top in _PLAIN or bottom in _PLAIN)
    return unit if unit in _PLAIN or is_ratio else ""


def written(unit: str) -> str:
    """A known unit with its capitals."""
    return "/".join(_WRITTEN.get(part, part) for part in unit.split("/"))


def split_title(title: str) -> tuple[str, str]:
    """A title's words, and the unit that it has in brackets or at its end, if any."""
    text = unicodedata.normalize("NFKC", title).strip(" ↑↓")
    for bracket in _BRACKETS.finditer(text):
        for part in (bracket[1], *re.split(r"[,; ]+", bracket[1])):
            if part.lower() != "min" and (unit := known_unit(part)):
                return words_of(
                    text[: bracket.start()]
                    + bracket[0].replace(f"in {part}", " ").replace(part, " ")
                    + text[bracket.end() :]
                ), unit
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]|[KMG]B$)|(?=%)", " ", text).casefold()
    parts = re.split(r"[\s_,-]+", re.sub(r"[ _]per[ _]| ?/ ?", "/", _RATE_WORDS.sub(r"\1/\2", text)).strip())
    # Alone or at the end, these are more often a name than a unit, as in `model_b` and `latency_min`.
    if parts[-1] not in ("b", "min") and (len(parts) > 1 or len(parts[0]) > 1) and (unit := known_unit(parts[-1])):
        return words_of(" ".join(parts[:-1])), unit
    return words_of(title), ""


def metric_name(words: str, unit: str) -> str:
    """A name that ends in its unit, as the standard metrics' do: `ttft_ms`, `decode_tps`."""
    ending = _IN_A_NAME.get(unit) or words_of(unit.replace("/", " per "))
    if unit == "t/s":
        words = re.sub(r"^(prefill|decode) (speed|throughput|rate)$", r"\1", words)
    return "_".join(f"{words or 'time' * (unit in SECONDS)} {ending}".split()) or "value"


def direction_of_unit(unit: str) -> str:
    """`higher` for a rate, `lower` for a time, a size or an energy, and otherwise an empty string."""
    top, _, bottom = unit.partition("/")
    if top in _RATES or (top not in (*SECONDS, *_ENERGIES, "%", "°c") and bottom in (*SECONDS, *_ENERGIES)):
        return "higher"
    return "lower" if top in (*SECONDS, *_SIZES, *_ENERGIES) else ""


def direction_of_title(title: str, words: str, unit: str) -> str:
    """Whether `higher` or `lower` is better, or an empty string if the title does not settle it."""
    if ("↑" in title) != ("↓" in title):
        return "higher" if "↑" in title else "lower"
    if _REVERSING.search(words):
        return ""
    if by_unit := direction_of_unit(unit):
        return by_unit
    is_lower, is_higher = bool(_LOWER.search(words)), bool(_HIGHER.search(words))
    return "" if is_lower == is_higher else "lower" if is_lower else "higher"
