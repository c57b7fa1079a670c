"""Joining a run's suites, and choosing the best cell under limits."""

import random
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.analysis.picking.choice import Limit, pick
from orchestrator.analysis.picking.join import Join
from orchestrator.reports.charts.trade_offs import trade_offs
from orchestrator.reports.run.html import render_html
from orchestrator.reports.run.redaction import redact
from orchestrator.store.run_views import labels_of
from tests.support import views
from tests.support.choices import PERPLEXITIES, RATES, SIZES, measured, quality, run, speed, suite
from workers.common.errors import UsageError
from workers.protocol import Check

GOOD = "perplexity < 12"


def picks(jobs, *limits, best="decode_tps"):
    return pick(Join(run(*jobs)), best, list(map(Limit.parse, limits)))


def only(jobs, *limits, **more):
    [one] = picks(jobs, *limits, **more)
    return one


def codes(one):
    return {row.label: [reason.code for reason in row.reasons] for row in one.rows}


def check(status, name="output"):
    return Check(name=name, status=status, code="pattern", message="no Paris", advice="look")


def test_speed_and_quality_join_on_the_quantisation_and_each_loser_has_its_reason():
    one = only([quality(), speed()], GOOD, "file_size_mb < 600")
    assert (one.best.params, one.best.fixed_params) == ({"quant": "Q5", "threads": 4}, {"model": "m"})
    assert one.best.figures == {
        "decode_tps": 21,
        "perplexity": 10.9,
        "file_size_mb": 550,  # without the text
        "prefill_tps": 200,
        "peak_memory_mb": 950,
    }
    assert {row.label: [why.message for why in row.reasons] for row in one.rows if row.params["threads"] == 2} == {
        "quant=Q5 threads=2": ["decode_tps is 38% worse"],
        "quant=Q4 threads=2": ["perplexity is 13.5, not < 12"],
        "quant=Q8 threads=2": ["file_size_mb is 800, not < 600"],
    }


@settings(max_examples=40, deadline=None)
@given(st.randoms(), st.floats(9, 14), st.floats(600, 1300))
def test_the_pick_is_what_a_search_of_the_table_finds_in_any_order(rng, perplexity, memory):
    rates = dict(zip(rng.sample(list(RATES), 6), rng.sample(range(10, 70, 5), 6), strict=True))
    values = dict(rng.sample(list(PERPLEXITIES.items()), rng.randint(1, 3)))
    fit = [key for key in rates if values.get(key[0], 99) < perplexity and SIZES[key[0]] / 1e6 + 100 * key[1] <= memory]
    jobs = rng.sample([speed(rates), quality(values)], 2)
    best = only(jobs, f"perplexity < {perplexity}", f"peak_memory_mb<={memory}").best
    assert (best and tuple(best.params.values())) == max(fit, key=rates.get, default=None)


def test_the_best_quality_under_a_speed_limit_is_chosen_with_its_threads():
    one = only([speed(), quality()], "decode_tps > 17", best="perplexity")
    assert one.best.params == {"quant": "Q5", "threads": 4}
    one = only([speed(), quality()], GOOD, best="file_size_mb")
    assert (one.best.label, one.close[0].reasons[0].message) == ("quant=Q5 threads=4", "a tie")


@pytest.mark.parametrize("params", [lambda q: {"model": q.lower()}, lambda q: {"quant": f"{q}_0"}, lambda q: {"w": q}])
@pytest.mark.parametrize("option", ["model", "weights"])
def test_a_model_is_known_by_its_bytes_under_any_name(params, option):
    cases = [measured("run", params(q), {option: q}, perplexity=[value]) for q, value in PERPLEXITIES.items()]
    assert only([speed(), suite("q", cases)], GOOD).best.params == {"quant": "Q5", "threads": 4}


def test_the_quality_of_another_file_is_not_lent():
    cases = [measured("run", {"quant": q}, {"model": f"other {q}"}, perplexity=[9]) for q in PERPLEXITIES]
    one = only([speed(), suite("q", cases)], GOOD)
    assert one.best is None and set(map(tuple, codes(one).values())) == {("no_figure",)}


