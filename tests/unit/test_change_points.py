import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import nights
from orchestrator.analysis import Change, find_changes
from orchestrator.analysis.change_points.drift import explain
from orchestrator.analysis.change_points.levels import cheapest_path


def series(*levels, seed=0, sd=0.01):
    """Each level is a value and a count."""
    flat = np.repeat(*zip(*levels, strict=True))
    return flat * np.exp(np.random.default_rng(seed).normal(0, sd, len(flat)))


def indices(values):
    return [change.index for change in find_changes(values)]


def test_a_step_has_its_place_and_its_levels():
    [change] = find_changes(iter(series((20, 60), (18, 40))))
    assert (change.earliest, change.index, change.latest) == (60, 60, 60)
    assert (change.before, change.after) == pytest.approx((20, 18), rel=0.005)
    assert [type(value) for value in vars(change).values()] == [int, float, float, int, int]


@pytest.mark.parametrize("values", [[], [1], [1, 1, 1, 9, 9], [0] * 20, [-3.5] * 20, [0.1 + 0.2] * 9 + [0.3] * 9])
def test_short_or_constant_series_have_no_steps(values):
    assert find_changes(values) == []


@pytest.mark.parametrize(("before", "after"), [(1000, 1001), (0, 1), (-5, 5), (1e308, -1e308), (1e-320, 1e300)])
@pytest.mark.parametrize("length", [3, 40])
def test_exact_values_show_any_step(before, after, length):
    assert find_changes([before] * length + [after] * 3) == [Change(length, before, after, length, length)]


@pytest.mark.parametrize(("before", "after"), [(4, 4), (5, 3), (6, 6), (3, 9), (100, 3)])
def test_a_large_step_needs_few_points(before, after):
    assert [indices(series((20, before), (16, after), seed=seed)) for seed in range(3)] == [[before]] * 3


@pytest.mark.parametrize("odd", [0, 10, 1e6])
def test_two_odd_points_are_no_level(odd):
    assert indices(series((odd, 2), (20, 30), (odd, 2), (20, 30), (odd, 2))) == []


def test_a_dip_that_recovers_is_two_steps():
    assert indices(series((20, 50), (16, 5), (20, 50))) == [50, 55]


def test_a_small_step_counts_only_where_it_is_plain():
    assert indices(series((100, 100), (101, 100), sd=0.005)) == []
    assert indices(series((100, 100), (101, 100), sd=0.001)) == [100]


def test_levels_are_those_of_the_main_mode():
    values = series((20, 100), (21, 100), sd=0.004) * np.where(np.random.default_rng(1).random(200) < 0.4, 0.7, 1)
    [change] = find_changes(values)
    assert (change.before, change.after) == pytest.approx((20, 21), rel=0.003)


def test_a_step_beside_an_outlier_may_be_on_either_side_of_it():
    [change] = find_changes(series((20, 50), (5, 1), (18, 50)))
    assert (change.earliest, change.latest) == (50, 51)


def test_noise_that_starts_is_no_step():
    assert indices([*[20.0] * 80, *series((20, 80), sd=0.02)]) == []


def test_a_wild_outlier_does_not_hide_a_step():
    assert indices([0, 1e15, *series((20, 40), (18, 40))]) == [42]


def test_a_steady_slope_has_no_steps_and_a_staircase_has_all():
    assert indices(range(100)) == []
    assert indices(np.repeat(np.arange(28), 10)) == list(range(10, 280, 10))


def test_counts():
    [found] = indices(np.random.default_rng(0).poisson(np.repeat([1, 8], 60)))
    assert abs(found - 60) <= 2


def test_simulated_histories():
    """A loose guard. benchmarks/changes.py holds the targets."""
    rng, total, held, alarms = np.random.default_rng(0), nights.Score(), [], 0
    shapes = [noise for noise in nights.SINGLE + nights.OTHER if noise is not nights.throttled_spells]
    for stack in [*nights.STACKED, *zip(shapes)] * 2:
        case = nights.history(stack, rng, 2)
        found = find_changes(case.values)
        total += nights.score([change.index for change in found], case.steps)
        held += [any(change.earliest <= step <= change.latest for step in case.steps) for change in found]
        alarms += len(find_changes(nights.history(stack, rng, 0).values))
    assert total.f1 > 0.85
    assert np.mean(held) > 0.9
    assert alarms <= 3


def test_the_unit_and_the_direction_do_not_matter():
    values = nights.history(nights.STACKED[0], np.random.default_rng(1), 3).values
    found = indices(values)
    assert found
    assert [indices(other) for other in (values * 1e-200, values * 1e200, 1000 / values)] == [found] * 3


@pytest.mark.parametrize("place", [234, 235, 264, 265, 300, 435])
def test_a_step_where_windows_meet_is_found_once(place):
    assert indices(series((20, place), (18, 520 - place))) == [place]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.integers(1, 8)), max_size=12))
def test_any_finite_values_give_ordered_steps(runs):
    values = [value for value, count in runs for _ in range(count)]
    changes = find_changes(values)
    edges = [0, *(change.index for change in changes), len(values)]
    assert not changes or min(np.diff(edges)) >= 3
    for change in changes:
        assert 0 < change.earliest <= change.index <= change.latest < len(values)
        assert change.before != change.after
        assert min(values) <= min(change.before, change.after) < max(change.before, change.after) <= max(values)


@pytest.mark.parametrize("bad", [math.nan, -math.inf, None, "3", 10**400])
def test_a_value_that_is_no_finite_number_is_named(bad):
    with pytest.raises(ValueError, match="finite numbers, but the one at index 2 is"):
        find_changes([1, 2, bad])


def test_the_cheapest_path_is_the_cheapest():
    def cost(states):
        runs = [len(list(run)) for _, run in itertools.groupby(states)]
        return costs[states, range(len(states))].sum() + 0.1 * len(runs) if min(runs) >= 2 else math.inf

    for seed in range(5):
        costs = np.random.default_rng(seed).random((2, 9))
        assert tuple(cheapest_path(costs, 0.1, 2)[1]) == min(itertools.product((0, 1), repeat=9), key=cost)


@pytest.mark.parametrize("start", [[], [27, 75], [10, 30, 50, 70, 90]])
def test_the_search_adds_moves_and_drops_steps(start):
    found = explain(np.log(series((1, 30), (1.1, 40), (1.3, 30))), start)
    assert found.cuts == [30, 70]
    assert found.sizes == pytest.approx(np.log([1.1, 1.3 / 1.1]), abs=0.01)


def test_importing_it_does_not_load_numpy():
    code = "import sys, orchestrator.analysis; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
