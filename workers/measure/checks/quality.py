"""Checks a dataset's score, and its change against each other side."""

import math
from collections.abc import Iterator

from workers.common.text import plural
from workers.measure.metric_policy import MetricPolicy
from workers.measure.variant import Variant
from workers.protocol import RUN, Check, CheckCode, CheckStatus, MetricComparison, Quality, QualityChange
from workers.protocol.expectations import fraction
from workers.protocol.quality import WORD_ERRORS
from workers.quality import paired_test
from workers.quality.scoring import Difference

_READ_THEM = f"`phonerack logs {RUN} --files FOLDER` saves every answer"


def judge_change(
    policy: MetricPolicy, quality: Quality, other: Variant, found: Difference, family_size: int
) -> tuple[QualityChange, Check]:
    """Compares the head with one other side. A limit in the config is in percentage points."""
    metric, gains, limit = quality.metric, found.gains, policy.cell.expect.limit.get(quality.metric)
    tolerance = fraction(limit) if limit else paired_test.DEFAULT_TOLERANCE
    bound = max(tolerance, paired_test.DEFAULT_BOUND)
    scale = -100 if metric == WORD_ERRORS else 100
    low, high = sorted(scale * end + 0 for end in gains.interval())
    change = QualityChange(
        role=other.role,
        against=other.name,
        base=max(0, round(quality.score - scale * gains.value, 9)),
        change=scale * gains.value + 0,
        interval=(low, high) if metric == WORD_ERRORS else (max(low, -100), min(high, 100)),
        verdict=paired_test.judge(gains, tolerance, bound, family_size),
        decides=bool(limit) or metric not in (policy.settings.informing or ()),
        lost=found.lost,
        gained=gains.nonzero - found.lost,
        flips=found.flips,
    )
    name = "the word error rate" if metric == WORD_ERRORS else "the score"
    message = (
        f"{name} is {quality.score:.1f}%, against {change.base:.1f}% with {other.title}:"
        f" {change.lost:,} of {quality.items:,} answers got worse, and {change.gained:,} better"
    )
    status: CheckStatus = "passed"
    advice, loss = None, -100 * gains.value
    code: CheckCode = "too_few_items" if change.verdict == "inconclusive" else change.verdict
    accept = f"`expect: {{limit: {{{metric}: {math.ceil(loss)}%}}}}`" if math.ceil(loss) < 50 else "measure.informing"
    if change.verdict == "worse":
        status, advice = "failed", f"{_READ_THEM}; if the loss is meant, allow it with {accept}"
    elif change.verdict == "inconclusive":
        status, message = "unknown", f"{message}, which may be chance"
        needed = paired_test.items_needed(gains, tolerance, bound)
        advice = f"use about {float(f'{needed:.2g}'):,.0f} items, or allow the loss with {accept}"
    if not change.decides and status != "passed":
        status, advice = "notice", None
    about = {"code": code, "metric": metric, "side": other.role, "severity": max(0, loss / 100)}
    return change, Check.model_validate(
        about | {"name": "quality", "status": status, "message": message, "advice": advice}
    )


def as_comparison(metric: str, change: QualityChange) -> MetricComparison:
    """The same change as a share of the other side's score, as all other metrics' changes are."""
    base = change.base
    return MetricComparison(
        role=change.role,
        against=change.against,
        metric=metric,
        base=base,
        change=change.change / base if base else None,
        interval=(max(-1, change.interval[0] / base), change.interval[1] / base) if base else None,
        verdict=change.verdict,
        pairs=1,
        launches=2,
        decides=change.decides,
    )


def check_some_are_right(quality: Quality) -> Iterator[Check]:
    """A score of nothing cannot fall, so it proves nothing, unless another side shows that it has fallen."""
    is_nothing = quality.score >= 100 if quality.metric == WORD_ERRORS else not quality.score
    if is_nothing and all(change.verdict != "worse" for change in quality.changes):
        message = f"the scorer {quality.scorer} found nothing right in {plural(quality.items, 'answer')}"
        advice = f"{_READ_THEM}; check them against the scorer and the prompts"
        yield Check(
            name="quality", status="unknown", code="zero", metric=quality.metric, message=message, advice=advice
        )
