"""The search for a commit, with simulated probes."""

import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.bisection import Scenario, new_hunt, pursue
from benchmarks.phone_noise import PHONES
from orchestrator.bisection import search
from orchestrator.bisection.outcomes import RunOutcome, read_run, unusable
from orchestrator.bisection.state import BisectRun, BisectState, BisectStep
from orchestrator.bisection.suspects import SymptomFilter, worst_suspect
from tests.support import views
from workers.protocol import Check


def measured(change, width=0.01, **more):
    outcome = "bad" if change + width < 0 else "good"
    return RunOutcome(
        outcome=outcome, note="", change=change, interval=(change - width, change + width), pairs=12, **more
    )


def of_levels(level):
    return lambda step: measured(level(step.head) / level(step.base or 0) - 1)


def indices(hunt, result):
    return [hunt.commits.index(commit) for commit in result.culprits]


@given(st.data(), st.integers(1, 80), st.sampled_from([{"metric": "gops"}, {"check": "output"}]), st.integers(1, 40))
def test_whatever_is_skipped_lost_or_cut_short_the_answer_holds_the_culprit(data, count, symptom, budget_s):
    culprit, hunt = data.draw(st.integers(1, count)), new_hunt(count, **symptom)
    broken = data.draw(st.sets(st.integers(1, count))) - {count}
    troubles = data.draw(st.sets(st.integers(1, 30), max_size=4))
    hunt.budget_s = budget_s if budget_s < 20 else None
    while isinstance(step := search.next_step(hunt), BisectStep):
        shows = (step.base or 0) < culprit <= step.head
        reading = measured(-0.1 * shows) if "metric" in symptom else RunOutcome(outcome=["good", "bad"][shows], note="")
        reading = unusable("skipped", "broken") if step.head in broken else reading
        reading = unusable("trouble", "no phone") if len(hunt.probes) in troubles else reading
        search.record(hunt, BisectRun(step=step, reading=reading, spent_s=1))
        hunt = BisectState.model_validate_json(hunt.model_dump_json())
    if step.status != "unclear" or not {1, 2, 3} <= troubles:
        assert culprit in indices(hunt, step)
        assert (step.status == "found") == (len(step.culprits) == 1)
    if hunt.budget_s is None and len(troubles) < 3 and len(broken) < 12:
        assert (step.status == "found") == (not broken & {culprit, culprit - 1})


@pytest.mark.parametrize(
    ("scenario", "trials", "fewest_right"),
    [(Scenario(0.05, PHONES["typical"]), 8, 0.7), (Scenario(0.15, PHONES["hot"]), 4, 0.7), (Scenario(0.6), 40, 0.8)],
)
@pytest.mark.slow
def test_noise_leads_to_a_range_and_not_to_a_wrong_commit(scenario, trials, fewest_right):
    endings = Counter(scenario(f"test {trial}")[0] for trial in range(trials))
    # The rate is under 1%, so two would be news.
    assert endings["wrong"] <= 1
    assert endings["right"] >= fewest_right * trials


@given(st.integers(1, 32), st.integers(1, 5))
def test_a_probe_that_lies_is_found_out(culprit, liar):
    hunt, truth = new_hunt(32, metric="gops"), of_levels(lambda index: 90 if index >= culprit else 100)
    result = pursue(hunt, lambda step: measured(-0.1 - truth(step).change) if len(hunt.probes) == liar else truth(step))
    assert (indices(hunt, result), hunt.refutations) == ([culprit], 1)


@pytest.mark.parametrize(
    ("level", "ends"),
    [
        (lambda index: 100 - 5 * (index >= 10) - 5 * (index >= 50), (10, 50)),
        (lambda index: 100 - min(10, max(0, index - 20)), (24, 27)),
    ],
)
def test_a_change_that_is_spread_gives_a_range(level, ends):
    result = pursue(hunt := new_hunt(64, metric="gops"), of_levels(level))
    assert (indices(hunt, result)[0], indices(hunt, result)[-1], "spread" in result.finding) == (*ends, True)


def test_noise_that_hides_the_answer_gives_a_range():
    rng, hunt = random.Random(1), new_hunt(64, metric="gops")
    result = pursue(hunt, lambda step: measured(-0.1) if step.head == 64 else measured(rng.gauss(-0.05, 0.01), 0.3))
    assert (len(result.culprits), "stayed unclear" in result.finding, len(hunt.probes)) == (64, True, 16)


def test_a_commit_that_is_slow_for_another_reason_is_skipped_and_a_merge_is_named_as_one():
    hunt, truth = new_hunt(8, metric="gops"), of_levels(lambda index: 90 if index >= 7 else 100)
    hunt.merges = [7]
    result = pursue(hunt, lambda step: measured(-0.5, failing=["offload"]) if step.head == 4 else truth(step))
    assert (indices(hunt, result), "is a merge" in result.finding) == ([7], True)


def test_a_check_that_the_good_commit_fails_too_blames_nobody():
    result = pursue(new_hunt(8, check="output"), lambda step: RunOutcome(outcome="bad", note="output lacks 'x'"))
    assert (result.status, "fails too: output lacks 'x'" in result.finding) == ("unclear", True)


def test_a_change_inside_the_tolerance_is_confirmed_if_it_is_what_the_trend_showed():
    hunt = new_hunt(1, metric="gops")
    hunt.expected = -0.05
    assert pursue(hunt, lambda step: measured(-0.05).model_copy(update={"outcome": "good"})).status == "found"


def test_the_gravest_symptom_is_chosen_unless_one_is_named():
    failed = [
        Check(name=name, code="differs", status="failed", message=f"{name}!") for name in ("temperature", "offload")
    ]
    slow = views.case("tg", "worse", -0.1), views.case("pp", "worse", -0.3), views.case("image", checks=failed)

    def chosen(*cases, **wanted):
        suspect = worst_suspect(run := views.run(views.job(*cases)), SymptomFilter(**wanted))
        return suspect.case, suspect.metric or suspect.check, read_run(run, suspect).outcome

    assert chosen(*slow) == ("image", "offload", "bad")
    assert chosen(*slow, check="temperature") == ("image", "temperature", "bad")
    assert chosen(*slow, metric="decode_tps") == ("pp", "decode_tps", "bad")
    assert chosen(*slow, case="tg") == ("tg", "decode_tps", "bad")
    assert chosen(views.case("a", change=-0.01), views.case("b", "inconclusive")) == ("b", "decode_tps", "unclear")