@pytest.mark.parametrize("key", ["quant", "kv_cache", "device", "build"])
def test_quality_that_was_measured_with_one_value_of_an_axis_serves_only_that_value(key):
    def case(value, **figures):
        return (
            measured("run", {"threads": 1}, build=value, **figures)
            if key == "build"
            else measured("run", {key: value}, **figures)
        )

    one = only(
        [suite("s", [case("a", decode_tps=5), case("b", decode_tps=9)]), suite("q", [case("a", perplexity=[9])])], GOOD
    )
    assert one.best.label == f"{key}=a"
    assert one.rows[1].reasons[0].message == f"no perplexity: q did not measure {key}=b"


def test_commands_join_although_their_lines_builds_and_derived_options_differ():
    fast = [
        measured("run", {"run": "a", "q": q, "args": ["--in", q]}, gops=rate)
        for q, rate in (("x", 1), ("y", 2), ("z", 3))
    ]
    good = [
        measured("run", {"run": "b", "q": q, "args": [f"{q}.txt"]}, build="eval", perplexity=[value])
        for q, value in (("x", 9), ("y", 10), ("z", 20))
    ]
    assert only([suite("s", fast), suite("q", good)], GOOD, best="gops").best.params["q"] == "y"


@pytest.mark.parametrize("key", ["text", "topic", "window"])
def test_a_limit_must_hold_on_every_text(key):
    values = {("Q8", "a"): 9, ("Q8", "b"): 11, ("Q5", "a"): 9, ("Q5", "b"): 15, ("Q4", "a"): 9}
    cases = [
        measured("ppl", {"quant": q, key: text}, {"model": q, "text": "c" if key == "window" else text}, perplexity=[v])
        for (q, text), v in values.items()
        if key != "window" or q != "Q4"
    ]
    one = only([speed(), suite("q", cases)], GOOD)
    assert one.best.params == {"quant": "Q8", "threads": 4}
    assert (codes(one)["quant=Q5 threads=4"], codes(one)["quant=Q4 threads=4"]) == (["limit"], ["no_figure"])


def test_cases_at_several_depths_are_no_rivals_and_are_never_pooled():
    rates = {(2, 0): 20, (2, 512): 15, (4, 0): 30, (4, 512): 9}
    cases = [
        measured("tg8" + "@d512" * bool(depth), {"tg": 8, "threads": threads, "depth": depth}, decode_tps=rate)
        for (threads, depth), rate in rates.items()
    ]
    jobs = [suite("s", cases)]
    with pytest.raises(UsageError, match=r"name one: decode_tps@tg8, decode_tps@tg8@d512$"):
        picks(jobs)
    assert only(jobs, best="decode_tps@tg8").best.params == {"threads": 4}
    assert only(jobs, best="decode_tps@tg8@d512").best.params == {"threads": 2}
    one = only(jobs, "decode_tps >= 10", best="decode_tps@s/tg8")
    assert one.rows[1].reasons[0].message == "decode_tps is 9 in s tg8@d512, not >= 10"


def test_a_check_beside_the_sweep_rules_out_its_model_and_lends_no_speed():
    def text(*checks):
        params = {"quant": "Q4", "threads": 1, "prompt": "Hi"}
        return suite("text", [measured("completion", params, {"model": "Q4"}, decode_tps=2, checks=checks)])

    one = only([text(), speed()], "decode_tps > 20")
    assert (one.figure, one.best.params) == ("decode_tps@tg32", {"quant": "Q4", "threads": 4})
    one = only([text(check("failed")), speed()])
    assert one.best.params == {"quant": "Q5", "threads": 4}
    assert one.rows[-1].reasons[0].message == "text failed: no Paris"


