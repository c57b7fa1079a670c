"""Gives perplexity its uncertainty, which comes from the choice of text and not from the phone.

Both sides read the same text, so their change is known far better than either figure.
"""

import math
import operator
import statistics
from collections.abc import Iterator, Sequence

from workers.common.text import number, plural
from workers.measure.launch.launcher import Observation
from workers.measure.stats.rules import StoppingRule
from workers.protocol import Check, MetricComparison, Verdict
from workers.runtimes import TextLosses

PERPLEXITY = "perplexity"
_Z = 1.96
_WIDEST = 10  # as a logarithm


def losses_of(launches: Sequence[Observation]) -> TextLosses | None:
    return next((seen.reading.losses for seen in reversed(launches) if seen.reading and seen.reading.losses), None)


def _t(freedom: int) -> float:
    """Student's t for a 95% interval, to within 1%."""
    return {1: 12.71, 2: 4.303}.get(freedom, _Z + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3)


def _margin(head: TextLosses, base: TextLosses, change: float) -> float | None:
    """Half the 95% interval of the logarithm of the two perplexities' ratio, or None if nothing shows it."""
    if not change and all(map(operator.eq, head.chunks, base.chunks)):  # a side may have lost its last lines
        return 0
    if head.paired_error is not None:
        return _Z * head.paired_error
    margins = []
    if len(head.chunks) == len(base.chunks) > 1:
        changes = [ours - theirs for ours, theirs in zip(head.chunks, base.chunks, strict=True)]
        margins.append(_t(len(changes) - 1) * statistics.stdev(changes) / math.sqrt(len(changes)))
    if head.error is not None and base.error is not None:  # a bound that holds however the two are related
        margins.append(_Z * (head.error + base.error))
    return min(margins, default=None)


def with_uncertainty(
    found: MetricComparison, rule: StoppingRule, head: TextLosses, base: TextLosses
) -> MetricComparison:
    """Judges a comparison of perplexity again, by its interval."""
    if found.change is None or found.change <= -1 or found.verdict == "inconclusive":
        return found
    if (margin := _margin(head, base, found.change)) is None:
        return found.model_copy(update={"interval": None, "verdict": "inconclusive"})
    low, high = (math.expm1(math.log1p(found.change) + way * min(margin, _WIDEST)) for way in (-1, 1))
    verdict: Verdict = "inconclusive"
    if low > rule.tolerance:
        verdict = "worse"
    elif high <= rule.bound and found.change <= rule.tolerance:  # doubt must not excuse a figure past the limit
        verdict = "better" if high < 0 and found.change < -rule.tolerance else "same"
    return found.model_copy(update={"interval": (low, high), "verdict": verdict})


def too_little_text(found: MetricComparison, rule: StoppingRule, title: str, head: TextLosses) -> Check:
    limit = rule.tolerance if (found.change or 0) > rule.tolerance else rule.bound
    message = f"there is too little text to tell whether perplexity is within {100 * limit:g}% of {title}"
    advice = "use a longer text, or raise `chunks`"
    if found.interval and found.change is not None:
        low, high = found.interval
        message += f": its change is between {low:+.1%} and {high:+.1%}"
    if head.chunks:
        advice += f" (it read {plural(len(head.chunks), 'chunk')})"
    if head.paired_error is None:
        advice += ", or set `kl_divergence: true`, which compares every token"
    about = {"metric": PERPLEXITY, "side": found.role, "message": message, "advice": advice}
    return Check.model_validate({"name": "metric", "status": "unknown", "code": "too_few_items"} | about)


def check_margin(value: float | None, head: TextLosses | None) -> Iterator[Check]:
    """States how far the head's own perplexity may be from that of other text of the same kind."""
    if value and head and head.error is not None:
        margin = _Z * head.error * value
        message = f"perplexity is {number(value)} ± {number(margin)} (95%)"
        yield Check(name="metric", status="passed", code="margin", metric=PERPLEXITY, message=message, margin=margin)
