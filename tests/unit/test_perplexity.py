"""The uncertainty of perplexity, from llama-perplexity's output to a verdict."""

import math
import random
import statistics

import pytest

from tests.unit.test_runtimes import read
from workers.measure.checks.perplexity import check_margin, with_uncertainty
from workers.measure.stats.rules import StoppingRule
from workers.protocol import MetricComparison
from workers.runtimes import TextLosses


def losses(stdout, stderr=""):
    return read("llama-perplexity", stdout, stderr, model="m", text="t").losses


def printed(chunks):
    return "".join(f"[{n}]{math.exp(statistics.fmean(chunks[:n])):.4f}," for n in range(1, len(chunks) + 1))


def judged(head, base, change=None, limit=0.05, bound=0.05):
    if change is None:
        change = math.expm1(statistics.fmean(head.chunks) - statistics.fmean(base.chunks))
    about = {"role": "base", "against": "base", "metric": "perplexity", "base": 20, "pairs": 1, "decides": True}
    exact = MetricComparison(**about, change=change, interval=(change, change), verdict="same")
    return with_uncertainty(exact, StoppingRule(False, limit, bound, deterministic=True), head, base)


def test_chunks_and_errors_are_read_in_both_modes():
    plain = losses(printed([3, 2, 4]), "Final estimate: PPL = 20.0855 +/- 2.00855")
    assert [*plain.chunks, plain.error, plain.paired_error] == pytest.approx([3, 2, 4, 0.1, None], abs=1e-4)
    rest = "     0.10000 ±    0.01000     5.000 ±  0.500 %    80.000 ±  2.000 %\n"
    rows = f"   1      10.0000 ±    3.0000      -0.01000 ±    0.05000{rest}"
    rows += f"   2      20.0000 ±    4.0000       0.02000 ±    0.03000{rest}"
    paired = losses(rows)
    assert [*map(math.exp, paired.chunks), paired.error, paired.paired_error] == pytest.approx([10, 40, 0.2, 0.03])
    assert [losses(text) for text in ("[1]nan,", "[1]inf,", "[1]0.0,")] == [None] * 3
    [check] = check_margin(20, plain)
    assert check.message == "perplexity is 20 ± 3.92 (95%)"


@pytest.mark.parametrize(
    ("head", "base", "verdict"),
    [
        (TextLosses([3.016], 0.3), TextLosses([3], 0.3), "inconclusive"),
        (TextLosses([3.083], 0.3), TextLosses([3], 0.3), "inconclusive"),
        (TextLosses([3.083]), TextLosses([3]), "inconclusive"),
        (TextLosses([3], 0.3), TextLosses([3], 0.3), "same"),
        (TextLosses([7], 0.3), TextLosses([3], 0.3), "worse"),
        (TextLosses([3.016], 0.3, 0.004), TextLosses([3], 0.3), "same"),
        (TextLosses([3.083], 0.3, 0.004), TextLosses([3], 0.3), "worse"),
        (TextLosses([2.8], 0.3, 0.004), TextLosses([3], 0.3), "better"),
    ],
)
def test_one_chunk_decides_only_what_it_can(head, base, verdict):
    assert judged(head, base).verdict == verdict


@pytest.mark.parametrize("count", [2, 4, 30])
def test_the_paired_interval_holds_the_truth_and_ignores_how_hard_the_text_is(count):
    chance, found = random.Random(count), []
    for _ in range(300):
        base = [chance.gauss(3, 0.5) for _ in range(count)]
        found.append(judged(TextLosses([one + chance.gauss(0.02, 0.02) for one in base]), TextLosses(base)))
    assert 0.91 < statistics.fmean(one.interval[0] < math.expm1(0.02) < one.interval[1] for one in found) < 0.99
    assert count < 30 or {one.verdict for one in found} == {"same"}


@pytest.mark.parametrize(("change", "verdict"), [(0.015, "same"), (0.028, "inconclusive"), (0.035, "worse")])
def test_a_rise_past_the_default_limit_never_passes(change, verdict):
    assert judged(TextLosses([3], 0.3, 0.005), TextLosses([3], 0.3), change, 0.02, 0.04).verdict == verdict


def test_sides_that_predict_alike_pass_though_an_error_is_nan_or_lines_are_lost():
    base = losses("[1]10.0000,[2]20.0000,", "Final estimate: PPL = 20.0000 +/- 4.00000")
    head = losses("".join(f"   {n}      {n}0.0000 ±    4.0000      -0.00000 ±       -nan\n" for n in (1, 2)))
    assert (head.chunks, judged(head, base, change=1e-6).verdict) == (base.chunks, "same")
    assert judged(TextLosses(base.chunks[:1], 0.2), base, change=0).verdict == "same"