def test_memory_is_that_of_the_cells_own_settings_and_a_higher_figure_is_told():
    one = only([speed(), quality(figures={"peak_memory_mb": 5000})], "peak_memory_mb < 800")
    assert one.best.params == {"quant": "Q4", "threads": 2}
    assert "peak_memory_mb is 5,000 in quality" in one.notes[0]
    long = [
        measured("long", {"quant": q}, {"model": q}, ttft_ms=9, peak_memory_mb=900 if q == "Q4" else 1) for q in SIZES
    ]
    assert only([speed(), suite("long", long)], "peak_memory_mb < 800").best.params == {"quant": "Q5", "threads": 2}


def on_npu(name="tg32", **more):
    cases = [
        measured(name, {"model": "m", "quant": q, "device": "HTP0", "tg": int(name[2:])}, {"model": q}, **figures)
        for q, rate in (("Q5", 40), ("Q4", 50))
        for figures in [more or {"decode_tps": rate}]
    ]
    return suite("npu", cases)


def test_a_suite_for_each_backend_makes_rivals():
    cpu = suite("cpu", [case for case in speed().cases if case.name == "tg32"])
    for other in (cpu, speed()):
        one = only([other, on_npu(), quality()], GOOD)
        assert (one.best.suite, one.best.params, len(one.rows)) == ("npu", {"quant": "Q5", "device": "HTP0"}, 8)
    assert only([speed(), on_npu()], "prefill_tps > 1").best.suite == "speed"
    for name in ("tg32", "tg64"):
        assert only([cpu, on_npu(name, checks=[check("failed")])]).best.params["quant"] == "Q4"
    with pytest.raises(UsageError, match="decode_tps@tg32, decode_tps@tg64"):
        picks([cpu, on_npu("tg64")])


def test_an_unrelated_suite_neither_rules_out_nor_hides():
    cases = [measured("run", {"threads": 2}, gops=3), measured("run", {"threads": 4}, gops=9, checks=[check("failed")])]
    jobs = [speed(), suite("kernel", cases)]
    assert only(jobs).best.params == {"quant": "Q4", "threads": 4}
    assert only(jobs, best="gops").best.params == {"threads": 2}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"checks": [check("failed", "temperature")]}, "failed"),
        ({"checks": [check("unknown", "offload")]}, "inconclusive"),
        ({"checks": [check("known")], "known_failure": "upstream"}, "known_failure"),
        ({"status": "skipped", "reason": "lacks i8mm"}, "skipped"),
        ({"checks": [check("unknown", "speed")]}, None),
        ({"checks": [check("notice")]}, None),
    ],
)
def test_a_cell_with_a_fault_never_wins(fields, code):
    cases = [measured("run", {"n": 1}, gops=1), measured("run", {"n": 2}, gops=2, **fields)]
    assert codes(only([suite("s", cases)], best="gops")) == (
        {"n=1": [], "n=2": [code]} if code else {"n=2": [], "n=1": ["worse"]}
    )


def test_a_refused_cell_with_no_files_rules_out_only_its_own_model():
    cases = [
        *quality({"Q8": 10, "Q5": 11}).cases,
        measured("perplexity", quality().cases[2].params, checks=[check("failed")]),
    ]
    assert only([speed(), suite("quality", cases)]).best.params == {"quant": "Q5", "threads": 4}


def test_each_phone_model_has_its_own_pick_and_only_quality_is_lent_between_them():
    jobs = [speed(), speed(RATES | {("Q8", 2): 99}, phone="a55"), quality(figures={"load_ms": 5})]
    s25, a55 = picks(jobs, GOOD)
    assert (s25.best.label, a55.best.label) == ("quant=Q5 threads=4", "quant=Q8 threads=2")
    assert (s25.notes, a55.notes) == ([], ["Its perplexity was measured on s25."])
    assert [bool(one.best) for one in picks(jobs, "load_ms < 9")] == [True, False]


def test_a_file_for_one_soc_says_nothing_of_anothers():
    def cases(soc, **figures):
        return [measured("run", {"quant": q}, {"model": soc + q}, **figures) for q in "ab"]

    jobs = [suite("s", cases(soc, decode_tps=5), soc) for soc in "xy"] + [suite("q", cases("x", perplexity=[9]), "x")]
    assert [bool(one.best) for one in picks(jobs, GOOD)] == [True, False]


