import itertools
import math
import random
import statistics
from collections import Counter
from types import SimpleNamespace

import pytest

from workers.measure import compare
from workers.measure.stats import compare as comparing
from workers.measure.stats.betting import Bets
from workers.measure.stats.failure_rates import p_more_often
from workers.measure.stats.noise_model import NoiseModel
from workers.measure.stats.ranking import leaders
from workers.measure.stats.rules import StoppingRule, launches_to_find, launches_to_pass
from workers.measure.stats.sequential_test import SequentialTest, Step


def phone(seed, change=0.0, noise=0.02, metric="decode_tps"):
    """A phone that slows as it warms, and sometimes throttles."""
    rng, launches = random.Random(seed), itertools.count()

    def measure(side):
        heat = 1 - 0.2 * (1 - math.exp(-next(launches) / 10))
        throttle = 0.8 if rng.random() < 0.05 else 1
        return {metric: 20 * (1 + change * (side == "head")) * heat * throttle * rng.lognormvariate(0, noise)}

    return measure


def results(count, family_size=1, max_pairs=None, **model):
    runs = (
        compare(phone(seed, **model), seed=seed, family_size=family_size, max_pairs=max_pairs) for seed in range(count)
    )
    return [found for run in runs for found in run.values()]


def verdicts(count, **model):
    return Counter(found.verdict for found in results(count, **model))


def test_heat_alone_is_no_slowdown():
    assert verdicts(40)["same"] >= 39


@pytest.mark.parametrize(
    ("metric", "change", "verdict"),
    [("decode_tps", -0.1, "worse"), ("decode_tps", 0.1, "better"), ("latency_ms", 0.1, "worse")],
)
def test_a_real_change_is_found_in_the_metrics_own_direction(metric, change, verdict):
    assert verdicts(30, metric=metric, change=change)[verdict] >= 28


@pytest.mark.parametrize("change", [-0.07, -0.13, -0.2, -0.45, -0.9, -0.999])
def test_a_slowdown_of_any_size_is_found_quickly_and_lies_in_its_interval(change):
    found = results(8, family_size=40, change=change, noise=0.005)
    assert {one.verdict for one in found} == {"worse"}
    assert statistics.median(one.launches for one in found) <= 20
    assert sum(one.interval[0] <= change <= one.interval[1] for one in found) >= 7


def test_it_gives_up_early_on_noise_that_could_hide_a_slowdown():
    found = results(10, noise=0.5)
    assert {one.verdict for one in found} == {"inconclusive"}
    assert statistics.median(one.launches for one in found) < 400


@pytest.mark.parametrize("noise", [0.02, 0.05, 0.15])
def test_a_slowdown_at_the_bound_seldom_passes_however_noisy_the_phone(noise):
    found = verdicts(40, change=-0.05, noise=noise, max_pairs=8)
    assert found["same"] + found["better"] <= 2


def test_a_slowdown_that_strikes_every_second_launch_of_the_head_is_found():
    def run(seed):
        rng, slow = random.Random(seed), itertools.cycle((1, 0.75))
        return compare(
            lambda side: {"decode_tps": rng.gauss(1, 0.005) * (next(slow) if side == "head" else 1)}, seed=seed
        )

    assert {run(seed)["decode_tps"].verdict for seed in range(10)} == {"worse"}


def test_a_phone_with_two_modes_is_not_taken_for_a_head_that_is_sometimes_slow():
    def run(seed):
        rng = random.Random(seed)
        return compare(lambda _: {"decode_tps": rng.gauss(1, 0.01) * (0.87 if rng.random() < 0.25 else 1)}, seed=seed)

    assert {run(seed)["decode_tps"].verdict for seed in range(20)} == {"same"}


def test_every_second_launch_being_slow_hides_no_slowdown():
    def run(seed):
        slow = itertools.cycle((1, 0.7))
        return compare(lambda side: {"decode_tps": next(slow) * (0.9 if side == "head" else 1)}, seed=seed)

    assert {run(seed)["decode_tps"].verdict for seed in range(10)} <= {"worse", "inconclusive"}


def test_a_change_within_the_tolerance_is_the_same_however_certain():
    found = compare(lambda side: {"decode_tps": 99 if side == "head" else 100}, seed=1)["decode_tps"]
    assert (found.verdict, found.change) == ("same", pytest.approx(-0.01))


def test_each_launch_has_its_own_toss_after_a_discarded_warm_up_of_each_side():
    def run(seed):
        order = []

        def measure(side):
            order.append(side)
            return {"decode_tps": 1 if len(order) <= 2 and side == "head" else 100}

        found = compare(measure, seed=seed)["decode_tps"]
        assert (found.verdict, found.change, found.launches) == ("same", 0, len(order) - 2)
        assert found.pairs == min(Counter(order[2:]).values())
        return order

    orders = [run(seed) for seed in range(30)]
    assert {tuple(order[:2]) for order in orders} == {("base", "head"), ("head", "base")}
    assert len({tuple(order[2:4]) for order in orders}) == 4


@pytest.mark.parametrize(
    ("base", "head", "verdict", "change"), [(0, 0, "same", None), (0, 3, "worse", None), (4, 0, "inconclusive", -1)]
)
def test_metrics_that_reach_zero(base, head, verdict, change):
    found = compare(lambda side: {"errors": {"base": base, "head": head}[side]}, direction={"errors": "lower"})
    assert (found["errors"].verdict, found["errors"].change) == (verdict, change)


