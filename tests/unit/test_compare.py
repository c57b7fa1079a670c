import itertools
import math
import random
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.measure import compare
from workers.measure.stats import compare as paired
from workers.measure.stats import signed_rank


def phone(seed, change=0.0, noise=0.02, metric="decode_tps"):
    """A phone that slows as it warms, and sometimes throttles."""
    rng, launches = random.Random(seed), itertools.count()

    def measure(side):
        heat = 1 - 0.2 * (1 - math.exp(-next(launches) / 10))
        throttle = 0.8 if rng.random() < 0.05 else 1
        return {metric: 20 * (1 + change * (side == "head")) * heat * throttle * rng.lognormvariate(0, noise)}

    return measure


def verdicts(count=200, family_size=1, **model):
    runs = (compare(phone(seed, **model), seed=seed, family_size=family_size) for seed in range(count))
    return Counter(found.verdict for run in runs for found in run.values())


def test_heat_alone_is_no_slowdown():
    assert verdicts()["worse"] <= 4


@pytest.mark.parametrize(
    ("metric", "change", "verdict"),
    [("decode_tps", -0.1, "worse"), ("decode_tps", 0.1, "better"), ("latency_ms", 0.1, "worse")],
)
def test_a_real_change_is_found_in_the_metrics_own_direction(metric, change, verdict):
    assert verdicts(100, metric=metric, change=change)[verdict] >= 95


def test_noise_that_could_hide_a_slowdown_is_inconclusive():
    assert verdicts(100, noise=0.3)["inconclusive"] >= 85


@pytest.mark.parametrize("noise", [0.02, 0.05, 0.15])
def test_a_slowdown_at_the_bound_seldom_passes_however_noisy_the_phone(noise):
    found = verdicts(600, change=-0.05, noise=noise)
    assert found["same"] + found["better"] <= 0.03 * 600


def test_every_second_launch_being_slow_hides_no_slowdown():
    def run(seed):
        slow = itertools.cycle((1, 0.7))
        return compare(lambda side: {"decode_tps": next(slow) * (0.9 if side == "head" else 1)}, seed=seed)

    assert {run(seed)["decode_tps"].verdict for seed in range(30)} <= {"worse", "inconclusive"}


def test_a_change_within_the_tolerance_is_the_same_however_certain():
    found = compare(lambda side: {"decode_tps": 99 if side == "head" else 100})["decode_tps"]
    assert (found.verdict, found.pairs, found.change) == ("same", 8, pytest.approx(-0.01))


def test_a_slowdown_that_does_not_come_back_on_fresh_pairs_is_not_reported():
    calls = itertools.count()
    found = compare(lambda side: {"decode_tps": 50 if next(calls) < 18 and side == "head" else 100}, seed=1)
    assert found["decode_tps"].verdict != "worse"


def test_launches_come_in_pairs_of_random_order_after_a_discarded_warm_up():
    order = []

    def measure(side):
        order.append(side)
        return {"decode_tps": 1 if len(order) <= 2 and side == "head" else 100}

    found = compare(measure, seed=3)["decode_tps"]
    assert {tuple(order[at : at + 2]) for at in range(0, len(order), 2)} == {("base", "head"), ("head", "base")}
    assert (len(order), found.interval) == (2 * found.pairs + 2, (0, 0))


@pytest.mark.parametrize(
    ("base", "head", "verdict", "change"), [(0, 0, "same", None), (0, 3, "worse", None), (4, 0, "inconclusive", -1)]
)
def test_metrics_that_reach_zero(base, head, verdict, change):
    found = compare(lambda side: {"errors": {"base": base, "head": head}[side]}, direction={"errors": "lower"})
    assert (found["errors"].verdict, found["errors"].change) == (verdict, change)


def test_a_metric_with_no_values_on_one_side_is_inconclusive():
    found = compare(lambda side: {"decode_tps": math.nan if side == "base" else 1})["decode_tps"]
    assert (found.verdict, found.pairs) == ("inconclusive", 0)


def test_an_unknown_direction_is_not_guessed():
    with pytest.raises(ValueError, match="higher or lower is better for 'score'"):
        compare(lambda _: {"score": 1})


@given(st.lists(st.integers(1, 1000), min_size=6, max_size=9, unique=True))
def test_the_test_is_exact_over_all_orders(sizes):
    signs = list(itertools.product((1, -1), repeat=len(sizes)))
    p_values = [signed_rank.p_above([sign * size for sign, size in zip(way, sizes, strict=True)], 0) for way in signs]
    for alpha in set(p_values):
        assert sum(p <= alpha for p in p_values) / len(signs) == pytest.approx(alpha)


def test_the_interval_covers_the_truth_about_19_times_in_20():
    rng = random.Random(0)
    intervals = [signed_rank.interval([rng.gauss(0.1, 0.05) for _ in range(12)]) for _ in range(1000)]
    assert 935 <= sum(low <= 0.1 <= high for low, high in intervals) <= 980


def test_a_deterministic_metric_needs_one_pair_and_no_warm_up():
    order = []
    found = compare(
        lambda side: order.append(side) or {"perplexity": {"base": 10, "head": 10.6}[side]},
        tolerance={"perplexity": 0.05},
        informing=(),
    )
    assert (found["perplexity"].verdict, len(order)) == ("worse", 2)


@pytest.mark.parametrize(
    ("slowdown", "reserve_s", "launches", "verdict"),
    [(0, 0, 14, "same"), (0.2, 0, 14, "inconclusive"), (0.2, 1000, 30, "worse")],
)
def test_the_budget_ends_a_comparison_and_only_a_suspicion_gets_the_reserve(
    monkeypatch, slowdown, reserve_s, launches, verdict
):
    calls = []
    monkeypatch.setattr(paired, "time", SimpleNamespace(monotonic=lambda: 30.0 * len(calls)))

    def measure(side):
        calls.append(side)
        return {"decode_tps": 100 * (1 - slowdown * (side == "head"))}

    found = compare(measure, budget_s=450, reserve_s=reserve_s)["decode_tps"]
    assert (len(calls), found.verdict) == (launches, verdict)


def test_a_real_change_just_inside_the_tolerance_seldom_alarms():
    def run(seed):
        rng = random.Random(seed)
        found = compare(lambda side: {"decode_tps": (1 - 0.012 * (side == "head")) * rng.gauss(20, 0.2)}, seed=seed)
        return found["decode_tps"].verdict

    assert Counter(map(run, range(200)))["worse"] <= 4