def sweep(samples, phone="one", **more):
    return suite("s", [measured("run", {"n": n}, decode_tps=own, **more) for n, own in samples.items()], phone, "S25")


def test_phones_of_one_model_are_not_averaged():
    one = only([sweep({1: 20, 2: 15, 3: 30}), sweep({1: 18, 2: 19, 3: 9}, "two")], "decode_tps > 10")
    assert (one.phones, one.best.figures["decode_tps"]) == (["one", "two"], 18)
    assert codes(one) == {"n=1": [], "n=2": ["too_close"], "n=3": ["limit"]}
    assert one.rows[2].reasons[0].message == "decode_tps is 9 on two, not > 10"


def test_cells_of_a_shared_suite_need_a_wide_lead_across_phones():
    one = only([sweep({1: 100, 2: 95}), sweep({3: 95, 4: 80}, "two")])
    assert codes(one) == {"n=1": [], "n=3": ["too_close"], "n=2": ["worse"], "n=4": ["worse"]}


def test_too_close_to_call_rests_on_the_noise():
    def rival(ours, theirs, **more):
        return codes(only([sweep({1: ours, 2: theirs}, **more)]))["n=2"]

    assert rival([20, 20.1, 19.9, 20, 20], [19, 19.1, 18.9, 19, 19]) == ["worse"]
    assert rival([20, 23, 17, 22, 18], [19, 22, 16, 21, 17]) == ["too_close"]
    assert rival([20], [10]) == rival(20, 19.9) == ["too_close"]
    assert rival([5, 6, 20, 20.1, 19.9], [9, 4, 19, 19.1, 18.9], hot=2) == ["worse"]
    assert only([sweep({1: 20, 2: 10}, hot=5)]).notes == ["Its decode_tps was measured on a throttled phone."]


def test_equal_cells_on_a_drifting_phone_are_seldom_told_apart_and_unequal_ones_are():
    def is_clear(seed, lead):
        rng, cases = random.Random(seed), []
        turns = [n for _ in range(5) for n in rng.sample([1, 2], 2)]
        for n in (1, 2):
            places = [at for at, own in enumerate(turns) if own == n]
            launches = [views.LAUNCH.model_copy(update={"started_at": views.START + timedelta(at)}) for at in places]
            samples = [20 * lead ** (n == 1) * 0.96**at * rng.gauss(1, 0.01) for at in places]
            cases.append(measured("run", {"n": n}, decode_tps=samples, launches=launches))
        return not only([suite("s", cases)]).close

    assert sum(is_clear(seed, 1) for seed in range(100)) <= 2
    assert sum(is_clear(seed, 1.08) for seed in range(100)) >= 90


def test_a_limit_that_is_met_only_within_the_noise_is_told_and_no_rounding_hides_a_miss():
    one = only([sweep({1: [9, 11, 12], 2: 9.99999})], "decode_tps >= 10")
    assert one.notes == ["It meets decode_tps >= 10 only within the noise: samples from 9 to 12."]
    assert one.rows[1].reasons[0].message == "decode_tps is 9.99999, not >= 10"


def test_the_reference_is_at_no_distance_from_itself():
    compared = views.case(against="quant=Q8").comparisons
    cases = [
        measured("ppl", {"quant": "Q8"}, {"model": "Q8"}, perplexity=[9]),
        measured("ppl", {"quant": "Q4"}, {"model": "Q4"}, perplexity=[9], kl_divergence=[0.2], comparisons=compared),
    ]
    assert only([speed(), suite("q", cases)], "kl_divergence < 0.1").best.params == {"quant": "Q8", "threads": 4}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "perplexity",
        "< 12",
        "a = 1",
        "a => 1",
        "a != 1",
        "a < 3GB",
        "a < 1,5",
        "a < nan",
        "a < 1e999",
        "a < 1 and b < 2",
        "1 < a < 2",
        "perplexity < 5%",
    ],
)
def test_a_bad_limit_is_refused(text):
    with pytest.raises(UsageError):
        Limit.parse(text)