def test_a_metric_with_no_values_on_one_side_is_inconclusive():
    found = compare(lambda side: {"decode_tps": math.nan if side == "base" else 1}, seed=0)["decode_tps"]
    assert (found.verdict, found.pairs, found.launches < 30) == ("inconclusive", 0, True)


def test_a_change_that_sits_on_its_limit_is_given_up():
    def launches(seed):
        return compare(phone(seed, -0.05), seed=seed, tolerance=0.05, max_pairs=40)["decode_tps"].launches

    assert statistics.median(map(launches, range(5))) < 220


def test_an_unknown_direction_is_not_guessed():
    with pytest.raises(ValueError, match="higher or lower is better for 'score'"):
        compare(lambda _: {"score": 1})


@pytest.mark.parametrize("coefficients", [(0, 1), (-1, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_the_bets_against_the_true_shift_are_fair_over_all_tosses_whatever_the_noise(seed, coefficients):
    rng, shift, wealths = random.Random(seed), (0, 0.05)[seed % 2], []
    noise = [rng.choice((0, 0.01, -0.05, 0.3, 2)) * rng.random() for _ in range(6)]
    for tosses in itertools.product((0, 1), repeat=len(noise)):
        model, bets, last = NoiseModel(level=0), Bets(0.05, 0.012, 1e-9), 0
        for toss, own in zip(tosses, noise, strict=True):
            value = own + 0.04 * last + shift * coefficients[toss]  # the last launch's side carries over
            bets.settle(model, value, coefficients[toss], coefficients[1 - toss])
            model.add(value, coefficients[toss])
            last = toss
        wealths.append(1e9 * math.exp(-bets.lacking(shift, 1e-9)))
    assert statistics.fmean(wealths) == pytest.approx(1, abs=1e-3)
    assert statistics.pstdev(wealths) > 0.1


def test_counts_of_failures_raise_few_alarms_however_often_they_are_read():
    def alarms(seed):
        rng, ours = random.Random(seed), 0
        return any(p_more_often(ours := ours + (rng.random() < 0.5), total - ours) <= 0.05 for total in range(1, 100))

    assert sum(map(alarms, range(400))) <= 0.05 * 400
    assert p_more_often(8, 0) < 0.01


def test_what_is_known_of_the_phones_noise_guides_the_first_estimates():
    def needed(usual_noise):
        test = SequentialTest(StoppingRule(True))
        for side, warm_up in (("base", True), ("head", True), ("base", False)):
            test.add(Step(side, {side: 1}, not warm_up, warm_up, usual_noise=usual_noise))
        return test.launches_needed(luck=1)

    assert needed(0.003) < needed(None) < needed(0.05)


@pytest.mark.parametrize("noise", [0.005, 0.02, 0.05])
@pytest.mark.parametrize("slowdown", [0, 0.05])
def test_the_estimates_of_plan_and_noise_are_near_what_the_test_takes(noise, slowdown):
    def launches(seed):
        rng = random.Random(seed)
        found = compare(lambda side: {"decode_tps": rng.lognormvariate(-slowdown * (side == "head"), noise)}, seed=seed)
        return found["decode_tps"].launches

    rule = StoppingRule(True)
    expected = launches_to_find(rule, slowdown, noise, 1) if slowdown else launches_to_pass(rule, noise)
    assert 0.6 < statistics.median(map(launches, range(15))) / expected < 1.6


@pytest.mark.parametrize(("last", "alone"), [(1, False), (1.05, True)])
@pytest.mark.parametrize("visit", [1, 3])
def test_ranking_allows_for_a_phone_that_slows_with_each_launch(last, alone, visit):
    def ranked(seed):
        rng, cells, launches = random.Random(seed), {"a": [], "b": [], "c": []}, itertools.count()
        for _ in range(6 // visit):
            for label in rng.sample("abc", 3):
                for at in itertools.islice(launches, visit):
                    cells[label].append((at, (last if label == "c" else 1) * 0.995**at * rng.gauss(1, 0.003)))
        return leaders(cells, True, 0.015)

    assert all(ranked(seed) == ["c"] if alone else len(ranked(seed)) == 3 for seed in range(20))


def test_noise_alone_seldom_names_a_clear_winner():
    def ranked(seed):
        rng = random.Random(seed)
        return leaders(
            {label: [(2 * at + label, rng.gauss(1, 0.08)) for at in range(5)] for label in (0, 1)}, True, 0.015
        )

    assert sum(len(ranked(seed)) == 1 for seed in range(200)) <= 10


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
    [(0, 1000, range(7, 9), "inconclusive"), (0.2, 0, range(7, 9), "inconclusive"), (0.2, 1000, range(9, 13), "worse")],
)
def test_the_budget_ends_a_comparison_and_only_a_suspicion_gets_the_reserve(
    monkeypatch, slowdown, reserve_s, launches, verdict
):
    calls = []
    monkeypatch.setattr(comparing, "time", SimpleNamespace(monotonic=lambda: 30.0 * len(calls)))

    def measure(side):
        calls.append(side)
        return {"decode_tps": 100 * (1 - slowdown * (side == "head"))}

    found = compare(measure, budget_s=240, reserve_s=reserve_s, seed=1)["decode_tps"]
    assert (len(calls) in launches, found.verdict) == (True, verdict)


def test_a_real_change_just_inside_the_tolerance_seldom_alarms():
    def run(seed):
        rng = random.Random(seed)
        found = compare(lambda side: {"decode_tps": (1 - 0.012 * (side == "head")) * rng.gauss(20, 0.2)}, seed=seed)
        return found["decode_tps"].verdict

    assert Counter(map(run, range(60)))["worse"] <= 2
