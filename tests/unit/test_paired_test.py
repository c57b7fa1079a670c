"""The paired test of two sides' answers, and the intervals of a score."""

import numpy as np
import pytest

from tests.support.simulated_answers import ratio, right_or_wrong, transcripts, verdicts
from workers.quality.paired_test import items_needed, judge, rate_interval, share_interval


def flips(lost, gained, items):
    return ratio([-1] * lost + [1] * gained + [0] * (items - lost - gained), [1] * items)


@pytest.mark.parametrize("items", [5, 30, 100, 1000])
@pytest.mark.parametrize(("simulate", "share"), [(right_or_wrong, 0.05), (right_or_wrong, 0.5), (transcripts, 0.1)])
def test_equal_models_fail_at_most_once_in_a_hundred(items, simulate, share):
    assert verdicts(simulate, 1000, items, items, share).count("worse") <= 10


@pytest.mark.parametrize(("simulate", "items", "loss"), [(right_or_wrong, 100, 0.25), (transcripts, 1000, 0.06)])
def test_a_real_loss_is_found(simulate, items, loss):
    assert verdicts(simulate, 200, 1, items, 0.05, loss).count("worse") >= 190


@pytest.mark.parametrize(
    ("lost", "gained", "items", "verdict"),
    [
        (0, 0, 3, "same"),
        (3, 0, 3, "inconclusive"),
        (6, 6, 100, "same"),
        (1, 0, 100, "same"),
        (6, 1, 100, "inconclusive"),
        (12, 0, 100, "worse"),
        (0, 12, 100, "better"),
        (25, 10, 1000, "same"),
        (80, 0, 10_000, "same"),
        (150, 0, 10_000, "worse"),
    ],
)
def test_verdicts(lost, gained, items, verdict):
    assert judge(flips(lost, gained, items), 0.01, 0.05, 1) == verdict


def test_comparisons_share_the_chance_of_a_false_alarm():
    assert judge(flips(12, 0, 100), 0.01, 0.05, 50) == "inconclusive"


def test_the_advised_number_of_items_settles_the_same_loss():
    times = -(-items_needed(flips(6, 1, 100), 0.01, 0.05) // 100)
    assert 2 <= times <= 6
    assert judge(flips(6 * times, times, 100 * times), 0.01, 0.05, 1) == "worse"


def test_a_score_has_wilsons_interval():
    assert share_interval(ratio([1] * 81 + [0] * 19, [1] * 100)) == pytest.approx((0.7222, 0.8749), abs=1e-4)


@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_the_interval_of_a_word_error_rate_holds_the_truth(rate):
    random, held = np.random.default_rng(2), 0
    for _ in range(1000):
        words = random.integers(3, 30, 30)
        low, high = rate_interval(ratio(random.binomial(words, rate), words))
        held += low <= rate <= high
    assert 925 <= held <= 995