def test_limits_are_read_as_people_write_them():
    assert Limit.parse(" score_percent>=.6e2 % ") == Limit("score_percent", ">=", 60)
    assert Limit.parse("perplexity@ppl text=a < -1") == Limit("perplexity@ppl text=a", "<", -1)


@pytest.mark.parametrize(("name", "meant"), [("decode_tsp", "decode_tps"), ("decode_tps@tg3", "decode_tps@tg32")])
def test_a_misspelt_figure_is_named_with_the_likely_one(name, meant):
    for arguments, more in (((f"{name} < 1",), {}), ((), {"best": name})):
        with pytest.raises(UsageError, match=f"did you mean '{meant}'"):
            picks([speed()], *arguments, **more)


def test_the_page_opens_with_speed_against_quality_and_its_front():
    page = trade_offs(run(speed(), quality()))
    [panel] = page.panels
    assert (page.best.name, page.against.name) == ("decode_tps", "perplexity")
    assert [panel.dots[at].label for at in panel.front(page.best, page.against)] == [
        f"quant={quant} threads=4" for quant in ("Q4", "Q5", "Q8")
    ]
    assert trade_offs(run(speed({("Q8", 2): 5}), quality({"Q8": 9}))) is None


def test_a_redacted_page_hides_private_values_and_still_joins_on_them():
    def cases(metric, values):
        own = [measured("run", {"args": [f"--licence of {who}"]}, **{metric: value}) for who, value in values.items()]
        labels = labels_of([(case.name, case.build, case.params) for case in own])
        return [case.model_copy(update={"label": label}) for case, label in zip(own, labels, strict=True)]

    jobs = [
        suite("s", cases("decode_tps", {"Ann": 9, "Bob": 5})),
        suite("q", cases("perplexity", {"Bob": 11, "Ann": 20})),
    ]
    assert "Ann" in render_html(run(*jobs))
    hidden = redact(run(*jobs))
    assert not any(word in render_html(hidden) for word in ("Ann", "Bob", "serial-s25"))
    [panel] = trade_offs(hidden).panels
    assert [[value.value for value in dot.values.values()] for dot in panel.dots] == [[9, 20], [5, 11]]


def test_a_cell_that_fails_when_another_suite_repeats_it_never_wins():
    hot = speed({("Q4", 4): 25}).cases[1].model_copy(update={"status": "failed", "reason": "too hot"})
    assert only([speed(), suite("sustained", [hot])]).best.label == "speed quant=Q5 threads=4"


PARAMS = st.dictionaries(st.sampled_from(["quant", "threads", "device", "text"]), st.sampled_from([1, "a", ["b"]]))
SAMPLES = st.lists(st.sampled_from([-1.0, 0.0, 1e-9, 5.0, 5.1, 1e15]), min_size=1, max_size=4)
CASES = st.builds(
    lambda name, params, files, figures, checks: measured(name, params, files, checks=checks, **figures),
    st.sampled_from(["run", "a"]),
    PARAMS,
    st.dictionaries(st.sampled_from(["model", "text"]), st.sampled_from(["Q8", "Q4"])),
    st.dictionaries(st.sampled_from(["decode_tps", "perplexity", "peak_memory_mb", "gops"]), SAMPLES),
    st.lists(st.sampled_from([check("failed"), check("unknown"), check("passed")]), max_size=1),
)
JOBS = st.builds(
    suite, st.sampled_from("abc"), st.lists(CASES, max_size=4), st.sampled_from("xy"), st.sampled_from([None, "M"])
)


@settings(max_examples=25, deadline=None)
@given(st.lists(JOBS, max_size=4))
def test_any_run_has_a_report_and_no_winner_has_a_fault_or_breaks_a_limit(jobs):
    view = run(*jobs, status="passed")
    assert "</html>" in render_html(view)
    join = Join(view)
    for best in (figure.name for figure in join.figures.all()):
        for limited in {figure.metric for figure in join.figures.all()}:
            for one in pick(join, best, [Limit(limited, ">", 1)]):
                assert all(bool(row.reasons) != (row == one.best) for row in one.rows)
                assert not one.best or (best in one.best.figures and one.best.figures[limited] > 1)


def test_a_cell_whose_launches_all_worked_has_no_errors():
    cases = [measured("run", {"n": 1}, gops=1), measured("run", {"n": 2}, gops=2, error_rate=0.2)]
    assert only([suite("s", cases)], "error_rate < 0.1", best="gops").best.params == {"n": 1}


def test_task_scores_are_too_close_while_their_intervals_overlap():
    def scored(quant, score):
        found = {"metric": "score_percent", "scorer": "exact", "items": 100, "score": score}
        found["interval"] = (score - 8, score + 8)
        files = {"model": quant, "dataset": "facts"}
        return measured("answers", {"quant": quant}, files, score_percent=[score], quality=found)

    jobs = [speed(), suite("facts", [scored("Q8", 80), scored("Q5", 70), scored("Q4", 50)])]
    one = only(jobs, "decode_tps > 14", best="score_percent")
    assert [(row.label, row.reasons[0].message) for row in one.rows[1:3]] == [
        ("quant=Q5 threads=4", "too close to call: 95% interval from 62 to 78"),
        ("quant=Q4 threads=4", "score_percent is 38% worse"),
    ]
    one = only(jobs, "score_percent >= 65%")
    assert (one.best.label, one.best.figures["file_size_mb"]) == ("quant=Q5 threads=4", 550)
    assert one.notes == ["It meets score_percent >= 65 only within the noise: 95% interval from 62 to 78."]


def test_models_inside_a_build_are_told_apart_by_name():
    fast = [measured("run", {"folder": "small", "threads": n}, decode_tps=n) for n in (1, 2)]
    assert only([suite("s", fast), suite("q", [measured("run", {"folder": "big"}, perplexity=[9])])], GOOD).best is None


def own_figures(quants):
    """A speed and a quality under names that Phonerack does not know."""
    fast = [measured("run", {"quant": q, "threads": n}, gops=10 * n) for q in "ab" for n in (2, 4)]
    good = [measured("run", {"quant": q}, gops=value) for q, value in quants.items()]
    for case in good:
        case.metrics["accuracy"] = case.metrics.pop("gops")
    return [suite("q", good), suite("s", fast)]


def test_a_tie_goes_to_the_users_own_speed():
    one = only(own_figures({"a": 0.9, "b": 0.4}), best="accuracy")
    assert (one.best.label, [row.label for row in one.close]) == ("quant=a threads=4", ["quant=a threads=2"])


def test_threads_are_chosen_although_the_quality_suite_has_more_cells():
    one = only(own_figures(dict.fromkeys("bcdef", 0.4) | {"a": 0.9}), "gops > 30", best="accuracy")
    assert one.best.params == {"quant": "a", "threads": 4}


@pytest.mark.parametrize("has_files", [False, True])
def test_a_quality_that_names_no_model_serves_none_of_several(has_files):
    def jobs(quants, **more):
        fast = [
            measured("run", {"quant": q, "kv": kv}, {"model": q} if has_files else {}, decode_tps=5)
            for q in quants
            for kv in (8, 16)
        ]
        return [suite("s", fast), suite("q", [measured("run", {"kv": 8}, perplexity=[9], **more)])]

    assert only(jobs("a"), GOOD).best.params == {"kv": 8}
    one = only(jobs("ab"), GOOD)
    assert one.best is None and "does not say which model" in one.rows[0].reasons[0].message
    assert only(jobs("ab", checks=[check("failed")])).best.params["kv"] == 16


def test_the_memory_of_the_perplexity_tool_is_not_that_of_the_shipped_cell():
    cases = [measured("ppl", {"quant": q}, {"model": q}, perplexity=[9], peak_memory_mb=5000) for q in SIZES]
    one = only([speed(), suite("quality", cases)], "peak_memory_mb < 800")
    assert one.best.params == {"quant": "Q4", "threads": 2}
    assert "peak_memory_mb is 5,000 in quality" in one.notes[0]


def command(name, figure, values, **more):
    return suite(name, [measured("run", {"run": name, "quant": q}, **{figure: v}, **more) for q, v in values.items()])


def test_a_figure_named_by_its_suite_comes_from_that_suite_alone():
    jobs = [
        command("cpu", "decode_tps", {"a": 10, "b": 20}),
        command("npu", "decode_tps", {"a": 30, "b": 40}),
        command("wiki", "perplexity", {"a": 9, "b": 11}),
        command("code", "perplexity", {"a": 10, "b": 15}),
    ]
    one = only(jobs, GOOD)
    assert (one.best.label, one.rows[2].reasons[0].message) == ("npu quant=a", "perplexity is 15 in code, not < 12")
    assert only(jobs, "perplexity@wiki < 12").best.label == "npu quant=b"
    assert list(codes(only(jobs, best="decode_tps@cpu"))) == ["cpu quant=b", "cpu quant=a"]
    assert only(jobs, best="decode_tps@cpu+npu").best.label == "npu quant=b"
    assert only(jobs, "decode_tps@cpu > 1").best.label == "cpu quant=b"
    assert only(jobs, best="perplexity@code").best.figures["perplexity@code"] == 10


def test_suites_are_rivals_although_one_reports_a_further_speed():
    cpu = [measured("run", {"quant": q, "threads": n}, decode_tps=n) for q in "ab" for n in (2, 4)]
    assert only([suite("cpu", cpu), command("gpu", "decode_tps", {"a": 9, "b": 8}, ttft_ms=5)]).best.suite == "gpu"


def fixing(ours, theirs, files=None, **more):
    fast = [measured("run", {"run": "a", "threads": n} | ours, files, decode_tps=n) for n in (2, 4)]
    return [suite("s", fast), suite("q", [measured("run", {"run": "b"} | theirs, files, perplexity=[9], **more)])]


@pytest.mark.parametrize("files", [None, {"model": "Q8"}])
@pytest.mark.parametrize(
    ("key", "ours", "theirs"), [("bits", 4, 8), ("kv", "q4", "f16"), ("env", {"BITS": "4"}, {"BITS": "8", "A": "1"})]
)
def test_suites_that_fix_a_key_at_different_values_lend_no_figures(files, key, ours, theirs):
    assert only(fixing({key: ours}, {key: ours}, files), GOOD).best.params == {"threads": 4}
    jobs = fixing({key: ours}, {key: theirs}, files)
    one = only(jobs, GOOD)
    assert one.best is None and one.rows[0].reasons[0].message.startswith(f"no perplexity: q has {key}=")
    assert "perplexity" not in only(jobs).best.figures
    assert only(jobs, "decode_tps > 1", best="perplexity").best is None
    assert only(fixing({key: ours}, {key: theirs}, files, checks=[check("failed")])).best is None


@pytest.mark.parametrize(
    ("key", "ours", "theirs"),
    [
        ("env", {"OMP_NUM_THREADS": "4", "A": "1"}, {"OMP_NUM_THREADS": "1", "B": "2"}),
        ("metrics", {"a": "x"}, {"a": "y"}),
        ("args", ["--time"], ["--score"]),
        ("device", "gpu", "cpu"),
        ("template", "Q: {prompt}", "Add: {prompt}"),
        ("model", "a", "same bytes"),
    ],
)
def test_keys_that_only_say_how_a_suite_measures_may_differ(key, ours, theirs):
    assert only(fixing({key: ours}, {key: theirs}, {"model": "Q8"}), GOOD).best.params == {"threads": 4}


def test_rival_suites_that_each_fix_a_key_get_no_quality_of_a_third_value():
    jobs = [suite(f"s{bits}", [measured("run", {"bits": bits}, build=f"b{bits}", decode_tps=bits)]) for bits in (2, 4)]
    assert only([*jobs, suite("q", [measured("run", {"bits": 8}, build="b4", perplexity=[9])])], GOOD).best is None
